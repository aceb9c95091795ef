"""From an operator's labels to its paradigms. Only a registered paradigm is in the table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from npuplan.errors import InputError, UnsupportedError, unknown
from npuplan.graph import Graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.registry import Registry, default_registry
from npuplan.tensor import as_tensor

if TYPE_CHECKING:
    from npuplan.operator import Operator
    from npuplan.target import Target

GENERAL = "Elementwise"
LANGUAGES = ("ascendc", "dsl")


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


def describe(operator: Operator, target: Target | None, language: str | None) -> dict[str, Any]:
    """The route of an operator's first example, with what is missing to choose an adapter, and what is assumed."""
    language = language and language.lower()
    if language is not None and language not in LANGUAGES:
        raise InputError(unknown("language", language, LANGUAGES))
    example = operator.spec["examples"][0]
    graph = operator.graph([*map(as_tensor, example["inputs"])], operator.attributes(example.get("attrs", {})))
    paradigms = route(operator, graph, target.registry if target else default_registry())
    missing = ["language (--language ascendc or dsl); there is no default"] * (language is None)
    missing += ["platform (--soc NAME)"] * (target is None)
    steps, unverified = [], [each for paradigm in paradigms for each in paradigm.unverified]
    for paradigm in paradigms:
        adapter = language if language in paradigm.adapters else None
        steps.append({"paradigm": "general method" if paradigm.general else paradigm.name, "adapter": adapter})
        if language and not adapter:
            unverified.append(f"{steps[-1]['paradigm']} has no {language} adapter: only the algorithm and budget hold")
    soc = target.soc if target else None
    budget = soc and {"vector_cores": soc.vector_cores, "cube_cores": soc.cube_cores, **soc.memories}
    found = {"labels": sorted(operator.labels), "language": language, "route": steps, "missing": missing}
    return {**found, "budget": budget, "unverified": list(dict.fromkeys(unverified))}
