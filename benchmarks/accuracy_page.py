"""The figures and the plot of the accuracy page."""

import best_plans
import kernel_sums
import measured
import numpy as np
import pages
import readme_accuracy
import scores as scoring
from scores import Table

from npuplan_profile.calibration import bands

PAGE = readme_accuracy.PAGE
SHOWN = ("source", "shape")  # the tests of the detailed tables
PLOT_MARGIN = 1.5  # the axes reach this factor beyond the shortest and the longest time
CLOSE = 1.2  # the plot shades this factor around the diagonal


def coverage(trials):
    held = bands.coverage(trials)
    lines = [(scoring.TITLES[test], case, each.rows, f"{each.share:.1%}") for (test, case), each in held.items()]
    return Table(("Test", "Case", "Rows", "Inside the band"), lines)


def update(scores, trials, target_of, value_count, folder):
    """`target_of` gives a SoC with the values that were just fitted."""
    compared = best_plans.comparisons(measured.all_rows(folder), target_of)
    tables = {
        "totals": scoring.totals(scores),
        "sources": scoring.breakdown(scores, "source", ("source", "project", "shape")),
        "families": scoring.breakdown(scores, "family", ("source", "operator", "shape")),
        "socs": scoring.breakdown(scores, "soc", ("source", "chip", "shape")),
        "grids": scoring.grids(scores, SHOWN),
        "best-plans": best_plans.by_source(compared),
        "reasons": best_plans.by_reason(compared),
        "sums": kernel_sums.table(folder, target_of),
        "coverage": coverage(trials),
    }
    passages = {name: pages.block(table.markdown()) for name, table in tables.items()}
    print(*passages.values(), best_plans.too_fast(compared).markdown(), f"\n{value_count} fitted values")
    pages.write(PAGE, passages | {"values": str(value_count)})
    plot(PAGE.with_suffix(".svg"), scores)
    readme_accuracy.main()


def plot(path, scores):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    stock = scores.of_kind(measured.STOCK)
    families = scores.column("family")[stock]
    actual = scores.column("duration_us")[stock]
    predicted = scores.strict["source"][stock]
    figure = Figure(figsize=(6, 6), layout="tight")
    axes = figure.subplots()
    ends = np.array([actual.min() / PLOT_MARGIN, actual.max() * PLOT_MARGIN])
    axes.fill_between(ends, ends / CLOSE, ends * CLOSE, color="0.88", label=f"within a factor of {CLOSE}")
    for family, marker in zip(sorted(set(families)), "o^sDvP", strict=True):
        rows = families == family
        axes.scatter(actual[rows], predicted[rows], 8, marker=marker, alpha=0.7, label=family)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="measured (µs)", ylabel="predicted with the source left out (µs)")
    axes.legend(frameon=False)
    with mpl.rc_context({"svg.hashsalt": "0", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
