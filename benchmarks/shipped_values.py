"""The fitted values that the arch plugins ship."""

from fitting import same_hardware
from priors import READ_OFF_TIMINGS, priors

from npuplan.registry import default_registry


def _leaves(tree, *path):
    for key, value in tree.items():
        if hasattr(value, "items"):
            yield from _leaves(value, *path, key)
        else:
            yield (*path, key), value


def _name(path):
    for direction in ("Load", "Store"):
        if path[0].startswith(direction):
            return f"rate.{direction}"
    return ".".join(path)


def _table_values(config, npu_arch):
    """The vector costs that moved, and the copy rates. The records of one direction of copy all move by one factor."""
    before = dict(_leaves(default_registry().arch(npu_arch).baseline["api"]))
    before |= dict(_leaves(priors(npu_arch)["api_param_overrides"]))
    moved = [path for path, value in _leaves(config.get("api_param_overrides", {})) if before.get(path) != value]
    return {_name(path) for path in moved}


def names(npu_arch, configs):
    """Every chip parameter and call cost in an architecture's bindings, and every stock overhead that is not zero.

    A prior that was read off the timings counts even if the fit leaves it alone.
    """
    overheads = dict(_leaves(default_registry().arch(npu_arch).baseline["stock"]))
    found = set()
    for config in configs:
        owner = same_hardware(config["soc_versions"][0])[0] if "soc_versions" in config else npu_arch
        overheads |= dict(_leaves(config.get("stock_overrides", {})))
        found |= {f"{owner} chip.{name}" for name in config.get("chip_param_overrides", {})}
        found |= {f"{owner} {rate}" for rate in _table_values(config, npu_arch)}
    found |= {f"{npu_arch} stock.{scope}.{name}" for (scope, name), value in overheads.items() if value}
    found |= {f"{npu_arch} {name}" for name in READ_OFF_TIMINGS.get(npu_arch, ())}
    return sorted(found)
