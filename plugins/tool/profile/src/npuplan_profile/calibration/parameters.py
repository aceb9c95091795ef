"""The parameters that a fit may move: their prior spread, their place in a trace, and their place in a perf config."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuplan.expr import Num, var
from npuplan.hardware import Params

# How far each parameter is expected to be from its current value, as the scale of a Laplace prior.
# A chip or table parameter moves by a factor (the scale is of its logarithm); a stock overhead moves by an amount.
_CHIP_SPREAD = {
    "read_efficiency": 0.1,
    "write_efficiency": 0.15,
    "l2_resident_share": 0.1,
    "l2_kept_share": 0.6,
    "block_cycles": 0.2,
    "cold_start_cycles": 1.0,
    "core_fetch_bytes_per_cycle": 0.15,  # timed on one core; if it were freer, it would stand in for a slow memory
    **dict.fromkeys(("load_latency_cycles", "store_latency_cycles"), 0.15),  # timed on one core too
    # These were read off the time of their own pipe, which says more than a whole kernel's.
    **dict.fromkeys(("l1_row_cycles", "l0_load_cycles", "mmad_cycles", "dma_row_cycles"), 0.08),
    **dict.fromkeys(("l1_load_bytes_per_cycle", "fixpipe_store_bytes_per_cycle", "knee_share"), 0.1),
}
# Widths of the datapath, and the SIMT rates, which probes give better than whole kernels can.
_FIXED = ("mmad_float32_cycles", "l0a_bytes_per_cycle", "l0b_bytes_per_cycle", "fixpipe_bytes_per_cycle", "simt_")
_MOST = {"fused_issue_rate": 3, "l1_load_bytes_per_cycle": 120}
_STOCK_SPREAD = {
    "setup_cycles": 1500.0,
    "tiling_setup_cycles": 1500.0,
    "task_cycles": 1500.0,
    "mask_cycles": 1500.0,
    "block_cycles": 50.0,
    "row_cycles": 10.0,
    "vector_call_cycles": 20.0,
    "m_extra": 0.1,
    "memory_extra": 0.05,
    "serial_share": 0.2,
}
_METHOD_REACH = 2  # prior spreads; a larger term would hide a fault of the model, which a user would then meet
_FACTOR_SPREAD = 0.3  # of any other chip parameter, and of the DMA rates
_TABLE_SPREAD = 0.5  # of a vector cost
_CYCLES_SPREAD = 100.0  # of any other stock overhead in cycles
_SHARE_SPREAD = 0.4  # of any other stock overhead that is a share
# What may differ between the dtypes of one operator: the arithmetic, and whether the tensor is a weight.
_BY_DTYPE = ("v_extra", "vector_call_cycles", "evicted_share")
# The start of a block, which is the same for every operator.
_OF_THE_CHIP = ("warm_block_cycles", "tiling_setup_cycles", "tiling_read_cycles")
# All the records of one direction move by one factor on their bandwidth.
_DMA_MODELS = ("LoadStoreFunc", "LoadUbStride")


@dataclass(frozen=True)
class Parameter:
    """One number of a perf config. `name` is its variable in a trace; an overhead has one for each `scope`."""

    name: str
    scope: str
    start: float
    spread: float
    most: float = math.inf
    is_own: bool = False  # of one operator or one chip

    @classmethod
    def of_method(cls, name: str, source: str, start: float, spread: float) -> Parameter:
        """A term of the way in which `source` takes its times."""
        return cls(f"method.{name}", source, start, spread, most=start + _METHOD_REACH * spread)

    @classmethod
    def factor_of_source(cls, name: str, source: str, spread: float) -> Parameter:
        """What the way in which `source` takes its times does to the chip parameter `name`."""
        return cls(f"method.factor.{name}", source, 1, spread)

    @classmethod
    def factor_of_soc(cls, name: str, soc: str, spread: float) -> Parameter:
        """How far the chip parameter `name` of one SoC is from its architecture's."""
        return cls(f"soc.factor.{name}", soc, 1, spread, is_own=True)

    @property
    def scales(self) -> str | None:
        """The chip parameter that this is a factor on, if any."""
        return self.name.partition(".factor.")[2] or None

    @property
    def is_method(self) -> bool:
        return self.name.startswith("method.")

    @property
    def is_table(self) -> bool:
        """Whether it is the cost of a vector call or the rate of a copy."""
        return self.name.startswith(("api.", "instruction.", "rate."))

    @property
    def additive(self) -> bool:
        return bool(self.scope) and not self.scales

    @property
    def label(self) -> str:
        return self.name.replace(".", f".{self.scope}.", 1) if self.scope else self.name


def _variable(*path: str) -> Num:
    return var(".".join(path), real=True)


def _direction(api: str) -> str:
    return "Store" if api.startswith("Store") else "Load"


def symbolic(params: Params, tables: bool) -> Params:
    """`params` with variables for its chip level and DMA rates, and with `tables` for its vector costs too."""

    def record(api: str, model: str, pair: str, fields: Mapping[str, float]) -> Mapping[str, Num]:
        if model in _DMA_MODELS:
            factor = _variable("rate", _direction(api))
            return {**fields, "a": fields["a"] * factor, "b": fields["b"] * factor}
        if model == "SimpleLinear" and tables:
            return {name: _variable("api", api, pair, name) if value > 0 else value for name, value in fields.items()}
        return fields

    api = {
        name: {
            **table,
            "model_params": {
                pair: record(name, table["model_type"], pair, r) for pair, r in table["model_params"].items()
            },
        }
        for name, table in params.api.items()
    }
    instructions = {
        name: {
            dtype: {**row, "cost": _variable("instruction", name, dtype)} if tables and row["cost"] else row
            for dtype, row in rows.items()
        }
        for name, rows in params.instructions.items()
    }
    chip = {
        name: _variable("chip", name) if value and not name.startswith(_FIXED) else value
        for name, value in params.chip.items()
    }
    return replace(params, api=api, instructions=instructions, chip=chip)


def symbolic_overheads(params: Params) -> dict[str, Num]:
    return {name: _variable("stock", name) for name in params.stock["default"]}


def behind(variable: str, scopes: Iterable[str], op: str, params: Params) -> list[Parameter]:
    """The parameters whose sum is `variable`, for a kernel of `op` in `scopes`."""
    kind, name, *rest = variable.split(".")
    if kind == "stock":
        spread = _STOCK_SPREAD.get(name, _CYCLES_SPREAD if name.endswith("_cycles") else _SHARE_SPREAD)
        most = 1 if name in ("evicted_share", "serial_share") else math.inf
        # Whether its inputs are weights is a trait of an operator, and says little of the others.
        wider = spread / 5 if name == "evicted_share" else spread
        starts = {scope: params.stock.get(scope, {}).get(name, 0) for scope in ("default", *scopes)}
        own = {scope for scope in starts if scope == op or scope.startswith((f"{op}:", f"{op}>"))}
        return [
            Parameter(variable, scope, start, spread if scope in own else wider, most, scope in own)
            for scope, start in starts.items()
            if ":" not in scope or name in _BY_DTYPE or start
            if scope == "default" or name not in _OF_THE_CHIP or start
        ]
    if kind == "chip":
        start = params.chip[name]
        most = max(start, _MOST.get(name, 1 if name.endswith(("_efficiency", "_share")) else math.inf))
        return [Parameter(variable, "", start, _CHIP_SPREAD.get(name, _FACTOR_SPREAD), most)]
    if kind == "rate":
        return [Parameter(variable, "", 1, _FACTOR_SPREAD)]
    if kind == "api":
        pair, field = rest[:2]
        start = params.api[name]["model_params"][pair][field]
    else:
        dtype = rest[0]
        start = params.instructions[name][dtype]["cost"]
    return [Parameter(variable, "", start, _TABLE_SPREAD)]


def rounded(value: float) -> float:
    short = float(f"{value:.4g}")
    return int(short) if short.is_integer() else short


def overrides(values: Mapping[Parameter, float], params: Params) -> dict[str, Any]:
    """The maps of a perf config that gives `params` these values."""
    config: dict[str, Any] = {}

    def place(*path: str, base: Mapping[str, float] | None = None) -> dict[str, Any]:
        table = config
        for step in path[:-1]:
            table = table.setdefault(step, {})
        return table.setdefault(path[-1], dict(base or {}))  # type: ignore[no-any-return]

    for parameter, value in sorted(values.items(), key=lambda item: (item[0].scope, item[0].name)):
        kind, name, *rest = parameter.name.split(".")
        if kind == "stock":
            place("stock_overrides", parameter.scope)[name] = rounded(value)
        elif kind == "chip":
            place("chip_param_overrides")[name] = rounded(value)
        elif kind == "instruction":
            dtype = rest[0]
            row = place("instruction_overrides", name, dtype, base=params.instructions[name][dtype])
            row["cost"] = rounded(value)
        elif kind == "api":
            pair, field = rest[:2]
            base = params.api[name]["model_params"][pair]
            place("api_param_overrides", name, "model_params", pair, base=base)[field] = rounded(value)
        else:
            for api, table in params.api.items():
                if table["model_type"] in _DMA_MODELS and _direction(api) == name:
                    for pair, base in table["model_params"].items():
                        rates = {field: rounded(base[field] * value) for field in ("a", "b")}
                        place("api_param_overrides", api, "model_params", pair, base=base).update(rates)
    return config


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One config that does what `above` over `below` does."""
    both = {key for key in above if isinstance(above[key], Mapping) and key in below}
    return {**below, **{key: overlay(below[key], value) if key in both else value for key, value in above.items()}}
