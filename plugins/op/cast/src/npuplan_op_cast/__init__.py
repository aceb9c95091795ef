from typing import Any

import numpy as np

from npuplan import Operator, dtypes, hookimpl
from npuplan.graph import Value
from npuplan.operator import Row, Slots


def build(x: Value, dst_type: str) -> Value:
    return x.astype(dst_type)


def golden(x: Any, dst_type: str) -> Any:
    if dtypes.is_float(dst_type) or dst_type == "bool":
        return x.astype(dtypes.numpy_dtype(dst_type))
    limits = np.iinfo(dst_type)
    return np.clip(np.trunc(x) if x.dtype.kind == "f" else x.astype("int64"), limits.min, limits.max).astype(dst_type)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [each for each in inputs if each][:1], {"dst_type": outputs[0].dtype} if outputs and outputs[0] else {}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
