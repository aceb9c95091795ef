from typing import Any

from npuplan import InputError, Operator, Tensor, formats, profile_rows
from npuplan.graph import Value, store_as, stored_as
from npuplan.operator import Row, Slots


def build(src: Value, *, src_format: str, dst_format: str) -> Value:
    if src_format == dst_format:
        raise InputError(f"src_format and dst_format are both {src_format}; one must be ND and the other FRACTAL_NZ")
    return store_as(stored_as(src, src_format), dst_format)


def golden(src: Any, **_: Any) -> Any:
    """Arrays have the logical shape in both formats, so the values stay where they are."""
    return src


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The side that is in ND has the shape without padding."""
    src = profile_rows.slot(inputs, 0)
    dst = profile_rows.slot(outputs, 0)
    if src is None or dst is None or {src.format, dst.format} != {formats.ND, formats.FRACTAL_NZ}:
        raise InputError("only conversions between ND and FRACTAL_NZ are planned")
    plain = src if src.format == formats.ND else dst
    return [Tensor(plain.dtype, plain.shape)], {"src_format": src.format, "dst_format": dst.format}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
