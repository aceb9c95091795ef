"""How a tensor's elements lie in GM. Its shape stays the logical one in either format.

FRACTAL_NZ cuts each matrix into strips one block wide, and keeps each strip together. The rows are padded with zeros
to whole fractals, and the last strip to a whole block.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npuplan.ir import dtypes
from npuplan.ir.expr import Num, ceil_div

ND = "ND"
FRACTAL_NZ = "FRACTAL_NZ"
FRACTAL_ROWS = 16
WIDEST_NZ_BITS = 16  # the vendor's strips of float32 are 8 columns wide in some operators and 16 in others
_STRIP_BITS = 256  # one block


def strip_width(dtype: str) -> int:
    """Columns of one strip: the vendor's C0."""
    return _STRIP_BITS // dtypes.BITS[dtype]


def nz_shape(shape: Sequence[Num], dtype: str) -> tuple[Num, ...]:
    """The storage shape: any batch axes, then strips, fractals in a strip, and the rows and columns of a fractal."""
    *batches, rows, columns = shape
    width = strip_width(dtype)
    return (*batches, ceil_div(columns, width), ceil_div(rows, FRACTAL_ROWS), FRACTAL_ROWS, width)


def to_nz(matrices: Any, dtype: str) -> Any:
    """An array in its storage shape."""
    import numpy as np

    *batches, rows, columns = matrices.shape
    width = strip_width(dtype)
    height = rows + -rows % FRACTAL_ROWS
    strips = (columns + width - 1) // width
    padded = np.zeros((*batches, height, strips * width), matrices.dtype)
    padded[..., :rows, :columns] = matrices
    by_strip = padded.reshape(*batches, height, strips, width).swapaxes(-2, -3)
    return by_strip.reshape(*batches, strips, height // FRACTAL_ROWS, FRACTAL_ROWS, width)


def from_nz(stored: Any, shape: Sequence[int]) -> Any:
    """The array of logical `shape` that `to_nz` turns into `stored`."""
    *batches, strips, fractals, _, width = stored.shape
    height = fractals * FRACTAL_ROWS
    by_row = stored.reshape(*batches, strips, height, width).swapaxes(-2, -3)
    return by_row.reshape(*batches, height, strips * width)[..., : shape[-2], : shape[-1]]
