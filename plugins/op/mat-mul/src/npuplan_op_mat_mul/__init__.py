from typing import Any

from npuplan import InputError, Operator, profile_rows
from npuplan.graph import Value, linear, stored_as


def build(
    x1: Value, x2: Value, *bias: Value, transpose_a: bool, transpose_b: bool, weight_format: str, enable_hf32: bool
) -> Value:
    if max(len(x1.shape), len(x2.shape)) > 2:
        raise InputError("MatMul takes two matrices; for batches use BatchMatMul")
    return linear(x1, stored_as(x2, weight_format), bias, transpose_a, transpose_b, enable_hf32)


def golden(x1: Any, x2: Any, bias: Any = 0, *, transpose_a: bool, transpose_b: bool, **_: Any) -> Any:
    return (x1.T if transpose_a else x1) @ (x2.T if transpose_b else x2) + bias


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=profile_rows.read_linear)
