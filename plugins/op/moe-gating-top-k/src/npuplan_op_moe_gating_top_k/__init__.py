from typing import Any

import numpy as np

from npuplan import Operator, ranking
from npuplan.graph import Value, reduce, sigmoid
from npuplan.profile_rows import read_gate


def build(x: Value, bias: Value | None = None, *, k: int, **attrs: Any) -> tuple[Value, ...]:
    logits = x.astype("float32")
    scores = sigmoid(logits) if attrs["norm_type"] else ranking.softmax(logits)
    keys = scores if bias is None else ranking.add_bias(scores, bias)
    keys = ranking.best_groups(keys, attrs["group_count"], attrs["k_group"], attrs["group_select_mode"] + 1, k)
    experts = ranking.top_indices(keys, k)
    weights = ranking.take_along(scores, experts)
    if attrs["norm_type"] or attrs["renorm"]:
        weights = weights / (reduce("sum", weights) + attrs["eps"])
    y = (weights * attrs["routed_scaling_factor"]).astype(x.dtype)
    return (y, experts, scores) if attrs["out_flag"] else (y, experts)


def golden(x: Any, bias: Any = None, *, k: int, kernel_outputs: Any = None, **attrs: Any) -> Any:
    scores, keys, slack = ranking.gate_scores(x, attrs["norm_type"], bias)
    chosen = kernel_outputs[1] if kernel_outputs else None
    terms = attrs["group_select_mode"] + 1
    keys = ranking.keep_groups(keys, attrs["group_count"], attrs["k_group"], terms, slack, chosen)
    experts = ranking.choose(keys, k, slack, chosen)
    weights = np.take_along_axis(scores, experts, -1)
    if attrs["norm_type"] or attrs["renorm"]:
        weights = weights / (weights.sum(-1, keepdims=True) + attrs["eps"])
    y = weights * attrs["routed_scaling_factor"]
    return (y, experts, scores) if attrs["out_flag"] else (y, experts)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_gate)
