"""Published times of several kernels together, against the sum of their stock plans. No fit sees these rows."""

import argparse
import math
from pathlib import Path

import measured
import numpy as np
from scores import Table, median_and_mean

import npuplan
from npuplan.cli.options import print_table
from npuplan.errors import Error

ACTIVATION = "bfloat16"


def _tensor(dtype, *shape):
    return f"{dtype}:{'x'.join(map(str, shape))}"


def _shape(tensor):
    return [int(extent) for extent in tensor.partition(":")[2].split("x")]


def quantised_product(row):
    attrs = {name: value for name, value in row.attrs.items() if name != "kernels"}
    yield "DynamicQuant", [_tensor(ACTIVATION, *_shape(row.inputs[0]))], {}
    yield "QuantBatchMatmul", row.inputs, attrs


def _expected_groups(tokens, top_k, experts, local_experts):
    """The rows of each local expert under uniform routing. With few tokens, some experts get none."""
    chance = top_k / experts
    active = max(round(local_experts * (1 - (1 - chance) ** tokens)), 1)
    rows = max(round(tokens * chance * local_experts), active)
    return [len(range(i, rows, active)) for i in range(active)] + [0] * (local_experts - active)


def expert_mlp(row):
    x, up, down = row.inputs
    tokens, hidden = _shape(x)
    local_experts, _, gated = _shape(up)
    top_k = row.attrs["top_k"]
    sizes = _expected_groups(tokens, top_k, row.attrs["experts"], local_experts)
    rows = sum(sizes)
    groups = _tensor("int64", local_experts)

    def product(weight):
        _, depth, width = _shape(weight)
        if not weight.startswith("int8"):
            return "GroupedMatmul", [_tensor(ACTIVATION, rows, depth), weight, groups], {"group_sizes": sizes}
        scales = [_tensor(ACTIVATION, local_experts, width), _tensor("float32", rows)]
        inputs = [_tensor("int8", rows, depth), weight, groups, None, *scales]
        return "GroupedMatmul", inputs, {"group_sizes": sizes, "dst_type": ACTIVATION}

    if "DynamicQuant" in row.attrs["kernels"]:
        yield "DynamicQuant", [_tensor(ACTIVATION, rows, hidden)], {}
    yield product(up)
    yield "SwiGlu", [_tensor(ACTIVATION, rows, gated)], {}  # also for the source's own SwiGlu that quantises
    yield product(down)
    routed = _tensor(ACTIVATION, tokens * top_k, hidden)
    if "ZerosLike" in row.attrs["kernels"]:
        yield "ZerosLike", [routed], {}
        yield "TensorMove", [_tensor(ACTIVATION, rows, hidden)], {}
    yield "MoeTokenUnpermute", [routed, _tensor("int32", tokens * top_k), _tensor(ACTIVATION, tokens, top_k)], {}


def arg_max(row):
    shape = _shape(row.inputs[0])
    yield "ArgMax", row.inputs, {"axis": row.attrs["dim"], "dtype": "int32"}
    yield "Cast", [_tensor("int32", math.prod(shape) // shape[row.attrs["dim"]])], {"dst_type": "int64"}


def top_k(row):
    yield "TopK", row.inputs, {"k": row.attrs["k"], "axis": row.attrs["dim"], "largest": row.attrs["largest"]}


# The other sums hold kernels whose shapes the table does not give, or that are no operators here.
KERNELS = {"QuantBatchMatmulV3": quantised_product, "GroupedMatmul": expert_mlp, "ArgMaxV2": arg_max, "TopKV2": top_k}


def predicted_us(row, target):
    """Only the first kernel of a cold sum is cold: the others read what it wrote."""
    total = 0
    cache = row.cache
    for op, inputs, attrs in KERNELS[row.op](row):
        total += npuplan.plan(op, inputs, attrs=attrs, cache=cache, stock=True, target=target).time_us
        cache = "warm"
    return total


def table(folder, target_of=npuplan.resolve_target):
    ratios, refused = {}, {}
    for row in map(measured.row_of, measured.read(folder / "kernel-sums.csv")):
        if row.op in KERNELS:
            kind = f"{KERNELS[row.op].__name__.replace('_', ' ')}, {row.soc}"
            try:
                ratios.setdefault(kind, []).append(predicted_us(row, target_of(row.soc)) / row.duration_us)
            except Error:
                refused[kind] = refused.get(kind, 0) + 1
    ratios = dict(sorted(ratios.items())) | {"all": np.concatenate(list(ratios.values()))}
    refused["all"] = sum(refused.values())
    lines = [
        (kind, len(each), refused.get(kind, 0), *median_and_mean(np.abs(np.array(each) - 1)), f"{np.median(each):.2f}")
        for kind, each in ratios.items()
    ]
    return Table(("Sum", "Rows", "Refused", "Median", "Mean", "Predicted / measured"), lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=measured.FOLDER, help="holds kernel-sums.csv")
    print_table(*table(parser.parse_args().folder))
