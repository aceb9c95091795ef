"""Products that would read their weight faster in FRACTAL_NZ."""

from __future__ import annotations

from collections.abc import Iterator

from npuplan.errors import Error
from npuplan.formats import FRACTAL_NZ
from npuplan.tensor import tensor_text
from npuplan_profile.advice.calls import Calls, Row
from npuplan_profile.advice.pricing import Pricer, error_ratio, time_us
from npuplan_profile.advice.record import WEIGHT_FORMAT, Advice

# The NpuArchs on which the vendor has a kernel for a weight in NZ: aclnnMatmulWeightNz and aclnnQuantMatmulWeightNz in
# ops-nn. A batched product's second factor is seldom a weight, and a grouped one's time rests on an inferred routing.
_ARCHS_WITH_NZ = {
    "MatMul": ("2002", "2201", "3510"),
    "QuantBatchMatmul": ("2002", "2201", "3510"),
}
# From torch_npu's npu/_format.py and npu/npu_config.py.
CONVERT_TO_NZ = (
    "set torch.npu.config.allow_internal_format = True, and call "
    "torch_npu.npu_format_cast(weight, 29) when the model loads"
)
IS_CONSTANT = "the tensor is a weight that never changes, since no kernel writes one like it and none trains"
_NZ = {"weight_format": FRACTAL_NZ}


def faster_in_nz(calls: Calls, pricer: Pricer) -> Iterator[Advice]:
    """The cost model prices a copy by its requests on the bus, so NZ gains where the rows of ND are not aligned."""
    for row in calls.rows:
        count = int(calls.untaken[row.index])
        if row.run is None or count * row.call_us < calls.least_saving_us or not _has_nd_weight(row, calls, pricer):
            continue
        try:
            stock_nd = pricer.plan(row.run, {}, stock=True)
            stock_nz = pricer.plan(row.run, _NZ, stock=True)
            if time_us(stock_nd) <= time_us(stock_nz) * error_ratio(stock_nz):
                continue
        except Error:
            continue
        saving_us = pricer.saving_us(row.tiled_us, time_us(stock_nd) - row.tiling_saving_us, stock_nz)
        if count * saving_us > calls.least_saving_us:
            calls.take_all(row.index)
            yield Advice(
                WEIGHT_FORMAT,
                (row.kernel.type,),
                tuple(map(tensor_text, row.run.inputs)),
                count,
                f"Keep the weight {row.run.inputs[1]} in FRACTAL_NZ: {CONVERT_TO_NZ}.",
                measured_us=row.call_us,
                total_us=count * row.call_us,
                saving_us=count * saving_us,
                predicted_us=stock_nz.time_us,
                command=pricer.stock_command(stock_nz),
                assumed=(IS_CONSTANT,),
                places=(row.index,),
            )


def _has_nd_weight(row: Row, calls: Calls, pricer: Pricer) -> bool:
    run = row.run
    if run is None or str(pricer.target.arch.npu_arch) not in _ARCHS_WITH_NZ.get(run.op, ()):
        return False
    weight = run.inputs[1]
    if weight is None or 1 in weight.shape[-2:]:  # the vendor's kernels refuse such a weight in NZ
        return False
    return run.attrs["weight_format"] != FRACTAL_NZ and calls.is_constant(weight)
