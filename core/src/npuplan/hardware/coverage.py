"""Which kernels a fitted perf config is for. It leaves alone the kinds and sizes that its data did not have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from npuplan.configs import Json, thaw

_LIMITS = ("covers", "elsewhere")  # the keys that limit a config to some kernels


class KernelSize(NamedTuple):
    """The names are the keys of a paradigm's entry in `covers`."""

    bytes: float  # of all the inputs and outputs
    output_bytes: float
    output_share: float  # of `bytes`; a product in decode and one in prefill may differ in this alone


def covers(config: Json, paradigm: str, size: KernelSize | None) -> bool:
    """Whether a config's values are for this kernel. One of no fixed size is judged by its paradigm."""
    if "covers" not in config:
        return True
    ranges = config["covers"].get(paradigm)
    if ranges is None:
        return False
    if size is None:
        return True
    return all(low <= getattr(size, name) <= high for name, (low, high) in ranges.items())


def configs_for(configs: Sequence[Json], paradigm: str, size: KernelSize | None) -> list[Json]:
    """The layers, lowest first, with each that does not cover this kernel replaced by its `elsewhere`."""
    remaining = list(configs)
    above: list[Json] = []
    while remaining:
        config = remaining.pop()
        if "covers" not in config:
            above.insert(0, config)
        elif covers(config, paradigm, size):
            # This fit started from the whole of the layers below it, so its values hold only on top of them.
            return [*remaining, config, *above]
        elif "elsewhere" in config:
            remaining.append(config["elsewhere"])
    return above


def merged(configs: Sequence[Json]) -> dict[str, Any]:
    """One config with the values of these layers, lowest first, for each kernel."""
    if not configs:
        return {}
    *below, top = configs
    lower = merged(below)
    if "covers" in top:
        whole = {key: value for key, value in lower.items() if key not in _LIMITS}
        result = _overlaid(whole, top)
        if rest := merged([*below, top["elsewhere"]] if "elsewhere" in top else below):
            result["elsewhere"] = rest
        return result
    result = _overlaid(lower, top)
    if "covers" in lower:
        result["elsewhere"] = merged([lower["elsewhere"], top] if "elsewhere" in lower else [top])
    return result


def _overlaid(below: Json, above: Json) -> dict[str, Any]:
    result = dict(below)
    for key, value in above.items():
        result[key] = _overlaid(below.get(key, {}), value) if isinstance(value, Mapping) else thaw(value)
    return result
