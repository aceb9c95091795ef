"""The requests that a cube core's rows make, against a count of them row by row."""

import math

import pytest

import npuplan
from npuplan_ascendc.cost.cube_copies import split_requests

pytestmark = pytest.mark.skipif(not npuplan.default_registry().has("arch.2201"), reason="needs the plugin of 2201")
LINE = 512  # bytes


def requests(start, length):
    """Cover the row with the longest aligned powers of two."""
    count, end = 0, start + length
    while start < end:
        size = LINE
        while start % size or start + size > end:
            size //= 2
        start += size
        count += 1
    return count


@pytest.mark.parametrize("pitch", [8192, 8192 + 256, 8192 + 128, 8192 + 32])
def test_the_mean_is_that_of_every_place_where_a_row_can_start(pitch):
    target = npuplan.resolve_target("Ascend910B3")
    for length in range(32, 1600, 32):
        starts = range(0, LINE, math.gcd(length, pitch, LINE))
        mean = sum(requests(start, length) for start in starts) / len(starts)
        assert split_requests(target, length, pitch) == pytest.approx(mean - max(length / LINE, 1))


@pytest.mark.skipif(not npuplan.default_registry().has("op.MatMul"), reason="needs MatMul")
def test_the_search_avoids_a_width_that_splits_the_rows_of_b():
    """On a 910B3, tiles 208 wide take 2.6 times as long as tiles 256 wide, although they occupy more cores."""

    def plan(**tiling):
        inputs = ["float16:17x16384", "float16:16384x4096"]
        return npuplan.plan("MatMul", inputs, soc="Ascend910B3", cache="warm", tiling=tiling)

    narrow, aligned = (plan(schedule="tiles", base_m=32, base_n=width) for width in (208, 256))
    assert narrow.time_us > 1.5 * aligned.time_us
    assert plan().tiling["base_n"] % 128 == 0
