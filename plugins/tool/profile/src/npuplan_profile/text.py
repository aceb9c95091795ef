"""An analysis as tables for a terminal, and as CSV."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields

from npuplan.cli.options import csv_text, table_text
from npuplan_profile.analysis import Analysis, Finding


def analysis_csv(analysis: Analysis) -> str:
    """One row for each kernel, those set apart included."""

    def cell(value: object) -> object:
        if isinstance(value, Mapping):
            return json.dumps(value)
        return " ".join(value) if isinstance(value, list) else value

    rows = (map(cell, finding.to_json().values()) for finding in (*analysis.kernels, *analysis.set_apart))
    return csv_text([each.name for each in fields(Finding)], rows)


def analysis_text(analysis: Analysis, top: int = 20) -> str:
    """The totals, then up to `top` planned kernels and as many without a plan."""
    a = analysis
    spent = {"compute": a.compute_us, "communication": a.communication_us, "AI CPU": a.ai_cpu_us, "other": a.other_us}
    seen = [f"{n} {kind} cores" for n, kind in ((a.vector_cores, "vector"), (a.cube_cores, "cube")) if n]
    seen += [f"{a.clock_mhz:g} MHz"] if a.clock_mhz else []
    parts = ", ".join(f"{kind} {_us(time)}" for kind, time in spent.items() if time)
    lines = [f"{a.rows:,} rows, {_us(a.total_us)} us: {parts}", f"Observed: {', '.join(seen) or 'no cores or clock'}"]
    planned = [f for f in a.kernels if f.stock_us is not None]
    if planned or a.soc:
        lines.append(
            f"Planned {a.modelled_share:.0%} of compute time on {a.soc or 'this chip'}; "
            f"better tilings could save {_us(a.saving_us)} us"
        )
    if a.projected_compute_us is not None:
        scaled = sum(f.total_us for f in a.kernels if f.projection != "planned") / (a.compute_us or 1)
        lines.append(
            f"On {a.on}: compute {_us(a.projected_compute_us)} us, {a.projected_compute_us / (a.compute_us or 1):.2f}x "
            f"the time; {scaled:.0%} of it has no plan and is scaled by its bound. Other rows are not projected"
        )
    lines += [f"Note: {note}" for note in a.notes]
    lines += _section(
        "Planned, by the time that could be saved (us; measured, stock and best are per call)", planned, a, top
    )
    lines += _section("Without a plan, by measured time (us)", [f for f in a.kernels if f.stock_us is None], a, top)
    if a.set_apart:
        calls, times = Counter[tuple[str, str]](), dict[tuple[str, str], float]()
        for f in a.set_apart:
            calls[f.kind, f.type] += f.calls
            times[f.kind, f.type] = times.get((f.kind, f.type), 0) + f.total_us
        rows = [(key[1][:40], key[0], calls[key], _us(times[key])) for key in sorted(times, key=lambda k: -times[k])]
        lines += ["", "Set apart (us)", table_text(("kernel", "kind", "calls", "total"), rows[:top])]
    return "\n".join(lines)


def _section(title: str, findings: Sequence[Finding], analysis: Analysis, top: int) -> list[str]:
    if not findings:
        return []
    rows = [_columns(finding, analysis) for finding in findings[:top]]
    lines = ["", title, table_text(list(rows[0]), [list(row.values()) for row in rows])]
    if rest := findings[top:]:
        lines.append(f"... and {len(rest)} more, {_us(sum(f.total_us for f in rest))} us; raise --top, or use --csv")
    return lines


def _columns(f: Finding, analysis: Analysis) -> dict[str, object]:
    inputs = " ".join(f.inputs)
    columns: dict[str, object] = {"kernel": (f.type or f.name)[:32], "inputs": _clip(inputs, 56), "calls": f.calls}
    columns |= {"total": _us(f.total_us), "measured": _us(f.measured_us)}
    if f.stock_us is not None:
        columns |= {"stock": _us(f.stock_us), "(overhead)": _us(f.overhead_us), "best": _us(f.best_us)}
        columns |= {"headroom": f"{f.headroom:.0%}", "saving": _us(f.saving_us)}
    columns["bound"] = f.bound
    if analysis.on:
        columns |= {"projected": _us(f.projected_us), "how": _clip(f.projection or "", 60)}
    if f.stock_us is not None:
        columns["assumed"] = ", ".join(f.assumed)
    elif f.reason:
        columns["why"] = _clip(f.reason, 100)
    return columns


def _clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _us(time: float | None) -> str | None:
    return None if time is None else f"{time:,.{int(time < 1000)}f}"
