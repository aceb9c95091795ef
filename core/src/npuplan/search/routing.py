"""From an operator's labels to its paradigms. Only a registered paradigm is in the table."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from npuplan.errors import UnsupportedError
from npuplan.ir.graph import Graph
from npuplan.ir.kernel import Update
from npuplan.plugins.blame import Blame
from npuplan.plugins.registry import Registry
from npuplan.search.paradigm import Paradigm, Problem

if TYPE_CHECKING:
    from npuplan.search.operator import Operator

GENERAL = "Elementwise"
_NEAR = 0.75  # difflib's ratio from which a label is taken for a misspelling: two or three letters of ten


def route(operator: Operator, graph: Graph, registry: Registry) -> list[Paradigm]:
    """A combined paradigm alone if its labels and the formula match; else each label's own, or the general method."""
    labels = operator.labels
    if len(labels) > 2:
        for paradigm in registry.combined_paradigms():
            if paradigm.combines <= labels and _normalise(paradigm, operator, graph, registry):
                return [paradigm]
    names = (label if registry.has(f"paradigm.{label}") else GENERAL for label in sorted(labels))
    return [paradigm for paradigm in map(registry.paradigm, dict.fromkeys(names)) if not paradigm.combines]


def near_misses(operator: Operator, registry: Registry) -> tuple[str, ...]:
    """A sentence on each label that gets the general method, although it is almost the name of a paradigm."""
    unregistered = [label for label in sorted(operator.labels) if not registry.has(f"paradigm.{label}")]
    if operator.paradigm or not unregistered:
        return ()
    names = {name.lower(): name for name in registry.names("paradigm")}
    return tuple(
        f"the label {label} is no paradigm, so it gets the general method; did you mean {names[near]}?"
        for label in unregistered
        for near in difflib.get_close_matches(label.lower(), names, n=1, cutoff=_NEAR)
    )


def _normalise(paradigm: Paradigm, operator: Operator, graph: Graph, registry: Registry) -> Problem | None:
    with Blame(registry, "the normalise function of", paradigm, operator):
        problem = paradigm.normalise(graph)
        return None if problem is None else Problem(*problem)


def _for_updates(paradigm: Paradigm, operator: Operator, graph: Graph) -> Paradigm:
    updates = operator.updates(graph)
    is_own = paradigm is operator.paradigm
    if not (updates or is_own):  # its own kernels may declare an update that its spec does not
        return paradigm
    from npuplan.search.in_place import in_place  # on first use, to keep start-up short

    return in_place(paradigm, tuple(map(Update._make, updates.items())), is_own)


def _then_general(paradigms: Sequence[Paradigm], registry: Registry) -> Iterator[Paradigm]:
    """The general method comes last, so that an operator keeps working when one of its labels gains a paradigm."""
    yield from paradigms
    if registry.has(f"paradigm.{GENERAL}") and all(paradigm.name != GENERAL for paradigm in paradigms):
        yield registry.paradigm(GENERAL)


def choose(operator: Operator, graph: Graph, registry: Registry) -> tuple[Paradigm, Problem]:
    """The paradigm that schedules `graph`: the operator's own kernels, or the first on its route that can."""
    paradigms = [operator.paradigm] if operator.paradigm else route(operator, graph, registry)
    for paradigm in paradigms if operator.paradigm else _then_general(paradigms, registry):
        problem = _normalise(paradigm, operator, graph, registry)
        if problem is not None:
            return _for_updates(paradigm, operator, graph), problem
    steps = ", ".join(sorted({step.kind for step in graph.steps} - {"input", "const"}))
    tried = ", ".join(paradigm.name for paradigm in paradigms)
    fix = " ".join(near_misses(operator, registry)) or "split it, or check its labels"
    raise UnsupportedError(f"no schedule of {tried} computes {operator.name} ({steps}); {fix}")
