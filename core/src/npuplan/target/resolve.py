"""Targets: the exact pair (NpuArch, full SoC name), with the cost parameters composed for it."""

from __future__ import annotations

import numbers
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from npuplan.configs import Source
from npuplan.errors import InputError, PluginError, TargetError
from npuplan.hardware.chips import Arch, Soc
from npuplan.hardware.coverage import KernelSize, configs_for
from npuplan.hardware.perf import MAX_CORES, Layer, Params, compose, read_layers
from npuplan.plugins.registry import Registry, default_registry, soc_key
from npuplan.target.naming import arch_number, chips_meant, suggestions

if TYPE_CHECKING:
    from npuplan.search.chip_model import ChipModel
    from npuplan.search.traces import Traces

# Our own limits, far above any chip's, to catch a mistaken unit.
MAX_UB_BYTES = 1 << 30
MAX_CLOCK_MHZ = 100_000
_FIND_SKU = (
    "To find your SKU, call acl.get_soc_name(), or run `npu-smi info -t board -i ID -c 0` and join its Chip Name and "
    "any NPU Name with _; `npuplan socs` lists them all."
)


@dataclass(frozen=True, eq=False)
class Target:
    """Everything below the public calls takes one of these, so threads can plan for different chips at once."""

    registry: Registry
    arch: Arch
    soc: Soc
    params: Params
    calibration: str
    # What `search.traces` keeps, by shape class. It may refer to this target, so only the target may hold it.
    traces: dict[Hashable, Traces] = field(default_factory=dict, init=False)

    @property
    def chip_model(self) -> ChipModel:
        """The model that this target's perf configs name, or else the default one."""
        return self.registry.chip_model(self.params.chip_model)

    @property
    def has_limited_config(self) -> bool:
        """Whether one of its perf configs is for some kernels only."""
        return any("covers" in config for config in self.params.layers)

    def for_kernel(self, paradigm: str, size: KernelSize | None) -> Target:
        """This chip with the perf configs that cover such a kernel. The same configs give the same object."""
        layers = self.params.layers
        configs = configs_for(layers, paradigm, size)
        key = tuple(map(id, configs))  # `layers` keeps each of them alive
        if key == tuple(map(id, self.params.applied)):
            return self
        made = _FOR_KERNELS.setdefault(self, {})
        if key not in made:
            params = replace(compose(self.arch, configs), layers=layers)
            made.setdefault(key, replace(self, params=params, calibration=_stated_calibration(params)))
        return made[key]

    def require_hardware(self) -> None:
        """Refuse to plan for a target whose SoC no plugin describes, unless the caller has described it."""
        if not (self.soc.vector_cores and self.soc.memories.get("UB")):
            needed = "--cores" if self.soc.memories.get("UB") else "--cores and --ub-size"
            raise TargetError(f"no plugin describes {_label(self.soc)}; give {needed}, or another --soc")

    def __repr__(self) -> str:
        return f"Target({self.arch.npu_arch!r}, {self.soc.name!r})"


_FOR_KERNELS: weakref.WeakKeyDictionary[Target, dict[tuple[int, ...], Target]] = weakref.WeakKeyDictionary()


class _Platform(NamedTuple):
    npu_arch: str | None = None
    soc_version: str | None = None
    vector_cores: int | None = None
    ub_size: int | None = None


_platform = _Platform()  # replaced whole, so no reader sees half of two settings


def set_platform(
    npu_arch: str | int, vector_cores: int | None, ub_size: int | None, soc_version: str | None = None
) -> None:
    """Set the target of calls that name none. Without `soc_version`, any earlier SoC name is cleared."""
    global _platform  # noqa: PLW0603
    _platform = _Platform(str(npu_arch), soc_version or None, vector_cores, ub_size)


def get_platform_target() -> tuple[str | None, str | None]:
    """The default NpuArch and full SoC name; None for whichever is not set."""
    platform = _platform
    return platform.npu_arch, platform.soc_version


def reset_platform() -> None:
    """Forget the default target."""
    global _platform  # noqa: PLW0603
    _platform = _Platform()


def requires_full_soc_version(npu_arch: str | int) -> bool:
    """Whether targets on this architecture must name a bound SoC. One that is not registered is refused."""
    return find_arch(npu_arch).requires_soc


def resolve_target(
    soc: str | int | None = None,
    arch: str | int | None = None,
    *,
    config: Source | None = None,
    cores: int | None = None,
    ub_size: int | None = None,
    clock_mhz: float | None = None,
    baseline: bool = False,
    registry: Registry | None = None,
) -> Target:
    """Validate a target and compose its parameters. Without a config, the same arguments give the same object."""
    if not soc and not arch:
        arch, soc, default_cores, default_ub = _platform
        cores = default_cores if cores is None else cores
        ub_size = default_ub if ub_size is None else ub_size
        if not arch:
            raise TargetError(f"name a chip with --soc (in Python, soc= or set_platform). {_FIND_SKU}")
    resolve = _resolve if config is None else _resolve.__wrapped__  # a config may change, so it is not cached
    return resolve(
        registry or default_registry(),
        _soc_text(soc, registry) if soc else None,
        str(arch) if arch else None,
        _bounded("cores", cores, int, MAX_CORES),
        _bounded("ub_size", ub_size, int, MAX_UB_BYTES),
        _bounded("clock_mhz", clock_mhz, float, MAX_CLOCK_MHZ),
        bool(baseline),
        () if config is None else tuple(read_layers(config)),
    )


def _soc_text(soc: object, registry: Registry | None) -> str:
    if isinstance(soc, str):
        return soc
    numbered = (each for each in (registry or default_registry()).socs() if f"{soc!s:.20}" in each.aliases)
    if isinstance(soc, int) and any(numbered):
        return str(soc)
    raise TargetError(f"a SoC is named by text or by torch_npu's number for it, not by {soc!r:.60}")


def _bounded(name: str, value: Any, kind: type, most: int) -> Any:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral if kind is int else numbers.Real):
        raise InputError(f"{name} must be {'an integer' if kind is int else 'a number'}, not {value!r:.40}")
    if not 1 <= cast(float, value) <= most:
        raise TargetError(f"{name} must be from 1 to {most}, not {value!s:.40}")
    return kind(value)


@lru_cache(maxsize=256)
def _resolve(
    registry: Registry,
    name: str | None,
    npu_arch: str | None,
    cores: int | None,
    ub_size: int | None,
    clock_mhz: float | None,
    baseline: bool,
    given: tuple[Layer, ...],
) -> Target:
    soc = find_soc(name, npu_arch, registry, given) if name else _generic(find_arch(str(npu_arch), registry))
    arch = registry.arch(soc.npu_arch)
    key = soc_key(soc.name or "")
    own, added = registry.bindings(arch.npu_arch)
    bound = [layers[key] for layers in (own, added) if key and key in layers]
    passed = [layer for layer in given if _applies(layer, soc)]
    if given and not passed:
        names = ", ".join(given[0].soc_versions[:4]) or "any SoC"
        raise given[0].error((), f"is for {names} of NpuArch {given[0].npu_arch or 'any'}, not for {_label(soc)}")
    for layer in passed:
        layer.check(arch, registry.model_names)
    if arch.requires_soc and not (baseline or bound or any(layer.soc_versions for layer in passed)):
        names = ", ".join(sorted({n for layer in (*own.values(), *added.values()) for n in layer.soc_versions})[:6])
        cause = f"no perf config is bound to {_label(soc)}" if key else f"NpuArch {arch.npu_arch} needs a full SoC name"
        remedy = f"bind one with a soc.{arch.npu_arch}.<label> plugin (`npuplan new soc`) or a config that lists it"
        raise TargetError(f"{cause}: {f'give --soc, such as {names}, or ' if names else ''}{remedy}. {_FIND_SKU}")
    architecture_wide = [own[""]] if "" in own else []
    layers = passed if baseline else [*architecture_wide, *bound, *passed]
    params = compose(arch, [layer.config for layer in layers])
    soc = _resized(soc, cores, ub_size, clock_mhz, registry.socs(arch.npu_arch))
    return Target(registry, arch, soc, params, _stated_calibration(params))


def _stated_calibration(params: Params) -> str:
    stated = [config["calibration"] for config in params.configs if "calibration" in config]
    return str(stated[-1]) if stated else "none"


def _generic(arch: Arch, name: str | None = None) -> Soc:
    return replace(arch.generic or Soc(None, arch.npu_arch), name=name)


def _label(soc: Soc) -> str:
    return f"{soc.name or 'an unnamed SoC'} (NpuArch {soc.npu_arch})"


def _applies(layer: Layer, soc: Soc) -> bool:
    named = not layer.soc_versions or soc_key(soc.name or "") in map(soc_key, layer.soc_versions)
    return named and layer.npu_arch in (None, soc.npu_arch)


def _resized(
    soc: Soc, cores: int | None, ub_size: int | None, clock_mhz: float | None, siblings: tuple[Soc, ...]
) -> Soc:
    if cores:
        if 0 < soc.vector_cores < cores:
            raise TargetError(f"{soc.label} has {soc.vector_cores} vector cores, so it cannot use {cores}")
        # Cube cores keep their ratio to vector cores, which is the architecture's where the SoC is not described.
        like = next((other for other in (soc, *siblings) if other.vector_cores), None)
        cube_cores = max(1, like.cube_cores * cores // like.vector_cores) if like and like.cube_cores else 0
        soc = replace(soc, vector_cores=cores, cube_cores=cube_cores)
    if ub_size or soc.ub_reserved:  # a target's UB is what a kernel's buffers may take
        usable = ub_size or soc.memories["UB"] - soc.ub_reserved
        soc = replace(soc, memories=MappingProxyType({**soc.memories, "UB": usable}), ub_reserved=0)
    return replace(soc, clock_mhz=clock_mhz) if clock_mhz else soc


def find_arch(name: str | int, registry: Registry | None = None) -> Arch:
    """The architecture with this NpuArch, or with this name among the compilers' names for it."""
    registry = registry or default_registry()
    return registry.arch(arch_number(name, registry))


def find_soc(
    name: str | int, arch: str | int | None = None, registry: Registry | None = None, given: tuple[Layer, ...] = ()
) -> Soc:
    """The one SoC with this name. A name that is bound but not described gets its architecture's generic hardware."""
    meant = find_socs(name, arch, registry, given)
    # A product covers other chips too, even if only one of them is installed.
    if len(meant) > 1 or soc_key(str(name)) in {*map(soc_key, meant[0].products)} - {soc_key(str(meant[0].name))}:
        choices = choices_text(meant, registry)
        raise TargetError(f"{name!s:.80} names more than one chip; choose {choices}. {_FIND_SKU}")
    return meant[0]


def find_socs(
    name: str | int, arch: str | int | None = None, registry: Registry | None = None, given: tuple[Layer, ...] = ()
) -> list[Soc]:
    """Every SoC that a name can mean, and at least one."""
    registry = registry or default_registry()
    name = _soc_text(name, registry)
    npu_arch = find_arch(arch, registry).npu_arch if arch else None
    broken = {} if npu_arch else registry.failures("arch", "soc")
    blocked = {point.split(".")[1] for plugin in broken for point in plugin.entry_points if "." in point}
    searched = [npu_arch] if npu_arch else [each for each in registry.names("arch") if each not in blocked]
    known = [soc for each in searched for soc in _described_or_bound(each, npu_arch, registry, given)]

    key = soc_key(name)
    exact = [soc for soc in known if soc_key(str(soc.name)) == key]
    is_product = any(key in map(soc_key, soc.products) for soc in known)
    if len(exact) == 1 and (npu_arch or not is_product):
        return exact
    # An alias may have further meanings in a broken plugin, so it is only trusted when there is none.
    meant = chips_meant(name, known, registry)
    if len(meant) > 1 or (meant and not broken):
        return meant
    if broken:
        causes = list(dict.fromkeys(broken.values()))
        raise PluginError(f"cannot look up the SoC {name!r:.80}: " + "\n".join(causes[:3]))
    elsewhere = chips_meant(name, registry.socs(), registry) if npu_arch else []
    if elsewhere:
        archs = " or ".join(dict.fromkeys(soc.npu_arch for soc in elsewhere))
        shown = elsewhere[0].label if len(elsewhere) == 1 else name
        raise TargetError(f"{shown:.80} is on NpuArch {archs}, not {npu_arch}; drop --arch")
    near = suggestions(name, known)
    nearest = f"; nearest: {', '.join(near)}" if near else ""
    install = f"Another chip needs its arch.{npu_arch or '<NpuArch>'} plugin (see plugins/arch), or `npuplan new soc`."
    raise TargetError(f"unknown SoC {name[:80]!r}{nearest}. {_FIND_SKU} {install}")


def _described_or_bound(npu_arch: str, asked: str | None, registry: Registry, given: tuple[Layer, ...]) -> list[Soc]:
    """An architecture's SoCs, and the names that only a perf config gives it. `asked` is the caller's NpuArch."""
    socs = {soc_key(str(soc.name)): soc for soc in registry.socs(npu_arch)}
    layers = [layer for table in registry.bindings(npu_arch) for layer in table.values()]
    layers += [layer for layer in given if npu_arch == (layer.npu_arch or asked)]
    for layer in dict.fromkeys(layers):
        for bound in layer.soc_versions:
            if soc_key(bound) not in socs:
                socs[soc_key(bound)] = _generic(registry.arch(npu_arch), bound)
    return list(socs.values())


def choices_text(socs: Sequence[Soc], registry: Registry | None = None) -> str:
    """What to give --soc for each of these chips. One whose name is also a product's needs --arch, and comes last."""
    products = {soc_key(product) for soc in (registry or default_registry()).socs() for product in soc.products}
    names = [soc_key(str(soc.name)) for soc in socs]
    plain = []
    qualified = []
    for soc, key in zip(socs, names, strict=True):
        if key in products or names.count(key) > 1:
            qualified.append(f"{soc.label} with --arch {soc.npu_arch}")
        else:
            plain.append(str(soc.label))
    return ", ".join([*plain, *qualified])


@lru_cache(maxsize=256)
def same_chip(first: str, second: str, registry: Registry | None = None) -> bool:
    """Whether two names are spellings of one chip. A name that can mean several is the same only as itself."""
    if soc_key(first) == soc_key(second):
        return True
    try:
        one, other = (find_socs(name, registry=registry) for name in (first, second))
    except TargetError:
        return False
    return len(one) == 1 and one == other
