from typing import Any

from npuplan import Operator, hookimpl
from npuplan.graph import Value


def build(x: Value, value: float) -> Value:
    return (x * (int(value) if value.is_integer() else value)).astype(x.dtype)


def golden(x: Any, value: float) -> Any:
    return x * (int(value) if value.is_integer() else value)


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
