from typing import Any

from npuplan import Operator, Tensor
from npuplan.graph import Value, dynamic_quant
from npuplan.operator import Row, Slots
from npuplan.vector import quantised_rows


def build(x: Value, smooth_scales: Value | None = None) -> tuple[Value, Value]:
    return dynamic_quant(x if smooth_scales is None else x.astype("float32") * smooth_scales)


def golden(x: Any, smooth_scales: Any = 1) -> Any:
    return quantised_rows(x * smooth_scales)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """An absent smooth_scales has an empty shape. With a table of them, one per expert, a row uses one."""
    smooth = [Tensor(each.dtype, each.shape[-1:]) for each in inputs[1:2] if each and each.shape]
    return [*filter(None, inputs[:1]), *smooth], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
