"""The cells of the row that the stand-alone program prints for `npuplan calibrate`, as C++ strings."""

from __future__ import annotations

import json
from dataclasses import dataclass

from npuplan.operator import HAND_WRITTEN
from npuplan_codegen.design import Design
from npuplan_codegen.interface import string_literal


@dataclass(frozen=True)
class Row:
    """Each field is C++. `attrs` reads `call`, and the `tilings` read `launch`."""

    op: str
    expr: str
    prefixes: tuple[str, ...]  # of each input: its name in a formula, and the absent inputs before it
    attrs: str
    tilings: dict[int, str]  # by tiling key


def row_of(design: Design, expr: str | None) -> Row | None:
    """None for a Python function or a hand-written kernel, which a table cannot name."""
    job = design.shapes.job
    if expr is None and (job.operator.spec.get("fused") or job.paradigm.name == HAND_WRITTEN):
        return None
    return Row(
        op=string_literal(job.operator.name),
        expr=string_literal(" ".join((expr or "").split())),
        prefixes=tuple(map(string_literal, _prefixes(design, expr))),
        attrs=_attrs(design),
        tilings=_tilings(design),
    )


def _prefixes(design: Design, expr: str | None) -> list[str]:
    operator = design.shapes.job.operator
    if expr is not None:
        return [f"{spec['name']}=" for spec in operator.spec["inputs"]]
    prefixes = []
    gaps = ""
    for each in operator.with_gaps(design.interface.inputs):
        if each is None:
            gaps += "- "
        else:
            prefixes.append(gaps)
            gaps = ""
    return prefixes


def _attrs(design: Design) -> str:
    values = design.shapes.job.attrs
    members = {}
    for each in design.interface.attributes:
        members[each.given] = f"Number(call.{each.member})" if each.run_time else _json(values[each.given])
    return _object(members)


def _tilings(design: Design) -> dict[int, str]:
    tilings = {}
    for variant in design.variants:
        for schedule in variant.solution.schedules:
            members = {"schedule": _json(schedule.kernel.name)}
            for knob in schedule.kernel.knobs:
                if knob.name in schedule.fields:
                    members[knob.name] = f"Number(launch.data.{schedule.fields[knob.name].name})"
                else:
                    members[knob.name] = _json(int(variant.solution.plan.tiling[knob.name]))
            tilings[schedule.key] = _object(members)
    return tilings


def _json(value: object) -> str:
    return string_literal(json.dumps(value))


def _object(members: dict[str, str]) -> str:
    pairs = ", ".join(f"{{{string_literal(name)}, {value}}}" for name, value in members.items())
    return f"JsonObject({{{pairs}}})"
