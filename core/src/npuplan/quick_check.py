"""Accepts frozen JSON without jsonschema, whose import and speed would double the time a command takes to start.

A check that fails means only "ask jsonschema", which judges every doubt and every keyword that is not known here.
Each part of a schema becomes a function once, since the chips' files have thousands of values under the same few rules.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

Check = Callable[[Any], object]  # gives a true value if the data is surely valid

_TYPES: Mapping[str, tuple[type, ...]] = {
    "object": (MappingProxyType,),
    "array": (tuple,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "null": (type(None),),
}
_ANY = frozenset(kind for kinds in _TYPES.values() for kind in kinds)
_NOTES = frozenset({"$schema", "$id", "$defs", "$comment", "title", "description", "default", "examples"})


def quick_check(root: Mapping[str, Any]) -> Check:
    """The check of the schema `root`."""

    @cache
    def definition(reference: str) -> Check:
        return _check(root.get("$defs", {}).get(reference.removeprefix("#/$defs/"), False), definition)

    return _check(root, definition)


def _check(schema: Any, definition: Callable[[str], Check]) -> Check:
    if isinstance(schema, bool):
        return lambda _: schema
    names = schema.get("type", tuple(_TYPES))
    names = [names] if isinstance(names, str) else names
    tests: dict[type, list[Check]] = {kind: [] for name in names for kind in _TYPES.get(name, ())}
    for word in schema.keys() - _NOTES - {"type"}:
        constrained, test = _keyword(word, schema, definition)
        for kind in tests.keys() & _TYPES.get(constrained, _ANY):
            tests[kind].append(test)

    def check(value: Any) -> bool:
        applicable = tests.get(type(value))
        if applicable is None:
            return False
        for test in applicable:  # noqa: SIM110  (all() with a generator takes twice as long)
            if not test(value):
                return False
        return True

    return check


def _keyword(word: str, schema: Mapping[str, Any], definition: Callable[[str], Check]) -> tuple[str, Check]:
    """The JSON type that a keyword constrains, or "any", and its test of a value of that type."""
    rule = schema[word]
    match word:
        case "properties":
            members = {key: _check(each, definition) for key, each in rule.items()}
            return "object", lambda value: all(members[key](item) for key, item in value.items() if key in members)
        case "additionalProperties":
            named = schema.get("properties", ())
            other = _check(rule, definition)
            if not named:
                return "object", lambda value: all(map(other, value.values()))
            return "object", lambda value: all(other(item) for key, item in value.items() if key not in named)
        case "items" | "propertyNames":
            element = _check(rule, definition)
            return "array" if word == "items" else "object", lambda value: all(map(element, value))
        case "anyOf" | "allOf":
            branches = [_check(each, definition) for each in rule]
            combine = any if word == "anyOf" else all
            return "any", lambda value: combine(branch(value) for branch in branches)
        case "$ref":
            # Looked up late, since a definition may refer to itself.
            return "any", lambda value: definition(rule)(value)  # noqa: PLW0108
    return _limit(word, rule)


def _limit(word: str, rule: Any) -> tuple[str, Check]:
    """As `_keyword`, for the keywords that hold no schema."""
    limits: Mapping[str, tuple[str, Check]] = {
        "enum": ("any", lambda value: any(_is_same(value, option) for option in rule)),
        "const": ("any", lambda value: _is_same(value, rule)),
        "required": ("object", lambda value: all(key in value for key in rule)),
        "minProperties": ("object", lambda value: len(value) >= rule),
        "minItems": ("array", lambda value: len(value) >= rule),
        "maxItems": ("array", lambda value: len(value) <= rule),
        "uniqueItems": ("array", _are_distinct_scalars),
        "minLength": ("string", lambda value: len(value) >= rule),
        "pattern": ("string", lambda value: re.search(rule, value)),
        "minimum": ("number", lambda value: value >= rule),
        "maximum": ("number", lambda value: value <= rule),
        "exclusiveMinimum": ("number", lambda value: value > rule),
    }
    return limits.get(word, ("any", lambda _: False))


def _is_same(value: Any, option: Any) -> bool:
    return type(value) is type(option) and bool(value == option)


def _are_distinct_scalars(items: tuple[Any, ...]) -> bool:
    return len({item for item in items if isinstance(item, str | int)}) == len(items)
