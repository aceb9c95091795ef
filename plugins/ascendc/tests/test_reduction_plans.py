"""The search, the stock rules and the profile rows of the reduction operators."""

import dataclasses

import pytest

import npuplan
from npuplan.tensor import as_tensor

REGISTRY = npuplan.default_registry()
A2, V35 = "Ascend910B2", "Ascend950PR_9579"


def plan(op, inputs, soc, **options):
    for name in (f"op.{op}", "arch.2201" if soc == A2 else "arch.3510"):
        if not REGISTRY.has(name):
            pytest.skip(f"needs {name}")
    return npuplan.plan(op, inputs.split(), soc=soc, **options)


@pytest.mark.parametrize("soc", [A2, V35])
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Softmax", "float16:97x203", {}),
        ("Softmax", "float16:301x3", {}),
        ("Softmax", "float32:5x31x150", {"axis": 1}),
        ("Softmax", "float32:2x9001", {}),
        ("RmsNorm", "float16:61x1100 float16:1100", {}),
        ("LayerNorm", "float32:114x128 float32:128 float32:128", {}),
        ("DynamicQuant", "float16:40x513", {}),
        ("ReduceSum", "float32:50021", {}),
        ("ReduceMax", "float16:700x90", {"axes": [0]}),
        ("ReduceMean", "float32:3x40x49", {"axes": [0, 2]}),
        ("ReduceSum", "float32:41x7x332", {"axes": [0, 2]}),
        ("ReduceMax", "float16:69x266x2", {"axes": [0, 2]}),
        ("ReduceSum", "float32:3644x35", {"axes": [0]}),
        ("Softmax", "float32:427x24", {"axis": 0}),
    ],
)
def test_the_search_is_within_half_a_percent_of_brute_force(op, inputs, attrs, soc, brute_force):
    best = plan(op, inputs, soc, attrs=attrs)
    cycles, tiling = brute_force(best)
    assert best.cycles <= 1.005 * cycles, (best.schedule, dict(best.tiling), tiling)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "soc", "schedule", "blocks"),
    [
        # The block counts that the profiler recorded.
        ("ReduceSum", "float32:4608", {}, A2, "split_row", 48),
        ("ReduceSum", "float32:160", {}, A2, "single_row", 1),
        ("ReduceSum", "float32:32x1000", {"axes": [0]}, A2, "columns", 42),
        # The thresholds of the vendor's tiling code.
        ("RmsNorm", "float16:4096x2000 float16:2000", {}, A2, "rows", 48),
        ("RmsNorm", "float16:114x2001 float16:2001", {}, A2, "single_row", 38),
        ("DynamicQuant", "float16:4096x1024", {}, A2, "rows", 48),
        ("DynamicQuant", "float16:4096x1023", {}, A2, "row_by_row", 48),
        ("DynamicQuant", "float16:255x1023", {}, A2, "row_by_row", 48),
        ("DynamicQuant", "float16:100x1024", {}, A2, "rows", 34),
        ("AddRmsNormDynamicQuant", "float16:96x8192 float16:96x8192 float16:8192", {}, A2, "long_row", 48),
        ("DequantSwigluQuant", "bfloat16:127x1024", {}, V35, "rows", 4),
        ("Softmax", "float32:9999x67", {}, A2, "padded", 47),
        ("Softmax", "float32:9999x99", {}, A2, "rows", 48),
        ("Softmax", "float32:96x64x192", {"axis": 1}, A2, "columns", 48),
        ("Softmax", "float32:96x64x200", {"axis": 1}, A2, "streamed_columns", 48),
        ("Softmax", "float16:4x255x2049", {"axis": 1}, V35, "streamed_columns", 52),
        ("Softmax", "float16:1000003x2", {}, V35, "packed", 56),
        ("Softmax", "float32:3x154880", {}, V35, "streamed_rows", 3),
    ],
)
def test_stock_rules(op, inputs, attrs, soc, schedule, blocks):
    stock = plan(op, inputs, soc, attrs=attrs, stock=True)
    assert (stock.schedule, stock.block_dim) == (schedule, blocks)
    assert plan(op, inputs, soc, attrs=attrs).cycles <= stock.cycles - stock.overhead_cycles + 1e-6


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "read", "attrs"),
    [
        ("ReduceSumD", "float32:12288", "float32", "float32:12288", {"axes": [0], "keep_dims": False}),
        ("ReduceSum", "float32:32x1000 int64:1", "float32:1000", "float32:32x1000", {"axes": [0], "keep_dims": False}),
        ("ReduceMean", "float16:8x8x7 int32:2", "float16:8x1x1", "float16:8x8x7", {"axes": [1, 2], "keep_dims": True}),
        ("ReduceMax", "float16:64x64", "float16:64", "float16:64x64", {"axes": [1], "keep_dims": False}),
        ("SoftmaxV2", "float16:4x9", "float16:4x9", "float16:4x9", {"axis": -1}),
        ("LayerNormV4", "float32:6x8 int64:1 float32:8 -", "float32:6x8", "float32:6x8 float32:8", {}),
        ("DynamicQuant", "bfloat16:6x8 bfloat16 -", "int8:6x8 float32:6", "bfloat16:6x8", {}),
        ("DynamicQuant", "float16:6x8 float16:4x8 int32:4", "int8:6x8 float32:6", "float16:6x8 float16:8", {}),
    ],
)
def test_profile_rows(op, inputs, outputs, read, attrs):
    if not REGISTRY.has(f"op.{op}"):
        pytest.skip(f"needs op.{op}")
    slots = [[None if each == "-" else as_tensor(each) for each in side.split()] for side in (inputs, outputs)]
    tensors, found = REGISTRY.operator(op).read_row(*slots)
    assert (" ".join(map(str, tensors)), found) == (read, attrs)


def test_a_row_whose_output_is_no_reduction_is_refused():
    if not REGISTRY.has("op.ReduceSum"):
        pytest.skip("needs op.ReduceSum")
    with pytest.raises(npuplan.InputError, match="no choice of axes"):
        REGISTRY.operator("ReduceSum").read_row([as_tensor("float32:4x5")], [as_tensor("float32:6")])


def test_gamma_must_be_the_last_axes():
    with pytest.raises(npuplan.InputError, match="last axes"):
        plan("RmsNorm", "float16:4x8 float16:4", A2)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "soc", "least_ratio"),
    [
        ("DequantSwigluQuant", "float16:1024x4096", {}, V35, 1.5),
        ("RmsNormGrad", "bfloat16:8192x128 bfloat16:8192x128 float32:8192x1 bfloat16:128", {}, A2, 1.3),
        ("MoeGatingTopKSoftmax", "float32:4096x127", {"k": 16}, A2, 1.3),
    ],
)
def test_the_vendors_further_calls_count_only_in_a_stock_plan(op, inputs, attrs, soc, least_ratio):
    stock = plan(op, inputs, soc, attrs=attrs, stock=True, baseline=True)
    ours = plan(op, inputs, soc, attrs=attrs, tiling={"schedule": stock.schedule, **stock.tiling}, baseline=True)
    assert stock.pipes["V"] > least_ratio * ours.pipes["V"]
    assert stock.overhead_cycles == pytest.approx(stock.cycles - ours.cycles)


def test_a_formula_gets_the_generic_stock_rule_whatever_its_steps():
    softmax = plan("Softmax", "float32:9999x67", A2, stock=True)
    formula = npuplan.plan(expr="exp(x) / sum(exp(x))", inputs={"x": "float32:9999x67"}, soc=A2, stock=True)
    assert (softmax.schedule, formula.schedule) == ("padded", "rows")


def test_operators_with_one_stock_rule_share_their_kernels():
    built_in = plan("ReduceSum", "float32:64x100", A2, attrs={"axes": [1]})
    operator = built_in.job.operator
    renamed = dataclasses.replace(operator, spec={**operator.spec, "name": "RowTotal"})
    third_party = npuplan.top(renamed, ["float32:64x100"], attrs={"axes": [1]}, target=built_in.job.target)[0]
    assert third_party.job.kernels is built_in.job.kernels


@pytest.mark.skipif(not REGISTRY.has("arch.2002"), reason="needs arch.2002")
@pytest.mark.parametrize("columns", [2048, 4096])
def test_a_stock_norm_streams_few_rows_in_wide_pieces(columns):
    tiling = plan("RmsNorm", f"float16:8192x{columns} float16:{columns}", "Ascend310P3", stock=True).tiling
    assert tiling["rows"] == 8  # the fewest whose statistics fill a block
    assert tiling["columns"] >= 1024
