"""Attention's closed form against the event scheduler, and what a stock kernel adds."""

import pytest

import npuplan
from npuplan.timing import time_calls, unroll

A2 = "Ascend910B2"
A5 = "Ascend950PR_9579"


def on_one_core(soc, block_m, block_n, steps):
    inputs = [f"float16:1x{block_m}x1x128", *[f"float16:1x{block_n * steps}x1x128"] * 2]
    tiling = {"schedule": "full", "block_m": block_m, "block_n": block_n}
    return npuplan.plan("FlashAttention", inputs, soc, cache="warm", tiling=tiling)


def scheduled(plan):
    target = plan.job.target
    return time_calls(unroll(plan.kernel, target, plan.values), target, warm=True)


@pytest.mark.parametrize(("block_m", "block_n", "steps"), [(16, 64, 1), (64, 128, 12), (128, 256, 12)])
@pytest.mark.parametrize("soc", [A2, A5])
def test_the_closed_form_follows_the_waits_between_cores(soc, block_m, block_n, steps):
    plan = on_one_core(soc, block_m, min(block_n, 128) if soc == A5 else block_n, steps)
    assert scheduled(plan).cycles == pytest.approx(plan.cycles, rel=0.15)


def test_a_step_of_a_large_tile_takes_only_as_long_as_its_busiest_pipe():
    few, many = (scheduled(on_one_core(A2, 128, 256, steps)) for steps in (8, 16))
    added_work = many.pipes["AIV V"] - few.pipes["AIV V"]
    assert many.parts["core"] - few.parts["core"] == pytest.approx(added_work, rel=0.03)


def test_short_packed_sequences_add_little_to_a_long_one():
    def packed(lengths):
        attrs = {"layout": "TND", "causal": True, "q_len": lengths}
        return npuplan.plan("FlashAttention", [f"float16:{sum(lengths)}x8x128"] * 3, A5, attrs=attrs, cache="warm")

    alone, mixed = packed([4096]), packed([4096, *[1] * 30])
    assert mixed.tiling["block_m"] > 64
    assert alone.cycles < mixed.cycles < 1.3 * alone.cycles


def added_by(overhead, inputs, **attrs):
    """How often a stock kernel pays an overhead."""
    config = {"format_version": 1, "npu_arch": "2201", "stock_overrides": {"FA": {overhead: 1000}}}
    target = npuplan.resolve_target(A2, baseline=True, config=config)
    return npuplan.plan("FlashAttention", inputs, target=target, attrs=attrs, stock=True).overhead_cycles / 1000


def test_a_stock_kernel_pays_for_each_task_of_its_slowest_core():
    assert added_by("task_cycles", ["float16:1x256x36x128"] * 3) == pytest.approx(3)


def test_a_stock_kernel_pays_for_the_scores_that_it_masks():
    one_tile = ["float16:1x128x1x128"] * 3
    assert added_by("mask_cycles", one_tile) == 0
    assert added_by("mask_cycles", one_tile, causal=True) == pytest.approx(0.5)
    two_queries = ["float16:1x2x1x128", *["float16:1x4096x1x128"] * 2]
    assert added_by("mask_cycles", two_queries, causal=True) < 0.02


def stock_latent(soc, batch, queries, keys, depth=512, key_heads=1):
    query, key = f"float16:{batch}x{queries}x16", f"float16:{batch}x{keys}x{key_heads}"
    inputs = [f"{query}x{depth}", f"{key}x{depth}", f"{key}x{depth}", f"{query}x64", f"{key}x64"]
    return npuplan.plan("MlaAttention", inputs, soc, stock=True)


@pytest.mark.parametrize(
    ("soc", "batch", "queries", "keys", "splits"),
    [
        (A2, 1, 1, 2048, True),
        (A5, 1, 1, 10 * 128, False),  # it would save nine steps, which the vendor tolerates
        (A5, 1, 1, 11 * 128, True),
        (A5, 5, 2, 4096, True),
        (A5, 64, 1, 4096, False),
    ],
)
def test_latent_attention_splits_its_keys_only_where_the_vendors_kernel_does(soc, batch, queries, keys, splits):
    assert (stock_latent(soc, batch, queries, keys).schedule == "split_keys") == splits


def test_heads_of_the_usual_depth_with_a_rope_part_take_the_usual_stock_tile():
    tiling = stock_latent(A5, batch=1, queries=2048, keys=2048, depth=128, key_heads=16).tiling
    assert (tiling["block_m"], tiling["block_n"]) == (128, 128)


def test_the_calls_of_packed_sequences_can_be_timed_without_their_lengths():
    inputs = [*["float16:700x4x64"] * 3, None, "int64:3", "int64:3"]
    attrs = {"layout": "TND", "causal": True, "q_len": [400, 20, 280]}
    assert scheduled(npuplan.plan("FlashAttention", inputs, A2, attrs=attrs, cache="warm")).why_untimed is None
