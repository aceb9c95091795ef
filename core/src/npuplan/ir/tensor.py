"""Tensors as users give them: `float16:8192x8192`, or anything with a shape and a dtype."""

import math
import operator
import re
from dataclasses import dataclass, field
from typing import Any

from npuplan.errors import InputError
from npuplan.ir import dtypes

MAX_RANK = 8
MAX_EXTENT = 2**40
MAX_ELEMENTS = 2**48  # byte counts then stay exact in the float64 that the search uses
UNKNOWN_EXTENT = -1
UNKNOWN_RANK = (-2,)
ABSENT = "-"  # in text, an optional input that is not given; in Python it is None
_EXTENTS = re.compile(r"-?[0-9]{1,30}(?: *[xX\N{MULTIPLICATION SIGN}*,] *-?[0-9]{1,30})*")


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...] = ()
    # Of a slot in a profile's row. A plan takes formats as attributes, such as weight_format.
    format: str = field(default="ND", compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.dtype}:{'x'.join(map(str, self.shape))}" if self.shape else self.dtype

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return dtypes.nbytes(self.dtype, self.elements)

    @property
    def dynamic(self) -> bool:
        return min(self.shape, default=0) < 0


def is_absent(given: Any) -> bool:
    return given is None or (isinstance(given, str) and given.strip() == ABSENT)


def is_array(given: Any) -> bool:
    """Whether an input has values, and not only a dtype and a shape."""
    return hasattr(given, "__array__")


def as_optional_tensor(given: Any) -> Tensor | None:
    return None if is_absent(given) else as_tensor(given)


def tensor_text(tensor: Tensor | None) -> str:
    """An input as the command line takes it."""
    return ABSENT if tensor is None else str(tensor)


def as_tensor(given: Any) -> Tensor:
    """Parse and check one tensor. Unknown extents pass; callers that need sizes test `dynamic`."""
    if is_absent(given):
        raise InputError(f"only an operator's optional input can be absent ({ABSENT}); give a tensor, as float16:8x64")
    if isinstance(given, str):
        dtype, _, extents = given.replace("::", ".").partition(":")
        extents = extents.strip().strip("[]()")
        if dtype.endswith(".npy") or (extents and not _EXTENTS.fullmatch(extents)):
            raise InputError(f"cannot read the shape in {given[:80]!r}; write DTYPE:DIMxDIM, such as float16:128x256")
        shape = tuple(map(int, re.findall("-?[0-9]+", extents)))
    else:
        try:
            dtype, shape = given.dtype, tuple(map(operator.index, given.shape))
        except (AttributeError, TypeError):
            raise InputError(f"{given!r:.80} is no tensor; give 'float16:128x256' or an array") from None
    if len(shape) > MAX_RANK:
        raise InputError(f"rank {len(shape)} is above the limit of {MAX_RANK}; merge neighbouring axes")
    tensor = Tensor(dtypes.canonical(dtype), shape)
    if shape and min(shape) < UNKNOWN_EXTENT and shape != UNKNOWN_RANK:
        raise InputError(f"{tensor} has a negative extent; only -1 (unknown extent) or a lone -2 (unknown rank) may be")
    if shape and (max(shape) > MAX_EXTENT or abs(math.prod(filter(None, shape))) > MAX_ELEMENTS):
        raise InputError(f"{tensor} is too large; the limits are 2^40 per extent and 2^48 elements")
    return tensor
