"""How well plans predict measured kernel times. Each row is predicted by fits that have not seen it.

Every fit starts from the priors, and chooses anew which parameters to move. Errors are given as median / mean.
"""

import argparse
import pickle
from pathlib import Path

import fitting
import measured
import numpy as np
import scores as scoring
import sources
from scores import Scores, Table

from npuplan.cli.options import print_table

BEST_PLAN_SLACK = 0.15  # how much faster than the best measurement a best plan may be before it is listed


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=measured.FOLDER, help="holds the tables of measurements")
    add("--only", metavar="NAME", nargs="+", help="fit these families or operators; hold what all kernels share")
    add("--arch", help="score one NpuArch")
    add("--tests", nargs="+", choices=(*fitting.TESTS, "fitted"), default=["source", "shape"], help="what to leave out")
    add("--by", nargs="+", choices=("source", "project", "soc", "family", "op"), default=["source", "op"])
    add("--show", metavar="NAME", nargs="*", help="list rows: all, or of these families, operators, sources or kinds")
    add("--worst", metavar="N", type=int, help="list only the N worst rows of the first test")
    add("--values", action="store_true", help="list the fitted values")
    add("--best", action="store_true", help="compare best plans with the best measurement of each grid")
    add("--save", type=Path, metavar="FILE", help="pickle the Scores")
    return parser.parse_args()


def fitted_targets(fits):
    return {soc: target for fit in fits for soc, target in fit.targets.items()}


def _pairs(figures):
    return " ".join(f"{name}={value:.4g}" for name, value in figures.items() if value)


def residuals(scores, target_of, wanted, worst):
    """Each row with its errors, then the fitted plan's parts and pipes in microseconds, and the measured counters."""
    chosen = [
        i
        for i, row in enumerate(scores.rows)
        if not row.part and set(wanted) <= {row.family, row.op, row.soc, row.source, row.kind, row.cache}
    ]
    if worst:
        misses = np.abs(np.log(next(iter(scores.strict.values())) / scores.column("duration_us")))
        chosen = sorted(chosen, key=lambda i: -misses[i])[:worst]
    for i in chosen:
        row = scores.rows[i]
        plan = row.plan(target_of[row.soc])
        inputs = " ".join(each or "-" for each in row.inputs)
        wrong = " ".join(f"{test} {times[i] / row.duration_us - 1:+.0%}" for test, times in scores.strict.items())
        cycles = {**plan.parts, **plan.pipes, "overhead": plan.overhead_cycles}
        print(f"{row.source} {row.soc} {row.cache} {row.op} {inputs} {str(row.attrs or '')[:160]}")
        print(f"    {row.duration_us:.1f} us, fitted {plan.time_us:.1f}, {wrong}", end=" | ")
        print(_pairs({name: value / plan.clock_mhz for name, value in cycles.items()}), end=" | ")
        print(f"{plan.schedule}/{plan.block_dim} {_pairs(plan.tiling)}", end="")
        print(f" | measured {_pairs(row.counters)}" if row.counters else "")


def best_plans(rows, target_of):
    """For each problem of a grid, the best plan beside the fastest kernel that anyone measured, lowest ratio first."""
    fastest = {}
    for row in sorted(rows, key=lambda row: row.duration_us):
        if row.group and not row.part and row.source not in sources.RANKS_ONLY and row.soc in target_of:
            fastest.setdefault(row.problem, row)
    lines = []
    for problem, row in fastest.items():
        plan = row.best_plan(target_of[row.soc])
        ratio = round(plan.time_us / row.duration_us, 2)
        lines.append((problem, row.duration_us, f"{plan.time_us:.1f}", ratio, f"{plan.schedule} {_pairs(plan.tiling)}"))
    lines.sort(key=lambda line: line[3])
    return Table(("Problem", "Best measured (µs)", "Best plan (µs)", "Ratio", "Tiling"), lines)


def show(table):
    print()
    print_table(*table)


def main():
    args = arguments()
    rows = [
        row
        for row in measured.all_rows(args.folder)
        if args.arch in (None, fitting.architecture(row.soc)) and (not args.only or {row.family, row.op} & {*args.only})
    ]
    fits = fitting.fits(rows, hold_chip=bool(args.only))
    scores = Scores.of(fits, args.tests)
    if args.save:
        args.save.write_bytes(pickle.dumps(scores))
    if args.show is not None or args.worst:
        residuals(scores, fitted_targets(fits), args.show or (), args.worst)
    if args.values:
        for fit in fits:
            changes = fit.model.changes(fit.moves)
            print(f"\n{fit.npu_arch}:", *sorted(f"{each.label}={value:.3g}" for each, value in changes.items()))
    if args.best:
        show(best_plans(rows, fitted_targets(fits)))
    if scores.of_kind(measured.PINNED).any():
        show(scoring.breakdown(scores, "source", args.tests, measured.PINNED))
        show(scoring.grids(scores))
        regrets = sorted(scoring.regrets(scores, args.tests[-1]).items(), key=lambda item: -item[1])
        print("Worst:", "; ".join(f"{problem} {regret:.0%}" for problem, regret in regrets[:5]))
    for column in args.by:
        show(scoring.breakdown(scores, column, args.tests))
    show(scoring.totals(scores))
    print(fitting.not_planned(fits))


if __name__ == "__main__":
    main()
