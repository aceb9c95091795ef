"""The vector calls that the vendor's row kernels make for each row, and ours do not. They are counted in ops-nn.

Each function takes the row's length in elements. A call's `times` is for one row.
"""

from __future__ import annotations

from npuplan.expr import Num, total, where
from npuplan.program import StockCall
from npuplan_ascendc.isa.reducers import LANES

Calls = tuple[StockCall, ...]

_MOST_HALVINGS = 8  # from the longest row that UB holds to one repeat

# The instructions that follow the plain division in asc-devkit's DivPrecisionImpl, by a name of the same cost.
_EXACT_DIVISION = {
    "Abs": 3,
    "Adds": 3,
    "And": 2,
    "CompareScalarEQ": 3,
    "Lt": 2,
    "MaskOr": 2,
    "Max": 1,
    "Mul": 3,
    "MulAddDst": 3,
    "Select": 5,
    "Sub": 2,
    "Vshrs": 2,
}


def halving_sum(length: Num) -> Calls:
    """ReduceSumHalfInterval adds as many elements as we do, but takes a call for each halving where we take one."""
    halvings = total(where(length > LANES * 2**level, 1, 0) for level in range(2, _MOST_HALVINGS + 1))
    return (StockCall("Add", 0, halvings),)


def rms_norm(length: Num, dtype: str) -> Calls:
    """A 16-bit gamma is cast again for each row."""
    casts = () if dtype == "float32" else (StockCall("Cast", length),)
    return (*halving_sum(length), *casts)


def add_rms_norm(length: Num, dtype: str) -> Calls:
    """It scales the squares before it sums them. With float16, it makes up for that by working in 16 bits."""
    if dtype == "float16":
        return ()
    scaling = StockCall("Muls", length)
    if dtype == "float32":  # the sum is copied to its queue
        return scaling, StockCall("Adds", length)
    return scaling, StockCall("Cast", length, 3)  # the normalised row to bfloat16 and back, and gamma


def norm_quant(length: Num) -> Calls:
    """Without a smooth scale, it multiplies the row by one."""
    return (*halving_sum(length), StockCall("Muls", length))


def norm_grad(length: Num) -> Calls:
    """Each row of a tile is added to gamma's gradient by a call of its own."""
    return (StockCall("Add", length),)


def swiglu_quant(length: Num) -> Calls:
    """ReduceMax reduces every repeat across its lanes, where we fold the row into one repeat first."""
    return (StockCall("WholeReduceMax", length),)


def quant_on_registers(length: Num) -> Calls:
    """It divides each element by the scale."""
    return (StockCall("Div", length),)


def swiglu_quant_on_registers(length: Num) -> Calls:
    """The sigmoid's division is rounded exactly, which the hardware's is not."""
    corrections = (StockCall(name, length, times) for name, times in _EXACT_DIVISION.items())
    return (*corrections, *quant_on_registers(length))
