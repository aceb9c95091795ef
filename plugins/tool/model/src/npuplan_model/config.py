"""A model's config.json, read as plain data with checked types."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuplan import ConfigError
from npuplan.configs import read_json, thaw
from npuplan.files import PathLike

ConfigSource = PathLike | Mapping[str, Any]

FILE_NAME = "config.json"
MAX_SIZE = 2**26  # our own limit on any number in a config; the longest published contexts are near 2**23
_SHOWN_CHARACTERS = 60  # of a user's value in a message


def shown(value: object) -> str:
    """A value from a config, short and safe to print."""
    text = json.dumps(thaw(value))
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _is_hub_name(source: str | os.PathLike[str]) -> bool:
    """Whether it looks like Qwen/Qwen3-8B, which vLLM would download, and is no path."""
    path = Path(source)
    return len(path.parts) == 2 and path.suffix != ".json" and not os.path.lexists(path)


class ModelConfig:
    """The keys of a config. A null counts as a missing key, and a getter with no default refuses a missing key."""

    def __init__(self, values: Mapping[str, Any], origin: str, prefix: str = "", folder: Path | None = None) -> None:
        self.origin = origin  # the file, for messages
        self.notes: list[str] = []  # what a family assumed or left out, to show beside the results
        self._values = values
        self._prefix = prefix
        self._folder = folder

    @classmethod
    def read(cls, source: ConfigSource) -> ModelConfig:
        """From a file, a folder that holds config.json, or a mapping."""
        origin = "config"
        folder = None
        if isinstance(source, str | os.PathLike):
            if _is_hub_name(source):
                raise ConfigError(
                    f"cannot read {source}: there is no such file or folder. npuplan downloads nothing; "
                    f"if this is a model's name, save its {FILE_NAME} and give that file"
                )
            source = Path(source, FILE_NAME) if os.path.isdir(source) else source  # noqa: PTH112 (it never raises)
            origin = str(source)
            # Under another name it is a copy, and the files beside it may belong to another model.
            folder = Path(source).parent if Path(source).name == FILE_NAME else None
        values = read_json(source)
        if not isinstance(values, Mapping):
            raise ConfigError(f"{origin}: a model's config is a JSON object, not {shown(values)}")
        return cls(values, origin, folder=folder)

    def beside(self, name: str) -> Path | None:
        """Another file of the model's folder, if it is there."""
        return self._folder / name if self._folder and (self._folder / name).is_file() else None

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {message}")

    def has(self, key: str) -> bool:
        return self._values.get(key) is not None

    def is_null(self, key: str) -> bool:
        """Whether the key is there and null, for the few keys where that says that a part is absent."""
        return key in self._values and self._values[key] is None

    def is_set(self, key: str) -> bool:
        """Whether the key has a value other than null, false, zero or an empty one."""
        return bool(self._values.get(key))

    def names(self) -> list[str]:
        return list(self._values)

    def size(self, key: str, default: int | None = None, *, least: int = 1, most: int = MAX_SIZE) -> int:
        """A whole number. One that is written as 4096.0 counts."""
        value = self._get(key, default)
        if type(value) not in (int, float) or value != int(value) or not least <= value <= most:
            raise self._mistyped(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value <= MAX_SIZE:
            raise self._mistyped(key, f"a number above 0 and up to {MAX_SIZE:,}")
        return float(value)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self._mistyped(key, "true or false")
        return value

    def text(self, key: str, default: str | None = None) -> str:
        value = self._get(key, default)
        if not isinstance(value, str):
            raise self._mistyped(key, "text")
        return value

    def indices(self, key: str) -> tuple[int, ...]:
        """A list of whole numbers, which is empty if the key is missing."""
        values = self._get(key, ())
        if not isinstance(values, tuple) or any(type(each) is not int for each in values):
            raise self._mistyped(key, "a list of whole numbers")
        return values

    def texts(self, key: str, default: tuple[str, ...] | None = None) -> tuple[str, ...]:
        values = self._get(key, default)
        if not isinstance(values, tuple) or not all(isinstance(each, str) for each in values):
            raise self._mistyped(key, "a list of texts")
        return values

    def section(self, key: str) -> ModelConfig:
        """A nested object, which is empty if the key is missing."""
        values = self._get(key, {})
        if not isinstance(values, Mapping):
            raise self._mistyped(key, "an object")
        return ModelConfig(values, self.origin, f"{self._prefix}{key}.")

    def _get(self, key: str, default: object) -> Any:
        if self.has(key):
            return self._values[key]
        if default is None:
            state = "is null" if self.is_null(key) else "is missing"
            raise self.error(f"the key {self._prefix}{key} {state}; take its value from the model's own {FILE_NAME}")
        return default

    def _mistyped(self, key: str, wanted: str) -> ConfigError:
        name = shown(self._prefix + key).strip('"')
        return self.error(f"{name} must be {wanted}, not {shown(self._values.get(key))}")
