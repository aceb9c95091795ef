"""A kernel's arguments as users write them: `*float16`, `int32`, or a value."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

from npuplan import InputError

_MAX_CHARACTERS = 200  # of a value; our own limit, which also bounds its nesting
_WORDS = {"true": True, "false": False}


def value_of(text: str) -> Any:
    """A Python literal, or else the text itself, such as a dtype. Quotes stay, since they tell "int8" from int8."""
    text = text.strip()
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"the value {text:.40}... is longer than the limit of {_MAX_CHARACTERS} characters")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        if text[:1].isdigit():
            raise InputError(
                f"{text} is no number; write one as 4096, a list as --for NAME=64,128, and text as \"NAME='{text}'\""
            ) from None
        return text
    return text if isinstance(value, str) else value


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
