"""Steps that read only broadcast operands. They are computed once for each of their own values, and then spread."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from npuplan import dtypes, primitives
from npuplan.hardware import Arch
from npuplan_ascendc.lowering import needed
from npuplan_ascendc.paradigms.pointwise.shape_class import Pattern, ShapeClass, Source
from npuplan_ascendc.paradigms.pointwise.spread import can_fill


class Group(NamedTuple):
    """Steps that are broadcast alike. They read `inputs` of the same pattern, and any single values."""

    varies: Pattern
    inputs: tuple[Source, ...]
    results: Mapping[int, str]  # each step that later ones read, and the dtype in which it is spread


class Operands(NamedTuple):
    """Where the steps that run on whole tiles get their operands. With nothing to hoist, every source is `direct`."""

    direct: tuple[Source, ...]  # loaded and spread as they are
    groups: tuple[Group, ...] = ()
    single_inputs: tuple[Source, ...] = ()  # one-element inputs, used as they are
    single_group: Group | None = None  # what is computed from one-element inputs alone


def operands(shape_class: ShapeClass, arch: Arch, repeats: Callable[[Pattern], bool]) -> Operands:
    """`repeats` says whether the schedule would compute a value of that pattern many times over."""
    steps = shape_class.steps
    sources = {source.step: source for source in shape_class.sources}
    patterns = _patterns(shape_class, sources)

    def is_single(step: int) -> bool:
        return step in patterns and not any(patterns[step])

    def is_hoisted(step: int) -> bool:
        if step not in patterns or not (is_single(step) or repeats(patterns[step])):
            return False
        # A cast alone costs less than a buffer for its result.
        kinds = {steps[i].kind for i in needed(steps, [step], sources) if i not in sources}
        work = kinds - {"cast", "broadcast_to", *primitives.CONSTANTS}
        return bool(work) and can_fill(arch, steps[step].dtype)

    def frontier(roots: Iterable[int], stops: Callable[[int], bool]) -> list[int]:
        """The sources and the steps that `stops` at, on the way back from `roots`."""
        ends = {i for i in range(len(steps)) if i in sources or stops(i)}
        return [i for i in needed(steps, roots, ends) if i in ends]

    def group(results: list[int], reads: list[int]) -> Group:
        held = {i: _spread_as(steps[i].dtype) for i in results}
        return Group(patterns[results[0]], tuple(sources[i] for i in reads), held)

    read = frontier(shape_class.results, is_hoisted)
    if all(i in sources for i in read):
        return Operands(shape_class.sources)
    singles = set(filter(is_single, read))
    groups = []
    hoisted = [i for i in read if i not in sources and i not in singles]
    for pattern in dict.fromkeys(patterns[i] for i in hoisted):
        results = [i for i in hoisted if patterns[i] == pattern]
        reads = frontier(results, lambda i: is_single(i) and is_hoisted(i))
        singles.update(filter(is_single, reads))
        groups.append(group(results, [i for i in reads if not is_single(i)]))
    computed = sorted(singles - sources.keys())
    return Operands(
        direct=tuple(sources[i] for i in read if i in sources and i not in singles),
        groups=tuple(groups),
        single_inputs=tuple(source for source in shape_class.sources if source.step in singles),
        single_group=group(computed, frontier(computed, lambda _: False)) if computed else None,
    )


def _patterns(shape_class: ShapeClass, sources: Mapping[int, Source]) -> dict[int, Pattern]:
    """The pattern of each step whose operands, apart from single values, all have the same one."""
    single = (False,) * shape_class.rank
    patterns: dict[int, Pattern] = {}
    for i in needed(shape_class.steps, shape_class.results, sources):
        step = shape_class.steps[i]
        if i in sources:
            patterns[i] = sources[i].varies
        elif step.kind != "fill" and all(each in patterns for each in step.inputs):
            varying = {patterns[each] for each in step.inputs} - {single}
            if len(varying) <= 1:
                patterns[i] = varying.pop() if varying else single
    return patterns


def _spread_as(dtype: str) -> str:
    """A chain's 16-bit floats are not rounded on the way, and most chips cannot spread bytes."""
    if dtype in primitives.NARROW_FLOATS:
        return "float32"
    return "float16" if dtypes.size(dtype) == 1 and primitives.is_whole(dtype) else dtype
