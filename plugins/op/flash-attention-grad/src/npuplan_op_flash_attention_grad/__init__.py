from __future__ import annotations

from typing import Any

import numpy as np

from npuplan import Operator, attention_grad
from npuplan.graph import Value
from npuplan_op_flash_attention_grad.golden import golden
from npuplan_op_flash_attention_grad.profile import read_row

FORWARD_RESULTS = ("softmax_max", "softmax_sum", "attention_out")
ROLES = ("query", "key", "value", "dy", *FORWARD_RESULTS, "mask", "query_lengths", "key_lengths")


def build(*inputs: Value | None, **attrs: Any) -> tuple[Value, ...]:
    return attention_grad.gradients(dict(zip(ROLES, inputs, strict=False)), **attrs)


def sample(rng: np.random.Generator, tensors: Any, attrs: Any) -> list[Any]:
    return attention_grad.sample(rng, dict(zip(ROLES, tensors, strict=False)), attrs)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
