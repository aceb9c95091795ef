from typing import Any

from npuplan import Operator, dtypes
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.primitives import convert
from npuplan.profile_rows import first_input, slot


def build(x: Value, dst_type: str) -> Value:
    return x.astype(dst_type)


def golden(x: Any, dst_type: str) -> Any:
    return convert(x, dtypes.numpy_dtype(dst_type).name)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    output = slot(outputs, 0)
    return first_input(inputs), {"dst_type": output.dtype} if output else {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
