"""JSON configs: parsed strictly, checked against a shipped schema, and frozen."""

from __future__ import annotations

import json
import numbers
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from npuplan.errors import ConfigError, unknown
from npuplan.files import read_text
from npuplan.quick_check import Check, quick_check

Json = Mapping[str, Any]
Source = str | os.PathLike[str] | Json
Where = tuple[str | int, ...]

# Our own limits, far above any real config, so that a wrong file is refused quickly.
MAX_BYTES = 8 << 20
MAX_DEPTH = 32
_PLAIN = (float, int, bool)
_LARGEST = sys.float_info.max
_COMPACT = json.JSONEncoder(separators=(",", ":"), default=str)


def config_error(source: Source, where: Sequence[str | int], message: str) -> ConfigError:
    """An error that names the file and the JSON path of the fault."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in where)
    return ConfigError(f"{source if isinstance(source, str | os.PathLike) else 'config'}: ${path}: {message}")


def load_json(source: Source, schema_name: str) -> Json:
    """The read-only content of a file or mapping that is valid under `schemas/<schema_name>.json`."""
    return validate(read_json(source), schema_name, source)


def read_json(source: Source) -> Any:
    """The read-only content of a file or mapping, under no schema."""
    if not isinstance(source, str | os.PathLike):
        return freeze(source)

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ConfigError(f"{source}: the key {key[:80]!r} appears twice in one object; keep one")
        return members

    try:
        return freeze(json.loads(read_text(Path(source), MAX_BYTES), object_pairs_hook=unique), source)
    except RecursionError:
        raise config_error(source, (), f"nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        raise (error if isinstance(error, ConfigError) else ConfigError(f"{source}: not JSON: {error}")) from None


def freeze(value: Any, source: Source = "config", where: Where = ()) -> Any:
    """A deep read-only copy of JSON-like data: objects become mapping proxies and arrays tuples."""
    if isinstance(value, str) or value is None or (type(value) in _PLAIN and abs(value) <= _LARGEST):
        return value
    if type(value) not in (dict, list) and isinstance(value, numbers.Real):
        number = int(value) if isinstance(value, int) else float(value)
        if not abs(number) <= _LARGEST:
            raise config_error(source, where, "not a finite number")
        return number
    if len(where) >= MAX_DEPTH:
        raise config_error(source, where[:3], f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, (list, tuple)):
        return tuple([freeze(item, source, (*where, i)) for i, item in enumerate(value)])
    if isinstance(value, (dict, Mapping)):
        members = {}
        for key, item in value.items():
            if isinstance(key, str):
                # Most members are plain numbers and texts, for which a call would double the time.
                is_plain = type(item) is str or (type(item) in _PLAIN and abs(item) <= _LARGEST)
                members[key] = item if is_plain else freeze(item, source, (*where, key))
        if len(members) == len(value):
            return MappingProxyType(members)
    raise config_error(source, where, f"this {type(value).__name__} is not JSON; use text keys, lists and numbers")


def thaw(value: Any) -> Any:
    """Frozen data as the plain dicts and lists that `json.dumps` takes."""
    if isinstance(value, Mapping):
        return {key: thaw(item) for key, item in value.items()}
    return [thaw(item) for item in value] if isinstance(value, list | tuple) else value


def pairs_text(values: Json) -> str:
    """A tiling or attributes as KEY=VALUE words, which --tiling and --attr read back."""
    return " ".join(f"{key}={v if isinstance(v, str) else _COMPACT.encode(thaw(v))}" for key, v in values.items())


def validate(document: Any, schema_name: str, source: Source, where: Where = ()) -> Json:
    """Return a frozen document, found at `where` in `source`, if its version is known and the schema accepts it."""
    if not isinstance(document, Mapping):
        raise config_error(source, where, "expected a JSON object")
    version = document.get("format_version")
    if version != 1 or version is True:
        found = "missing" if version is None else f"{version!r:.40} is unknown"
        raise config_error(source, (*where, "format_version"), f'{found}; this npuplan reads "format_version": 1')
    if not _quick_check(schema_name)(document):
        import jsonschema

        errors = jsonschema.Draft202012Validator(_schema(schema_name)).iter_errors(thaw(document))
        if fault := jsonschema.exceptions.best_match(errors):
            message = re.sub(r"^(.{60}).+(.{140})$", r"\1 ... \2", fault.message)  # it may quote a huge value
            rule = fault.schema
            if fault.validator == "additionalProperties":
                known = rule.get("properties", ())
                message = unknown("key", next(key for key in fault.instance if key not in known), known)
            fix = f". {rule['description']}" if isinstance(rule, dict) and "description" in rule else ""
            raise config_error(source, (*where, *fault.absolute_path), message.rstrip(".") + fix)
    return document


@cache
def _schema(name: str) -> Any:
    return json.loads((Path(__file__).parent / "schemas" / f"{name}.json").read_bytes())


@cache
def _quick_check(schema_name: str) -> Check:
    return quick_check(_schema(schema_name))
