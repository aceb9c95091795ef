"""Architectures and SoCs as frozen values, and the loaders of a plugin's arch.json and socs.json."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npuplan.configs import config_error, freeze, load_json, thaw
from npuplan.errors import unknown
from npuplan.hardware.facts import ArchFacts, read_facts
from npuplan.hardware.links import BYTES_PER_US_AT_1_GBPS, CollectiveCosts, Link, as_json
from npuplan.hookspecs import hookimpl

if TYPE_CHECKING:
    from npuplan.ir.expr import Num


@dataclass(frozen=True)
class Soc:
    """One chip. Memories are in bytes, per core except L2 and GM; what is unknown is None or absent, never zero."""

    name: str | None
    npu_arch: str
    vector_cores: int = 0  # the cores that a vector kernel launches on
    cube_cores: int = 0
    clock_mhz: float | None = None
    memories: Mapping[str, int] = field(default_factory=dict, hash=False)
    bandwidth_gbps: float | None = None  # the nominal peak of global memory, in decimal GB/s
    cube_shapes: Mapping[str, tuple[int, int, int]] = field(default_factory=dict, hash=False)
    series: str | None = None
    products: tuple[str, ...] = ()  # names that cover this SKU and others
    soc_version: str | None = None
    opdef_soc: str | None = None
    sparsity: bool = False
    production: bool = False
    extra_vector_cores: int = 0  # stand-alone vector cores that ordinary kernels do not launch on
    provenance: Mapping[str, str] = field(default_factory=dict, hash=False)
    aliases: tuple[str, ...] = ()  # what tools and product sheets call it; other SoCs may share one
    virtual_cores: tuple[int, ...] = ()  # the numbers of AI cores that a virtual NPU of it can have
    ub_reserved: int = 0  # bytes of `memories["UB"]` that Ascend C keeps from a kernel's buffers
    template: str | None = None  # such as "vir04", if this is a virtual NPU of the chip `name`
    links: tuple[Link, ...] = ()  # between its devices, from the innermost level outwards
    collective_costs: CollectiveCosts | None = None

    @property
    def label(self) -> str | None:
        """The name that gives this hardware again: unlike `name`, it tells a virtual NPU from its card."""
        return f"{self.name}{self.template}" if self.template else self.name

    @property
    def bytes_per_us(self) -> float | None:
        """The peak bandwidth of global memory, if it is known."""
        return self.bandwidth_gbps * BYTES_PER_US_AT_1_GBPS if self.bandwidth_gbps else None

    @property
    def available_vector_cores(self) -> "Num":
        """The vector cores that a tiling may use. In a package for dynamic shapes, it is known only at run time."""
        return self.vector_cores

    @property
    def available_cube_cores(self) -> "Num":
        """As `available_vector_cores`, for cube cores."""
        return self.cube_cores

    def cube_shape(self, dtype: str) -> tuple[int, int, int] | None:
        """The (m, k, n) that the cube multiplies at once."""
        return self.cube_shapes.get(dtype) or self.cube_shapes.get("default")

    def to_dict(self) -> dict[str, Any]:
        records = {
            "links": [as_json(link) for link in self.links],
            "collective_costs": self.collective_costs and as_json(self.collective_costs),
        }
        return {key: thaw(value) for key, value in (vars(self) | records).items()}


@dataclass(frozen=True, eq=False)
class Arch:
    """What all SoCs of one NpuArch share. `generic` has their common figures, for a target that names no SoC."""

    npu_arch: str
    family: str
    requires_soc: bool
    facts: ArchFacts = field(repr=False)
    baseline: Mapping[str, Any] = field(repr=False)
    generic: Soc | None = field(default=None, repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)  # what compilers call it

    def dtypes(self, call: str) -> tuple[str, ...]:
        return tuple(self.facts.dtypes.get(call, ()))

    def supports(self, call: str, dtype: str, repeat: bool = False) -> bool:
        """Whether the Ascend C call takes the dtype: in its count form or, with `repeat`, in its repeat form."""
        return dtype in self.dtypes(call) and not (repeat and dtype in self.facts.count_only.get(call, ()))

    def cast_modes(self, src: str, dst: str) -> tuple[str, ...]:
        return tuple(self.facts.casts.get(src, {}).get(dst, ()))

    def accumulator(self, dtype: str) -> str | None:
        return self.facts.mmad.get(dtype) or None

    def has_path(self, src: str, dst: str) -> bool:
        return dst in self.facts.paths.get(src, ())


def arch_hooks(beside: str) -> tuple[Callable[[], list[Arch | Soc]], Callable[[], list[Path]]]:
    """An arch plugin's hooks for platforms and for perf configs, which load the JSON beside the file `beside`."""
    folder = Path(beside).parent
    return hookimpl(lambda: load_platforms(folder)), hookimpl(lambda: [folder / "bindings.json"])


def load_platforms(folder: Path) -> list[Arch | Soc]:
    data = load_json(folder / "arch.json", "arch")
    baseline = load_json(folder / "baseline.json", "baseline")
    listed = load_json(folder / "socs.json", "socs")
    shared = (data["family"], data["requires_soc"], read_facts(data["facts"]), baseline)
    generic = _soc(None, data["npu_arch"], listed.get("defaults", {}))
    archs = [Arch(data["npu_arch"], *shared, generic, listed.get("arch_aliases", ()))]
    archs += [Arch(sibling, *shared, Soc(None, sibling)) for sibling in data.get("siblings", ())]
    return [*archs, *load_socs(folder / "socs.json", listed)]


def load_socs(path: Path, data: Mapping[str, Any] | None = None) -> list[Soc]:
    """The SoCs of a socs.json: each lies over its series, which lies over the defaults. `data` is the loaded file."""
    data = data or load_json(path, "socs")
    socs = []
    aliases = _aliases(path, data)
    for name, entry in data["socs"].items():
        series = data.get("series", {}).get(entry.get("series"), {})
        socs.append(_soc(name, data["npu_arch"], data.get("defaults", {}), series, entry, {"aliases": aliases[name]}))
        if not socs[-1].vector_cores or not socs[-1].memories.get("UB"):
            raise config_error(path, ("socs", name), "give vector_cores and memories.UB here, or in series or defaults")
        if any(inner.ranks >= outer.ranks for inner, outer in pairwise(socs[-1].links)):
            fix = "list its links from the innermost level outwards, each with more ranks than the one before"
            raise config_error(path, ("socs", name), fix)
    return socs


def _aliases(path: Path, data: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each SoC's names in the file's alias table, where a name stands for SoCs or for whole series."""
    members = {name: [name] for name in data["socs"]}
    for name, entry in data["socs"].items():
        if "series" in entry:
            members.setdefault(entry["series"], []).append(name)
    aliases: dict[str, list[str]] = {name: [] for name in data["socs"]}
    for place, group in enumerate(data.get("aliases", ())):
        for alias, meanings in group["names"].items():
            for meaning in meanings:
                if meaning not in members:
                    where = ("aliases", place, "names", alias)
                    raise config_error(path, where, unknown("SoC or series", meaning, members))
                for name in members[meaning]:
                    aliases[name].append(alias)
    return aliases


def _soc(name: str | None, npu_arch: str, *layers: Mapping[str, Any]) -> Soc:
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= {k: {**merged.get(k, {}), **v} if isinstance(v, Mapping) else v for k, v in layer.items()}
    figures = ("vector_cores", "cube_cores", "clock_mhz", "memories", "bandwidth_gbps", "cube_shapes", "links")
    merged["provenance"] = {key: merged.get("provenance", {}).get(key, "assumed") for key in figures if key in merged}
    # These two are frozen already, and many SoCs share them.
    links = tuple(Link(**level) for level in merged.pop("links", ()))
    costs = CollectiveCosts(**merged.pop("collective_costs")) if "collective_costs" in merged else None
    return Soc(name, npu_arch, **freeze(merged), links=links, collective_costs=costs)
