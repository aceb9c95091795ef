from typing import Any

from npuplan import Operator, hookimpl
from npuplan.graph import Value


def build(x: Value) -> Value:
    return x


def golden(x: Any) -> Any:
    return x


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
