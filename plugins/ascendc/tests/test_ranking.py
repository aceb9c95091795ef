"""Every schedule of SortSelect, on ties, NaN, infinities and unaligned tails; and how indices are judged."""

from dataclasses import replace

import numpy as np
import pytest

import npuplan
import npuplan_sim as sim
from npuplan import dtypes, ranking
from npuplan.tensor import as_tensor
from npuplan_sim.reference import Reference, judged

SOCS = ["Ascend910B2", "Ascend950PR_9579"]
LARGEST = float(np.finfo(np.float32).max)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, LARGEST, -LARGEST]
MERGE = {"schedule": "sort_merge", "cores": 3, "tile": 32, "window": 32}
GROUPS = {"group_count": 5, "k_group": 2, "k": 6}


def awkward(spec):
    """Few different values, so many ties. Most float lines have special values, and the first is all -Inf."""
    tensor = as_tensor(spec)
    rng = np.random.default_rng(0)
    values = rng.integers(-20, 20, tensor.shape).astype(np.float64)
    if dtypes.is_float(tensor.dtype):
        values = np.where(rng.random(tensor.shape) < 0.05, rng.choice(SPECIAL, tensor.shape), values)
        if len(tensor.shape) > 1:
            values[0] = -np.inf
    with np.errstate(over="ignore"):
        return values.astype(dtypes.numpy_dtype(tensor.dtype))


def check(op, arrays, soc, attrs, tiling):
    result = sim.run(op, arrays, soc, attrs=attrs, tiling=tiling, auto_sync=False)
    assert result.ok, str(result)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    ("op", "spec", "attrs", "tiling"),
    [
        ("Sort", "float32:5x171", {}, {"schedule": "sort_rows", "cores": 1, "rows": 3}),
        ("Sort", "int8:2x70", {"descending": True, "dtype": "int64"}, {"schedule": "sort_rows", "cores": 1}),
        ("TopK", "float16:2x2100", {"k": 37}, {"schedule": "sort_rows", "cores": 1}),
        ("TopK", "bfloat16:2x35x5", {"k": 3, "axis": 1}, {"schedule": "sort_rows", "cores": 2, "rows": 3}),
        ("Sort", "float32:2x541", {}, MERGE),
        ("TopK", "bfloat16:2x301", {"k": 41}, MERGE),
        ("TopK", "float32:150x2", {"k": 9, "axis": 0, "largest": False}, MERGE),
        ("ArgMaxWithValue", "float32:9x21", {}, {"schedule": "max_rows", "cores": 2, "rows": 3}),
        ("ArgMaxWithValue", "float16:3x150", {}, {"schedule": "max_streamed", "cores": 2, "tile": 64}),
        ("ArgMax", "bfloat16:3x150", {}, {"schedule": "max_shared", "cores": 4, "tile": 64}),
        ("ArgMaxWithValue", "float32:2x75x70", {"axis": 1}, {"schedule": "max_columns", "columns": 64}),
    ],
)
def test_ties_nan_and_infinities(soc, op, spec, attrs, tiling):
    check(op, [awkward(spec)], soc, attrs, tiling)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("op", "shape", "attrs", "tiling"),
    [
        ("Sort", (2, 70), {}, {}),
        ("TopK", (150, 2), {"k": 9, "axis": 0, "largest": False}, {"tile": 64}),
        ("ArgMax", (5, 77), {}, {"cores": 2}),
        ("ArgMaxWithValue", (3, 77), {}, {}),
        ("ArgMaxWithValue", (70, 3), {"axis": 0}, {}),
    ],
)
def test_integers_that_float32_would_take_as_equal(soc, dtype, op, shape, attrs, tiling):
    rng = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    starts = np.array([limits.min, -(2**31), -20, 2**15 - 20, 2**31 - 41, limits.max - 40], dtype)
    check(op, [rng.choice(starts, shape) + rng.integers(0, 41, shape, dtype)], soc, attrs, tiling)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    "attrs", [{"k": 9, "renorm": 1}, {**GROUPS, "norm_type": 1, "group_select_mode": 1, "out_flag": True}, GROUPS]
)
def test_gating_with_ties_and_unaligned_groups(soc, attrs):
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 2, (5, 35)).astype(np.float32)
    x[0] = 0
    x[1, 8] = np.nan
    x[2, 3:] = -np.inf
    bias = rng.integers(0, 2, 35).astype(np.float32)
    check("MoeGatingTopK", [x, bias], soc, attrs, {"cores": 1, "rows": 3})


@pytest.mark.parametrize(("op", "spec", "attrs"), [("TopK", "float32:3x5", {"k": 0}), ("ArgMax", "half:0x5", {})])
def test_nothing_to_choose(op, spec, attrs):
    check(op, [spec], SOCS[0], attrs, None)


def verdict(x, experts):
    """Whether a kernel that chose these experts passes. The weights are the real kernel's."""
    arrays = [np.array([x], np.float32)]
    plan = npuplan.plan("MoeGatingTopK", arrays, SOCS[0], attrs={"k": 2})
    result = sim.run(plan, arrays)
    changed = replace(result, outputs=(result.outputs[0], np.array([experts], np.int32)))
    return judged(changed, Reference.of(plan, arrays), "inf_nan").ok


@pytest.mark.parametrize(
    ("x", "experts", "passes"),
    [
        ([0, 1, 1 + 1e-7, -1], [2, 1], True),
        ([0, 1, 1 + 1e-7, -1], [1, 2], True),  # rounding can make the two equal
        ([0, 1, 1 + 1e-4, -1], [1, 2], False),
        ([0, 1, 1, -1], [2, 1], False),  # a true tie goes to the lower index
        ([0, 1, 1 + 1e-7, -1], [1, 1], False),
        ([0, 1, 1 + 1e-7, -1], [2, 4], False),
    ],
)
def test_only_rounding_excuses_another_choice(x, experts, passes):
    assert verdict(x, experts) is passes


def test_a_nan_comes_before_scores_that_are_nearly_tied():
    scores = np.array([[1, np.nan, 1 + 1e-9]])
    slack = np.full(scores.shape, ranking.NEAR)
    assert ranking.choose(scores, 2, slack, chosen=[[1, 0]]).tolist() == [[1, 0]]
    assert ranking.choose(scores, 2, slack, chosen=[[0, 1]]).tolist() == [[1, 2]]


def test_an_index_that_is_off_by_one_fails():
    arrays = [np.arange(1200, dtype=np.float32).reshape(200, 6)]
    plan = npuplan.plan("ArgMax", arrays, SOCS[0])
    result = sim.run(plan, arrays)
    indices = result.outputs[0].copy()
    indices[7] -= 1
    assert result.ok
    assert not judged(replace(result, outputs=(indices,)), Reference.of(plan, arrays), "inf_nan").ok


@pytest.mark.parametrize(("gap", "kept"), [(1e-9, [False, False, True, True]), (1e-3, [True, True, False, False])])
def test_a_golden_follows_the_kernel_into_a_nearly_tied_group(gap, kept):
    scores = np.array([[1 + gap, 0.5, 1, 0.25]])
    masked = ranking.keep_groups(scores, 2, 1, 1, ranking.NEAR * scores, chosen=[[2, 3]])
    assert np.isfinite(masked[0]).tolist() == kept


@pytest.mark.parametrize(
    ("op", "specs", "attrs", "message"),
    [
        ("TopK", ["half:3x5"], {"k": 6}, "6 values cannot be chosen"),
        ("TopK", ["half:3x5"], {"k": -1}, "-1 values cannot be chosen"),
        ("ArgMax", ["half:3x0"], {}, "which has 0"),
        ("Sort", ["half"], {}, "scalar"),
        ("MoeGatingTopK", ["half:3x36"], GROUPS, "equal groups"),
        ("MoeGatingTopK", ["half:3x10"], GROUPS, "from 2 groups of 2"),
        ("MoeGatingTopK", ["half:3x35", "half:1"], {"k": 1}, "one element for each expert"),
        ("MoeGatingTopKSoftmax", ["half:3x35", "bool:4"], {"k": 1}, "one element for each row"),
    ],
)
def test_refusals(op, specs, attrs, message):
    with pytest.raises(npuplan.InputError, match=message):
        npuplan.plan(op, specs, SOCS[0], attrs=attrs)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "attrs"),
    [
        ("ArgMaxV2", ["half:8x50x3", "int32:1"], ["int32:8x3"], {"axis": 1, "dtype": "int32"}),
        ("TopKV2", ["half:8x50", "int32:1"], ["half:8x4", "int32:8x4"], {"k": 4, "axis": 1, "dtype": "int32"}),
        ("Sort", ["half:8x50"], ["half:8x50", "int64:8x50"], {"axis": 1, "dtype": "int64"}),
        ("MoeGatingTopK", ["half:12x128", "half"], ["half:12x8", "int32:12x8", "float32:12x128"], {"k": 8}),
    ],
)
def test_profile_rows(op, inputs, outputs, attrs):
    read_row = npuplan.default_registry().operator(op).read_row
    assert read_row([*map(as_tensor, inputs)], [*map(as_tensor, outputs)]) == ([as_tensor(inputs[0])], attrs)


@pytest.mark.parametrize(
    ("op", "x", "attrs", "soc", "reason"),
    [
        ("Sort", "int8:8x100", {}, SOCS[0], "on the AI CPU"),
        ("TopK", "int32:8x100", {"k": 4}, SOCS[0], "on the AI CPU"),
        ("ArgMax", "int32:100x64", {"axis": 0}, SOCS[0], "not public"),
        ("TopK", "int32:8x100", {"k": 4}, SOCS[1], "radix sort"),
    ],
)
def test_integers_that_the_vendor_ranks_another_way_have_no_stock_time(op, x, attrs, soc, reason):
    assert npuplan.plan(op, [x], soc, attrs=attrs).time_us > 0
    with pytest.raises(npuplan.UnsupportedError, match=f"no stock time.*{reason}"):
        npuplan.plan(op, [x], soc, attrs=attrs, stock=True)


def test_the_largest_integer_has_a_stock_time_where_the_vendors_kernel_is_like_ours():
    assert npuplan.plan("ArgMax", ["int32:8x100"], SOCS[1], stock=True).schedule == "max_rows"
