import math
from typing import Any

import numpy as np

from npuplan import Operator, ranking
from npuplan.graph import Value
from npuplan.profile_rows import read_gate


def build(x: Value, finished: Value | None = None, *, k: int) -> tuple[Value, Value, Value]:
    scores = ranking.softmax(x.astype("float32"))
    weights, experts = ranking.topk(scores, k)
    marked = experts if finished is None else ranking.past_end(experts, finished, x)
    return weights.astype(x.dtype), marked, ranking.column_major(experts)


def golden(x: Any, finished: Any = None, *, k: int, kernel_outputs: Any = None) -> Any:
    scores, keys, slack = ranking.gate_scores(x, is_sigmoid=False)
    experts = ranking.choose(keys, k, slack, kernel_outputs[1] if kernel_outputs else None)
    weights = np.take_along_axis(scores, experts, -1)
    if finished is not None:
        experts[finished] = x.shape[-1]
    tokens = np.arange(math.prod(x.shape[:-1])).reshape(*x.shape[:-1], 1)
    return weights, experts, tokens + tokens.size * np.arange(k)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_gate)
