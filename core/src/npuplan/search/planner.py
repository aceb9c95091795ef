"""From an operator, its inputs and a target to plans."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import indexOf
from typing import TYPE_CHECKING, Any

from npuplan.errors import InputError, UnsupportedError, unknown
from npuplan.hardware.coverage import KernelSize
from npuplan.ir.evaluate import compile_exprs
from npuplan.ir.graph import Graph
from npuplan.ir.kernel import Kernel
from npuplan.ir.scalars import NeedsNumberError
from npuplan.ir.tensor import Tensor
from npuplan.plugins.blame import Blame
from npuplan.search import conventions, routing, run_time, selection
from npuplan.search.evidence import NONE, Evidence, evidence
from npuplan.search.l2 import ANY_CARRIED, Carried
from npuplan.search.operator import HAND_WRITTEN, Operator
from npuplan.search.paradigm import Paradigm, Problem
from npuplan.search.pricing import Estimate, bound_of
from npuplan.search.result import Frozen, Plan
from npuplan.search.run_time import ALL_FIXED, RunTime
from npuplan.search.schedules import Schedules
from npuplan.search.space import Space, report
from npuplan.search.traces import Traces, traces_of
from npuplan.target.resolve import Target

if TYPE_CHECKING:
    from npuplan.search.timing import Timing

CACHE_STATES = ("cold", "warm")
Figures = dict[str, dict[Any, Any]]  # of one tiling, by group and name, as `space.report` lists them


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
    traces: Traces = field(repr=False)
    run_time: RunTime = ALL_FIXED
    is_in_sequence: bool = False  # the problem's sizes then include what L2 carries to it

    @classmethod
    def of(cls, operator: Operator, inputs: Sequence[Tensor], attrs: Mapping[str, Any], target: Target) -> Job:
        target.require_hardware()
        checked = operator.attributes(attrs)
        graph = operator.graph(inputs, checked, target.registry)
        paradigm, problem = routing.choose(operator, graph, target.registry)
        if paradigm.attributes:
            problem = problem._replace(sizes={**problem.sizes, **{name: checked[name] for name in paradigm.attributes}})
        if target.has_limited_config and paradigm.name != HAND_WRITTEN:
            target = target.for_kernel(paradigm.name, _size_of(graph))
        with Blame(target.registry, "hashing the key of", paradigm, operator):
            traces = traces_of(target, (paradigm, problem.shape_class))
        return cls(operator, tuple(inputs), Frozen(checked), graph, paradigm, problem, target, traces)

    def with_run_time_attributes(self) -> Job:
        """This job, with kernels that take as many attributes at run time as can be. The others stay constants."""
        job = self
        if not self.paradigm.takes_scalars:
            return job
        for name in run_time.candidates(self.operator, self.attrs):
            # An operator may fail in any way on what is not a plain number.
            with contextlib.suppress(Exception):
                tried = self._with_scalars([*job.run_time.variables, name])
                agrees = run_time.same_computation(self.graph, tried.graph, tried.run_time.values)
                if agrees and tried.run_time.accepts_given_values:
                    job = tried
        return job

    def retraced(self, inputs: Sequence[Tensor]) -> Job:
        """The same operator on other inputs, with the same attributes at run time."""
        job = Job.of(self.operator, inputs, self.attrs, self.target)
        names = self.run_time.variables
        try:
            return job._with_scalars(names) if names else job
        except NeedsNumberError:
            raise UnsupportedError(f"{self.operator.name} needs constant attributes for these shapes") from None

    def _with_scalars(self, names: Collection[str]) -> Job:
        graph, problem, taken = run_time.trace(self.operator, self.inputs, self.attrs, names, self.paradigm)
        job = replace(
            self, graph=graph, problem=problem, traces=traces_of(self.target, (self.paradigm, problem.shape_class))
        )
        conditions = (*taken.conditions, *run_time.kernel_conditions(job.kernels, problem.sizes, taken))
        return replace(job, run_time=replace(taken, conditions=tuple(dict.fromkeys(conditions))))

    @property
    def schedules(self) -> Schedules:
        """The kernels of this shape class, built only as far as they are read."""
        return self.traces.once("schedules", lambda: Schedules(self._build_kernels))

    @property
    def kernels(self) -> Sequence[Kernel]:
        """All of the `schedules`; a kernel's place here is its tiling key."""
        return self.traces.once("kernels", lambda: tuple(self.schedules))

    def _build_kernels(self) -> Iterator[Kernel]:
        has_any = False
        with Blame(self.target.registry, "the kernels of", self.paradigm, self.operator):
            for kernel in self.paradigm.kernels(self.problem.shape_class, self.target):
                has_any = True
                yield kernel
        if not has_any:
            raise UnsupportedError(f"{self.paradigm.name} has no schedule for {self.operator.name} on this chip")

    def scopes(self, kernel: Kernel) -> tuple[str, ...]:
        """The names under which a perf config may give this kernel stock overheads."""
        paradigm = self.paradigm.name
        op = self.operator.name
        steps = self.graph.steps
        input_dtype = steps[0].dtype if self.inputs else ""
        output_dtype = steps[self.graph.outputs[0]].dtype if self.graph.outputs else input_dtype
        # The vendor compiles a kernel per dtype; a cube kernel that converts is told apart by what it gives.
        converts_on_cube = kernel.core != "vector" and output_dtype != input_dtype
        typed = f"{op}>{output_dtype}" if converts_on_cube else f"{op}:{input_dtype}"
        return self.paradigm.stock_like or paradigm, op, f"{paradigm}/{kernel.name}", typed

    def _l2(self, warm: bool) -> bool | Carried:
        """What the chip model is told of L2."""
        return ANY_CARRIED if warm and self.is_in_sequence else warm

    def estimate(self, kernel: Kernel, warm: bool = False, stock: bool = False) -> Estimate:
        """The cost of `kernel`, with the stock kernel's overheads if asked."""
        scopes = self.scopes(kernel) if stock else None

        def make() -> Estimate:
            model = self.target.chip_model
            with Blame(self.target.registry, "the chip model", model):
                overheads = model.overheads(self.target, scopes) if scopes else {}
                return model.estimate(kernel, self.target, self._l2(warm), overheads)

        return self.traces.once(("estimate", kernel, self._l2(warm), scopes), make)

    def space(
        self, kernel: Kernel, warm: bool = False, pinned: frozenset[str] = frozenset(), stock: bool = False
    ) -> Space:
        return self.traces.once(
            ("space", kernel, self._l2(warm), pinned, stock),
            lambda: Space(kernel, self.target.soc, self.estimate(kernel, warm).cycles, pinned, stock),
        )

    def unpriced_stock_space(self, kernel: Kernel, pinned: frozenset[str]) -> Space:
        """The vendor's tilings, with 0 cycles for each legal one. It needs no estimate."""
        return self.traces.once(
            ("unpriced stock space", kernel, pinned), lambda: Space(kernel, self.target.soc, 0, pinned, stock=True)
        )

    def handicap(self, kernel: Kernel, knobs: Mapping[str, int]) -> float:
        """What a tiling's cycles are multiplied by when it is ranked."""
        if not kernel.conventions:
            return 1
        function = self.traces.once(("handicap", kernel), lambda: compile_exprs([conventions.handicap(kernel)]))
        (factor,) = function({**self.problem.sizes, **knobs})
        return float(factor)

    def plans(
        self, tiling: Mapping[str, Any], cache: str | Carried = "cold", stock: bool = False, count: int = 1
    ) -> list[Plan]:
        """Up to `count` distinct plans, the best first. One whose time depends on loaded values has no time."""
        if isinstance(cache, Carried):
            problem = self.problem._replace(sizes={**self.problem.sizes, **cache.values})
            return replace(self, problem=problem, is_in_sequence=True).plans(tiling, "warm", stock, count)
        if cache not in CACHE_STATES:
            raise InputError(unknown("cache state", cache, CACHE_STATES))
        if self.run_time.variables:
            problem = self.problem._replace(sizes=self.run_time.at_given_values(self.problem.sizes))
            return replace(self, problem=problem, run_time=ALL_FIXED).plans(tiling, cache, stock, count)
        with Blame(self.target.registry, "pricing the kernels of", self.paradigm, self.operator):
            choices = selection.select(self, tiling, cache == "warm", stock, count)
            return [self._plan(each.kernel, each.knobs, cache, stock) for each in choices]

    @property
    def size(self) -> KernelSize | None:
        """What a perf config's `covers` is compared with. None if the shapes are not known until run time."""
        return _size_of(self.graph)

    @property
    def evidence(self) -> Evidence:
        names = self.paradigm.name, self.operator.name
        return self.traces.once(("evidence", *names), lambda: evidence(self.target, *names))

    def _figures(self, kernel: Kernel, knobs: Mapping[str, int], warm: bool, stock: bool) -> Figures:
        names, function = self.traces.once(
            ("report", kernel, self._l2(warm), stock and self.scopes(kernel)),
            lambda: report(kernel, self.estimate(kernel, warm, stock), self.estimate(kernel, warm).cycles),
        )
        figures: Figures = {"pipes": {}, "used": {}, "bytes": {}}
        for (group, name), value in zip(names, function({**self.problem.sizes, **knobs}), strict=True):
            figures.setdefault(group, {})[name] = value
        return figures

    def _plan(self, kernel: Kernel, knobs: Mapping[str, int], cache: str, stock: bool) -> Plan:
        soc = self.target.soc
        warm = cache == "warm"
        figures = self._figures(kernel, knobs, warm, stock)
        whole = figures["whole"]
        cycles = float(whole["cycles"])
        time_us = cycles / soc.clock_mhz if soc.clock_mhz else None
        known = self.evidence
        plan = Plan(
            op=self.operator.name,
            inputs=self.operator.with_gaps(self.inputs),
            attrs=self.attrs,
            outputs=tuple(Tensor(self.graph.steps[i].dtype, self.graph.shapes[i]) for i in self.graph.outputs),
            soc=soc.name,
            npu_arch=soc.npu_arch,
            clock_mhz=soc.clock_mhz,
            cache=cache,
            stock=stock,
            time_us=time_us,
            band_us=_band(time_us, known),
            band_case=known.case if time_us else None,
            cycles=cycles,
            overhead_cycles=cycles - whole["own_cycles"],
            bound=bound_of(figures["parts"], figures["pipes"]),
            paradigm=self.paradigm.name,
            schedule=kernel.name,
            block_dim=int(whole["block_dim"]),
            tiling=Frozen({k.name: bool(knobs[k.name]) if k.flag else knobs[k.name] for k in kernel.knobs}),
            tiling_key=indexOf(self.schedules, kernel),
            workspace_bytes=self.target.arch.facts.system_workspace + whole["workspace"],
            pipes=Frozen(figures["pipes"]),
            parts=Frozen(figures["parts"]),
            traffic=Frozen(figures["traffic"]),
            buffers=_memory_use(figures, soc.memories),
            calibration=known.calibration,
            job=self,
            kernel=kernel,
        )
        return without_time(plan) if plan.why_untimed else plan


def _size_of(graph: Graph) -> KernelSize | None:
    tensors = {i: Tensor(graph.steps[i].dtype, graph.shapes[i]) for i in (*graph.inputs, *graph.outputs)}
    if any(not isinstance(extent, int) for tensor in tensors.values() for extent in tensor.shape):
        return None
    sizes = {i: tensor.nbytes for i, tensor in tensors.items()}
    written = sum(sizes[i] for i in graph.outputs)
    total = written + sum(sizes[i] for i in graph.inputs)
    return KernelSize(total, written, written / total if total else 0)


def _memory_use(figures: Figures, capacities: Mapping[str, int]) -> Frozen:
    """For each on-chip memory, the bytes in use and the buffers that use them."""
    memories = {}
    for memory, used in figures["used"].items():
        buffers = tuple(
            Frozen(name=buffer.name, bytes=size, copies=figures["copies"][buffer])
            for buffer, size in figures["bytes"].items()
            if buffer.memory == memory
        )
        memories[memory] = Frozen(used=used, capacity=capacities[memory], buffers=buffers)
    return Frozen(memories)


def _band(time_us: float | None, known: Evidence) -> tuple[float, float] | None:
    return known.band.around(time_us) if time_us and known.band else None


def with_time(plan: Plan, timing: Timing, overhead_cycles: float) -> Plan:
    """The same tiling, with the event scheduler's figures."""
    known = plan.job.evidence
    return replace(
        plan,
        time_us=timing.time_us,
        band_us=_band(timing.time_us, known),
        band_case=known.case if timing.time_us else None,
        cycles=timing.cycles,
        overhead_cycles=overhead_cycles,
        bound=timing.bound,
        pipes=Frozen(timing.pipes),
        parts=Frozen(timing.parts),
        traffic=Frozen(timing.traffic),
        calibration=known.calibration,
        scheduled=timing,
    )


def without_time(plan: Plan) -> Plan:
    """The tiling alone, which is enough to simulate and to emit."""
    return replace(
        plan,
        time_us=None,
        band_us=None,
        band_case=None,
        cycles=math.nan,
        overhead_cycles=math.nan,
        bound="unknown",
        pipes=Frozen(),
        parts=Frozen(),
        traffic=Frozen(),
        calibration=NONE,
    )
