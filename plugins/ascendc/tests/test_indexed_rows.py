"""The IndexedRows paradigm, through the operators that use it."""

import numpy as np
import pytest

import npuplan
from npuplan import indexed, sim
from npuplan.graph import relu
from npuplan.tensor import as_tensor

A2 = "Ascend910B2"
SOCS = pytest.mark.parametrize("soc", [A2, "Ascend950PR_9589"])
KV_NORM = "float16:2x1x1x48 float16:16 float16:2x1x1x32 float16:2x1x1x32 int64:2 float16:2x4x1x32 float16:2x4x1x16"
NARROW_KV_NORM = "half:2x1x1x40 half:8 half:2x1x1x32 half:2x1x1x32 int64:2 half:2x4x1x32 half:2x4x1x8"


def passed(op, inputs, soc=A2, **options):
    result = sim.run(npuplan.plan(op, inputs, soc=soc, **options), inputs, auto_sync=False)
    assert result.ok, result
    return result.outputs


def cache_write(slots):
    return ["float16:3x1x16", None, "float16:2x4x1x16", None, np.int32(slots)]


def test_a_padded_token_leaves_the_cache_as_it_was():
    key = np.arange(1, 4, dtype=np.float16).reshape(3, 1, 1)
    (cache,) = passed("ScatterPaKvCache", [key, None, np.full((2, 2, 1, 1), 9, np.float16), None, np.int32([2, -1, 0])])
    assert cache.ravel().tolist() == [3, 9, 1, 9]


def test_a_plan_does_not_depend_on_the_size_of_the_cache():
    small, large = (
        npuplan.plan("ScatterPaKvCache", ["float16:64x4x128", None, cache, None, "int32:64"], soc=A2)
        for cache in ("float16:1x128x4x128", "float16:9000x128x4x128")
    )
    assert small.cycles == large.cycles
    assert large.traffic["written"] == pytest.approx(64 * 4 * 128 * 2)


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("ScatterPaKvCache", cache_write([5, -1, 5]), r"slots\[0\] and slots\[2\] are both 5"),
        ("ScatterPaKvCache", cache_write([0, 8, 1]), r"slots\[1\] is 8.*has 8 slots"),
        ("MoeTokenUnpermute", ["float16:2x8", np.int32([0, -1])], r"sorted_indices\[1\] is -1"),
        ("MoeTokenPermute", ["float16:2x8", np.int32([0, 2**24])], r"indices\[1\] is 16777216"),
        ("MoeFinalizeRouting", ["float16:2x8", np.int32([-1, 0])], r"row_idx\[0\] is -1"),
        (
            "MoeFinalizeRouting",
            ["float16:1x8", np.int32([0]), None, None, "float16:3x8", None, np.int32([[3]])],
            r"expert_idx\[0\] is 3.*from 0 to 2",
        ),
    ],
)
def test_a_bad_index_is_named(op, inputs, cause):
    with pytest.raises(npuplan.InputError, match=cause):
        sim.run(op, inputs, soc=A2)


@pytest.mark.parametrize(
    ("op", "inputs", "cause"),
    [
        ("ScatterPaKvCache", "float16:3x1x16 - float16:2x4x1x16 - int32:4", "key must be 4x1x16"),
        ("ScatterPaKvCache", "float16:3x1x16 - float32:2x4x1x16 - int32:3", "one dtype"),
        ("ScatterPaKvCache", "float16:3x1x16 float16:3x1x16 float16:2x4x1x16 - int32:3", "both value and value_cache"),
        ("MoeTokenUnpermute", "float16:6x8 int32:6 float16:2x4", "sorted_indices must have 8 elements"),
        ("MoeTokenPermute", "float16:6x8 int32:5x2", "indices must be 6x2"),
        ("MoeFinalizeRouting", "float16:6x8 int32:6 - - float16:4x8", "needs expert_idx"),
        ("KvRmsNormRopeCache", NARROW_KV_NORM, "multiple of 16"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(op, inputs, cause):
    with pytest.raises(npuplan.Error, match=cause):
        npuplan.plan(op, inputs.split(), soc=A2)


@SOCS
def test_equal_experts_keep_their_order_across_sorted_runs(soc):
    extremes = [-(2**24) + 1, -1, 0, 2**24 - 2, 2**24 - 1]
    experts = np.random.default_rng(0).choice(extremes, (525, 4)).astype(np.int32)
    options = {"attrs": {"num_out_tokens": 3}, "tiling": {"cores": 2}}
    _, places = passed("MoeTokenPermute", ["int8:525x2", experts], soc, **options)
    order = sorted(range(experts.size), key=experts.ravel().__getitem__)
    assert places[order].tolist() == list(range(experts.size))


@SOCS
def test_a_dropped_term_adds_neither_its_bias_nor_its_scale(soc):
    rows = np.float32([[1], [2]])
    scales = np.float32([[np.nan, 3], [5, 7]])
    inputs = [rows, np.int32([-1, 1, -1, -1]), None, None, np.float32([[10]]), scales, np.zeros((2, 2), np.int32)]
    (y,) = passed("MoeFinalizeRouting", inputs, soc, attrs={"drop_pad_mode": 3})
    assert y.ravel().tolist() == [36, 0]


@SOCS
@pytest.mark.parametrize(
    ("op", "inputs", "tiling"),
    [
        (
            "MoeTokenUnpermute",
            "bfloat16:25x70 int32:25 bfloat16:5x5",
            {"cores": 2, "columns": 32, "terms": 2, "rows": 2},
        ),
        ("ScatterPaKvCache", "float32:3x1x4099 - float32:1x4x1x4099 - int32:3", {"cores": 1, "rows": 2}),
        ("MoeTokenPermute", "float16:0x8 int32:0x2", {}),
        ("MoeTokenUnpermute", "float16:0x8 int32:4 float16:2x2", {}),
    ],
)
def test_short_last_pieces_and_empty_tensors(op, inputs, tiling, soc):
    passed(op, inputs.split(), soc, tiling=tiling)


def own_operator(build, golden, inputs, output):
    spec = {"name": "Own", "paradigms": ["IndexedRows"], "inputs": [{"name": n} for n in inputs], "outputs": [output]}
    return npuplan.Operator(spec, build, golden)


def test_another_graph_gets_the_same_schedule():
    def build(table, indices, weights):
        rows = indexed.pick_rows(table, indices)
        return relu(indexed.sum_picked(indexed.weighted(rows * rows - 4, weights), rows))

    def golden(table, indices, weights):
        return np.maximum(((table[indices] ** 2 - 4) * weights[..., None]).sum(1), 0)

    operator = own_operator(build, golden, ["table", "indices", "weights"], {"name": "y"})
    passed(operator, ["float32:9x20", np.int32([[0, 8], [3, 3], [7, 1]]), "float32:3x2"])


def test_a_scatter_must_say_that_it_updates_its_table():
    operator = own_operator(indexed.scatter_rows, None, ["table", "slots", "rows"], {"name": "y"})
    with pytest.raises(npuplan.InputError, match='"updates"'):
        npuplan.plan(operator, ["float32:9x20", "int32:2", "float32:2x20"], soc=A2)


def test_computed_numbers_are_not_taken_for_a_row():
    def build(table, slots, values):
        return indexed.scatter_rows(table, slots, values + 1)

    operator = own_operator(build, None, ["table", "slots", "values"], {"name": "table", "updates": "table"})
    with pytest.raises(npuplan.UnsupportedError, match="no schedule"):
        npuplan.plan(operator, ["float32:64", "int32:16", "float32:16"], soc=A2)


def slots_of(text):
    return [None if each == "-" else as_tensor(each) for each in text.split()]


@pytest.mark.parametrize(
    ("name", "recorded", "read"),
    [
        (
            "ScatterPaKvCache",
            "half:2x1x8 half:3x4x1x8 int32:2 half:2x1x4 half:3x4x1x4 int64 int64",
            "half:2x1x8 half:2x1x4 half:3x4x1x8 half:3x4x1x4 int32:2",
        ),
        (
            "ReshapeAndCache",
            "half:2x1x8 half:2x1x4 half:3x4x1x8 half:3x4x1x4 int32:2",
            "half:2x1x8 half:2x1x4 half:3x4x1x8 half:3x4x1x4 int32:2",
        ),
        (
            "MoeFinalizeRouting",
            "half:6x8 half:3x8 - half:4x8 half:3x2 int32:6 int32:3x2",
            "half:6x8 int32:6 half:3x8 - half:4x8 half:3x2 int32:3x2",
        ),
        ("MoeFinalizeRoutingV2", "half:6x8 int32:6 - - - half:3x2", "half:6x8 int32:6 - - - half:3x2 -"),
        ("MoeInitRoutingV3", "half:3x8 int32:3x2 - -", "half:3x8 int32:3x2"),
        ("KvRmsNormRopeCache", KV_NORM + " - -", KV_NORM),
    ],
)
def test_a_profile_row_is_put_in_our_order(name, recorded, read):
    inputs, attrs = npuplan.default_registry().operator(name).read_row(slots_of(recorded), slots_of("half:6x8"))
    assert inputs == slots_of(read)
    assert npuplan.plan(name, inputs, attrs=attrs, soc=A2, stock=True).cycles > 0


def test_routing_that_quantises_is_not_read_as_a_permutation():
    with pytest.raises(npuplan.InputError, match="quantises"):
        npuplan.default_registry().operator("MoeInitRoutingV3").read_row(
            slots_of("half:3x8 int32:3x2"), slots_of("int8:6x8")
        )
