"""What the chip level charges for: which bytes miss L2, the start of a stock kernel, and the shape of a copy."""

import pytest

import npuplan

A2 = "Ascend910B2"
WEIGHT_BYTES = 4096 * 4096 * 2
DECODE = ["float16:8x4096", "float16:4096x4096"]


def config(stock=None, **chip):
    return {"format_version": 1, "chip_param_overrides": chip, "stock_overrides": {"default": stock or {}}}


def warm(op, inputs, overrides, **options):
    target = npuplan.resolve_target(A2, baseline=True, config=overrides)
    return npuplan.plan(op, inputs, target=target, cache="warm", **options)


def test_a_warm_product_reads_its_weight_from_memory():
    in_model = warm("MatMul", DECODE, config(persistent_miss_share=1))
    in_loop = warm("MatMul", DECODE, config(persistent_miss_share=0))
    assert in_model.traffic["memory"] == pytest.approx(WEIGHT_BYTES, rel=0.05)
    assert in_loop.traffic["memory"] == 0
    assert in_model.cycles > in_loop.cycles


def test_warm_activations_stay_in_l2():
    assert warm("Add", ["float16:4096x4096"] * 2, config(persistent_miss_share=1)).traffic["memory"] == 0


def test_a_small_table_pushes_out_no_more_than_its_own_size():
    table_bytes = 64 * 4096 * 2
    plan = warm("Gather", ["float16:64x4096", "int32:4096"], config(persistent_miss_share=1))
    assert plan.traffic["memory"] == pytest.approx(2 * table_bytes)


def test_only_a_warm_stock_kernel_fetches_its_code_again():
    def added(**options):
        targets = [
            npuplan.resolve_target(A2, baseline=True, config=config({"warm_block_cycles": cycles}))
            for cycles in (0, 100)
        ]
        without, with_fetch = (npuplan.plan("Abs", ["float32:8192"], target=each, **options) for each in targets)
        return (with_fetch.cycles - without.cycles) / without.block_dim

    assert added(stock=True, cache="warm") == pytest.approx(100)
    assert added(stock=True, cache="cold") == 0
    assert added(stock=False, cache="warm") == 0
