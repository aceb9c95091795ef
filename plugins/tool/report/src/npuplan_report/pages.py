"""What each kind of page says. The templates escape every text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jinja2

import npuplan
from npuplan import InputError, Plan
from npuplan.configs import pairs_text
from npuplan.planning import SplitPlan, explain_bound, gain_text, time_text
from npuplan.tensor import tensor_text
from npuplan.timing import Timing
from npuplan_report import charts

# Our own choices, which keep a page small and its charts legible.
_DRAWN_LAUNCHES = 4
MAX_TABLE_ROWS = 2000
_CHART_ROWS = 30
_CHART_CHIPS = 8
_LONGEST_KERNELS = 3
_GIB = 2**30
_NOTABLE_STRETCH = 1.05  # times; a smaller slowdown of the copies would print as 1.0


@dataclass(frozen=True)
class Part:
    title: str
    note: str = ""
    svg: str | None = None
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()


class Page(NamedTuple):
    title: str
    figures: dict[str, object]
    parts: list[Part]


def _time(us: float | None) -> str | None:
    return None if us is None else f"{us:,.2f} us"


def _table(title: str, rows: Sequence[Mapping[str, object]], count: int | None = None, note: str = "") -> Part:
    """The first of `count` rows, less the columns that are empty in all of them."""
    count = count or len(rows)
    rows = rows[:MAX_TABLE_ROWS]
    if count > len(rows):
        note += f" The first {len(rows):,} of {count:,} rows; --csv writes them all."
    header = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    return Part(title, note, header=header, rows=[[row[name] for name in header] for row in rows])


def _timing_parts(timing: Timing) -> list[Part]:
    """The timeline, and what to change."""
    if timing.why_untimed:
        return [_table("Pipe timeline", [{"No timeline": timing.why_untimed}])]
    note = f"Block {timing.block}. Bound by {timing.bound}: {explain_bound(timing.bound)}."
    if timing.stretch > _NOTABLE_STRETCH:
        note += f" Copies take {timing.stretch:.1f} times as long as alone, as the cores share the memory."
    waits = [
        {
            "Line": each.source,
            "Call": each.call,
            "Holds": each.pipe,
            "Time": time_text(each.cycles, timing.clock_mhz),
            "Waits for": f"{each.for_call} {each.for_source}",
        }
        for each in timing.waits
    ]
    copies = [
        {
            "Line": each.source,
            "Copy": f"{each.call} of {each.tensor}",
            "Problem": each.problem,
            "Copies": f"{each.count:,} x {each.mean_bytes:,.0f} bytes",
            "Advice": each.advice,
        }
        for each in timing.copies
    ]
    drawing = Part("Pipe timeline", note, charts.pipes(timing))
    if not timing.cores:  # only block 0 was scheduled, of a kernel whose lines are not the user's
        return [drawing]
    cores = {
        "Working": f"{timing.cores.working} of {timing.cores.available}",
        "Mean time, of the slowest one's": f"{timing.cores.busy_share:.0%}",
    }
    return [drawing, _table("Longest waits", waits), _table("Slow copies", copies), _table("Cores", [cores])]


def _launches(timings: Sequence[Timing]) -> Page:
    """A program's launches. The longest ones are drawn."""
    if not timings:
        raise InputError("no kernel was launched, so there is nothing to report")
    first = timings[0]
    rows = [
        {
            "Launch": place,
            "Kernel": each.name,
            "Block dim": each.block_dim,
            "Time": each.why_untimed or time_text(each.cycles, each.clock_mhz),
            "Bound": each.bound,
        }
        for place, each in enumerate(timings, 1)
    ]
    timed = {place: each for place, each in enumerate(timings, 1) if not each.why_untimed}
    total = (
        time_text(sum(each.cycles for each in timings), first.clock_mhz) if len(timed) == len(timings) else "unknown"
    )
    parts = [_table("Launches", rows)]
    for place in sorted(timed, key=lambda place: -timed[place].cycles)[:_DRAWN_LAUNCHES]:
        timing = timed[place]
        parts += [replace(part, title=f"{part.title}: launch {place}, {timing.name}") for part in _timing_parts(timing)]
    names = ", ".join(list(dict.fromkeys(each.name for each in timings))[:_DRAWN_LAUNCHES])
    return Page(f"{names} on {first.soc}", {"Predicted time": total, "Launches": len(timings)}, parts)


def _plan(plan: Plan) -> Page:
    figures: dict[str, object] = {
        "Predicted stock time" if plan.stock else "Predicted time": time_text(plan.cycles, plan.clock_mhz),
        "80% band": plan.band_us and f"{plan.band_us[0]:,.2f} to {plan.band_us[1]:,.2f} us",
        "Gain over stock": gain_text(plan),
        "Bound": plan.bound,
        "Block dim": plan.block_dim,
        "Calibration": plan.calibration,
        "L2 at the start": plan.cache,
        "Tiling": pairs_text({"schedule": plan.schedule, **plan.tiling}),
    }
    parts = [
        *_timing_parts(plan.timing),
        Part("Roofline", "The roof is the chip's nominal bandwidth and peak rate.", charts.roofline(plan)),
        Part("Buffer map", "One box for each copy of each buffer, with its bytes.", charts.buffers(plan)),
        Part(
            "Time across the tiling space",
            "Each dot is a candidate of this schedule; the star is this plan.",
            charts.tilings(plan),
        ),
    ]
    return Page(_title(plan), figures, parts)


def _split_plan(plan: SplitPlan) -> Page:
    """The total, a table of the kernels, and the charts of the longest ones."""
    kernels = dict(enumerate(plan.kernels, 1))
    figures: dict[str, object] = {
        "Predicted stock time" if plan.stock else "Predicted time": time_text(plan.cycles, plan.clock_mhz),
        "80% band": plan.band_us and f"{plan.band_us[0]:,.2f} to {plan.band_us[1]:,.2f} us",
        "Kernels": len(kernels),
        "Calibration": plan.calibration,
        "L2 at the start": plan.cache,
    }
    rows = [
        {
            "Kernel": number,
            "Computes": call.formula_text,
            "Time": time_text(kernel.cycles, kernel.clock_mhz),
            "Bound": kernel.bound,
            "L2": kernel.cache,
            "Tiling": pairs_text({"schedule": kernel.schedule, **kernel.tiling}),
        }
        for (number, kernel), call in zip(kernels.items(), plan.sequence.calls, strict=True)
    ]
    parts = [_table("Kernels", rows)]
    longest = sorted(kernels, key=lambda number: -kernels[number].cycles)[:_DRAWN_LAUNCHES]
    for number in sorted(longest):
        parts += [replace(part, title=f"{part.title}: kernel {number}") for part in _plan(kernels[number]).parts]
    return Page(_title(plan), figures, parts)


def _title(plan: Plan) -> str:
    return f"{plan.op} {' '.join(map(tensor_text, plan.inputs))} on {plan.soc or plan.npu_arch}"


def _candidates(plan: Plan) -> Part:
    rows = [
        {
            "Candidate": pairs_text(each["pins"]),
            "Time": "illegal" if each["why_illegal"] else time_text(each["cycles"], plan.clock_mhz),
            "Tiling, or why it is illegal": each["why_illegal"] or pairs_text(each["tiling"]),
        }
        for each in plan.candidates
    ]
    return _table("Your candidates", rows)


def _total(us: float, measured_us: float = 0) -> str:
    text = f"{us / 1e3:,.2f} ms" if us >= 1e3 else f"{us:,.1f} us"
    return f"{text} ({us / measured_us:.2f}x)" if measured_us else text


def _projections(analysis: Any) -> list[Part]:
    totals = analysis.by_chip()
    chips = [
        {
            "SoC": on.soc,
            **{name.capitalize(): _total(each[place], each[0]) for name, each in totals.items()},
            "Planned": f"{on.planned_share:.0%}",
            "Scaled by bound": f"{on.scaled_share:.0%}",
            "Not scaled": f"{on.unscaled_share:.0%}",
            "Calibration": on.calibration,
        }
        for place, on in enumerate(analysis.projections, 1)
    ]
    names = ["Measured", *(on.soc for on in analysis.projections)]
    types = [
        {"Kernel": name, **dict(zip(names, map(_time, times), strict=True)), "How": how}
        for name, times, how in analysis.by_type()
    ]
    note = "Only compute changes: communication, idle time and the rest are as measured."
    return [_table("On other chips", chips, note=note), _table("By type of kernel", types, note="For all calls.")]


def _steps(analysis: Any) -> Part:
    spans = [("All", analysis.timeline)] if analysis.timeline else []
    spans += [(f"Step {span.step}, device {span.device or 0}", span) for span in analysis.steps]
    rows = [
        {
            "Span": name,
            "Wall time": _total(span.wall_us),
            "Computing": _total(span.computing_us),
            "Exposed communication": _total(span.exposed_communication_us),
            "Idle": _total(span.idle_us),
            "Outliers": _total(span.outlier_us) if span.outlier_us else None,
        }
        for name, span in spans
    ]
    return _table("Wall time", rows, note="Streams that overlap count once.")


def _advice(analysis: Any) -> Part:
    rows = [
        {
            "Change": each.action,
            "Kernels": ", ".join(each.kernels),
            "Calls": each.calls,
            "Total": _time(each.total_us),
            "Saving": _time(each.saving_us),
            "Command": each.command,
            "Assumed": "; ".join(each.assumed),
        }
        for each in analysis.advice
    ]
    return _table("What to change in the model", rows, note="Totals and savings are for all calls.")


def _analysis(analysis: Any) -> Page:
    kernels = analysis.kernels
    error = analysis.prediction_error
    figures: dict[str, object] = {
        "Wall time": analysis.timeline and _total(analysis.timeline.wall_us),
        "Total time": _total(analysis.total_us),
        "Compute": _total(analysis.compute_us),
        "Planned share of compute": analysis.target and f"{analysis.modelled_share:.0%}",
        "With inferred lengths": analysis.inferred_share and f"{analysis.inferred_share:.0%}",
        "Error of the predictions": None if error is None else f"{error:.0%}",
        "Better tilings could save": analysis.modelled_share and _total(analysis.saving_us),
        "Changes to the model could save": analysis.target and _total(analysis.advice_saving_us),
        "Rows": f"{analysis.rows:,}",
    }
    longest = sorted(kernels, key=lambda each: -each.total_us)[: _CHART_ROWS // 2]
    spent = [(" ".join([kernel.type, *kernel.inputs]), kernel.total_us, kernel.saving_us or 0) for kernel in longest]
    predicted = [kernel for kernel in kernels if kernel.stock_us and kernel.lengths != "inferred"]
    pairs = [(kernel.measured_us, kernel.stock_us) for kernel in predicted if kernel.measured_us]
    ranking = [
        {
            "Kernel": kernel.type,
            "Inputs": " ".join(kernel.inputs),
            "Calls": kernel.calls,
            "Measured": _time(kernel.measured_us),
            "Stock": _time(kernel.stock_us),
            "Best": _time(kernel.best_us),
            "Bound": kernel.bound,
            "Saving": _time(kernel.saving_us),
            "Assumed, or why it has no plan": kernel.reason or "; ".join(kernel.assumed),
        }
        for kernel in kernels
    ]
    apart = [
        {"Kernel": kernel.type, "Kind": kernel.kind, "Calls": kernel.calls, "Total": _time(kernel.total_us)}
        for kernel in analysis.set_apart
    ]
    parts = [
        _steps(analysis),
        Part("Where the time goes", " ".join(analysis.notes), charts.spending(spent)),
        *(_projections(analysis) if analysis.projections else ()),
        _advice(analysis),
        Part("Measured against predicted", "Each dot is a planned kernel's stock time.", charts.against(pairs)),
        _table("Kernels, by the time that could be saved", ranking, note="Only savings are for all calls."),
        _table("Set apart", apart),
    ]
    if kernels and (first := kernels[0]).op:
        best = npuplan.plan(first.op, first.inputs, attrs=first.attrs, cache=first.cache, target=analysis.target)
        title, _, more = _plan(best)
        parts += [
            Part(f"{part.title}: the best plan of the first kernel", f"{title}. {part.note}", part.svg) for part in more
        ]
    return Page(f"{analysis.profile} on {analysis.soc or 'an unnamed SoC'}", figures, parts)


def _evenly_spaced(names: list[str], most: int) -> list[str]:
    step = max(-(-len(names) // most), 1)
    return names[::step]


def _sweep(sweep: Any) -> Page:
    timed = [(row.call, row) for row in sweep.rows if row.time_us]
    cases = list(dict.fromkeys(call for call, _ in timed))
    drawn = _evenly_spaced(cases, _CHART_ROWS)
    series: dict[str, dict[str, float]] = {}
    for call, row in timed:
        if call in drawn:
            series.setdefault(str(row.soc), {})[call] = row.time_us
    fastest = sorted(series, key=lambda soc: (-len(series[soc]), sum(series[soc].values())))
    chips = _evenly_spaced(fastest, _CHART_CHIPS)
    note = ""
    if len(drawn) < len(cases) or len(chips) < len(fastest):
        note = f"{len(drawn)} of {len(cases):,} cases and {len(chips)} of {len(fastest)} SoCs, evenly spaced."
    bounds = Counter(row.bound for row in sweep.rows if row.bound).most_common(3)
    figures: dict[str, object] = {
        "Rows": f"{len(sweep.rows):,}",
        "With no plan": f"{sum(row.error is not None for row in sweep.rows):,}",
        "Commonest bounds": ", ".join(f"{bound} ({count:,})" for bound, count in bounds),
    }
    rows = [
        {name[0].upper() + name[1:]: cell for name, cell in row.cells().items()} for row in sweep.rows[:MAX_TABLE_ROWS]
    ]
    totals = sweep.totals()
    sums = [{"SoC": soc, "Time": _total(time, min(totals.values()))} for soc, time in totals.items()]
    pairs = [(row.measured_us, row.time_us) for _, row in timed if row.measured_us]
    parts = [
        Part("Time by case and SoC", note, charts.across_chips({soc: series[soc] for soc in chips}, drawn)),
        _table("By SoC", sums if len(sums) > 1 else [], note="The sum over the cases that all of them plan."),
        Part("Measured against predicted", "", charts.against(pairs)),
        _table("Rows", rows, len(sweep.rows)),
    ]
    return Page(f"A sweep of {'stock kernels' if sweep.stock else 'best tilings'}", figures, parts)


def _throughput(prediction: Any) -> Part:
    series: dict[str, list[charts.Served]] = {}
    for result in sorted(prediction.results, key=lambda each: each.batch):
        decode = result.decode
        point = charts.Served(result.batch, decode.time_us / 1e3, decode.tokens_per_second, bool(result.fits))
        series.setdefault(f"{result.soc}, context {result.context}", []).append(point)
    drawn = _evenly_spaced(list(series), _CHART_CHIPS)
    note = "Each mark is a batch size; a hollow one is not known to fit in memory. Up and to the left is better."
    if len(drawn) < len(series):
        note += f" {len(drawn)} of {len(series):,} lines, evenly spaced."
    return Part("Throughput against latency", note, charts.throughput({name: series[name] for name in drawn}))


def _scenario(result: Any) -> dict[str, object]:
    return {"SoC": result.soc, "Batch": result.batch, "Context": result.context}


def _phase_row(result: Any, phase: Any) -> dict[str, object]:
    low_us, high_us = phase.band_us
    return {
        **_scenario(result),
        "Time, ms": f"{phase.time_us / 1e3:,.2f}",
        "Band, ms": f"{low_us / 1e3:,.1f} to {high_us / 1e3:,.1f}",
        "Tokens/s": f"{phase.tokens_per_second:,.0f}",
        "Communication": phase.communication_us and f"{phase.communication_us / phase.time_us:.0%}",
        "Longest kernels": ", ".join(f"{name} {share:.0%}" for name, share in phase.shares()[:_LONGEST_KERNELS]),
        "Calibration": phase.calibration,
    }


def _memory_row(result: Any) -> dict[str, object]:
    memory = result.memory
    sizes = {
        "Weights": memory.weights,
        "KV cache": memory.kv_cache,
        "Activations": memory.activations,
        "Reserved": memory.reserved,
        "Used": memory.used,
        "Capacity": memory.capacity,
    }
    in_gib = {name: size and f"{size / _GIB:,.1f}" for name, size in sizes.items()}
    return {**_scenario(result), **in_gib, "Verdict": result.shortage or "It fits."}


def _model(prediction: Any) -> Page:
    results = prediction.results
    fitting = sum(bool(result.fits) for result in results)
    figures: dict[str, object] = {"Config": prediction.config, "Scenarios that fit": f"{fitting} of {len(results)}"}
    decode = [_phase_row(result, result.decode) for result in results]
    prefill = [_phase_row(result, result.prefill) for result in results]
    parts = [
        _throughput(prediction),
        _table("Decode", decode, note="One step, which gives each sequence one token."),
        _table("Prefill", prefill, note="The prompts of the whole batch."),
        _table("Memory", [_memory_row(result) for result in results], note="GiB on each device."),
        _table("No answer", [{**_scenario(each), "Reason": each.reason} for each in prediction.refused]),
        _table("Notes", [{"Note": note} for note in prediction.notes]),
    ]
    return Page(prediction.title, figures, parts)


def render(template: str, subject: Any) -> str:
    if isinstance(subject, Timing):
        subject = [subject]
    are_launches = isinstance(subject, list | tuple) and all(isinstance(each, Timing) for each in subject)
    is_model = hasattr(subject, "architecture")
    if not (isinstance(subject, Plan) or are_launches or is_model or hasattr(subject, "rows")):
        kind = type(subject).__name__
        raise InputError(f"a report is made from a plan, a timing, an analysis, a sweep or a model, not from {kind}")
    with charts.style():
        if isinstance(subject, Plan):
            page = _split_plan(subject) if isinstance(subject, SplitPlan) else _plan(subject)
            if subject.candidates:
                page.parts.insert(0, _candidates(subject))
        elif are_launches:
            page = _launches(subject)
        elif is_model:
            page = _model(subject)
        elif hasattr(subject, "modelled_share"):
            page = _analysis(subject)
        else:
            page = _sweep(subject)
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(title=page.title, figures=page.figures, parts=page.parts)
