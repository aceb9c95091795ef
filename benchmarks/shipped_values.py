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


def _copy_rates(config, start):
    """The records of one direction of copy all move by one factor, so they hold one fitted value."""
    before = dict(_leaves(start.get("api_param_overrides", {})))
    moved = [path for path, value in _leaves(config.get("api_param_overrides", {})) if before.get(path) != value]
    return {"rate.Store" if api.startswith("Store") else "rate.Load" for api, *_ in moved}


def names(npu_arch, configs):
    """Every chip parameter and copy rate in an architecture's bindings, and every stock overhead that is not zero.

    A prior that was read off the timings counts even if the fit leaves it alone.
    """
    overheads = dict(_leaves(default_registry().arch(npu_arch).baseline["stock"]))
    found = set()
    for config in configs:
        owner = same_hardware(config["soc_versions"][0])[0] if "soc_versions" in config else npu_arch
        overheads |= dict(_leaves(config.get("stock_overrides", {})))
        found |= {f"{owner} chip.{name}" for name in config.get("chip_param_overrides", {})}
        found |= {f"{owner} {rate}" for rate in _copy_rates(config, priors(npu_arch))}
    found |= {f"{npu_arch} stock.{scope}.{name}" for (scope, name), value in overheads.items() if value}
    found |= {f"{npu_arch} {name}" for name in READ_OFF_TIMINGS.get(npu_arch, ())}
    return sorted(found)
