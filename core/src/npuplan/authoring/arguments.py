"""What each parameter of the builder and of the instructions takes, by its name."""

from __future__ import annotations

from typing import Any

from npuplan.authoring.handles import describe, number, plain
from npuplan.authoring.mistakes import dtype_of, refuse
from npuplan.errors import unknown
from npuplan.hardware.sync import FETCH, PIPES, event_fault
from npuplan.ir.expr import Num
from npuplan.ir.kernel import Buffer, View
from npuplan.ir.tensor import MAX_RANK

PIN_TO_CALLER = True
_TENSORS = {"dst", "dst1", "indices", "src", "a", "b", "bits", "tmp", "byte_offsets", "tensor", "view", "bias"}
_WHOLE = {
    "count",
    "elements",
    "buffers",
    "address",
    "index",
    "whole",
    "size",
    "low",
    "high",
    "multiple",
    "rows",
    "columns",
    "src_pitch",
    "dst_pitch",
    "repeats",
    "mask",
    "blk",
    "rep",
    "dst_rep",
    "src_blk",
    "src_rep",
    "base",
    "id",
    "m",
    "n",
    "k",
    "depth",
    "src_rows",
    "dst_rows",
    "block_dim",
}
_NUMBERS = {"scalar", "pad", "first", "value", "condition", "scale", "share", "mean", "most", "busiest", "stock"}
_WORDS = {
    "core": ("vector", "cube", "mix"),
    "pipe": (*PIPES, "ALL"),
    "direction": ("OUT_TO_UB", "UB_TO_OUT"),
    "mode": ("LT", "GT", "EQ", "LE", "GE", "NE"),  # Ascend C's CMPMODE
}
_ROUND_MODES = ("NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD")  # Ascend C's RoundMode, the mode of Cast
_HAVE_A_SCALAR_FORM = ("Add", "Mul", "Max", "Min", "Compare")  # whose name ends in s
_SHAPED = ("input", "output", "inout")  # they take a shape


def _shape(call: str, extents: list[Any] | tuple[Any, ...]) -> tuple[Num, ...]:
    if len(extents) > MAX_RANK:
        refuse(f"rank {len(extents)} is above the limit of {MAX_RANK}; merge neighbouring axes")
    shape = tuple(number(f"an extent of {call}'s shape", extent, whole=True) for extent in extents)
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        refuse(f"{call}'s shape has a negative extent; for one that varies, use k.size(name)")
    return shape


def _word(call: str, name: str, value: Any) -> str:
    """Ascend C's own spellings, such as PIPE_V and CAST_RINT, serve too."""
    choices = _ROUND_MODES if call in ("Cast", "Truncate") and name == "mode" else _WORDS[name]
    word = str(value).upper().removeprefix("PIPE_").removeprefix("CAST_")
    spelt = {choice.upper(): choice for choice in choices}
    if word not in spelt:
        refuse(unknown(name, value if isinstance(value, str) else describe(value), choices))
    return spelt[word]


def checked(call: str, name: str, given: Any, vector: bool = False) -> Any:
    """One argument, as the program holds it. A `vector` call has the repeat form. Other names pass as they are."""
    value = plain(given)
    what = f"{call}'s {name}"
    if name in _WORDS:
        return _word(call, name, value)
    if name == "id" and call in ("SetFlag", "WaitFlag") and isinstance(value, str):
        return FETCH if value.lower() == FETCH else refuse(f"{what} is a number or {FETCH!r}, not {value!r:.40}")
    if name == "elements" and call in _SHAPED and isinstance(value, list | tuple):
        return _shape(call, value)
    if name == "dtype":
        return dtype_of(value)
    if name in _TENSORS and (call, name) != ("Select", "b"):
        if not isinstance(value, View):
            fix = "; take a tensor from it with k.alloc or k.deque" if isinstance(value, Buffer) else ""
            if call in _HAVE_A_SCALAR_FORM and name == "b":
                fix += f"; {call}s takes a scalar"
            refuse(f"{what} is a tensor of this kernel, not {describe(value)}{fix}")
    elif name == "queue" and not isinstance(value, Buffer):
        refuse(f"{call} takes what k.queue gave, not {describe(value)}")
    elif name == "event" and event_fault(value):
        refuse(event_fault(value))
    elif name in ("name", "position", "meaning") and not isinstance(value, str):
        refuse(f"{what} is a string, not {describe(value)}")
    elif name == "candidates" and not (isinstance(value, list | tuple | range) and value):
        refuse(f"{what} are a list of the values to try, not {describe(value)}")
    elif vector and name in ("blk", "rep") and not isinstance(value, list | tuple):
        refuse(f"{what} is a tuple with a stride for each tensor, the destination's first")
    elif name in _WHOLE | _NUMBERS:
        several = name in ("mask", "blk", "rep") or (vector and name == "count")
        for each in value if several and isinstance(value, list | tuple) else [value]:
            number(what, each, whole=name in _WHOLE)
    return value
