"""A kernel's ARGs as the user gives them: tensors with a direction, numbers and null pointers."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from npuplan import InputError, Tensor, dtypes
from npuplan.instruction import Array
from npuplan.tensor import as_tensor, is_array
from npuplan_sim import inputs
from npuplan_sim.storage import BITS_PER_BYTE, numpy_dtype

Number = int | float
FORMS = "float16:64x128, x.npy, out:float16:64x128, inout:x.npy, scratch:uint8:4096, same:x, null or a number"
_WORDS = {"true": 1, "false": 0}


class Direction(Enum):
    IN = "in"
    OUT = "out"  # the kernel must write all of it
    INOUT = "inout"
    SCRATCH = "scratch"  # neither given nor kept


@dataclass(frozen=True, eq=False)
class TensorArgument:
    direction: Direction
    spec: Tensor
    data: Array | None = None

    @property
    def is_input(self) -> bool:
        return self.direction in (Direction.IN, Direction.INOUT)

    @property
    def is_output(self) -> bool:
        return self.direction in (Direction.OUT, Direction.INOUT)

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.spec.elements) * dtypes.size(self.spec.dtype)


@dataclass(frozen=True)
class SameAs:
    """The memory of another parameter, for a kernel that works in place."""

    parameter: str


Argument = TensorArgument | SameAs | Number | None  # None is a null pointer


def inout(tensor: Any) -> TensorArgument:
    """An array that the kernel reads and also changes. The caller's own array stays as it is."""
    return _tensor(Direction.INOUT, tensor)


def as_number(given: Any) -> Number | None:
    """A number, or its text in decimal or hexadecimal. None if it is neither."""
    if isinstance(given, numbers.Integral | np.bool_):
        return int(given)
    if isinstance(given, numbers.Real):
        return float(given)
    if not isinstance(given, str):
        return None
    text = given.strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        return int(text, 16 if "0x" in text else 10)
    except ValueError:
        pass
    try:
        return float(text if text.endswith("inf") else text.removesuffix("f"))
    except ValueError:
        return None


def as_argument(given: Any) -> Argument:
    if given is None or isinstance(given, TensorArgument):
        return given
    number = as_number(given)
    if number is not None:
        return number
    if not isinstance(given, str):
        return _tensor(Direction.IN, given)
    if given.lower() in ("null", "nullptr"):
        return None
    prefix, colon, rest = given.partition(":")
    if colon and prefix.lower() == "same":
        return SameAs(rest)
    for direction in Direction:
        if colon and prefix.lower() == direction.value:
            return _tensor(direction, inputs.from_argument(rest))
    tensor = inputs.from_argument(given)
    if isinstance(tensor, str) and not colon:
        raise InputError(f"{given!r:.80} is no argument for a kernel; write it as one of {FORMS}")
    return _tensor(Direction.IN, tensor)


def _tensor(direction: Direction, given: Any) -> TensorArgument:
    spec = as_tensor(given)
    if spec.dynamic:
        raise InputError(f"{spec} has an extent that is not known; a kernel needs a number for each")
    if dtypes.BITS[spec.dtype] < BITS_PER_BYTE:
        raise InputError(f"{spec.dtype} is packed in GM; give its packed bytes as a uint8 tensor")
    has_data = is_array(given) and direction in (Direction.IN, Direction.INOUT)
    return TensorArgument(direction, spec, inputs.as_array(given) if has_data else None)


def encoded(given: Any, dtype: str | None, name: str) -> bytes:
    """The bytes of a number, for the parameter or field `name`. A value that the type would change is refused."""
    if dtype is None:
        raise InputError(f"{name} has a type that npuplan cannot fill; only numbers and enums can be given")
    number = as_number(given)
    if number is None:
        raise InputError(f"{name} takes one {dtype} number, not {given!r:.80}")
    element = numpy_dtype(dtype)
    if element.kind in "iub":
        low, high = (0, 1) if element.kind == "b" else (np.iinfo(element).min, np.iinfo(element).max)
        if not low <= number <= high or number != int(number):
            raise InputError(f"{name} is {dtype}, which holds whole numbers from {low} to {high}, not {number!r:.40}")
        return np.array(int(number), element).tobytes()
    with np.errstate(over="ignore"):
        value = np.array(float(str(number))).astype(element)  # by way of text, a huge integer becomes inf
    if np.isinf(value) and abs(number) != math.inf:
        raise InputError(f"{name} is {dtype}, which cannot hold {number!r:.40}")
    return bytes(value.tobytes())
