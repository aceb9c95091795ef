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
    in_model, in_loop = (
        warm("MatMul", DECODE, config(persistent_miss_share=share), attrs={"transpose_b": True}) for share in (1, 0)
    )
    assert in_model.traffic["memory"] == pytest.approx(WEIGHT_BYTES, rel=0.05)
    assert in_loop.traffic["memory"] == 0
    assert in_model.cycles > in_loop.cycles


def test_warm_activations_stay_in_l2():
    assert warm("Add", ["float16:4096x4096"] * 2, config(persistent_miss_share=1)).traffic["memory"] == 0


def test_a_small_table_pushes_out_no_more_than_its_own_size():
    table_bytes = 64 * 4096 * 2
    plan = warm("Gather", ["float16:64x4096", "int32:4096"], config(persistent_miss_share=1))
    assert plan.traffic["memory"] == pytest.approx(2 * table_bytes)


def test_a_working_set_is_lost_soon_after_it_stops_fitting():
    l2_bytes = npuplan.resolve_target(A2).soc.memories["L2"]
    overrides = config(l2_resident_share=1, l2_miss_span=0.25)

    def missed_share(share_of_l2):
        elements = int(l2_bytes * share_of_l2) // 4  # of 2 bytes, in an input and an output
        traffic = warm("Abs", [f"float16:{elements}"], overrides, stock=True).traffic
        return traffic["memory"] / (traffic["read"] + traffic["written"])

    assert [missed_share(each) for each in (1, 1.125, 1.25)] == pytest.approx([0, 0.5, 1], abs=0.01)


def added_per_block(overhead, op, inputs, **options):
    targets = [npuplan.resolve_target(A2, baseline=True, config=config({overhead: cycles})) for cycles in (0, 100)]
    without, with_overhead = (npuplan.plan(op, inputs, target=each, **options) for each in targets)
    return (with_overhead.cycles - without.cycles) / (without.block_dim - 1)


def test_a_flat_stock_kernel_reads_no_tiling_data():
    rows = "float32:8x1024"
    assert added_per_block("tiling_read_cycles", "Add", [rows, rows], stock=True) == 0
    assert added_per_block("tiling_read_cycles", "Add", [rows, "float32:1024"], stock=True) == pytest.approx(100)


def test_only_a_warm_stock_kernel_fetches_its_code_again():
    def added(**options):
        return added_per_block("warm_block_cycles", "Abs", ["float32:8192"], **options)

    assert added(stock=True, cache="warm") == pytest.approx(100)
    assert added(stock=True, cache="cold") == 0
    assert added(stock=False, cache="warm") == 0


ROWS = 64


def strided_load(length, pitch, **chip):
    """The timing of one copy of `ROWS` rows, whose length and pitch are in bytes."""
    k = npuplan.Builder("load", npuplan.resolve_target(A2, config=config(**chip)))
    x = k.input("x", "uint8", ROWS * pitch)
    k.output("y", "uint8", 32)
    padded = -(-length // 32) * 32
    k.DataCopyPad(k.buf("tile", "uint8", ROWS * padded), x, length, ROWS, src_pitch=pitch, dst_pitch=padded)
    return npuplan.plan(k.finish(), [f"uint8:{ROWS * pitch}"], target=k.target)


@pytest.mark.parametrize(
    ("length", "pitch", "crossing"),
    [(512, 2048, 0), (256, 768, 0), (512, 768, 0.5), (384, 2048, 0.5), (512, 2050, 1)],
)
def test_a_row_wastes_bytes_as_often_as_it_crosses_a_line(length, pitch, crossing):
    without, with_waste = (
        strided_load(length, pitch, misaligned_row_bytes=each, narrow_row_bytes=0) for each in (0, 512)
    )
    assert with_waste.parts["L2"] / without.parts["L2"] == pytest.approx(1 + crossing * 512 / length)


@pytest.mark.parametrize(("length", "pitch", "is_slower"), [(416, 4096, False), (412, 4096, True), (416, 4098, True)])
def test_rows_that_are_not_whole_blocks_load_slower(length, pitch, is_slower):
    quick, slow = (strided_load(length, pitch, unaligned_row_cycles=each).pipes["MTE2"] for each in (0, 45))
    assert slow - quick == pytest.approx(45 * (ROWS - 1) if is_slower else 0)
