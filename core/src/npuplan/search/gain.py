"""What the best tiling gains over the vendor's."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npuplan.search.result import Plan


def tiling_gain(stock: Plan, best: Plan) -> float:
    """The cycles that `best` saves by its tiling alone, or zero if the prediction's error could explain them.

    Fitted overheads never count: they stand for what the model does not explain, and our kernel may have them too.
    """
    if not (best.time_us and best.band_us):
        return 0.0
    stock_tiling_cycles = stock.cycles - max(stock.overhead_cycles, 0)
    _, slowest_us = best.band_us
    slowest_cycles = best.cycles * slowest_us / best.time_us
    return stock_tiling_cycles - best.cycles if stock_tiling_cycles > slowest_cycles else 0.0
