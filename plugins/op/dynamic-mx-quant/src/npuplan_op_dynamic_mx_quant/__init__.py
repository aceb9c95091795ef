from npuplan import InputError, Operator, microscaling
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot
from npuplan_op_dynamic_mx_quant.reference import golden


def build(x: Value, axis: int, round_mode: str, dst_type: str) -> tuple[Value, Value]:
    return microscaling.quantise(x, axis, dst_type, round_mode)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The axis is the one that is shorter in the scales."""
    x = slot(inputs, 0)
    y = slot(outputs, 0)
    scales = slot(outputs, 1)
    if x is None or y is None or scales is None:
        raise InputError("the row records no input, no output or no scales")
    shorter = [axis for axis, (whole, pairs) in enumerate(zip(x.shape, scales.shape, strict=False)) if pairs != whole]
    return [x], {"axis": shorter[0] if shorter else -1, "dst_type": y.dtype}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
