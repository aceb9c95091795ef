"""Inputs with several dtypes, such as `float16,bfloat16:-1x4096`, as one list of inputs for each set of dtypes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from npuplan import InputError

MAX_DTYPE_SETS = 32  # our own choice: each is traced, printed and compiled
_SEPARATOR = re.compile("[,\N{FULLWIDTH COMMA}]")
_SHAPE_START = re.compile("(?<!:):(?!:)")  # two colons are part of a dtype's name, as in ge::DT_FLOAT


def expand(inputs: Any) -> list[Any]:
    """The inputs of each set of dtypes. Lists pair up by position, and a single dtype is in every set."""
    if isinstance(inputs, Mapping):
        return [dict(zip(inputs, tensors, strict=True)) for tensors in expand(list(inputs.values()))]
    given = [inputs] if isinstance(inputs, str) or hasattr(inputs, "dtype") else list(inputs)
    choices = [_alternatives(tensor) for tensor in given]
    counts = sorted({len(each) for each in choices if len(each) > 1})
    if len(counts) > 1:
        raise InputError(
            f"one input lists {counts[0]} dtypes and another {counts[1]}; lists pair up by position, so give "
            "each input the same number of dtypes, or a single one"
        )
    count = counts[0] if counts else 1
    return [[each[place] if len(each) > 1 else each[0] for each in choices] for place in range(count)]


def _alternatives(tensor: Any) -> list[Any]:
    """The tensor with each of its dtypes."""
    if not isinstance(tensor, str):
        return [tensor]
    shape_start = _SHAPE_START.search(tensor)
    end = shape_start.start() if shape_start else len(tensor)
    names = [name.strip() for name in _SEPARATOR.split(tensor[:end])]
    if len(names) == 1:
        return [tensor]
    if not all(names):
        raise InputError(f"{tensor!r:.80} has an empty dtype; write a list such as float16,bfloat16:-1x4096")
    if len(names) > MAX_DTYPE_SETS:
        raise InputError(f"an input lists {len(names)} dtypes, above the limit of {MAX_DTYPE_SETS}; emit fewer at once")
    return [name + tensor[end:] for name in names]
