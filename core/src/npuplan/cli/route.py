"""An operator's route through the paradigms, for one language and chip."""

from typing import Any

from npuplan.api import plan
from npuplan.errors import InputError, UnsupportedError, unknown
from npuplan.plugins.registry import default_registry
from npuplan.search.operator import Operator
from npuplan.search.routing import near_misses, route
from npuplan.target.resolve import Target

LANGUAGES = ("ascendc", "dsl")


def describe(operator: Operator, target: Target | None, language: str | None) -> dict[str, Any]:
    """The route of an operator's first example, with what is missing to choose an adapter, and what is assumed."""
    language = language and language.lower()
    if language is not None and language not in LANGUAGES:
        raise InputError(unknown("language", language, LANGUAGES))
    example = operator.spec["examples"][0]
    registry = target.registry if target else default_registry()
    called, tensors = operator.called_with(example["inputs"])
    graph = called.graph(tensors, operator.attributes(example.get("attrs", {})), registry)
    paradigms = route(operator, graph, registry)
    missing = []
    if language is None:
        missing.append("language (--language ascendc or dsl); there is no default")
    if target is None:
        missing.append("platform (--soc NAME)")
    steps = []
    unverified = [each for paradigm in paradigms for each in paradigm.unverified]
    for paradigm in paradigms:
        adapter = language if language in paradigm.adapters else None
        steps.append({"paradigm": "general method" if paradigm.general else paradigm.name, "adapter": adapter})
        if language and not adapter:
            unverified.append(f"{steps[-1]['paradigm']} has no {language} adapter: only the algorithm and budget hold")
    if operator.paradigm:
        unverified += operator.paradigm.unverified
    if target:
        try:
            calibration = plan(operator, **example, target=target, needs_time=False).calibration
            unverified.append(
                f"no kernel of npuplan's has run on a chip, and its timing calibration here is '{calibration}'"
            )
        except UnsupportedError as error:
            missing.append(f"a capability of this chip: {error}")
    soc = target.soc if target else None
    budget = soc and {"vector_cores": soc.vector_cores, "cube_cores": soc.cube_cores, **soc.memories}
    found = {"labels": sorted(operator.labels), "language": language, "route": steps, "missing": missing}
    if notes := near_misses(operator, registry):
        found["notes"] = list(notes)
    return {**found, "budget": budget, "unverified": list(dict.fromkeys(unverified))}
