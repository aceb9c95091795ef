"""What a search gives back."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NoReturn

from npuplan.ir.printer import kernel_text
from npuplan.ir.tensor import Tensor, tensor_text
from npuplan.plugins.tools import REPORT
from npuplan.search import routing
from npuplan.search.gain import tiling_gain
from npuplan.search.inexact import inexact_notes
from npuplan.search.plan_text import plan_text
from npuplan.search.selection import misses_stock_tiling

if TYPE_CHECKING:
    from npuplan.ir.kernel import Kernel
    from npuplan.search.planner import Job
    from npuplan.search.timing import Timing


class Frozen(dict[str, Any]):
    """A dict that cannot change, yet prints, pickles and dumps as JSON like one."""

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a plan is read-only; copy this part with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (dict(self),)


@dataclass(frozen=True)
class Plan:
    """One tiling of one problem on one target, and its predicted time. `pipes` and `parts` are in cycles."""

    op: str
    inputs: tuple[Tensor | None, ...]  # None for an absent one
    attrs: Mapping[str, Any]
    outputs: tuple[Tensor, ...]
    soc: str | None
    npu_arch: str
    clock_mhz: float | None
    cache: str
    stock: bool
    time_us: float | None
    band_us: tuple[float, float] | None  # 80% of cross-validated measurements fell within this
    cycles: float
    overhead_cycles: float  # of a stock kernel's time, what its tiling does not explain
    bound: str
    paradigm: str
    schedule: str
    block_dim: int
    tiling: Mapping[str, Any]
    tiling_key: int
    workspace_bytes: int
    pipes: Mapping[str, float]
    parts: Mapping[str, float]
    traffic: Mapping[str, float]
    buffers: Mapping[str, Any]
    calibration: str
    job: Job = field(repr=False, compare=False)
    kernel: Kernel = field(repr=False, compare=False)
    scheduled: Timing | None = field(default=None, repr=False, compare=False)  # if the time is the event scheduler's
    kernels: tuple[Plan, ...] = field(default=(), repr=False, kw_only=True)  # of a formula that is split
    candidates: tuple[Mapping[str, Any], ...] = field(default=(), repr=False, kw_only=True)  # if `tiling` had lists
    band_case: str | None = field(default=None, kw_only=True)  # which test of the fit gave `band_us`
    time_note: str | None = field(default=None, repr=False, compare=False)

    @property
    def values(self) -> dict[str, Any]:
        """The value of each size and knob in `kernel`."""
        return {**self.job.problem.sizes, **{name: int(value) for name, value in self.tiling.items()}}

    @property
    def score(self) -> float:
        """What plans are ranked by: the cycles, and up to 4% more if the tiling breaks its schedule's conventions."""
        if self.kernels:
            return sum(each.score for each in self.kernels)
        return self.cycles * self.job.handicap(self.kernel, self.tiling)

    @property
    def why_untimed(self) -> str | None:
        """Why this plan has a tiling and no time, if that is so."""
        if self.scheduled:
            return self.scheduled.why_untimed
        return self.job.estimate(self.kernel, self.cache == "warm").why_untimed

    @functools.cached_property
    def timing(self) -> Timing:
        """The event scheduler's account: the timeline, the longest waits and the slow copies."""
        from npuplan.search.first_block import first_block  # on first use, to keep start-up short

        return self.scheduled or first_block(self)

    @functools.cached_property
    def notes(self) -> tuple[str, ...]:
        """What the operator's author may not have meant."""
        if not hasattr(self, "job"):  # unpickled
            return ()
        notes = list(routing.near_misses(self.job.operator, self.job.target.registry))
        if not self.kernels:
            notes += inexact_notes(self)
            if self.stock and misses_stock_tiling(self.job, self.cache == "warm"):
                notes.append("the vendor's tiling does not fit our kernel, so this time is that of another tiling")
        if self.time_note:
            notes.append(self.time_note)
        params = self.job.target.params
        if params.applied != params.layers and not self.kernels:
            notes.append("a calibrated config does not cover this kind or size of kernel, so its fit is not used")
        return tuple(notes)

    def kernel_text(self) -> str:
        """The kernel program as text, with this plan's sizes and tiling."""
        return kernel_text(self.kernel, self.job.target.registry.instructions(), self.values)

    @functools.cached_property
    def fusion(self) -> Mapping[str, Any] | None:
        """For a fused expression, its steps as separate kernels and what fusing them saves."""
        saving = self.job.operator.fusion_saving
        return saving(self) if saving else None

    @functools.cached_property
    def gain_cycles(self) -> float | None:
        """For a stock kernel, what the best tiling saves. Zero unless that exceeds the error of the prediction."""
        if not self.stock or self.band_us is None:
            return None
        if self.kernels:
            return sum(each.gain_cycles or 0 for each in self.kernels)
        return tiling_gain(self, self.job.plans({}, self.cache)[0])

    def __getstate__(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        return state | {"fusion": self.fusion, "notes": self.notes, "gain_cycles": self.gain_cycles}

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `plan --json` prints it."""
        tensors = {"inputs": [*map(tensor_text, self.inputs)], "outputs": [*map(str, self.outputs)]}
        document = {"format_version": 1, **self.__getstate__(), **tensors, "notes": list(self.notes)}
        return {key: value for key, value in document.items() if value or key not in ("kernels", "candidates")}

    def text(self, ranked: Sequence[Plan] = ()) -> str:
        """The report that `plan` prints, with a line for each of the `ranked` plans."""
        return plan_text(self, ranked)

    def __str__(self) -> str:
        return self.text() if hasattr(self, "job") else repr(self)

    def _repr_html_(self) -> str | None:
        registry = self.job.target.registry
        return REPORT.load(registry).notebook_html(self) if REPORT.is_installed(registry) else None
