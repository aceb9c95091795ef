"""An operator: its op.json, the graph that it computes, and a golden written apart in numpy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from npuplan.configs import config_error, load_json
from npuplan.errors import ConfigError, Error, InputError, unknown
from npuplan.hookspecs import hookimpl
from npuplan.ir import dtypes
from npuplan.ir.graph import Graph, Value, trace
from npuplan.ir.kernel import Update
from npuplan.ir.tensor import ABSENT, Tensor, as_tensor, is_absent
from npuplan.plugins.blame import Blame
from npuplan.search.paradigm import Paradigm

if TYPE_CHECKING:
    from npuplan.plugins.registry import Registry
    from npuplan.search.result import Plan

Slots = Sequence[Tensor | None]
T = TypeVar("T")
Row = tuple[Slots, Mapping[str, Any]]


class Reading(NamedTuple):
    """What `read_row` gives where a `Row` is not enough."""

    inputs: Slots
    attrs: Mapping[str, Any]
    op: str | None = None  # another operator, where one name of the vendor's covers several
    unknown: tuple[str, ...] = ()  # attributes that the time depends on, and that the row does not show


MAX_INPUTS = 64  # of a variadic operator; our own limit
# JSON and C++ have no literal for infinity, so an attribute holds the largest float32 in its place.
_INFINITIES = {"inf": 3.4028234663852886e38, "-inf": -3.4028234663852886e38}
_CACHED_CALL_FORMS = 256  # pairs of an operator and its absent inputs; our choice
HAND_WRITTEN = "HandWritten"  # the paradigm of an operator that only wraps one kernel
# A spec that is written in code may leave out what op.json must have. To be planned, it needs `_NEEDED_TO_PLAN`.
_NEEDED_TO_PLAN = {"paradigms": ["Elementwise"], "inputs": [], "outputs": []}
_PLACEHOLDERS = {"format_version": 1, "summary": "an operator", "examples": [{"inputs": []}], **_NEEDED_TO_PLAN}


@dataclass(frozen=True, eq=False)
class Operator:
    """`build` takes a graph `Value` per input and the attributes by keyword; `golden` takes arrays likewise, floats
    as float64. `read_row` turns a profile's input and output slots into inputs and attributes, and `sample`
    (rng, tensors, attributes) makes random inputs, where the defaults will not do. `paradigm` holds the
    operator's own hand-written kernels, if it has any. A formula's operator has `fusion_saving`, which gives
    `Plan.fusion`. `absent` has the places of the optional inputs that one call leaves out; see `called_with`.
    """

    spec: Mapping[str, Any]
    build: Callable[..., Any]
    golden: Callable[..., Any]
    read_row: Callable[[Slots, Slots], Row | Reading] | None = None
    sample: Callable[..., Sequence[Any]] | None = None
    paradigm: Paradigm | None = None
    fusion_saving: Callable[[Plan], Mapping[str, Any]] | None = None
    absent: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Mapping):
            raise InputError(f"an operator's spec is a mapping with the keys of op.json, not {self.spec!r:.80}")
        if self._is_ad_hoc:
            return
        try:
            load_json({**_PLACEHOLDERS, **self.spec}, "op")
        except ConfigError as error:
            raise ConfigError(f"operator {self.spec.get('name')!r:.80}: {error}") from None
        for each in self.spec.get("inputs", ()):
            for dtype in each.get("dtypes", ()):
                if dtype not in dtypes.BITS:
                    raise InputError(unknown("dtype", dtype, dtypes.BITS))
        self._check_updates()

    def _check_updates(self) -> None:
        if any("updates" in spec for spec in self.spec.get("inputs", ())):
            raise ConfigError(f"operator {self.name!r}: an input has the key updates; move it to the output")
        names = [spec["name"] for spec in self.spec.get("inputs", ()) if not spec.get("variadic")]
        updated = list(self._updated_names.values())
        for name in updated:
            if name not in names:
                raise ConfigError(f"operator {self.name!r}: updates: {unknown('single input', name, names)}")
            if updated.count(name) > 1:
                raise ConfigError(f"operator {self.name!r}: two outputs update {name}; keep one")

    @functools.cached_property
    def _updated_names(self) -> dict[int, str]:
        """By the place of an output, the input that it updates."""
        return {i: spec["updates"] for i, spec in enumerate(self.spec.get("outputs", ())) if "updates" in spec}

    def updates(self, graph: Graph) -> dict[int, int]:
        """For each of the graph's outputs that updates an input in place, that input. Both are given by place."""
        if not self._updated_names:
            return {}
        return dict(self._updates([graph.steps[i].attrs.name for i in graph.inputs], len(graph.outputs)))

    def _updates(self, input_names: Sequence[str], output_count: int) -> list[Update]:
        return [
            Update(output, input_names.index(name))
            for output, name in self._updated_names.items()
            if output < output_count and name in input_names
        ]

    def called_with(self, inputs: Iterable[Any]) -> tuple[Operator, list[Tensor]]:
        """The operator for a call whose inputs may have gaps (None or "-"), and the tensors that are present.

        A gap at the end is the same as an input that is left out, so the defaults of `build` and `golden` apply.
        """
        given = list(inputs)
        while given and is_absent(given[-1]) and self._is_optional(len(given) - 1):
            given.pop()
        absent = tuple(place for place, each in enumerate(given) if is_absent(each))
        operator = _with_absent(self, absent) if absent != self.absent else self
        return operator, [as_tensor(each) for each in given if not is_absent(each)]

    def _is_optional(self, place: int) -> bool:
        specs = self.spec.get("inputs", ())
        return place < len(specs) and bool(specs[place].get("optional")) and not specs[place].get("variadic")

    def with_gaps(self, present: Iterable[T]) -> tuple[T | None, ...]:
        """One item for each input that is present, with None put in for the absent ones."""
        slots: list[T | None] = list(present)
        for place in self.absent:
            slots.insert(place, None)
        return tuple(slots)

    def input_specs(self, count: int) -> list[Mapping[str, Any]]:
        """The entry in op.json of each of `count` present inputs. The last one serves all of a variadic input."""
        places = [place for place in range(count + len(self.absent)) if place not in self.absent]
        return [self._input_spec(place) for place in places]

    def _input_spec(self, place: int) -> Mapping[str, Any]:
        specs: Sequence[Mapping[str, Any]] = self.spec["inputs"]
        return specs[min(place, len(specs) - 1)]

    @property
    def _is_ad_hoc(self) -> bool:
        """Whether npuplan wrote the spec itself, around a caller's formula, function or kernel."""
        return "fused" in self.spec or (self.paradigm is not None and self.paradigm.name == HAND_WRITTEN)

    @classmethod
    def load(cls, beside: str, build: Callable[..., Any], golden: Callable[..., Any], **more: Any) -> Operator:
        """The operator whose op.json lies beside the file `beside`."""
        path = Path(beside).with_name("op.json")
        spec = load_json(path, "op")
        try:
            operator = cls(spec, build, golden, **more)
            operator.attributes(next(iter(spec["examples"])).get("attrs", {}))
        except Error as error:
            raise config_error(path, (), str(error)) from None
        return operator

    @classmethod
    def hook(
        cls, beside: str, build: Callable[..., Any], golden: Callable[..., Any], **more: Any
    ) -> Callable[[], list[Operator]]:
        """The function `npuplan_register_ops` of a plugin with one operator. The arguments are those of `load`."""

        @hookimpl
        def npuplan_register_ops() -> list[Operator]:
            return [cls.load(beside, build, golden, **more)]

        return npuplan_register_ops

    @property
    def name(self) -> str:
        return str(self.spec["name"])

    @property
    def summary(self) -> str:
        return str(self.spec.get("summary", ""))

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(self.spec.get("aliases", ()))

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(self.spec["paradigms"])

    def attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute, checked, with defaults filled in."""
        specs = self.spec.get("attrs", {})
        for name in given:
            if name not in specs:
                raise InputError(f"{self.name}: {unknown('attribute', name, specs)}")
        for name, spec in specs.items():
            if name not in given and "default" not in spec:
                raise InputError(f"{self.name} needs the attribute {name} ({spec['type']}); give --attr {name}=VALUE")
        return {name: _attribute(name, spec, given.get(name, spec.get("default"))) for name, spec in specs.items()}

    def graph(
        self, tensors: Sequence[Tensor], attributes: Mapping[str, Any], registry: Registry | None = None
    ) -> Graph:
        """Check the inputs' number and dtypes, and trace `build`. If that raises, `registry` names its plugin."""
        for key in _NEEDED_TO_PLAN:
            if key not in self.spec:
                raise ConfigError(f"operator {self.name!r}: its spec lacks {key!r}; give it as in op.json")
        inputs = self._named_inputs(tensors)
        names_out = [spec["name"] for spec in self.spec["outputs"]]

        def build(*values: Value) -> Any:
            returned = self.build(*self.with_gaps(values), **attributes)
            if self._updated_names:
                self._check_updated([name for name, _, _ in inputs], values, returned)
            return returned

        if self._is_ad_hoc:  # an exception in the caller's own function is theirs to catch
            return trace(build, inputs, names_out)
        with Blame(registry, "the build function of", self):
            graph = trace(build, inputs, names_out, operator=self.name)
        self._check_overwritten(graph)
        return graph

    def _check_overwritten(self, graph: Graph) -> None:
        """A step that writes only a part of its result needs the rest to be in place already."""
        for place, output in enumerate(graph.outputs):
            step = graph.steps[output]
            operand = step.custom.updated_operand if step.custom else None
            if operand is not None and self.updates(graph).get(place) != step.inputs[operand]:
                raise InputError(
                    f"{self.name}: {step.kind} works in place; in op.json, give the output "
                    f'{graph.output_names[place]} the key "updates", with the name of the input that it changes'
                )

    def _check_updated(self, names: Sequence[str], values: Sequence[Value], returned: Any) -> None:
        results = returned if isinstance(returned, tuple | list) else (returned,)
        for update in self._updates(names, len(results)):
            old = values[update.input]
            new = results[update.output]
            if not old.has_shape(new.shape) or old.dtype != new.dtype:
                raise InputError(
                    f"{self.name} updates {names[update.input]} in place, so that input must have the result's "
                    f"dtype and shape, {Tensor(new.dtype, new.shape)}, not {Tensor(old.dtype, old.shape)}"
                )

    def _named_inputs(self, tensors: Sequence[Tensor]) -> list[tuple[str, str, tuple[int, ...]]]:
        """The name, dtype and shape of each input, checked against op.json."""
        slots = self.with_gaps(tensors)
        specs = self.spec["inputs"]
        variadic = bool(specs) and specs[-1].get("variadic", False)
        least = max((place + 1 for place, spec in enumerate(specs) if not spec.get("optional")), default=0)
        most = MAX_INPUTS if variadic else len(specs)
        if not least <= len(slots) <= most:
            count = least if least == most else f"{least} to {most}"
            names = ", ".join(spec["name"] for spec in specs)
            noun = "input" if most == 1 else "inputs"
            has_gaps = any(spec.get("optional") for spec in specs[:least])
            fix = f"; write {ABSENT} for an optional one that is absent" if has_gaps else ""
            raise InputError(f"{self.name} takes {count} {noun} ({names}), not {len(slots)}{fix}")
        inputs = []
        for i, tensor in enumerate(slots):
            spec = self._input_spec(i)
            if tensor is None:
                if not spec.get("optional") or spec.get("variadic"):
                    raise InputError(f"{self.name}: {spec['name']} cannot be absent; give a tensor for it")
                continue
            if tensor.dtype not in spec.get("dtypes", dtypes.BITS):
                choices = ", ".join(spec["dtypes"])
                raise InputError(f"{self.name}: {spec['name']} cannot be {tensor.dtype}; choose from: {choices}")
            inputs.append((spec["name"] + (str(i) if spec.get("variadic") else ""), tensor.dtype, tensor.shape))
        return inputs


def optional_inputs(given: Sequence[T | None], count: int) -> list[T | None]:
    """The last `count` inputs of a `build` or a golden, with None for those that the call left out at its end."""
    left_out = count - len(given)
    return [*given, *[None] * left_out]


@functools.lru_cache(maxsize=_CACHED_CALL_FORMS)
def _with_absent(operator: Operator, absent: tuple[int, ...]) -> Operator:
    """Cached, as making an operator checks its spec."""
    return replace(operator, absent=absent)


def _attribute(name: str, spec: Mapping[str, Any], value: Any) -> Any:
    kind = spec["type"]
    if value is None and spec.get("default", 0) is None:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    if kind == "dtype":
        value = dtypes.canonical(value)
    elif kind == "list_int" and type(value) in (int, list, tuple):
        items = (value,) if isinstance(value, int) else value
        return tuple(_attribute(name, {"type": "int"}, item) for item in items)
    elif kind == "bool" and str(value).lower() in ("true", "false", "1", "0"):
        value = str(value).lower() in ("true", "1")
    elif kind == "float" and spec.get("infinite") and str(value).lower() in _INFINITIES:
        value = _INFINITIES[str(value).lower()]
    elif kind == "float" and type(value) in (int, float) and abs(value) < 1e308 and math.isfinite(value):
        value = float(value)
    elif kind == "string" and isinstance(value, str):
        value = next((choice for choice in spec.get("choices", ()) if choice.lower() == value.lower()), value)
    elif kind != "int" or type(value) is not int:
        raise InputError(f"attribute {name} must be of type {kind}, not {value!r:.80}")
    if value not in spec.get("choices", (value,)):
        raise InputError(unknown(name, value, map(str, spec["choices"])))
    return value
