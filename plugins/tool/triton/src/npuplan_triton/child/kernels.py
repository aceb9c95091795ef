"""A kernel under its decorators: its configurations, and the keywords that a launch of each would pass."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import triton
from triton._utils import type_canonicalisation_dict

from npuplan import InputError, dtypes
from npuplan.errors import unknown
from npuplan_triton.child.diagnostics import summary
from npuplan_triton.request import Config, check_size

_MAX_DECORATORS = 16  # our own limit, against an object whose `fn` never ends
_TYPE_CODES = {**{code: code for code in type_canonicalisation_dict.values()}, **type_canonicalisation_dict}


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


def _layers(kernel: Any) -> Iterator[Any]:
    """The kernel and what it wraps, from the outside in. Triton's decorators and others' keep that as `fn`."""
    for _ in range(_MAX_DECORATORS):
        yield kernel
        if isinstance(kernel, triton.runtime.JITFunction):
            return
        kernel = inspect.getattr_static(kernel, "fn", None) or inspect.getattr_static(kernel, "__wrapped__", None)
        if kernel is None:
            return


def jit_function(kernel: Any) -> Any:
    """The `@triton.jit` function in a kernel, or None if it is no kernel."""
    *_, innermost = _layers(kernel)
    return innermost if isinstance(innermost, triton.runtime.JITFunction) else None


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


class Kernel:
    def __init__(self, decorated: Any) -> None:
        self.function = jit_function(decorated)
        if self.function is None:
            raise InputError(f'{decorated!r:.80} is no @triton.jit kernel; give one, or "FILE.py:KERNEL"')
        self.name = str(self.function.__name__)
        self.parameters = {parameter.name: parameter for parameter in self.function.params}
        layers = list(_layers(decorated))
        self.tuners = [layer for layer in layers if isinstance(layer, triton.runtime.Autotuner)]
        self.heuristics: dict[str, Any] = {}
        for layer in layers:
            if isinstance(layer, triton.runtime.Heuristics):
                self.heuristics |= layer.values

    def is_constant(self, name: str) -> bool:
        return name in self.parameters and bool(self.parameters[name].is_constexpr)

    def configs(self, arguments: Mapping[str, Any], values: Mapping[str, Sequence[Any]]) -> list[Config]:
        """Each combination of `values`, with the autotuner's configurations for the constants that those leave open."""
        tuned = [Config.of(config) for tuner in self.tuners[:1] for config in tuner.configs]
        tuned_names = {name for config in tuned for name in config.constants} & self.parameters.keys()
        if not tuned or (tuned_names & values.keys() and tuned_names <= {*values, *arguments}):
            tuned = [Config({})]
        given = {name: value for name, value in arguments.items() if self.is_constant(name)}
        configs: dict[str, Config] = {}  # by their text, since a value need not be hashable
        for base, combination in itertools.product(tuned, itertools.product(*values.values())):
            inherited = {name: value for name, value in base.constants.items() if name not in arguments}
            constants = {**inherited, **given, **dict(zip(values, combination, strict=True))}
            options = {name: value for name, value in base.options.items() if name not in {*constants, *arguments}}
            config = Config(constants, options)
            configs[repr(config)] = config
            check_size(len(configs))
        return list(configs.values())

    def check_names(self, given: Sequence[str], option_names: Sequence[str]) -> None:
        """Refuse a name that is neither a parameter nor an option, and a parameter that has no value."""
        for name in given:
            if name not in self.parameters and name not in option_names:
                known = unknown("argument", name, self.parameters)
                raise InputError(f"{self.name}: {known}; it is no option of the compiler either")
        provided = {*given, *self.heuristics}
        missing = [name for name, each in self.parameters.items() if name not in provided and not each.has_default]
        constants = [name for name in missing if self.is_constant(name)]
        others = [name for name in missing if name not in constants]
        fixes = []
        if others:
            first = others[0]
            fixes.append(f"{', '.join(others)}: write '{first}=*float16' for a pointer, or {first}=int32 for a scalar")
        if constants:
            first = constants[0]
            fixes.append(f"the constant {', '.join(constants)}: write {first}=128, or --for {first}=64..1024")
        if fixes:
            raise InputError(f"{self.name} needs {'. It also needs '.join(fixes)}")

    def argument(self, name: str, given: Any) -> Any:
        """What a launch would pass, from what the user wrote."""
        if not isinstance(given, str) or name not in self.parameters:
            return given
        type_code = _type_code(given.removeprefix("*"))
        if self.is_constant(name):
            return _dtype(type_code) if type_code else given
        if type_code is None:
            raise InputError(
                f"{name}={given:.40} is no dtype and no number; write '{name}=*float16' for a pointer, "
                f"and {name}=int32 or {name}=64 for a scalar"
            )
        return Pointer(_dtype(type_code)) if given.startswith("*") else AnyValue(type_code)

    def with_heuristics(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords, and what the heuristics make of them. A value that is given replaces its heuristic."""
        completed = dict(keywords)
        for name, heuristic in self.heuristics.items():
            if name in completed:
                continue
            try:
                completed[name] = heuristic(dict(completed))
            except Exception as error:
                raise InputError(
                    f"the heuristic for {name} fails with {summary(error)}; give the scalars that it reads a value "
                    f"instead of a dtype, or give {name} itself"
                ) from None
        return completed
