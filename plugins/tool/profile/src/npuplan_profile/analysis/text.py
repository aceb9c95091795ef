"""An analysis as tables for a terminal: where the time goes, what to do, and then the kernels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from npuplan.cli.options import printable, table_text

if TYPE_CHECKING:
    from npuplan_profile.advice import Advice
    from npuplan_profile.analysis.findings import Analysis, Finding
    from npuplan_profile.records.timeline import Span

DEFAULT_TOP = 10  # rows of each table
# Characters of a cell; our own choices.
_NAME_WIDTH = 32
_INPUTS_WIDTH = 44
_REASON_WIDTH = 100


def analysis_text(analysis: Analysis, top: int = DEFAULT_TOP) -> str:
    """The totals, and up to `top` rows of each table."""
    planned = [finding for finding in analysis.kernels if finding.stock_us is not None]
    unplanned = [finding for finding in analysis.kernels if finding.stock_us is None]
    sections = [
        _summary(analysis),
        _by_type(analysis, top),
        _set_apart(analysis.set_apart, top),
        _other_chips(analysis),
        _changes([each for each in analysis.advice if each.saving_us], top),
        _conversions([each for each in analysis.advice if not each.saving_us], top),
        _kernels("Planned, by what a better tiling saves (us per call; total and saving: all calls)", planned, top),
        _assumed_lengths(planned, top),
        _kernels("Without a plan, by measured time (us per call; total: all calls)", unplanned, top),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _summary(analysis: Analysis) -> list[str]:
    spent = {
        "compute": analysis.compute_us,
        "communication": analysis.communication_us,
        "AI CPU": analysis.ai_cpu_us,
        "other": analysis.other_us,
        "outliers": analysis.outlier_us,
    }
    lines = [_wall_time(analysis.timeline)] if analysis.timeline else []
    total = f"{analysis.rows:,} rows, {_us(analysis.total_us)} us"
    lines.append(total if _wall_time_has_parts(analysis) else f"{total}: {_parts(spent)}")
    cores = {"vector": analysis.vector_cores, "cube": analysis.cube_cores}
    seen = [f"{count} {kind} cores" for kind, count in cores.items() if count]
    if analysis.clock_mhz:
        seen.append(f"{analysis.clock_mhz:g} MHz")
    if seen:
        lines.append(f"Observed: {', '.join(seen)}")
    if analysis.target:
        lines.append(_planned_share(analysis))
        lines.append(_savings(analysis))
    return lines + [f"Note: {printable(note)}" for note in analysis.notes]


def _savings(analysis: Analysis) -> str:
    advice_us = _us(analysis.advice_saving_us)
    if not analysis.modelled_share:
        return f"No tilings were compared; changes to the model could save {advice_us} us"
    return f"Better tilings could save {_us(analysis.saving_us)} us, and changes to the model {advice_us} us"


def _wall_time_has_parts(analysis: Analysis) -> bool:
    """Whether the parts of the wall time are also those of the total, as when nothing overlaps."""
    timeline = analysis.timeline
    if timeline is None or analysis.ai_cpu_us or analysis.other_us:
        return False
    return _us(timeline.wall_us - timeline.idle_us) == _us(analysis.total_us)


def _wall_time(timeline: Span) -> str:
    spent = {
        "computing": timeline.computing_us,
        "exposed communication": timeline.exposed_communication_us,
        "idle": timeline.idle_us,
        "outliers": timeline.outlier_us,
    }
    return f"Wall time {_us(timeline.wall_us)} us: {_parts(spent)}"


def _parts(spent: Mapping[str, float]) -> str:
    total_us = sum(spent.values())
    return ", ".join(f"{kind} {_us(time)} ({time / total_us:.0%})" for kind, time in spent.items() if time)


def _planned_share(analysis: Analysis) -> str:
    line = f"Planned {analysis.modelled_share:.0%} of compute time on {analysis.soc or 'this chip'}"
    if analysis.inferred_share:
        line += f", {analysis.inferred_share:.0%} with inferred lengths"
    if analysis.prediction_error is not None:
        which = "other predictions" if analysis.inferred_share else "predictions"
        line += f"; the {which} are {analysis.prediction_error:.0%} off, weighted by time"
    return line


def _by_type(analysis: Analysis, top: int) -> list[str]:
    types = analysis.by_type()
    if not types:
        return []
    header = ["kernel", "share", "measured", *(on.soc for on in analysis.projections)]
    rows = []
    for name, times, how in types[:top]:
        row = [name[:_NAME_WIDTH], f"{times[0] / (analysis.compute_us or 1):.0%}", *map(_us, times)]
        rows.append([*row, how] if analysis.projections else row)
    table = table_text([*header, "how"] if analysis.projections else header, rows)
    return ["Where the compute time goes (us, all calls)", table, *_rest([times[0] for _, times, _ in types[top:]])]


def _set_apart(findings: Sequence[Finding], top: int) -> list[str]:
    if not findings:
        return []
    calls = Counter[tuple[str, str]]()
    times: dict[tuple[str, str], float] = {}
    for finding in findings:
        calls[finding.kind, finding.type] += finding.calls
        times[finding.kind, finding.type] = times.get((finding.kind, finding.type), 0) + finding.total_us
    longest_first = sorted(times, key=times.__getitem__, reverse=True)
    rows = [(name[:_NAME_WIDTH], kind, calls[kind, name], _us(times[kind, name])) for kind, name in longest_first]
    table = table_text(("kernel", "kind", "calls", "total"), rows[:top])
    return ["Set apart (us, all calls)", table, *_rest([times[key] for key in longest_first[top:]])]


def _other_chips(analysis: Analysis) -> list[str]:
    if not analysis.projections:
        return []
    times = analysis.by_chip()
    rows = [[analysis.soc or "this chip", *(_us(each[0]) for each in times.values()), "", "", "", ""]]
    for place, on in enumerate(analysis.projections, 1):
        cells = [f"{_us(each[place])} ({each[place] / (each[0] or 1):.2f}x)" for each in times.values()]
        shares = [f"{share:.0%}" for share in (on.planned_share, on.scaled_share, on.unscaled_share)]
        rows.append([on.soc, *cells, *shares, on.calibration])
    return [
        "On other chips (us; under 1x is faster; only compute changes)",
        table_text(("SoC", *times, "planned", "scaled by bound", "not scaled", "calibration"), rows),
    ]


def _changes(advice: Sequence[Advice], top: int) -> list[str]:
    """Not a table, as a command must stay whole."""
    if not advice:
        return []
    lines = ["What to change in the model (us, all calls)"]
    for number, each in enumerate(advice[:top], 1):
        calls = "1 call" if each.calls == 1 else f"{each.calls:,} calls"
        lines.append(f"{number}. Save {_us(each.saving_us)} of {_us(each.total_us)} in {calls}: {each.action}")
        if each.command:
            lines.append(f"   {each.command}")
        if each.assumed:
            lines.append(f"   Assumed: {'; '.join(each.assumed)}")
    if advice[top:]:
        rest_us = sum(each.saving_us or 0 for each in advice[top:])
        lines.append(f"... and {len(advice[top:])} more, which save {_us(rest_us)} us; raise --top")
    return list(map(printable, lines))


def _conversions(advice: Sequence[Advice], top: int) -> list[str]:
    if not advice:
        return []
    rows = [
        (" ".join(each.kernels)[:_NAME_WIDTH], each.calls, _us(each.total_us), each.action) for each in advice[:top]
    ]
    table = table_text(("kernel", "calls", "total", "what to look for"), rows)
    rest = _rest([each.total_us for each in advice[top:]])
    return ["Conversions, copies and repeated work that may be avoidable (us, all calls)", table, *rest]


def _assumed_lengths(planned: Sequence[Finding], top: int) -> list[str]:
    assumed = [finding for finding in planned if finding.lengths]
    if not assumed:
        return []
    rows = [
        (finding.type[:_NAME_WIDTH], _clip(" ".join(finding.inputs), _INPUTS_WIDTH), finding.lengths_text)
        for finding in assumed[:top]
    ]
    table = table_text(("kernel", "inputs", "assumed"), rows)
    rest = _rest([finding.total_us for finding in assumed[top:]])
    return ["Assumed lengths, which count as no saving", table, *rest]


def _kernels(title: str, findings: Sequence[Finding], top: int) -> list[str]:
    if not findings:
        return []
    rows = [_columns(finding) for finding in findings[:top]]
    table = table_text(list(rows[0]), [list(row.values()) for row in rows])
    return [title, table, *_rest([finding.total_us for finding in findings[top:]])]


def _rest(totals_us: Sequence[float]) -> list[str]:
    return [f"... and {len(totals_us)} more, {_us(sum(totals_us))} us; raise --top"] if totals_us else []


def _columns(finding: Finding) -> dict[str, object]:
    columns: dict[str, object] = {
        "kernel": (finding.type or finding.name)[:_NAME_WIDTH],
        "inputs": _clip(" ".join(finding.inputs), _INPUTS_WIDTH),
        "calls": finding.calls,
        "total": _us(finding.total_us),
        "measured": _us(finding.measured_us),
    }
    if finding.stock_us is None:
        why = {"why": _clip(finding.reason, _REASON_WIDTH)} if finding.reason else {}
        return columns | {"bound": finding.bound, **why}
    return columns | {
        "stock": _us(finding.stock_us),
        "(overhead)": _us(finding.overhead_us),
        "best": _us(finding.best_us),
        "headroom": f"{finding.headroom:.0%}",
        "saving": _us(finding.saving_us),
        "bound": finding.bound,
        "calibration": finding.calibration,
    }


def _clip(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _us(time: float | None) -> str | None:
    if time is None:
        return None
    return f"{time:,.1f}" if time < 1000 else f"{time:,.0f}"
