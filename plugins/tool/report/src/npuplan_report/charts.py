"""Each picture of a report, as inline SVG."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from npuplan import Plan
from npuplan.timing import Timing, summarised
from npuplan_report.work import work

# Text stays text: selectable, never mathematics, and the same bytes on every run.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "npuplan",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_COLOURS = ("#2f6fb3", "#e08a1e", "#3a9a5c", "#c44e52", "#8172b3", "#937860", "#da8bc3", "#64b5cd")
_GREY = "#b8bec6"
_MARK = "#c44e52"
_MAX_OUTLINED_BARS = 150  # in one track; our own choice, since more outlines would hide the bars
_BARS_ACROSS = 150  # calls that are too short to see are joined within this many parts of a panel
_CLOSE_UP = 14  # calls of the busiest copy pipe in the timeline's close-up


def _figure(
    height: float, width: float = 9.6, rows: int = 1, columns: int = 1, **more: Any
) -> tuple[Figure, list[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False, **more).flat)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _logarithmic(axes: Axes, which: str = "xy") -> None:
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
        low, high = axis.get_view_interval()
        if high < 100 * low:  # or there may be one label, or none
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _label(text: str, most: int = 52) -> str:
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= most else text[: most - 3] + "..."


def pipes(line: Timing) -> str:
    unit, per = ("us", line.clock_mhz) if line.clock_mhz else ("cycles", 1)
    tracks = {pipe: [e for e in line.events if e.pipe == pipe] for pipe in dict.fromkeys(e.pipe for e in line.events)}
    copies = max((events for pipe, events in tracks.items() if pipe.endswith("MTE2")), key=len, default=[])
    ends = [line.cycles] + ([copies[_CLOSE_UP].start] if len(copies) > 2 * _CLOSE_UP else [])
    figure, panels = _figure((0.26 * len(tracks) + 0.6) * len(ends), rows=len(ends))
    for axes, end in zip(panels, ends, strict=True):
        for i, events in enumerate(tracks.values()):
            visible = summarised((event for event in events if event.start < end), end / _BARS_ACROSS)
            bars = [(event.start / per, event.length / per) for event in visible]
            colour = _COLOURS[(i - 1) % len(_COLOURS)] if i else _GREY
            outline = 0.4 if len(events) < _MAX_OUTLINED_BARS or end < line.cycles else 0.0
            axes.broken_barh(bars, (i - 0.38, 0.76), color=colour, edgecolor="white", linewidth=outline)
        axes.set(
            yticks=range(len(tracks)), yticklabels=list(tracks), xlim=(0, end / per), ylim=(len(tracks) - 0.5, -0.5)
        )
        axes.set_xlabel(f"{unit}, the whole kernel" if end == line.cycles else f"{unit}, the first tiles")
    return _svg(figure)


def roofline(plan: Plan) -> str | None:
    done = work(plan)
    soc = plan.job.target.soc
    moved = plan.traffic["memory"]
    if not (done.operations and soc.bandwidth_gbps and plan.clock_mhz and plan.time_us):
        return None
    peak = done.peak_per_cycle * plan.clock_mhz / 1e6  # Top/s
    bandwidth = soc.bandwidth_gbps / 1e3  # TB/s
    intensity = done.operations / (moved or plan.traffic["read"] + plan.traffic["written"])
    rate = done.operations / plan.time_us / 1e6  # Top/s
    ridge = peak / bandwidth
    x = np.array([min(ridge, intensity) / 12, ridge, max(ridge, intensity) * 12])
    figure, (axes,) = _figure(2.9)
    axes.plot(
        x,
        np.minimum(x * bandwidth, peak),
        color="#444",
        label=f"{soc.bandwidth_gbps:,.0f} GB/s, {peak:,.1f} Top/s on the {done.unit} cores",
    )
    axes.plot([intensity], [rate], "o", color=_MARK, label=f"this plan: {rate:,.3g} Top/s")
    _logarithmic(axes)
    axes.set(
        xlabel=f"operations per byte {'that reaches memory' if moved else 'moved (all of it hits L2)'}", ylabel="Top/s"
    )
    axes.legend()
    return _svg(figure)


def buffers(plan: Plan) -> str | None:
    if not plan.buffers:
        return None
    figure, (axes,) = _figure(0.75 * len(plan.buffers) + 0.5)
    for row, use in enumerate(plan.buffers.values()):
        axes.barh(row, 100, color="#eef0f3")
        left = 0.0
        for i, each in enumerate(use["buffers"]):
            width = 100 * each["bytes"] / use["capacity"]
            for _ in range(each["copies"]):
                axes.barh(row, width, left=left, color=_COLOURS[i % len(_COLOURS)], edgecolor="white")
                if width > 0.7 * len(each["name"]) + 1:
                    axes.text(
                        left + width / 2,
                        row,
                        f"{each['name']}\n{each['bytes']:,}",
                        ha="center",
                        va="center",
                        color="white",
                        size=8,
                    )
                left += width
    names = [f"{memory}\n{use['capacity'] // 1024} KiB" for memory, use in plan.buffers.items()]
    axes.set(yticks=range(len(names)), yticklabels=names, xlim=(0, 100), xlabel="% of the memory")
    axes.invert_yaxis()
    return _svg(figure)


def tilings(plan: Plan) -> str | None:
    """Every candidate of the plan's schedule, against each choice that varies."""
    space = plan.job.space(plan.kernel, plan.cache == "warm")
    cycles, *knobs = np.broadcast_arrays(*map(np.atleast_1d, space.price(plan.job.problem.sizes)))
    legal = np.isfinite(cycles)
    per = plan.clock_mhz or 1
    columns = {
        name: values[legal] for name, values in zip(space.tiling, knobs, strict=False) if len(set(values[legal])) > 1
    }
    if not columns:
        return None
    across = min(len(columns), 4)
    figure, panels = _figure(
        2.3 * math.ceil(len(columns) / across), rows=math.ceil(len(columns) / across), columns=across, sharey=True
    )
    for axes, (name, values) in zip(panels, columns.items(), strict=False):
        # Points that would fall on one pixel are drawn once, to keep the page small.
        points = np.unique(np.stack([np.log(values + 1.0), np.log(cycles[legal] / per)]).round(2), axis=1)
        axes.plot(np.exp(points[0]) - 1, np.exp(points[1]), ".", color=_COLOURS[0], alpha=0.45, markersize=3.5)
        axes.plot(
            [int(plan.tiling[name])], [(plan.cycles - plan.overhead_cycles) / per], "*", color=_MARK, markersize=12
        )
        _logarithmic(axes, "xy" if values.min() > 0 and values.max() > 100 * values.min() else "y")
        axes.set(xlabel=name, **({"xticks": sorted(set(values))} if len(set(values)) <= 4 else {}))
    for axes in panels[len(columns) :]:
        axes.set_visible(False)
    panels[0].set_ylabel("us" if plan.clock_mhz else "cycles")
    return _svg(figure)


def against(pairs: Sequence[tuple[float, float]]) -> str | None:
    """Predicted against measured microseconds."""
    if not pairs:
        return None
    points = np.exp(np.unique(np.log(np.array(pairs)).round(2), axis=0))
    ends = np.array([points.min() / 1.5, points.max() * 1.5])
    figure, (axes,) = _figure(4.2, 5.6)
    axes.fill_between(ends, ends * 0.8, ends * 1.2, color="#eef0f3", label="within 20%")
    axes.plot(ends, ends, color=_GREY, linewidth=1)
    axes.plot(*points.T, "o", color=_COLOURS[0], alpha=0.7, markersize=4)
    _logarithmic(axes)
    axes.set(xlabel="measured, us", ylabel="predicted, us", xlim=tuple(ends), ylim=tuple(ends))
    axes.legend()
    return _svg(figure)


def spending(rows: Sequence[tuple[str, float, float]]) -> str | None:
    """Each (kernel, its time, the part of that which could be saved)."""
    if not rows:
        return None
    figure, (axes,) = _figure(0.24 * len(rows) + 0.7)
    axes.barh(range(len(rows)), [row[1] / 1e3 for row in rows], color=_GREY, label="measured")
    axes.barh(range(len(rows)), [row[2] / 1e3 for row in rows], color=_MARK, label="a better tiling could save")
    axes.set(yticks=range(len(rows)), yticklabels=[_label(row[0]) for row in rows], xlabel="ms over all calls")
    axes.invert_yaxis()
    axes.legend()
    return _svg(figure)


def across_chips(series: Mapping[str, Mapping[str, float]], cases: Sequence[str]) -> str | None:
    """Microseconds of each case, with one mark for each SoC."""
    if not series:
        return None
    figure, (axes,) = _figure(0.24 * len(cases) + 1.0)
    for i, (soc, times) in enumerate(series.items()):
        points = [(times[case], row) for row, case in enumerate(cases) if case in times]
        axes.plot(
            *zip(*points, strict=True),
            "osD^vP*X"[i % 8],
            color=_COLOURS[i % len(_COLOURS)],
            alpha=0.8,
            label=_label(soc),
        )
    _logarithmic(axes, "x")
    axes.set(
        yticks=range(len(cases)),
        yticklabels=[_label(case) for case in cases],
        xlabel="predicted, us",
        ylim=(len(cases) - 0.5, -0.5),
    )
    axes.grid(axis="y", color="#eef0f3")
    figure.legend(loc="outside upper center", ncols=4)
    return _svg(figure)


class Served(NamedTuple):
    """One batch size of a model on a chip."""

    batch: int
    latency_ms: float
    tokens_per_second: float
    fits: bool


def throughput(series: Mapping[str, Sequence[Served]]) -> str:
    """A line for each series, through its batch sizes. A mark is hollow if that batch does not fit."""
    figure, (axes,) = _figure(4.2)
    for i, (name, points) in enumerate(series.items()):
        colour = _COLOURS[i % len(_COLOURS)]
        times = [point.latency_ms for point in points]
        rates = [point.tokens_per_second for point in points]
        axes.plot(times, rates, color=colour, label=_label(name))
        fills = [colour if point.fits else "white" for point in points]
        axes.scatter(times, rates, facecolors=fills, edgecolors=colour, zorder=3)
        for point in points:
            place = (point.latency_ms, point.tokens_per_second)
            axes.annotate(str(point.batch), place, xytext=(-4, 5), textcoords="offset points", ha="right", color=colour)
    _logarithmic(axes)
    axes.set(xlabel="one decode step, ms", ylabel="tokens per second, over all the devices")
    axes.grid(color="#eef0f3")
    figure.legend(loc="outside upper center", ncols=3)
    return _svg(figure)


def style() -> Any:
    return mpl.rc_context(_STYLE)
