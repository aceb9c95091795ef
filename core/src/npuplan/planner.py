"""From an operator, its inputs and a target to plans."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from npuplan import routing
from npuplan.errors import InputError, TilingError, unknown
from npuplan.evaluate import compile_exprs
from npuplan.graph import Graph
from npuplan.operator import Operator
from npuplan.paradigm import Paradigm, Problem
from npuplan.pricing import Estimate
from npuplan.program import Kernel
from npuplan.result import Frozen, Plan
from npuplan.search import Space, report
from npuplan.target import Target, resolve_target
from npuplan.tensor import Tensor, as_tensor

T = TypeVar("T")
MAX_TRACES = 4096  # per target
_TRACES: WeakKeyDictionary[Target, dict[Hashable, Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Job:
    """One problem, checked and routed, on one target."""

    operator: Operator
    inputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    graph: Graph
    paradigm: Paradigm
    problem: Problem
    target: Target

    @classmethod
    def of(cls, operator: Operator, inputs: Sequence[Tensor], attrs: Mapping[str, Any], target: Target) -> Job:
        target.require_hardware()
        checked = operator.attributes(attrs)
        graph = operator.graph(inputs, checked)
        paradigm, problem = routing.choose(operator, graph, target.registry)
        return cls(operator, tuple(inputs), Frozen(checked), graph, paradigm, problem, target)

    def _traced(self, key: Hashable, make: Callable[[], T]) -> T:
        # Nothing kept here may hold the target, or a target made from a caller's config would never be freed.
        traces = _TRACES.get(self.target) or _TRACES.setdefault(self.target, {})
        found: T | None = traces.get(key)
        if found is None:
            if len(traces) >= MAX_TRACES:
                traces.clear()
            found = traces[key] = make()
        return found

    @property
    def kernels(self) -> Sequence[Kernel]:
        """The schedules of this shape class; a kernel's place here is its tiling key."""
        paradigm, key = self.paradigm, self.problem.key
        return self._traced((paradigm, key), lambda: tuple(paradigm.kernels(key, self.target)))

    def scopes(self, kernel: Kernel) -> tuple[str, ...]:
        """The names under which a perf config may give this kernel stock overheads."""
        paradigm, op, steps = self.paradigm.name, self.operator.name, self.graph.steps
        first, last = steps[0].dtype if self.inputs else "", [steps[i].dtype for i in self.graph.outputs[:1]]
        # The vendor compiles a kernel per dtype; a cube kernel that converts is told apart by what it gives.
        typed = f"{op}>{last[0]}" if kernel.core != "vector" and last not in ([], [first]) else f"{op}:{first}"
        return paradigm, op, f"{paradigm}/{kernel.name}", typed

    def estimate(self, kernel: Kernel, warm: bool = False, stock: bool = False) -> Estimate:
        """The cost of `kernel`, with the stock kernel's overheads if asked."""
        scopes = self.scopes(kernel) if stock else None

        def make() -> Estimate:
            chip = self.target.registry.tool("chip")
            found: Estimate = chip.estimate(
                kernel, self.target, warm, chip.overheads(self.target, scopes) if stock else {}
            )
            return found

        return self._traced(("estimate", kernel, warm, scopes), make)

    def space(
        self, kernel: Kernel, warm: bool = False, pinned: frozenset[str] = frozenset(), stock: bool = False
    ) -> Space:
        return self._traced(
            ("space", kernel, warm, pinned, stock),
            lambda: Space(kernel, self.target.soc, self.estimate(kernel, warm).cycles, pinned, stock),
        )

    def _guards(self, kernel: Kernel) -> tuple[Any, ...]:
        guards = self._traced(("guards", kernel), lambda: compile_exprs([kernel.applies, kernel.stock]))
        return guards(self.problem.sizes)

    def plans(self, tiling: Mapping[str, Any], cache: str = "cold", stock: bool = False, count: int = 1) -> list[Plan]:
        """Up to `count` distinct plans, the fastest first."""
        if cache not in ("cold", "warm"):
            raise InputError(unknown("cache state", cache, ("cold", "warm")))
        kernels, pins = _pinned(self.kernels, tiling)
        warm, pinned, values = cache == "warm", frozenset(pins), {**self.problem.sizes, **pins}
        guards = [self._guards(kernel) for kernel in kernels]
        found: list[tuple[float, dict[str, int], Kernel]] = []
        # The stock tiling if it is asked for and legal; else the schedules that can win; else any that is legal.
        for wanted in (1, 0, None)[not stock :]:
            for kernel, guard in zip(kernels, guards, strict=True):
                if wanted is None or guard[wanted] or (not wanted and guard[1]):
                    space = self.space(kernel, warm, pinned, stock=wanted == 1 or (wanted == 0 and not guard[0]))
                    found += [(*each, kernel) for each in space.best(values, 1 if count == 1 else 64 * count)]
                if found and wanted:
                    break
            if found:
                break
        else:
            likeliest = max(zip(kernels, guards, strict=True), key=lambda pair: bool(pair[1][0]))[0]
            raise self.target.registry.tool("explain").refusal(likeliest, self.target.soc, self.problem.sizes, pins)
        # Tilings that cost the same to the cycle differ only in name, such as a tile larger than the tensor.
        distinct = {(kernel, round(cycles)): knobs for cycles, knobs, kernel in sorted(found, key=lambda f: f[0])[::-1]}
        ranked = sorted(distinct.items(), key=lambda item: item[0][1])[:count]
        return [self._plan(kernel, {**knobs, **pins}, cache, stock) for (kernel, _), knobs in ranked]

    def _figures(self, kernel: Kernel, knobs: Mapping[str, int], warm: bool, stock: bool) -> dict[str, dict[Any, Any]]:
        key = ("report", kernel, warm, stock and self.scopes(kernel))
        names, function = self._traced(key, lambda: report(kernel, self.estimate(kernel, warm, stock)))
        figures: dict[str, dict[Any, Any]] = {"pipes": {}, "used": {}, "bytes": {}}
        for (group, name), value in zip(names, function({**self.problem.sizes, **knobs}), strict=True):
            figures.setdefault(group, {})[name] = value
        return figures

    def _plan(self, kernel: Kernel, knobs: Mapping[str, int], cache: str, stock: bool) -> Plan:
        target, graph, soc = self.target, self.graph, self.target.soc
        figures = self._figures(kernel, knobs, cache == "warm", stock)
        whole, pipes, parts = figures["whole"], figures["pipes"], figures["parts"]
        cycles = float(whole["cycles"])
        bare = self._figures(kernel, knobs, cache == "warm", False)["whole"]["cycles"] if stock else cycles
        time_us = cycles / soc.clock_mhz if soc.clock_mhz else None
        bands = target.params.error_band
        band = bands.get(self.operator.name) or bands.get(self.paradigm.name) or bands.get("default")
        bound = max(parts, key=parts.__getitem__)
        if bound == "core":
            busiest = max(pipes, key=pipes.__getitem__, default="latency")
            bound = busiest if 2 * pipes.get(busiest, 0) > parts["core"] else "latency"
        buffers = {
            memory: Frozen(
                used=used,
                capacity=soc.memories[memory],
                buffers=tuple(
                    Frozen(name=each.name, bytes=size, copies=figures["copies"][each])
                    for each, size in figures["bytes"].items()
                    if each.memory == memory
                ),
            )
            for memory, used in figures["used"].items()
        }
        return Plan(
            op=self.operator.name, inputs=self.inputs, attrs=self.attrs,
            outputs=tuple(Tensor(graph.steps[i].dtype, graph.shapes[i]) for i in graph.outputs),
            soc=soc.name, npu_arch=soc.npu_arch, clock_mhz=soc.clock_mhz, cache=cache, stock=stock, time_us=time_us,
            band_us=(time_us * band[0], time_us * band[1]) if time_us and band else None,
            cycles=cycles, overhead_cycles=cycles - bare, bound=bound, paradigm=self.paradigm.name,
            schedule=kernel.name, block_dim=int(whole["block_dim"]),
            tiling=Frozen({k.name: bool(knobs[k.name]) if k.flag else knobs[k.name] for k in kernel.knobs}),
            tiling_key=self.kernels.index(kernel),
            workspace_bytes=target.arch.facts["system_workspace"] + whole["workspace"],
            pipes=Frozen(pipes), parts=Frozen(parts), traffic=Frozen(figures["traffic"]), buffers=Frozen(buffers),
            calibration=target.calibration, job=self, kernel=kernel,
        )  # fmt: skip


def _pinned(kernels: Sequence[Kernel], tiling: Mapping[str, Any]) -> tuple[Sequence[Kernel], dict[str, int]]:
    """The kernels that have every pinned choice, and those choices as whole numbers."""
    pins = {}
    for name, value in tiling.items():
        if name == "schedule":
            kept = [kernel for kernel in kernels if kernel.name == value]
            if not kept:
                raise TilingError(unknown("schedule", value, (kernel.name for kernel in kernels)))
        else:
            kept = [kernel for kernel in kernels if any(knob.name == name for knob in kernel.knobs)]
            if not kept:
                raise TilingError(unknown("tiling choice", name, (knob.name for k in kernels for knob in k.knobs)))
            number = {"true": 1, "false": 0}.get(str(value).lower(), value)
            if not (hasattr(number, "__index__") and 0 <= number <= 2**48):
                raise TilingError(f"{name} must be a whole number from 0 to 2^48, not {value!r:.80}")
            pins[name] = int(number)
        kernels = kept
    return kernels, pins


def find_operator(op: Any, inputs: Any, target: Target, expr: str | None = None) -> tuple[Operator, list[Tensor]]:
    """The operator and tensors meant. `op` is a name, an `Operator`, a function over tensors or a kernel."""
    if isinstance(inputs, str) or hasattr(inputs, "dtype"):
        inputs = [inputs]
    if (op is None) == (expr is None):
        raise InputError("give either an operator or an expression")
    if isinstance(op, str | Operator):
        operator = target.registry.operator(op) if isinstance(op, str) else op
        if isinstance(inputs, Mapping):
            raise InputError(f"give {operator.name}'s inputs as a list, in order; only an expression's have names")
    else:
        operator, inputs = target.registry.tool("fusion").operator(expr if op is None else op, inputs)
    return operator, [as_tensor(each) for each in inputs]


def top(
    op: Any = None, inputs: Any = (), count: int = 5, *, expr: str | None = None,
    attrs: Mapping[str, Any] | None = None, tiling: Mapping[str, Any] | None = None, cache: str = "cold",
    stock: bool = False, target: Target | None = None, **where: Any,
) -> list[Plan]:  # fmt: skip
    """Up to `count` distinct good plans, the best first. `where` names the target, as for `resolve_target`."""
    if target and (extra := [name for name, value in where.items() if value is not None]):
        raise InputError(f"{extra[0]} is not an option beside target=; give it to resolve_target instead")
    target = target or resolve_target(**where)
    operator, tensors = find_operator(op, inputs, target, expr)
    for tensor in tensors:
        if tensor.dynamic:
            raise InputError(
                f"{tensor} has an unknown extent, and a plan needs sizes; give the extents that it runs with"
            )
    if count < 1:
        raise InputError(f"the number of plans must be at least 1, not {count}")
    return Job.of(operator, tensors, attrs or {}, target).plans(tiling or {}, cache, stock, count)


def plan(
    op: Any = None, inputs: Any = (), soc: str | None = None, arch: str | int | None = None, **options: Any
) -> Plan:
    """The best tiling of `op` on `inputs`, and its predicted time. The options are those of `top`."""
    return top(op, inputs, 1, soc=soc, arch=arch, **options)[0]
