from typing import Any

from npuplan import Operator
from npuplan.graph import Value


def build(x: Value) -> Value:
    return x


def golden(x: Any) -> Any:
    return x


npuplan_register_ops = Operator.hook(__file__, build, golden)
