"""From an operator's labels to its paradigms. Only a registered paradigm is in the table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuplan.errors import UnsupportedError
from npuplan.graph import Graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.registry import Registry

if TYPE_CHECKING:
    from npuplan.operator import Operator

GENERAL = "Elementwise"


def route(operator: Operator, graph: Graph, registry: Registry) -> list[Paradigm]:
    """A combined paradigm alone if its labels and the formula match; else each label's own, or the general method."""
    labels = operator.labels
    if len(labels) > 2:
        for paradigm in map(registry.paradigm, registry.names("paradigm")):
            if paradigm.combines and paradigm.combines <= labels and paradigm.normalise(graph):
                return [paradigm]
    names = (label if registry.has(f"paradigm.{label}") else GENERAL for label in sorted(labels))
    return [paradigm for paradigm in map(registry.paradigm, dict.fromkeys(names)) if not paradigm.combines]


def choose(operator: Operator, graph: Graph, registry: Registry) -> tuple[Paradigm, Problem]:
    """The paradigm that schedules `graph`: the operator's own kernels, or the first on its route that can."""
    paradigms = [operator.paradigm] if operator.paradigm else route(operator, graph, registry)
    for paradigm in paradigms:
        problem = paradigm.normalise(graph)
        if problem is not None:
            return paradigm, problem
    steps = ", ".join(sorted({step.kind for step in graph.steps} - {"input", "const"}))
    tried = ", ".join(paradigm.name for paradigm in paradigms)
    raise UnsupportedError(f"no schedule of {tried} computes {operator.name} ({steps}); split it, or check its labels")
