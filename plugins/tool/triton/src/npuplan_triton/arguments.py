"""A kernel's arguments as users write them: `*float16`, `int32`, or a value."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from npuplan import InputError

_MAX_CHARACTERS = 200  # of a value; our own limit, which also bounds its nesting
_WORDS = {"true": True, "false": False, "none": None}


def value_of(text: str) -> Any:
    """A Python literal, or else the text itself, such as a dtype."""
    text = text.strip()
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"the value {text:.40}... is longer than the limit of {_MAX_CHARACTERS} characters")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text


def read_arguments(words: Iterable[str]) -> dict[str, Any]:
    """NAME=VALUE words. Several names may share a value, as in `x,y=*float16`."""
    arguments = {}
    for word in words:
        names, _, text = word.partition("=")
        for name in map(str.strip, names.split(",")):
            if not name.isidentifier() or not text.strip():
                raise InputError(f"{word!r:.80}: write NAME=DTYPE or NAME=VALUE, such as 'x=*float16', n=int32 or n=64")
            if name in arguments:
                raise InputError(f"{name} is given twice; give each argument once")
            arguments[name] = value_of(text)
    return arguments
