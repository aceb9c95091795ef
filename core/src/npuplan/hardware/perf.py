"""Perf configs: sparse layers of overrides, checked against an architecture's baseline and composed over it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from npuplan.configs import Json, Source, Where, config_error, read_json, validate
from npuplan.errors import ConfigError, unknown

if TYPE_CHECKING:
    from npuplan.hardware.chips import Arch

MAX_CORES = 4096  # our own limit, far above any chip's
_LARGEST_CALL = 1 << 18  # elements; a call's operands fit in UB
DEFAULT_CHIP_MODEL = "default"  # of a target whose perf configs name none
_EMPTY: Json = MappingProxyType({})


@dataclass(frozen=True, eq=False)
class Params:
    """A target's read-only cost parameters. Whatever no layer changes is the baseline's own object."""

    api: Json
    instructions: Json
    chip: Mapping[str, Any]
    stock: Json
    ascir_models: Mapping[str, str]
    ascendc_models: Mapping[str, str]
    overridden: frozenset[tuple[str, str]]
    error_band: Mapping[str, tuple[float, float]] = field(default_factory=lambda: _EMPTY)
    configs: tuple[Json, ...] = ()  # the layers since `chip_model` was chosen, the lowest first
    chip_model: str = DEFAULT_CHIP_MODEL
    layers: tuple[Json, ...] = ()  # all of the target's, whether or not they cover the kernel in hand
    applied: tuple[Json, ...] = ()  # those that these values were composed of


@dataclass(frozen=True, eq=False)
class Layer:
    """One perf config that the schema accepts, and where it was read."""

    config: Json
    source: Source
    where: Where = ()

    @property
    def npu_arch(self) -> str | None:
        return self.config.get("npu_arch")

    @property
    def soc_versions(self) -> tuple[str, ...]:
        return tuple(self.config.get("soc_versions", ()))

    def check(self, arch: Arch, model_names: Callable[[str], Collection[str]]) -> None:
        """Refuse whatever the schema cannot: names that the baseline lacks, and values that no chip could have."""
        base = arch.baseline
        for api, _ in self._entries(("api_param_overrides",), "API", base["api"]):
            at = ("api_param_overrides", api, "model_params")
            table = base["api"][api]
            for pair, record in self._entries(at, "dtype pair", table["model_params"]):
                fields = table["model_params"][pair].keys() - {"data_type_size"}
                if record.keys() != fields:
                    raise self.error((*at, pair), f"give exactly the fields {', '.join(sorted(fields))}")
                if fault := _record_fault(table["model_type"], {k: float(np.float32(v)) for k, v in record.items()}):
                    raise self.error((*at, pair), fault)
        for name, _ in self._entries(("instruction_overrides",), "instruction", base["instructions"]):
            self._entries(("instruction_overrides", name), "dtype", base["instructions"][name])
        scalars: list[tuple[Where, str, Json]] = [(("chip_param_overrides",), "chip parameter", base["chip"])]
        scopes = self.config.get("stock_overrides", ())
        scalars += [(("stock_overrides", scope), "overhead", base["stock"]["default"]) for scope in scopes]
        for path, kind, known in scalars:
            for name, value in self._entries(path, kind, known):
                if name in base.get("divisors", ()) and np.float32(value) == 0:
                    raise self.error((*path, name), "this is a divisor, so it must be above zero")
        self._check_ranges()
        self._check_models(arch, model_names)
        if "elsewhere" in self.config:
            Layer(self.config["elsewhere"], self.source, (*self.where, "elsewhere")).check(arch, model_names)

    def _check_ranges(self) -> None:
        tables: list[tuple[Where, str]] = [(("error_band",), "ratio"), (("timed_us",), "time")]
        tables += [(("bands", "ratios", case), "ratio") for case in self._table(("bands", "ratios"))]
        tables += [(("covers", paradigm), "limit") for paradigm in self._table(("covers",))]
        for path, kind in tables:
            for name, (low, high) in self._table(path).items():
                if low > high:
                    raise self.error((*path, name), f"give the lower {kind} first")

    def _check_models(self, arch: Arch, model_names: Callable[[str], Collection[str]]) -> None:
        for kind in ("ascir", "ascendc"):
            key = f"{kind}_model_overrides"
            if not self.config.get(key):
                continue
            functions = model_names(kind)
            sources = arch.baseline["nodes"] if kind == "ascir" else functions
            for name, function in self._entries((key,), "registration name", sources):
                if function not in functions:
                    raise self.error((key, name), unknown("cost function", function, functions))
        if "chip_model" in self.config:
            chosen = self.config["chip_model"]
            installed = model_names("chip")
            if chosen.lower() not in map(str.lower, installed):
                raise self.error(("chip_model",), unknown("chip model", chosen, installed))

    def _table(self, path: Where) -> Json:
        table: Any = self.config
        for step in path:
            table = table.get(step, _EMPTY)
        return cast(Json, table)

    def _entries(self, path: Where, kind: str, known: Collection[str]) -> Iterable[tuple[str, Any]]:
        """The members of the object at `path`, each of which must have a known name."""
        table = self._table(path)
        for name in table:
            if name not in known:
                raise self.error((*path, name), unknown(kind, name, known))
        return list(table.items())

    def error(self, path: Where, message: str) -> ConfigError:
        return config_error(self.source, (*self.where, *path), message)


def read_layers(source: Source) -> Iterator[Layer]:
    """The perf config in a file or mapping, or each of an array of them."""
    document = read_json(source)
    if isinstance(document, tuple) and document:
        for i, config in enumerate(document):
            yield Layer(validate(config, "perf-config", source, (i,)), source, (i,))
    else:
        yield Layer(validate(document, "perf-config", source), source)


def _record_fault(model_type: str, record: Mapping[str, float]) -> str | None:
    """Why a record would divide by zero or price some call below zero. Each cost is monotonic in size and in cores."""
    if model_type in ("LoadStoreFunc", "LoadUbStride"):
        slowest = min(record["a"], record["a"] + record["b"])
        if slowest <= 0:
            return "the bandwidth a + b/cores must be above zero, as float32, on any number of cores"
        if record["hl"] not in (0, 1):
            return "hl is a switch: give 0 or 1"
        # With hl, the fixed part is 256 - 512/T and only rows of over 512 elements are priced, which repays it.
        lowest = 0.0 if record["hl"] else record["h"] + 1 / max(record["a"], record["a"] + record["b"])
    elif model_type == "StoreFunc":  # prices rows of under 32 bytes
        rows = [
            (record["ak"] * cores + record["ab"]) * row_bytes + record["bk"] * cores + record["bb"]
            for cores in (1, MAX_CORES)
            for row_bytes in (1, 32)
        ]
        lowest = min(rows) + min(record["h"], 0)
    elif model_type == "SimpleLinear":
        lowest = min(record["k"], record["k"] * _LARGEST_CALL) + record["b"]
    else:  # a stride term; a penalty_coeff below zero only turns the penalty off
        lowest = min(record.get("k", 0), record.get("u", 0))
    return "these coefficients make the cost of some calls negative; raise the negative one" if lowest < 0 else None


def compose(arch: Arch, configs: Sequence[Json]) -> Params:
    """Lay the configs of checked layers, lowest first, over the baseline."""

    def merged(key: str, table: Json = _EMPTY) -> Json:
        for config in configs:
            table = _overlay(table, config.get(key, _EMPTY))
        return table

    chip_model = DEFAULT_CHIP_MODEL
    of_this_model: list[Json] = []  # what was fitted with another chip model is no evidence for this one
    for config in configs:
        chosen = config.get("chip_model", chip_model).lower()
        if chosen != chip_model:
            chip_model = chosen
            of_this_model.clear()
        of_this_model.append(config)

    changed = merged("api_param_overrides")
    bands = _EMPTY
    for band in (config.get("error_band", _EMPTY) for config in of_this_model):
        # A default band would never take effect over the narrower scopes of the layers below.
        bands = band if "default" in band else _overlay(bands, band)
    return Params(
        api=merged("api_param_overrides", arch.baseline["api"]),
        instructions=merged("instruction_overrides", arch.baseline["instructions"]),
        chip=merged("chip_param_overrides", arch.baseline["chip"]),
        stock=merged("stock_overrides", arch.baseline["stock"]),
        ascir_models=merged("ascir_model_overrides"),
        ascendc_models=merged("ascendc_model_overrides"),
        overridden=frozenset((api, pair) for api, entry in changed.items() for pair in entry["model_params"]),
        error_band=bands,
        configs=tuple(of_this_model),
        chip_model=chip_model,
        layers=tuple(configs),
        applied=tuple(configs),
    )


def _overlay(below: Any, above: Any) -> Any:
    if not isinstance(below, Mapping):
        return above
    merged = {key: _overlay(below.get(key), value) for key, value in above.items()}
    changes = {key: value for key, value in merged.items() if value is not below.get(key)}
    return MappingProxyType({**below, **changes}) if changes else below
