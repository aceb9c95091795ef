"""The padding of a tile's rows. Calls compute on it too, so arbitrary bytes there could raise the overflow flag."""

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil, ceil_div, floor, log2, minimum, power, where
from npuplan.program import View
from npuplan_ascendc.tiles.copies import block


def fill_padding(k: Builder, tile: View, rows: Num, columns: Num, pitch: Num, share: Num = 1) -> None:
    """Repeat the `columns` that were loaded into each row up to `pitch`, doubling each time.

    The load has filled its last block: DataCopyPad pads a row with its first element. For the price, at most this
    `share` of the tiles has more padding than that.
    """
    loaded = align_up(columns, block(tile.dtype))
    if loaded == pitch:
        return
    with k.stage("FillPadding"), k.when(loaded < pitch, where(loaded < pitch, share, 0)):
        k.comment("Fill the padding with copies of real columns, so that it raises no overflow flag.")
        with k.loop("doubling", ceil(log2(ceil_div(pitch, loaded)))) as doubling:
            filled = k.let("filled", loaded * floor(power(2, doubling)), loaded)
            k.DataCopy(tile[filled], tile, minimum(filled, pitch - filled), rows, pitch, pitch)
