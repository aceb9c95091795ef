"""The fitted values that the arch plugins ship."""

from priors import priors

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
    """Every chip parameter and copy rate in an architecture's bindings, and every stock overhead that is not zero."""
    overheads = dict(_leaves(default_registry().arch(npu_arch).baseline["stock"]))
    found = []
    for config in configs:
        owner = config.get("soc_versions", [npu_arch])[0]
        overheads |= dict(_leaves(config.get("stock_overrides", {})))
        found += [f"{owner} chip.{name}" for name in config.get("chip_param_overrides", {})]
        found += [f"{owner} {rate}" for rate in sorted(_copy_rates(config, priors(npu_arch)))]
    return found + [f"{npu_arch} stock.{scope}.{name}" for (scope, name), value in overheads.items() if value]
