"""What each kind of page says. The templates escape every text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jinja2

import npuplan
from npuplan import InputError, Plan
from npuplan_report import charts
from npuplan_report.timeline import timeline

MAX_TABLE_ROWS = 2000
_CHART_ROWS, _CHART_CHIPS = 30, 8


@dataclass(frozen=True)
class Part:
    title: str
    note: str = ""
    svg: str | None = None
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


Page = tuple[str, dict[str, object], list[Part]]  # its title, key figures and parts


def _time(us: float | None) -> str | None:
    return None if us is None else f"{us:,.2f} us"


def _words(mapping: Any) -> str:
    return " ".join(f"{name}={str(value).lower()}" for name, value in (mapping or {}).items())


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> Part:
    cut = f"The first {MAX_TABLE_ROWS:,} of {len(rows):,} rows; --csv writes them all." * (len(rows) > MAX_TABLE_ROWS)
    return Part(title, cut, header=header, rows=rows[:MAX_TABLE_ROWS])


def _plan(plan: Plan) -> Page:
    line = timeline(plan)
    figures: dict[str, object] = {
        "Predicted stock time" if plan.stock else "Predicted time": _time(plan.time_us) or f"{plan.cycles:,.0f} cycles",
        "80% band": plan.band_us and f"{plan.band_us[0]:,.2f} to {plan.band_us[1]:,.2f} us",
        "Bound": plan.bound,
        "Block dim": plan.block_dim,
        "Calibration": plan.calibration,
        "L2 at the start": plan.cache,
        "Tiling": _words({"schedule": plan.schedule, **plan.tiling}),
    }
    shared = f" Copies take {line.stretch:.1f} times as long as alone, as the cores share the memory." * (
        line.stretch > 1.05
    )
    bound = plan.job.target.registry.tool("explain").explain_bound(plan.bound)
    parts = [
        Part("Pipe timeline", f"Block 0. Bound by {plan.bound}: {bound}.{shared}", charts.pipes(plan, line)),
        Part("Roofline", "The roof is the chip's nominal bandwidth and peak rate.", charts.roofline(plan)),
        Part("Buffer map", "One box for each copy of each buffer, with its bytes.", charts.buffers(plan)),
        Part(
            "Time across the tiling space",
            "Each dot is a candidate of this schedule; the star is this plan.",
            charts.tilings(plan),
        ),
    ]
    return f"{plan.op} {' '.join(map(str, plan.inputs))} on {plan.soc or plan.npu_arch}", figures, parts


def _analysis(analysis: Any) -> Page:
    kernels = analysis.kernels
    figures: dict[str, object] = {
        "Total time": f"{analysis.total_us / 1e3:,.2f} ms",
        "Compute": f"{analysis.compute_us / 1e3:,.2f} ms",
        "Planned share of compute": f"{analysis.modelled_share:.0%}",
        "Could be saved": f"{analysis.saving_us / 1e3:,.2f} ms",
        f"Compute on {analysis.on}": analysis.on and f"{analysis.projected_compute_us / 1e3:,.2f} ms",
        "Rows": f"{analysis.rows:,}",
    }
    longest = sorted(kernels, key=lambda each: -each.total_us)[: _CHART_ROWS // 2]
    header = [
        "Kernel",
        "Inputs",
        "Calls",
        "Measured",
        "Stock",
        "Best",
        "Bound",
        "Saving",
        "Assumed, or why it has no plan",
    ]
    rows = [
        [
            k.type,
            " ".join(k.inputs),
            k.calls,
            *map(_time, (k.measured_us, k.stock_us, k.best_us)),
            k.bound,
            _time(k.saving_us),
            k.reason or "; ".join(k.assumed),
            *[_time(k.projected_us)] * bool(analysis.on),
        ]
        for k in kernels
    ]
    parts = [
        Part(
            "Where the time goes",
            " ".join(analysis.notes),
            charts.spending([(" ".join([k.type, *k.inputs]), k.total_us, k.saving_us or 0) for k in longest]),
        ),
        Part(
            "Measured against predicted",
            "One dot for each planned kernel, against its stock prediction.",
            charts.against([(k.measured_us, k.stock_us) for k in kernels if k.stock_us and k.measured_us]),
        ),
        _table(
            "Kernels, by the time that could be saved", header + [f"Total on {analysis.on}"] * bool(analysis.on), rows
        ),
        _table(
            "Set apart",
            ["Kernel", "Kind", "Calls", "Total"],
            [[k.type, k.kind, k.calls, _time(k.total_us)] for k in analysis.set_apart],
        ),
    ]
    if analysis.soc and kernels and kernels[0].op:
        first = kernels[0]
        plan = npuplan.plan(first.op, first.inputs, analysis.soc, attrs=first.attrs, cache="warm")
        title, _, more = _plan(plan)
        parts += [
            Part(f"{part.title}: the best plan of the first kernel", f"{title}. {part.note}", part.svg) for part in more
        ]
    return f"{analysis.profile} on {analysis.soc or 'an unnamed SoC'}", figures, parts


def _sweep(sweep: Any) -> Page:
    def case(row: Any) -> str:
        return f"{row.op} {row.inputs} {row.attrs if isinstance(row.attrs, str) else _words(row.attrs)}".strip()

    timed = [row for row in sweep.rows if row.time_us]
    cases = list(dict.fromkeys(map(case, timed)))
    drawn = cases[:: max(-(-len(cases) // _CHART_ROWS), 1)]
    series: dict[str, dict[str, float]] = {}
    for row in timed:
        if case(row) in drawn:
            series.setdefault(str(row.soc), {})[case(row)] = row.time_us
    fastest = sorted(series, key=lambda soc: (-len(series[soc]), sum(series[soc].values())))
    chips = fastest[:: max(-(-len(fastest) // _CHART_CHIPS), 1)]
    note = f"{len(drawn)} of {len(cases):,} cases and {len(chips)} of {len(fastest)} SoCs, evenly spaced."
    bounds = Counter(row.bound for row in sweep.rows if row.bound).most_common(3)
    figures: dict[str, object] = {
        "Rows": f"{len(sweep.rows):,}",
        "With no plan": f"{sum(row.error is not None for row in sweep.rows):,}",
        "Commonest bounds": ", ".join(f"{bound} ({count:,})" for bound, count in bounds),
    }
    rows = [
        [
            case(row),
            row.soc,
            _time(row.time_us),
            _time(row.measured_us),
            row.bound,
            row.calibration,
            row.error or _words(row.tiling),
        ]
        for row in sweep.rows
    ]
    parts = [
        Part(
            "Time by case and SoC",
            note * (len(drawn) < len(cases) or len(chips) < len(fastest)),
            charts.across_chips({soc: series[soc] for soc in chips}, drawn),
        ),
        Part(
            "Measured against predicted",
            "",
            charts.against([(r.measured_us, r.time_us) for r in timed if r.measured_us]),
        ),
        _table(
            "Rows",
            ["Case", "SoC", "Predicted", "Measured", "Bound", "Calibration", "Tiling, or why there is none"],
            rows,
        ),
    ]
    return f"A sweep of {'stock kernels' if sweep.stock else 'best tilings'}", figures, parts


def render(template: str, subject: Any) -> str:
    if not isinstance(subject, Plan) and not hasattr(subject, "rows"):
        raise InputError(f"a report is made from a plan, an analysis or a sweep, not from {type(subject).__name__}")
    with charts.style():
        page = _plan if isinstance(subject, Plan) else _analysis if hasattr(subject, "modelled_share") else _sweep
        title, figures, parts = page(subject)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(title=title, figures=figures, parts=parts)
