"""Finds plugins by the names of their entry points, and imports each only when it is needed."""

from __future__ import annotations

import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import importlib_metadata
import pluggy

from npuplan import hookspecs
from npuplan.errors import Error, InputError, PluginError, TargetError, unknown
from npuplan.hardware.chips import Arch, Soc
from npuplan.hardware.perf import Layer, read_layers
from npuplan.plugins.lazy_pool import LazyPool

if TYPE_CHECKING:
    import click

    from npuplan.ir.instruction import Instruction
    from npuplan.plugins.model_family import ModelFamily
    from npuplan.search.chip_model import ChipModel
    from npuplan.search.operator import Operator
    from npuplan.search.paradigm import Paradigm
    from npuplan.target.calls import CostModel

T = TypeVar("T")
Slots = Mapping[str, list[Any]]  # a plugin's records, by what their entry point announces

# hook -> (the kind of entry point that announces its records, their class)
_HOOKS = {
    "ops": ("op", "npuplan.search.operator:Operator"),
    "paradigms": ("paradigm", "npuplan.search.paradigm:Paradigm"),
    "commands": ("cmd", "click:Command"),
    "instructions": ("instructions", "npuplan.ir.instruction:Instruction"),
    "chip_models": ("chip", "npuplan.search.chip_model:ChipModel"),
    "cost_models": ("model", "npuplan.target.calls:CostModel"),
    "model_families": ("family", "npuplan.plugins.model_family:ModelFamily"),
}
# Where under plugins/ npuplan's own plugins of each kind are; the other kinds are in ascendc.
_FOLDERS = {"arch": "arch/*", "op": "op/*", "tool": "tool/{}", "cmd": "tool/*", "family": "family/*"}
_START_UP_LOCK = threading.RLock()


def soc_key(name: str) -> str:
    """A SoC's name without what is only spelling: letter case and the vendor's prefix."""
    return name.strip().lower().removeprefix("ascend")


def _slot(entry_point: str) -> str:
    """What an entry point announces: its name, less any free label."""
    kind, *rest = entry_point.lower().split(".")
    if kind in ("instructions", "model"):
        return kind
    if kind == "soc":
        return ".".join([kind, *rest[:1]])  # the NpuArch
    return entry_point.lower()


@dataclass(eq=False)
class Plugin:
    """One module and the entry points that name it."""

    module: str
    load: Callable[[], Any]
    distribution: importlib_metadata.Distribution | None = None
    entry_points: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.entry_points[0]} ({self.distribution.name if self.distribution else self.module})"


class Registry:
    """What the installed plugins provide, and `plugins` besides: entry-point name -> an object with hooks.

    Look-ups raise `PluginError` if a plugin that could change the answer is broken. Listings leave broken ones out.
    """

    def __init__(self, plugins: Mapping[str, object] | None = None, *, installed: bool = True) -> None:
        if installed:
            _add_bundled_plugins()
        found: dict[object, Plugin] = {}
        for point in importlib_metadata.entry_points(group="npuplan") if installed else ():
            plugin = found.setdefault((id(point.dist), point.value), Plugin(point.value, point.load, point.dist))
            plugin.entry_points.append(point.name)
        for name, hooks in (plugins or {}).items():
            plugin = Plugin(getattr(hooks, "__name__", type(hooks).__name__), partial(lambda given: given, hooks))
            found.setdefault(id(hooks), plugin).entry_points.append(name)
        self.plugins = tuple(sorted(found.values(), key=lambda plugin: plugin.entry_points[0]))
        self._disabled = set(os.environ.get("NPUPLAN_DISABLE_PLUGINS", "").lower().replace(",", " ").split())
        self._slots: dict[str, dict[Plugin, str]] = {}
        for plugin in self.plugins:
            for name in self.enabled(plugin):
                self._slots.setdefault(_slot(name), {}).setdefault(plugin, name)
        self._memo: dict[object, Any] = {}
        self._lock = threading.RLock()

    def enabled(self, plugin: Plugin) -> list[str]:
        """The plugin's entry points that NPUPLAN_DISABLE_PLUGINS does not name, alone or by their distribution."""
        if self._disabled and plugin.distribution and plugin.distribution.name.lower() in self._disabled:
            return []
        return [name for name in plugin.entry_points if name.lower() not in self._disabled]

    def has(self, entry_point: str) -> bool:
        return entry_point.lower() in self._slots

    def names(self, kind: str) -> list[str]:
        """The names that entry points of one kind announce. Nothing is imported."""
        firsts = (next(iter(names.values())) for slot, names in self._slots.items() if slot.startswith(f"{kind}."))
        return sorted(name.partition(".")[2] for name in firsts)

    def arch(self, npu_arch: str | int) -> Arch:
        return cast(Arch, self._named("arch", str(npu_arch), "NpuArch", TargetError))

    def operator(self, name: str) -> Operator:
        return cast("Operator", self._named("op", name, "operator", InputError))

    def paradigm(self, name: str) -> Paradigm:
        return cast("Paradigm", self._named("paradigm", name, "paradigm", PluginError))

    def combined_paradigms(self) -> Iterator[Paradigm]:
        """The paradigms that a set of labels selects. Others are imported only if no entry point rules them out."""
        for name in self.names("paradigm"):
            point = f"combined.{name}".lower()
            plugins = self._slots[f"paradigm.{name}".lower()]
            if any(point in map(_slot, each.entry_points) or not self._lists_combined(each) for each in plugins):
                paradigm = self.paradigm(name)
                if paradigm.combines:
                    yield paradigm

    def _lists_combined(self, plugin: Plugin) -> bool:
        """Whether its distribution has `combined.<Name>` entry points, which then name all such paradigms of it."""
        listing = self._once("combined", self._distributions_listing_combined)
        return id(plugin.distribution or plugin) in listing

    def _distributions_listing_combined(self) -> set[int]:
        return {
            id(plugin.distribution or plugin)
            for plugin in self.plugins
            if any(_slot(point).startswith("combined.") for point in plugin.entry_points)
        }

    def chip_model(self, name: str) -> ChipModel:
        return cast("ChipModel", self._named("chip", name, "chip model", PluginError))

    def model_family(self, architecture: str) -> ModelFamily[Any, Any]:
        return cast("ModelFamily[Any, Any]", self._named("family", architecture, "architecture", InputError))

    def command(self, name: str, others: Iterable[str] = ()) -> click.Command:
        """A plugin's command. `others` are further names to offer if there is none."""
        command = self._named("cmd", name, "command", PluginError, others)
        for plugin in self._slots[f"cmd.{name}".lower()]:
            self._require_own_tools(plugin, name)
        return cast("click.Command", command)

    def _require_own_tools(self, plugin: Plugin, command: str) -> None:
        """A command calls the tools of its own distribution directly, so it would ignore another's in their place."""
        if plugin.distribution is None:
            return
        family = [each for each in self.plugins if each.distribution is plugin.distribution]
        tools = [point for each in family for point in each.entry_points if point.startswith("tool.")]
        for point in tools:
            for rival in self._slots.get(_slot(point), ()):
                if rival not in family:
                    raise PluginError(
                        f"the command {command} uses the {point} of {plugin.distribution.name}, which {rival} would "
                        "replace; uninstall one, or put its distribution's name in NPUPLAN_DISABLE_PLUGINS"
                    )

    def provider(self, record: object) -> Plugin | None:
        """The loaded plugin that registered `record`, if any did."""
        for plugin in self.plugins:
            slots = self._memo.get((plugin, False))
            if isinstance(slots, Mapping) and any(record is each for records in slots.values() for each in records):
                return plugin
        return None

    def tool(self, name: str) -> Any:
        """The module that is a tool plugin's API. npuplan's own code uses the typed `Tool` instead."""
        return self._named("tool", name, "tool", PluginError)

    def archs(self) -> tuple[Arch, ...]:
        return self._listing("arch", self.arch)

    def operators(self) -> tuple[Operator, ...]:
        return self._listing("op", self.operator)

    def instructions(self) -> Mapping[str, Instruction]:
        return self._once("instructions", self._instruction_table)

    def _instruction_table(self) -> Mapping[str, Instruction]:
        """One distribution's plugins load on use, in the order of their labels.

        Those of several all load at once, since only that shows whether two of them provide the same name.
        """
        pool = partial(self._pool, ("instructions",), "instruction", lambda record: [record.name])
        plugins = self._slots.get("instructions", {})
        distributions = {id(plugin.distribution) for plugin in plugins}
        if len(distributions) != 1 or any(plugin.distribution is None for plugin in plugins):
            return pool()
        return LazyPool([partial(pool, first=count + 1) for count in range(len(plugins))])

    def cost_models(self, kind: str = "ascir") -> Mapping[str, CostModel]:
        return self._pool(("model",), f"{kind} cost model", lambda model: [model.name] if model.kind == kind else [])

    def model_names(self, kind: str) -> list[str]:
        """The models that a perf config may name: "chip" models, or the cost functions of "ascir" or "ascendc"."""
        if kind == "chip":
            return self.names(kind)
        # Unchecked records, because the plugin whose perf config is being checked may itself provide the function.
        models = (m for plugin in self._slots.get("model", ()) for m in self._records(plugin, checked=False)["model"])
        return [model.name for model in models if model.kind == kind]

    def socs(self, npu_arch: str | None = None) -> tuple[Soc, ...]:
        """The SoCs of one architecture, or a listing of all."""
        if npu_arch is None:
            return tuple(soc for socs in self._listing("arch", self.socs) for soc in socs)
        slots = (f"arch.{npu_arch}", f"soc.{npu_arch}")
        return tuple(self._pool(slots, "SoC", lambda r: [soc_key(str(r.name))] if isinstance(r, Soc) else []).values())

    def bindings(self, npu_arch: str) -> list[Mapping[str, Layer]]:
        """The arch plugin's perf configs, then the SoC plugins', by `soc_key`; "" is the architecture-wide one."""

        def keys(record: object) -> Iterable[str]:
            return {soc_key(name) for name in record.soc_versions} or [""] if isinstance(record, Layer) else []

        return [self._pool((f"{kind}.{npu_arch}",), "perf config for", keys) for kind in ("arch", "soc")]

    def failures(self, *kinds: str) -> dict[Plugin, str]:
        """Load the plugins with entry points of these kinds (by default, all), and say why each unusable one is."""
        checks: dict[str, Callable[[str], object]] = {
            **dict.fromkeys(("arch", "soc"), lambda name: (self.arch(name), self.socs(name), self.bindings(name))),
            "instructions": lambda _: list(self.instructions()),
            "model": lambda _: (self.cost_models(), self.cost_models("ascendc")),
        }
        failures: dict[Plugin, str] = {}
        for slot, plugins in self._slots.items():
            kind, _, name = slot.partition(".")
            for plugin in plugins if kind in kinds or not kinds else ():
                try:
                    self._records(plugin)
                    checks.get(kind, partial(self._named, kind, noun=kind, error=PluginError))(name)
                except Error as error:
                    failures.setdefault(plugin, str(error))
        return failures

    def _once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self._memo:
            with self._lock:
                if key not in self._memo:
                    self._memo[key] = make()
        return cast(T, self._memo[key])

    def _listing(self, kind: str, get: Callable[[str], T]) -> tuple[T, ...]:
        found = {}
        for name in self.names(kind):
            with suppress(PluginError):
                record = get(name)
                found[id(record)] = record
        return tuple(found.values())

    def _named(self, kind: str, name: str, noun: str, error: type[Error], others: Iterable[str] = ()) -> Any:
        slot = f"{kind}.{name}".lower()
        if slot not in self._slots:
            cause = f"needs the {name} tool" if kind == "tool" else unknown(noun, name, [*self.names(kind), *others])
            raise error(f"{cause.rstrip('.')}. {self._remedy(kind, name)}")
        [record] = self._pool((slot,), noun, lambda record: [] if isinstance(record, Soc | Layer) else [name]).values()
        return record

    def _remedy(self, kind: str, name: str) -> str:
        point = f"{kind}.{name!s:.80}"
        folder = _FOLDERS.get(kind, "ascendc").format(name)
        if any(_slot(off) == _slot(point) for plugin in self.plugins for off in plugin.entry_points):
            return f"NPUPLAN_DISABLE_PLUGINS turns {point} off."
        return f"To add it, install a plugin with the entry point {point} (npuplan's own are in plugins/{folder})."

    def _pool(
        self, slots: tuple[str, ...], noun: str, keys: Callable[[Any], Iterable[Any]], first: int | None = None
    ) -> Mapping[Any, Any]:
        """The records in some slots under their keys, each of which must have one provider.

        With `first`, only that many of each slot's plugins are loaded.
        """

        def gather() -> Mapping[Any, Any]:
            if slots[0] in ("instructions", "model") and slots[0] not in self._slots:
                raise PluginError(f"no plugin provides {noun}s. {self._remedy(slots[0], '<label>')}")
            records = {}
            owners: dict[Any, Plugin] = {}
            for slot in slots:
                for plugin in islice(self._slots.get(slot, ()), first):
                    for record in self._records(plugin)[slot]:
                        for key in keys(record):
                            if key in owners:
                                raise PluginError(
                                    f"{noun} {key!r} comes from both {owners[key]} and {plugin}; uninstall one, or "
                                    "put its distribution's name in NPUPLAN_DISABLE_PLUGINS"
                                )
                            records[key], owners[key] = record, plugin
            return MappingProxyType(records)

        return self._once((slots, noun, first), gather)

    def _records(self, plugin: Plugin, checked: bool = True) -> Slots:
        """A plugin's records, or the reason it has none. Unchecked, its perf configs have met only the schema."""

        def attempt() -> Slots | str:
            slots = self._records(plugin, checked=False) if checked else None
            try:
                return self._register(plugin) if slots is None else self._check(slots)
            except (Exception, SystemExit) as error:  # whatever a plugin does wrong must stop only that plugin
                cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            return f"plugin {plugin} is broken: {cause}\nMend it, uninstall it, or put it in NPUPLAN_DISABLE_PLUGINS."

        records = self._once((plugin, checked), attempt)
        if isinstance(records, str):
            raise PluginError(records)
        return records

    def _check(self, slots: Slots) -> Slots:
        for slot, records in slots.items():
            for layer in (record for record in records if isinstance(record, Layer)):
                kind, _, npu_arch = slot.partition(".")
                # An arch plugin's own Arch is its first record, and cannot be looked up until this check ends.
                arch = records[0] if kind == "arch" else self.arch(npu_arch)
                layer.check(arch, self.model_names)
        return slots

    def _register(self, plugin: Plugin) -> Slots:
        """Run every hook of a plugin, and file each record under the entry point that announces it."""
        manager = pluggy.PluginManager("npuplan")
        manager.add_hookspecs(hookspecs)
        module = plugin.load()
        manager.register(module, plugin.module)
        manager.check_pending()
        slots: dict[str, list[Any]] = {_slot(name): [] for name in plugin.entry_points}

        def results(hook: str, *classes: Any) -> Iterable[Any]:
            for records in getattr(manager.hook, f"npuplan_register_{hook}")():
                for record in records:
                    wanted = tuple(pkgutil.resolve_name(c) if isinstance(c, str) else c for c in classes)
                    if not isinstance(record, wanted):
                        raise PluginError(f"npuplan_register_{hook} gave {record!r:.80}, not a {wanted[0].__name__}")
                    yield record

        def file(record: object, point: str) -> None:
            slot = _slot(point)
            if slot not in slots:
                raise PluginError(f'its pyproject.toml lacks the entry point "{point}" = "{plugin.module}"')
            if not any(record is other for other in slots[slot]):
                slots[slot].append(record)

        for hook, (kind, record_class) in _HOOKS.items():
            for record in results(hook, record_class):
                for name in (record.name, *(record.aliases if kind == "op" else ())):
                    file(record, f"{kind}.{name}")
                if kind == "paradigm" and record.combines and self._lists_combined(plugin):
                    file(record, f"combined.{record.name}")
        platforms = sorted(results("platforms", Soc, Arch), key=lambda record: isinstance(record, Soc))
        archs = {record.npu_arch for record in platforms if isinstance(record, Arch)}
        layers = [layer for each in results("soc_perf_configs", os.PathLike, Mapping) for layer in read_layers(each)]
        for record in (*platforms, *layers):
            own = record.npu_arch in archs
            if isinstance(record, Layer) and not (own or (record.npu_arch and record.soc_versions)):
                raise record.error((), "a binding needs npu_arch and soc_versions")
            file(record, f"arch.{record.npu_arch}" if own else f"soc.{record.npu_arch}.<label>")
        for name in plugin.entry_points:
            if name.startswith("tool."):
                file(module, name)
            elif not slots[_slot(name)]:
                raise PluginError(f"no @hookimpl of {plugin.module} provides what its entry point {name} announces")
        return slots


def _add_bundled_plugins() -> None:
    """They come last on the path, so a copy installed with pip shadows them."""
    bundle = Path(__file__).parent.parent / "_bundled"
    code = str(bundle)
    metadata = str(bundle / "metadata")
    with _START_UP_LOCK:
        if bundle.is_dir() and metadata not in sys.path:
            # The wheel's .pth file has added the code, unless the install is outside a site folder.
            sys.path[:] = [*(folder for folder in sys.path if folder != code), code, metadata]


_installed = cache(Registry)


def default_registry() -> Registry:
    """The registry of installed plugins. Every thread gets the same one."""
    with _START_UP_LOCK:
        return _installed()
