"""How well stock=True predicts measured kernel times.

By default each row is predicted by a fit that starts from the priors and has not seen the row's shape.
"""

import argparse
from collections import Counter
from pathlib import Path

import measured
import numpy as np

from npuplan.cli.options import print_table
from npuplan_profile.calibration.engine import band, errors, folds


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=measured.FOLDER, help="holds kernels.csv and tilings.csv"
    )
    parser.add_argument(
        "--folds", type=int, default=5, help="1 fits every row once, and so scores rows that it has seen"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the split into folds")
    parser.add_argument("--arch", help="score one NpuArch")
    parser.add_argument(
        "--only", metavar="NAME", nargs="+", help="fit only these families or operators, beside elementwise"
    )
    parser.add_argument("--show", metavar="NAME", nargs="*", help="list the rows of these families or operators")
    parser.add_argument("--shipped", action="store_true", help="fit nothing: score the installed bindings")
    parser.add_argument("--socs", action="store_true", help="also leave out one SoC at a time")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw predicted against measured")
    return parser.parse_args()


def summary(title, keys, predicted, actual):
    print()
    lines = []
    for key in [*sorted(set(keys)), "all"]:
        wrong = errors(predicted, actual)[(keys == key) | (key == "all")]
        lines.append(
            (key, len(wrong), f"{np.median(wrong):.1%}", f"{wrong.mean():.1%}", f"{np.quantile(wrong, 0.9):.0%}")
        )
    print_table((title, "rows", "median", "mean", "90th percentile"), lines)


def coverage(keys, groups, predicted, actual):
    """The share of rows inside the band of their paradigm, which is taken from the rows of the other folds."""
    inside = 0
    for key, group in set(zip(keys, groups, strict=True)):
        others, mine = (keys == key) & (groups != group), (keys == key) & (groups == group)
        others = others if others.sum() >= measured.BAND_ROWS else groups != group
        low, high = band(predicted[others], actual[others])
        inside += np.sum((low <= actual[mine] / predicted[mine]) & (actual[mine] / predicted[mine] <= high))
    return inside / len(keys)


def residuals(rows, plans, predicted, wanted):
    lines = []
    for row, plan, time in zip(rows, plans, predicted, strict=True):
        if not row.part and (not wanted or {row.family, row.op, row.soc} & set(wanted)):
            figures = {**plan.parts, **plan.pipes}
            call = (row.soc, row.op, " ".join(row.inputs)[:60], ",".join(map(str, row.attrs.values())), row.cache)
            times = (f"{row.duration_us:.1f}", f"{time:.1f}", f"{time / row.duration_us - 1:+.0%}")
            parts = " ".join(f"{name}={cycles / plan.clock_mhz:.1f}" for name, cycles in figures.items())
            tiling = f"{plan.schedule}/{plan.block_dim} " + ",".join(str(int(knob)) for knob in plan.tiling.values())
            lines.append((*call, *times, f"{plan.time_us:.1f}", parts, tiling))
    header = ("soc", "op", "inputs", "attrs", "cache", "measured", "predicted", "error", "unfitted", "parts", "tiling")
    print_table(header, sorted(lines, key=lambda line: line[:2]))


def plot(path, families, predicted, actual):
    import matplotlib as mpl
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 6), layout="tight")
    axes = figure.subplots()
    ends = np.array([actual.min() / 1.5, actual.max() * 1.5])
    axes.fill_between(ends, ends / 1.2, ends * 1.2, color="0.88", label="within a factor of 1.2")
    for family, marker in zip(sorted(set(families)), "o^sDv", strict=False):
        axes.scatter(
            actual[families == family], predicted[families == family], 10, marker=marker, alpha=0.7, label=family
        )
    axes.set(
        xscale="log",
        yscale="log",
        xlim=ends,
        ylim=ends,
        xlabel="measured (µs)",
        ylabel="predicted, cross-validated (µs)",
    )
    axes.legend(frameon=False)
    with mpl.rc_context({"svg.hashsalt": "0", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    args = arguments()
    everything = measured.all_rows(args.folder)
    everything = [
        row for row in everything if not args.only or row.tiling or {row.family, row.op} & {"elementwise", *args.only}
    ]
    rows, plans, columns, failures = [], [], [], Counter()
    for npu_arch, group in measured.by_architecture(everything).items():
        if args.arch not in (None, npu_arch):
            continue
        kept, model, failed = measured.model(npu_arch, group)
        failures.update(f"{row.op} on {row.soc}: {why[:100]}" for row, why in failed)
        if not kept:
            continue
        groups, socs = folds(model.samples, args.folds, args.seed), np.array([row.soc for row in kept])
        if args.shipped:
            times = np.array([row.plan().time_us for row in kept])
        elif args.folds > 1:
            times = model.cross_validate(groups)
        else:
            times = model.predict(moves := model.fit())
            for soc in (None, *sorted(set(socs))) if args.show is not None else ():
                print(
                    npu_arch,
                    soc or "",
                    *(f"{each.label}={value:.3g}" for each, value in model.changes(moves, soc).items()),
                )
        apart = model.cross_validate(socs) if args.socs and len(set(socs)) > 1 else np.full(len(kept), np.nan)
        rows += kept
        plans += [sample.plan for sample in model.samples]
        columns.append(np.array([times, model.measured, apart, groups]))
    predicted, actual, apart, groups = np.hstack(columns)
    if args.show is not None:
        residuals(rows, plans, predicted, args.show)
    stock, pinned = np.array([(row.scored, bool(row.tiling and not row.part)) for row in rows]).T
    families, socs, ops = (np.array([getattr(row, name) for row in rows]) for name in ("family", "soc", "op"))
    summary("family", families[stock], predicted[stock], actual[stock])
    summary("SoC", socs[stock], predicted[stock], actual[stock])
    if args.only:
        summary("operator", ops[stock], predicted[stock], actual[stock])
    if (left_out := stock & ~np.isnan(apart)).any():
        summary("SoC left out", socs[left_out], apart[left_out], actual[left_out])
    if pinned.any():
        summary("pinned tilings", families[pinned], predicted[pinned], actual[pinned])
    if args.folds > 1 and not args.shipped:
        keys = np.array([f"{plan.npu_arch} {plan.paradigm}" for plan in plans])
        held = coverage(keys[stock], groups[stock], predicted[stock], actual[stock])
        print(f"\nThe 80% band holds {held:.1%} of the rows.")
    if args.plot:
        plot(args.plot, families[stock], predicted[stock], actual[stock])
    for why, count in failures.items():
        print(f"NOT PLANNED ({count} rows): {why}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
