"""The schedules that a package holds, each with its kernel function and what the host does for it."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from npuplan import CostError, Error, Plan, Tensor, UnsupportedError
from npuplan.expr import Expr, Num, is_real, substitute, var, variables
from npuplan.planning import Job
from npuplan.program import Comment, Kernel, Label
from npuplan_codegen import kernel as kernels
from npuplan_codegen import launch, run_time, search
from npuplan_codegen.helpers import CORE_HELPERS
from npuplan_codegen.interface import Interface
from npuplan_codegen.names import Names, pascal, snake
from npuplan_codegen.shapes import Shapes, at
from npuplan_codegen.text import prose

# A schedule's name becomes a namespace and part of a header's name, beside these.
_TEMPLATE_NAMES = ("Common", "TilingData", "TilingKey", "Schedules", "Reg")
_READS_CORE_INDEX = re.compile(r"\b(coreIdx|coreNum|blockIdx|gridDim)\d*\b")


@dataclass(frozen=True)
class Field:
    """A member of the tiling data."""

    name: str
    real: bool
    help: str


@dataclass(frozen=True)
class Schedule:
    key: int  # the tiling key
    name: str  # in C++
    kernel: Kernel
    function: kernels.Function
    task_type: str
    simt: bool
    launch: Mapping[str, Num]  # what the host sets, by its member of `Tiling`
    fields: Mapping[str, Field]  # by the size or knob that fills it
    search: search.Search | None = None


@dataclass(frozen=True)
class Solution:
    """`plan` is for the shapes themselves if they are static, and else for `sample`."""

    schedules: tuple[Schedule, ...]
    first_key: int
    names: tuple[str, ...]  # of the tiling keys from `first_key` on
    plan: Plan
    sample: Mapping[str, int]
    members: Mapping[str, str]  # of the host's `Sizes`, by size


class SharedNames:
    """Names that all variants of a package must agree on, as they fill the same structs."""

    def __init__(self) -> None:
        self.members = Names()  # of the host's `Sizes`
        self.fields = Names()  # of the tiling data


def solve(
    shapes: Shapes,
    interface: Interface,
    tiling: Mapping[str, int | str],
    cache: str,
    shared: SharedNames,
    first_key: int,
) -> Solution:
    """For static shapes, the planned schedule. For dynamic ones, every schedule that may be legal, with its search.

    The tiling keys count up from `first_key`.
    """
    job = shapes.job
    sample, plan = _trial(shapes, tiling, cache)
    pins = {name: int(plan.tiling[name]) for name in tiling if name != "schedule"}
    static_sizes = {name: size for name, size in job.problem.sizes.items() if not isinstance(size, Expr)}
    titles = Names((*_TEMPLATE_NAMES, *CORE_HELPERS))
    names = tuple(titles(place, _title(kernel.name)) for place, kernel in enumerate(job.kernels))
    members = {name: shared.members(name) for name in job.problem.sizes}

    schedules = []
    for place, kernel in enumerate(job.kernels):
        knobs = {knob.name for knob in kernel.knobs}
        known = {name: size for name, size in static_sizes.items() if name not in knobs} | pins
        if shapes.unknowns:
            keeps_pins = tiling.get("schedule", kernel.name) == kernel.name and pins.keys() <= knobs
            is_allowed = "schedule" in tiling or not kernel.why_inexact
            if keeps_pins and is_allowed and search.possible(job, kernel, known):
                schedule = _schedule(job, kernel, interface, first_key + place, names[place], known, shared.fields)
                found = _search(job, schedule, place, cache == "warm", pins, members)
                schedules.append(replace(schedule, search=found))
        elif place == plan.tiling_key:
            known |= {name: int(value) for name, value in plan.tiling.items()}
            schedule = _schedule(job, kernel, interface, first_key + place, names[place], known, shared.fields)
            settings = {member: substitute(value, known) for member, value in schedule.launch.items()}
            schedules.append(replace(schedule, launch=settings))
    key_count = schedules[-1].key + 1 - first_key
    return Solution(tuple(schedules), first_key, names[:key_count], plan, sample, members)


def _schedule(
    job: Job, kernel: Kernel, interface: Interface, key: int, title: str, known: Mapping[str, Num], field_names: Names
) -> Schedule:
    """A kernel's function, which reads from the tiling data each size and knob that is not `known`."""
    _check_limits(job, kernel, known)
    knob_help = {knob.name: prose(knob.help) for knob in kernel.knobs}
    offered = {name: field_names(name) for name in (*job.problem.sizes, *knob_help) if name not in known}
    function = kernels.function(kernel, job.target, [tensor.name for tensor in interface.tensors], known, offered)
    fields = {}
    for name, field_name in offered.items():
        if name in knob_help:
            fields[name] = Field(field_name, real=False, help=knob_help[name])
        elif name in function.reads:
            fields[name] = Field(field_name, real=is_real(job.problem.sizes[name]), help="")
    settings = launch.settings(kernel, job.target)
    simt = "localMemory" in settings
    return Schedule(key, title, kernel, function, launch.task_type(kernel), simt, settings, fields)


def _title(name: str) -> str:
    """A schedule's name in C++. It stays distinct as a file's name and as a macro."""
    title = pascal(snake(name))
    return title if title[:1].isalpha() else f"Schedule{title}"


def _trial(shapes: Shapes, tiling: Mapping[str, int | str], cache: str) -> tuple[dict[str, int], Plan]:
    """Plan once before writing, so that a tiling or a cost model that `plan` refuses is refused here too."""
    job = shapes.job
    failure = None
    for sample in shapes.samples():
        tensors = [Tensor(tensor.dtype, at(tensor.shape, sample)) for tensor in job.inputs]
        try:
            trial = job.retraced(tensors)
            if shapes.unknowns:
                trial = run_time.with_sizes(trial, run_time.planned_cores(job.target))
            return sample, trial.plans(tiling, cache)[0]
        except CostError:
            raise
        except Error as error:
            failure = failure or error
    raise failure or UnsupportedError(f"found no extents that {job.operator.name} takes here; fix more of them")


def _check_limits(job: Job, kernel: Kernel, known: Mapping[str, Num]) -> None:
    """Refuse what already breaks a limit. The host's search checks those that are still open."""
    for condition, meaning in launch.limits(kernel, job.target).items():
        if substitute(condition, known) == 0:
            raise UnsupportedError(f"kernel {kernel.name} cannot be emitted: it needs {meaning}")


def _search(
    job: Job, schedule: Schedule, place: int, warm: bool, pins: Mapping[str, int], sizes: Mapping[str, str]
) -> search.Search:
    """It records the schedule's `place` among its variant's, so that variants can share one search."""
    multiples = {knob.name: knob.multiple for knob in schedule.kernel.knobs}
    results = [search.Result("key", "uint32_t", place)]
    results += [search.Result(member, launch.TYPES[member], value) for member, value in schedule.launch.items()]
    for name, field in schedule.fields.items():
        value = var(name, field.real, multiples.get(name, 1))
        results.append(search.Result(f"data.{field.name}", "float" if field.real else "int64_t", value))
    return search.search(job, schedule.kernel, warm, pins, sizes, results)


def shared_definitions(schedules: Sequence[Schedule]) -> list[str]:
    """What several schedules define alike. A SIMT function goes with its own constants, so it is never shared."""
    counts = Counter(text for each in schedules if not each.simt for text in each.function.definitions)
    return [text for text, count in counts.items() if count > 1]


def notes(kernel: Kernel) -> list[str]:
    """Comments that open a kernel with no tiling speak of the whole operator."""
    if kernel.knobs:
        return []
    opening = itertools.takewhile(lambda each: isinstance(each, Comment), kernel.body)
    return [each.text for each in opening if isinstance(each, Comment) and not isinstance(each, Label)]


def on_every_core(schedule: Schedule, cores: int) -> bool:
    """Whether it fills the chip with cores that all do the same, and so runs on however many there are."""
    kernel = schedule.kernel
    code = " ".join((schedule.function.body, *schedule.function.definitions))
    fills_chip = kernel.core == "vector" and not variables(kernel.block_dim) and kernel.block_dim == cores
    return fills_chip and not _READS_CORE_INDEX.search(code)
