"""The cores of stock kernels on few tokens, worked by hand from the vendor's tiling code for 48 cores."""

import pytest

import npuplan

CASES = [
    # ascend_quant_v2_tiling.cpp: a row is cut only at cache lines, of 256 elements.
    ("AscendQuant", ["1x7168", "7168"], 28),
    ("AscendQuant", ["8x2048", "2048"], 32),
    ("AscendQuant", ["9x4096", "4096"], 36),
    # interleave_rope_tiling.cpp: the tokens or the heads, whichever are more.
    ("InterleaveRope", ["5x16x1x64", "5x1x1x64", "5x1x1x64"], 16),
    ("InterleaveRope", ["20x16x1x64", "20x1x1x64", "20x1x1x64"], 20),
]


@pytest.mark.parametrize(("op", "shapes", "cores"), CASES)
def test_the_stock_kernel_uses_the_vendors_cores(op, shapes, cores):
    if not all(map(npuplan.default_registry().has, ("arch.2201", f"op.{op}"))):
        pytest.skip(f"needs arch.2201 and op.{op}")
    plan = npuplan.plan(op, [f"bfloat16:{shape}" for shape in shapes], "Ascend910B2", stock=True)
    assert plan.block_dim == cores
