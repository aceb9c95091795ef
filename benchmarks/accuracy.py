"""How well plans predict measured kernel times. Each row is predicted by fits that have not seen it.

Every fit starts from the priors, and chooses anew which parameters to move. Errors are given as median / mean.
"""

import argparse
import pickle
from pathlib import Path

import best_plans
import fitting
import measured
import numpy as np
import scores as scoring
from scores import Scores

from npuplan.cli.options import print_table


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
        plan = row.plan(target_of(row.soc))
        inputs = " ".join(each or "-" for each in row.inputs)
        wrong = " ".join(f"{test} {times[i] / row.duration_us - 1:+.0%}" for test, times in scores.strict.items())
        cycles = {**plan.parts, **plan.pipes, "overhead": plan.overhead_cycles}
        print(f"{row.source} {row.soc} {row.cache} {row.op} {inputs} {str(row.attrs or '')[:160]}")
        print(f"    {row.duration_us:.1f} us, fitted {plan.time_us:.1f}, {wrong}", end=" | ")
        print(_pairs({name: value / plan.clock_mhz for name, value in cycles.items()}), end=" | ")
        print(f"{plan.schedule}/{plan.block_dim} {_pairs(plan.tiling)}", end="")
        print(f" | measured {_pairs(row.counters)}" if row.counters else "")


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
        residuals(scores, fitting.target_of(fits), args.show or (), args.worst)
    if args.values:
        for fit in fits:
            changes = fit.model.changes(fit.moves)
            print(f"\n{fit.npu_arch}:", *sorted(f"{each.label}={value:.3g}" for each, value in changes.items()))
    if args.best:
        compared = best_plans.comparisons(rows, fitting.target_of(fits))
        show(best_plans.too_fast(compared))
        show(best_plans.by_source(compared))
    if scores.of_kind(measured.PINNED).any():
        show(scoring.breakdown(scores, "source", args.tests, measured.PINNED))
        show(scoring.grids(scores, args.tests))
        by_problem = scoring.regrets(scores, args.tests[-1], scores.of_kind(measured.PINNED))
        regrets = sorted(by_problem.items(), key=lambda item: -item[1])
        print("Worst:", "; ".join(f"{problem} {regret:.0%}" for problem, regret in regrets[:5]))
    for column in args.by:
        show(scoring.breakdown(scores, column, args.tests))
    show(scoring.totals(scores))
    print(fitting.not_planned(fits))


if __name__ == "__main__":
    main()
