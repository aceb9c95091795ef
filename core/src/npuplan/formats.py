"""The formats of tensors in GM, and the storage of FRACTAL_NZ."""

from npuplan.ir.formats import FRACTAL_NZ, FRACTAL_ROWS, ND, from_nz, nz_shape, strip_width, to_nz

__all__ = ["FRACTAL_NZ", "FRACTAL_ROWS", "ND", "from_nz", "nz_shape", "strip_width", "to_nz"]
