"""The record by which a plugin adds a kind of language model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Config = TypeVar("Config")
Model = TypeVar("Model")


@dataclass(frozen=True)
class ModelFamily(Generic[Config, Model]):
    """How to read the configs of one architecture. The model tool defines the two types, so the core needs neither."""

    name: str  # as in the `architectures` of a config.json
    describe: Callable[[Config], Model]
