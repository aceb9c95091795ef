"""Pages, packed sequences, latent keys, windows and given masks, alone and together."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import InputError, graph

registry = npuplan.default_registry()
NEEDED = ("op.FlashAttention", "op.PagedAttention", "op.MlaAttention", "tool.sim", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = SOCS = "Ascend910B2", "Ascend950PR_9579"
PAGED = ["float16:3x4x32", "float16:9x24x64", "float16:9x24x64", "int32:3x4"]
KEY_LENGTHS = st.lists(st.sampled_from([0, 1, 24, 47, 96]), min_size=3, max_size=3)
QUERY_LENGTHS = st.lists(st.sampled_from([0, 1, 2, 21]), min_size=3, max_size=3).filter(any)
SMALL_STEPS = {"block_n": 16, "cores": 2}


def check(op, soc, inputs, attrs, tiling=None, arrays=None):
    plan = npuplan.plan(op, inputs, soc=soc, attrs=attrs, tiling=tiling)
    result = npuplan.sim.run(plan, arrays, auto_sync=False)
    assert result.ok, f"{plan.schedule} {dict(plan.tiling)}\n{result}"
    assert not result.notes
    return result


def halves(*shapes):
    return [shape and f"float16:{shape}" for shape in shapes]


@pytest.mark.parametrize("soc", SOCS)
@settings(max_examples=5)
@given(kv_len=KEY_LENGTHS, window=st.sampled_from([None, 30]), split=st.booleans())
def test_paged_decoding(soc, kv_len, window, split):
    tiling = {"splits": 3} if split else {"schedule": "decode"}
    check("PagedAttention", soc, [*PAGED, "int32:3"], {"kv_len": kv_len, "window": window}, tiling | SMALL_STEPS)


@pytest.mark.parametrize(("sequences", "blocks"), [(0, 4), (3, 0)])
def test_no_sequence_or_no_block(sequences, blocks):
    check("PagedAttention", A2, [f"float16:{sequences}x4x32", *PAGED[1:3], f"int32:{sequences}x{blocks}"], {})


@pytest.mark.parametrize("kv_len", [67, [90, 0, 25]])
def test_lengths_that_no_tensor_holds(kv_len):
    check("PagedAttention", A2, PAGED, {"kv_len": kv_len}, {"splits": 2} | SMALL_STEPS)


@pytest.mark.parametrize("soc", SOCS)
@settings(max_examples=4)
@given(q_len=QUERY_LENGTHS, kv_len=KEY_LENGTHS.filter(any), window=st.sampled_from([1, 20, 2**40]))
def test_packed_sequences_under_a_window(soc, q_len, kv_len, window):
    inputs = [*halves(f"{sum(q_len)}x4x16", *[f"{sum(kv_len)}x2x16"] * 2), None, "int64:3", "int64:3"]
    attrs = {"layout": "TND", "causal": True, "window": window, "q_len": q_len, "kv_len": kv_len}
    check("FlashAttention", soc, inputs, attrs, SMALL_STEPS)


@pytest.mark.parametrize("soc", SOCS)
def test_a_kernel_is_right_for_other_lengths_than_it_was_planned_for(soc):
    inputs = ["float16:23x4x32", *PAGED[1:], "int32:3", "int32:3"]
    lengths = [np.array(each, np.int32) for each in ([96, 0, 30], [1, 3, 23])]
    check("PagedAttention", soc, inputs, {"kv_len": 5}, arrays=[*inputs[:4], *lengths])


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("value", ["1x70x1x512", None])
def test_latent_heads_that_are_taken_in_slices(soc, value):
    inputs = halves("1x2x32x512", "1x70x1x512", value, "1x2x32x64", "1x70x1x64")
    tiling = {"schedule": "causal", "block_m": 64, "block_n": 48}
    check("MlaAttention", soc, inputs, {"causal": True}, tiling)


def test_a_shared_latent_cache_is_read_once():
    cache = "1024x128x512"
    tiling = {"schedule": "decode", "block_m": 16, "block_n": 128}
    apart, shared = (
        npuplan.plan(
            "MlaAttention",
            [*halves("64x1x16x512", cache, value, "64x1x16x64", "1024x128x64"), "int32:64x16"],
            A2,
            tiling=tiling,
        )
        for value in (cache, None)
    )
    cache_bytes, table_bytes = 1024 * 128 * 512 * 2, 64 * 16 * 4
    assert apart.traffic["read"] - shared.traffic["read"] == pytest.approx(cache_bytes + table_bytes)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(("queries", "mask"), [(1, "2x4x1x75"), (9, "9x75")])
def test_a_given_mask_that_hides_whole_rows(soc, queries, mask):
    inputs = [*halves(f"2x{queries}x4x16", "2x75x2x16", "2x75x2x16"), f"bool:{mask}"]
    hidden = np.random.default_rng(0).random([int(each) for each in mask.split("x")]) < 0.5
    hidden.reshape(-1, 75)[0] = True
    result = check("FlashAttention", soc, inputs, {}, {"splits": 2}, [*inputs[:3], hidden])
    assert not result.outputs[0][0, 0, 0].any()


@pytest.mark.parametrize("soc", SOCS)
def test_a_given_mask_that_hides_a_whole_window(soc):
    inputs = [*halves(*["1x20x1x16"] * 3), "bool:20x20"]
    result = check("FlashAttention", soc, inputs, {"causal": True, "window": 1}, None, [*inputs[:3], np.eye(20) > 0])
    assert not result.outputs[0].any()


def test_a_window_skips_the_blocks_that_it_excludes():
    inputs = halves(*["1x16384x8x128"] * 3)
    whole, windowed = (
        npuplan.plan("FlashAttention", inputs, A2, attrs={"causal": True, "window": each}) for each in (None, 1024)
    )
    assert windowed.cycles < whole.cycles / 5


def test_a_graph_that_is_written_out_is_the_same_problem():
    def build(*tensors):
        groups = zip(tensors, (2, 1, 1), strict=True)
        query, key, value = (graph.split_heads(x, "BSND", (1, 2, group, 40, 16)) for x, group in groups)
        scores = graph.causal_mask(graph.scale(graph.product(query, key, transpose_b=True), 0.25))
        weights = graph.exp(scores - graph.reduce("max", scores))
        out = graph.product((weights / graph.reduce("sum", weights)).astype("float16"), value)
        return graph.merge_heads(out.astype("float16"), "BSND", tensors[0].shape)

    shapes = {"query": (1, 40, 4, 16), "key": (1, 40, 2, 16), "value": (1, 40, 2, 16)}
    written = graph.trace(build, [(name, "float16", shape) for name, shape in shapes.items()], ["attention_out"])
    job = npuplan.plan("FlashAttention", halves("1x40x4x16", "1x40x2x16", "1x40x2x16"), A2, attrs={"causal": True}).job
    assert job.paradigm.normalise(written) == job.problem


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "words"),
    [
        ("PagedAttention", PAGED, {"kv_len": 97}, "room for 96 keys"),
        ("PagedAttention", PAGED, {"kv_len": [1, 2]}, "3 sequences in query, but 2 in kv_len"),
        ("PagedAttention", PAGED, {"kv_len": [1, -2, 3]}, "0 or more"),
        ("PagedAttention", PAGED, {"kv_len": []}, "is empty"),
        ("PagedAttention", [*PAGED[:3], "int32:2x4"], {}, "but 2 in the block table"),
        ("FlashAttention", halves(*["9x2x16"] * 3), {"layout": "TND", "q_len": [4, 9]}, "adds up to 13"),
        ("FlashAttention", halves(*["1x9x2x16"] * 3), {"window": 4}, "causal=true"),
        ("FlashAttention", [*halves(*["1x9x2x16"] * 3), "bool:2048x2048"], {}, "must be 9x9"),
    ],
)
def test_inconsistent_lengths_are_refused(op, inputs, attrs, words):
    with pytest.raises(InputError, match=words):
        npuplan.plan(op, inputs, A2, attrs=attrs)


@pytest.mark.parametrize(("block", "length", "words"), [(9, 5, "names block 9"), (0, 97, "the length 97")])
def test_indices_out_of_range_are_reported(block, length, words):
    plan = npuplan.plan("PagedAttention", [*PAGED, "int32:3"], A2)
    with pytest.raises(npuplan.Error, match=words):
        npuplan.sim.run(plan, [*PAGED[:3], np.full((3, 4), block, np.int32), np.full(3, length, np.int32)])


@pytest.mark.parametrize("value", ["1x200x1x512", None])
def test_the_vendors_latent_tile_of_128_rows(value):
    inputs = halves("1x2x64x512", "1x200x1x512", value, "1x2x64x64", "1x200x1x64")
    plan = npuplan.plan("MlaAttention", inputs, soc=A2, attrs={"causal": True}, stock=True)
    assert plan.tiling["block_m"] == 128
    assert npuplan.sim.run(plan, auto_sync=False).ok
