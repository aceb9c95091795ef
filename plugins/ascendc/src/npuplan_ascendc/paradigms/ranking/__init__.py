"""The SortSelect paradigm: arg max, top k, sorting, and the gating of a mixture of experts.

A tensor is seen as [outer, length, inner], and each of its outer * inner lines of `length` values is ranked alone.
It may import the core's public modules and the layers below the paradigms, but no other paradigm.
"""

from dataclasses import replace

from npuplan import Target, UnsupportedError, hookimpl
from npuplan.builder import Builder
from npuplan.paradigm import Paradigm
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.ranking import columns, gating, integers, maxima, merging, resident
from npuplan_ascendc.paradigms.ranking.lines import Lines
from npuplan_ascendc.paradigms.ranking.normalise import normalise
from npuplan_ascendc.paradigms.ranking.shape_class import WIDE_INTEGERS, Role, ShapeClass
from npuplan_ascendc.stock import ranking as stock

_EXACT_IN_FLOAT32 = ("float16", "bfloat16", "float32", "int8", "uint8", "int16")
_UNVERIFIED = (
    "MrgSort takes a list of length 0, as the range on its page says",
    "every core of a launch is resident at once, so that SyncAll returns",
    "cores may store neighbouring results, less than a block apart, with DataCopyPad",
)


def _integer_kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    """The largest value needs no sort where the chip has the calls for this dtype."""
    dtype = shape_class.dtype
    if shape_class.is_maximum and shape_class.strided and target.arch.supports("Max", dtype):
        return [columns.kernel(shape_class, target)]
    has_wide_results = dtype == "int64" and shape_class.has(Role.VALUES)  # GatherMask's patterns pick single words
    if shape_class.is_maximum and target.arch.supports("ReduceMax", dtype) and not has_wide_results:
        return [maxima.whole_rows(shape_class, target), integers.kernel(shape_class, target, stock.MAXIMUM_TILE + 1)]
    return [integers.kernel(shape_class, target)]


def _schedules(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    arch = target.arch
    if not (arch.facts.copy_pad and arch.facts.split_cores and arch.supports("Sort32", "float32")):
        raise UnsupportedError(f"sorting needs Sort32, DataCopyPad and SyncAll; architecture {arch.npu_arch} lacks one")
    if shape_class.dtype not in _EXACT_IN_FLOAT32 + WIDE_INTEGERS:
        raise UnsupportedError(f"the chip sorts only floats, and float32 cannot hold every {shape_class.dtype}")
    if shape_class.empty:
        k = Builder("empty", target)
        Lines.declare(k, shape_class)
        return [k.finish()]
    if shape_class.gating:
        return [gating.kernel(shape_class, shape_class.gating, target)]
    if shape_class.dtype in WIDE_INTEGERS:
        return _integer_kernels(shape_class, target)
    found = []
    if shape_class.is_maximum:
        found = [columns.kernel(shape_class, target)] if shape_class.strided else maxima.kernels(shape_class, target)
    if shape_class.strided and not arch.supports("Gather", shape_class.dtype):
        if not found:
            raise UnsupportedError(f"{arch.npu_arch} has no Gather for {shape_class.dtype}; sort along the last axis")
        return found
    found.append(resident.kernel(shape_class, target))
    return found if shape_class.is_maximum else [*found, merging.kernel(shape_class, target)]


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    schedules = _schedules(shape_class, target)
    why_unpriced = stock.why_unpriced(target, shape_class.dtype, shape_class.is_maximum)
    if why_unpriced is None or shape_class.empty:
        return schedules
    return [replace(kernel, why_no_stock=why_unpriced) for kernel in schedules]


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("SortSelect", normalise, kernels, unverified=_UNVERIFIED)]
