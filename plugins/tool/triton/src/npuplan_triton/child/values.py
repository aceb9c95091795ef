"""What a launch would pass, from the text that the user wrote for a pointer, a scalar, a constant or an option."""

from __future__ import annotations

import functools
import linecache
import re
from dataclasses import dataclass
from typing import Any

import triton
from triton._utils import type_canonicalisation_dict
from triton.backends.ascend.compiler import NPUOptions

from npuplan import InputError, dtypes
from npuplan_triton.child.diagnostics import definition_line, jit_functions
from npuplan_triton.child.kernels import Kernel

_TYPE_CODES = {**{code: code for code in type_canonicalisation_dict.values()}, **type_canonicalisation_dict}
_QUOTED = re.compile(r"""(['"])(?P<text>.*)\1""")
_NONE = "none"


@dataclass(frozen=True)
class AnyValue:
    """A scalar of which only the type is given, so that the compiler may assume nothing about its value."""

    type_code: str

    # A heuristic that tests the value must fail, as one that computes with it does.
    def __hash__(self) -> int:
        raise TypeError("its value is not known")

    def __eq__(self, other: object) -> bool:
        raise TypeError("its value is not known")

    def __bool__(self) -> bool:
        raise TypeError("its value is not known")


@dataclass(frozen=True)
class Pointer:
    """What Triton needs of a tensor. It has no shape, so that a heuristic that reads one fails and is not misled."""

    dtype: Any

    def data_ptr(self) -> int:
        return 0  # aligned, as an allocator's tensors are


def _type_code(text: str) -> str | None:
    """Triton's name of a dtype, from that or from any name that npuplan knows."""
    word = text.strip().removeprefix("tl.")
    if word in _TYPE_CODES:
        return str(_TYPE_CODES[word])
    try:
        return _TYPE_CODES.get(dtypes.canonical(word))
    except InputError:
        return None


def _dtype(type_code: str) -> Any:
    return triton.language.str_to_ty(type_code, None)


def _pointer_or_scalar(name: str, text: str) -> Any:
    if text.lower() == _NONE:
        return None
    type_code = _type_code(text.removeprefix("*"))
    if type_code is None:
        raise InputError(
            f"{name}={text:.40} is no dtype and no number; write '{name}=*float16' for a pointer, "
            f"and {name}=int32 or {name}=64 for a scalar"
        )
    return Pointer(_dtype(type_code)) if text.startswith("*") else AnyValue(type_code)


@functools.cache  # it is asked for each configuration
def _refuse_if_ambiguous(name: str, word: str, spelling: str) -> None:
    """A kernel that tests `MODE == "int8"` would silently take another branch for the dtype of that name."""
    places = map(definition_line, jit_functions())
    for file in sorted({place.file for place in places if place.is_users}):
        source = "".join(linecache.getlines(file))
        if f'"{word}"' in source or f"'{word}'" in source:
            raise InputError(
                f'{name}={word} is ambiguous, since {file} has the text "{word}"; '
                f"write {name}={spelling}, or \"{name}='{word}'\" for the text"
            )


def _constant(name: str, text: str) -> Any:
    if text.lower() == _NONE:
        _refuse_if_ambiguous(name, text, "None")
        return None
    type_code = _type_code(text)
    if type_code is None:
        return text
    if not text.startswith("tl."):
        _refuse_if_ambiguous(name, text, f"tl.{text}")
    return _dtype(type_code)


def _checked_option(name: str, text: str) -> Any:
    """The backend checks few types, and would take any text, such as "off", for true."""
    field = NPUOptions.__dataclass_fields__.get(name)
    if field is not None and "str" not in str(field.type):
        raise InputError(f"the option {name} cannot be the text {text!r:.40}; give true, false, None or a number")
    return text


def launch_value(kernel: Kernel, name: str, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if name in kernel.parameters and not kernel.is_constant(name):
        return _pointer_or_scalar(name, given)
    quoted = _QUOTED.fullmatch(given)
    if name not in kernel.parameters:
        return _checked_option(name, quoted["text"] if quoted else given)
    return quoted["text"] if quoted else _constant(name, given)
