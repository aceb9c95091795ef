from typing import Any

import numpy as np

from npuplan import Operator, graph, hookimpl
from npuplan.graph import Value


def build(x: Value) -> Value:
    return x * graph.sigmoid(x)


def golden(x: Any) -> Any:
    return x * np.exp(-np.logaddexp(0, -x))


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
