"""`npuplan new soc`: a plugin that describes a SoC and binds its perf config."""

import math
from collections.abc import Mapping
from typing import Any

from npuplan.configs import Json, Source, load_json
from npuplan.errors import ConfigError, InputError, TargetError
from npuplan.files import PathLike
from npuplan.hardware import Arch, Layer, Soc, merged, read_layers
from npuplan.registry import Registry, default_registry, soc_key
from npuplan.target import arch_number, find_soc
from npuplan_scaffold.platform_file import PlatformFile
from npuplan_scaffold.project import Project, assemble, checked, distribution_name, render

_IDENTITY = ("name", "npu_arch", "series", "products", "production", "aliases", "virtual_cores", "template")
_PLACEHOLDER = "Ascend910B2"
# The commonest slips are KiB for bytes and TB/s for GB/s. These limits are our own, far below any chip's figures.
_MIN_UB_BYTES = 4096
_MIN_BANDWIDTH_GBPS = 10


def new_soc(
    name: str,
    *,
    ini: PathLike | None = None,
    like: str | None = None,
    arch: str | None = None,
    cores: int | None = None,
    ub_size: int | None = None,
    clock_mhz: float | None = None,
    bandwidth_gbps: float | None = None,
    config: Source | None = None,
    registry: Registry | None = None,
) -> Project:
    """A plugin for the SoC `name`. Given `config` and nothing to take figures from, it only binds the config."""
    registry = registry or default_registry()
    key = soc_key(checked_soc_name(name))
    file = PlatformFile(ini) if ini else None
    layer = _one_layer(config) if config else None
    existing = next((soc for soc in registry.socs() if soc_key(str(soc.name)) == key), None)
    notes: list[str] = []
    if not (file or like or arch or existing or (layer and layer.npu_arch)) and registry.has("arch.2201"):
        like = _PLACEHOLDER
        notes.append("Nothing gave the NpuArch, so this is a placeholder on 2201; see --from-ini, --like and --arch.")
    arch = arch_number(arch, registry) if arch else None
    model = find_soc(like, arch, registry) if like else None
    architecture = _architecture(registry, arch, file, model, layer, existing)
    fitted_on = _fitted_on(layer, registry, architecture) if layer else None
    model = model or existing or fitted_on
    if existing:
        name = str(existing.name)
    distribution = distribution_name("soc", key)
    given = {"vector_cores": cores, "UB": ub_size, "clock_mhz": clock_mhz, "bandwidth_gbps": bandwidth_gbps}
    stated: dict[str, Any] = {figure: value for figure, value in given.items() if value is not None}
    _check_unit(ub_size, _MIN_UB_BYTES, "--ub-size is in bytes")
    _check_unit(bandwidth_gbps, _MIN_BANDWIDTH_GBPS, "--bandwidth is in GB/s")

    # pip replaces a distribution of the same name, so a plugin made again must hold all that the first one did.
    previous = [p.load() for p in registry.plugins if p.distribution and p.distribution.name == distribution]
    own, added = registry.bindings(architecture.npu_arch)
    if existing:
        describes = any(hasattr(module, "npuplan_register_platforms") for module in previous)
    else:
        describes = bool(file or model or arch or stated or not layer)
    if not describes and (file or like or stated or not layer):
        raise InputError(f"{name} is already described; choose another name, or give only --config to recalibrate it")
    if key in added and not previous:
        raise InputError(f"another plugin binds {name} (see `npuplan plugins`); uninstall it, or choose another name")
    if previous and key not in added:
        raise InputError(f"{distribution} is installed for another chip, and would be replaced; choose another name")
    if not existing and any(key in map(soc_key, soc.products) for soc in registry.socs()):
        raise InputError(f"{name} is the name of a product with several SoCs; give the full name of yours")

    data: dict[str, Any] = {}
    if describes:
        figures = _figures(architecture, registry, file, model, stated, notes)
        if existing and not (file or like):
            old = existing.to_dict()
            figures["provenance"] = {k: label for k, label in old["provenance"].items() if figures.get(k) == old[k]}
        data["socs.json"] = socs_document(architecture.npu_arch, name, figures)
    elif not existing:
        notes.append(f"{name} is bound but not described, so plans for it need --cores and perhaps --ub-size.")
    # A config is a difference from the bindings of the SoC that it was fitted on, so those come along.
    base = fitted_on or (None if file and not like and not existing else model)
    base_key = soc_key(str(base.name)) if base else key
    below = [table[base_key] for table in (own, added) if base_key in table and (describes or table is added)]
    data["perf.json"] = _binding(architecture, name, below, layer, borrowed=base_key != key)
    next(read_layers(data["perf.json"])).check(architecture, registry.model_names)
    if not layer:
        notes.append(f"Costs are NpuArch {architecture.npu_arch}'s; `npuplan calibrate` fits them to your chip.")
    return assemble(
        distribution,
        f"soc.{architecture.npu_arch}.{distribution.removeprefix('npuplan-soc-')}",
        f"the SoC {name} on NpuArch {architecture.npu_arch}",
        source=render("soc" if describes else "binding", name=name),
        data=data,
        tests=render("test_soc", name=name, npu_arch=architecture.npu_arch),
        notes=notes,
    )


def _check_unit(value: float | None, least: int, unit: str) -> None:
    if value is not None and 0 < value < least:
        raise InputError(f"{unit}, so {value:g} is too small for a chip; give at least {least}")


def checked_soc_name(name: object) -> str:
    pattern = r"(?!(?i:ascend)[_.-]*$)[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
    return checked("a SoC", name, pattern, "use up to 64 letters, digits, _, . and -, such as Acme910X1")


def copied_figures(soc: Soc) -> dict[str, Any]:
    """Another chip's figures as an entry of socs.json. With no provenance, they count as assumed."""
    return {key: value for key, value in soc.to_dict().items() if value and key not in (*_IDENTITY, "provenance")}


def socs_document(npu_arch: str, name: str, figures: Mapping[str, Any]) -> dict[str, Any]:
    """A valid socs.json of one SoC."""
    if not (figures.get("vector_cores") and figures.get("memories", {}).get("UB")):
        raise InputError(f"{name} needs vector cores and a UB; give --from-ini, --like, or --cores and --ub-size")
    document = {"format_version": 1, "npu_arch": npu_arch, "socs": {name: figures}}
    try:
        load_json(document, "socs")
    except ConfigError as error:
        raise InputError(str(error).replace("config: $.socs.", "", 1)) from None
    return document


def _one_layer(config: Source) -> Layer:
    first, *others = read_layers(config)
    if others:
        raise first.error((), "this file holds several configs; give the one for your SoC")
    return first


def _architecture(
    registry: Registry,
    given: str | None,
    file: PlatformFile | None,
    model: Soc | None,
    layer: Layer | None,
    existing: Soc | None,
) -> Arch:
    """The one architecture that every input agrees on."""
    claims = {"--arch": given, "--like": model and model.npu_arch, "--config": layer and layer.npu_arch}
    if file:
        # Older files have no NpuArch, but their short name is that of one product.
        short = (file.text("version", "Short_SoC_version") or "").lower()
        named = (soc.npu_arch for soc in registry.socs() if soc.opdef_soc == short)
        claims["--from-ini"] = file.npu_arch or next(named, None)
        if file.npu_arch and not registry.has(f"arch.{file.npu_arch}"):
            installed = ", ".join(registry.names("arch")) or "none"
            raise TargetError(
                f"{file.path} is for NpuArch {file.npu_arch!r:.20}, an architecture with no plugin (installed: "
                f"{installed}); install one, or start one with `npuplan new arch`"
            )
    if existing:
        claims[f"the installed SoC {existing.name}"] = existing.npu_arch
    made = {source: str(npu_arch) for source, npu_arch in claims.items() if npu_arch}
    if not made:
        raise InputError("the SoC's NpuArch is unknown; give --arch, --like SOC, or a platform file that has it")
    if len(set(made.values())) > 1:
        raise InputError("the inputs disagree on the NpuArch: " + ", ".join(f"{k} has {v}" for k, v in made.items()))
    return registry.arch(next(iter(made.values())))


def _fitted_on(layer: Layer, registry: Registry, arch: Arch) -> Soc | None:
    """The installed SoC that a config names, after checking the config so that errors point into the user's file."""
    layer.check(arch, registry.model_names)
    keys = {soc_key(name) for name in layer.soc_versions}
    return next((soc for soc in registry.socs(arch.npu_arch) if {soc_key(str(soc.name))} == keys), None)


def _figures(
    arch: Arch,
    registry: Registry,
    file: PlatformFile | None,
    model: Soc | None,
    stated: Mapping[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    """The file's figures, else the model's, else the architecture's; then the stated ones over them."""
    siblings = registry.socs(arch.npu_arch)
    if file:
        figures = file.figures(arch.facts.split_cores)
        described = soc_key(file.text("version", "SoC_version") or "")
        model = model or next((soc for soc in siblings if soc_key(str(soc.name)) == described), None)
    else:
        figures = copied_figures(model or arch.generic or Soc(None, arch.npu_arch))
        notes += [f"Figures that you did not give are {model.name}'s."] if model else []
    if "vector_cores" in stated:
        ratio = 2 if arch.facts.split_cores else 1
        stated = {**stated, "cube_cores": max(1, stated["vector_cores"] // ratio)}
    for figure, value in stated.items():
        if figure == "UB":
            figure, value = "memories", figures.get("memories", {}) | {"UB": value}
        figures[figure] = value
        figures.get("provenance", {}).pop(figure, None)
    model = model or min(siblings, key=lambda soc: _distance(soc, figures), default=None)
    if model:
        figures |= {key: value for key in ("soc_version", "opdef_soc") if (value := getattr(model, key))}
    if "bandwidth_gbps" not in figures and model and model.bandwidth_gbps:
        figures["bandwidth_gbps"] = model.bandwidth_gbps
        notes.append(f"The bandwidth is assumed to be {model.name}'s {model.bandwidth_gbps} GB/s; see --bandwidth.")
    elif "bandwidth_gbps" not in figures:
        notes.append("The memory bandwidth is unknown; see --bandwidth.")
    if "clock_mhz" not in figures:
        notes.append("The clock is unknown, so plans will give cycles but no time; see --clock.")
    return figures


def _distance(soc: Soc, figures: Mapping[str, Any]) -> float:
    """How unlike two chips' memory systems are, which follow their sizes."""
    pairs = [(soc.memories.get(name), figures.get("memories", {}).get(name)) for name in ("L2", "GM")]
    pairs.append((soc.vector_cores, figures.get("vector_cores")))
    return sum(abs(math.log(a) - math.log(b)) for a, b in pairs if a and b and b > 0)


def _binding(arch: Arch, name: str, below: list[Layer], layer: Layer | None, borrowed: bool) -> dict[str, Any]:
    identity = {"format_version": 1, "npu_arch": arch.npu_arch, "soc_versions": [name]}
    config = merged([identity, *(each.config for each in below)])
    for each in _with_elsewhere(config):
        each.pop("description", None)
        if borrowed:
            each.pop("error_band", None)
            if each.get("calibration") == "measured":
                each["calibration"] = "architecture"
    config = _laid_over(config, layer.config) if layer else config
    for each in _with_elsewhere(config):
        each.update(identity)
    return config


def _with_elsewhere(config: dict[str, Any]) -> list[dict[str, Any]]:
    """A config, and those that stand in for it on the kernels that it does not cover."""
    return [config, *_with_elsewhere(config["elsewhere"])] if "elsewhere" in config else [config]


def _laid_over(below: dict[str, Any], above: Json) -> dict[str, Any]:
    """`above` over `below`, without the claims of `below` that then no longer hold."""
    dropped = set()
    if above.get("chip_model") not in (None, below.get("chip_model")):
        dropped |= {"calibration", "error_band", "bands", "timed", "timed_us"}  # they hold for the other chip model
    if "calibration" in above:
        dropped |= {"timed", "timed_us"}  # what was timed for the layers below is no part of this one's claim
    config = merged([{key: value for key, value in below.items() if key not in dropped}, above])
    if "covers" in above:
        config["elsewhere"] = _laid_over(below, above["elsewhere"]) if "elsewhere" in above else below
    return config
