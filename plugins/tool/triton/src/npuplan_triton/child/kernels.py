"""A kernel under its decorators: its parameters, its configurations and its heuristics."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import triton

from npuplan import InputError
from npuplan.errors import unknown
from npuplan_triton.child.diagnostics import summary
from npuplan_triton.request import Config, check_size

_MAX_DECORATORS = 16  # our own limit, against an object whose `fn` never ends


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


class Kernel:
    def __init__(self, decorated: Any) -> None:
        self.function = jit_function(decorated)
        if self.function is None:
            raise InputError(
                f"{decorated!r:.80} is no @triton.jit kernel, or was made under TRITON_INTERPRET; "
                'give one that can be compiled, or "FILE.py:KERNEL"'
            )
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
