from typing import Any

from npuplan import InputError, Operator, profile_rows
from npuplan.graph import Value, linear, stored_as, transpose
from npuplan.operator import Row, Slots

Perm = tuple[int, ...]
UNCHANGED = (0, 1, 2)
ROWS_FIRST = (1, 0, 2)
TRANSPOSED = (0, 2, 1)


def _check(name: str, perm: Perm, *choices: Perm) -> None:
    if perm not in choices:
        raise InputError(f"{name} is {list(perm)}, and must be {' or '.join(str(list(each)) for each in choices)}")


def build(x1: Value, x2: Value, *bias: Value, perm_x1: Perm, perm_x2: Perm, perm_y: Perm, **attrs: Any) -> Value:
    if len(x1.shape) != 3 or len(x2.shape) != 3:
        raise InputError("TransposeBatchMatMul takes two tensors of three axes; for others use BatchMatMul")
    _check("perm_x1", perm_x1, UNCHANGED, ROWS_FIRST)
    _check("perm_x2", perm_x2, UNCHANGED, TRANSPOSED)
    _check("perm_y", perm_y, UNCHANGED, ROWS_FIRST)
    a = x1 if perm_x1 == UNCHANGED else transpose(x1, perm_x1)
    y = linear(a, stored_as(x2, attrs["weight_format"]), bias, False, perm_x2 == TRANSPOSED, attrs["enable_hf32"])
    return y if perm_y == UNCHANGED else transpose(y, perm_y)


def golden(x1: Any, x2: Any, bias: Any = 0, *, perm_x1: Perm, perm_x2: Perm, perm_y: Perm, **_: Any) -> Any:
    return (x1.transpose(perm_x1) @ x2.transpose(perm_x2) + bias).transpose(perm_y)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The slots are x1, x2, bias and scale. The vendor's result always has its rows first."""
    x1 = profile_rows.slot(inputs, 0)
    x2 = profile_rows.slot(inputs, 1)
    if x1 is None or x2 is None or len(x1.shape) != 3 or len(x2.shape) != 3:
        raise InputError("the row does not record two tensors of three axes")
    bias = profile_rows.optional_slot(inputs, 2)
    attrs = {
        "perm_x1": UNCHANGED if x1.shape[0] == x2.shape[0] else ROWS_FIRST,
        "perm_x2": UNCHANGED if x1.shape[2] == x2.shape[1] else TRANSPOSED,
        **profile_rows.weight_format(x2),
    }
    return [x1, x2, bias] if bias else [x1, x2], attrs


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
