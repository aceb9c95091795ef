from typing import Any

from npuplan import InputError, Operator, dtypes, hookimpl
from npuplan.graph import Value


def build(x: Value, value: float) -> Value:
    if dtypes.is_float(x.dtype):
        return x * value
    if not value.is_integer() or abs(value) >= 2 ** (dtypes.BITS[x.dtype] - 1):
        raise InputError(f"{value} is not an {x.dtype}; give a whole value that is, or cast x to a float first")
    return x * int(value)


def golden(x: Any, value: float) -> Any:
    return x * x.dtype.type(value)


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
