"""What the speed benchmarks share: processor time of calls and of processes, and figures held to targets."""

import os
import resource
import subprocess
import sys
import time
from dataclasses import dataclass

# Without cached bytecode a start would time the compiler, and idle BLAS threads spin on the processor's clock.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
SOCS = ("Ascend910B2", "Ascend950PR_9589")


@dataclass(frozen=True)
class Figure:
    """A measurement beside its baseline. A target bounds their ratio (`times`) or the value itself (`most`)."""

    what: str
    value: float
    baseline: str
    against: float
    times: float | None = None
    most: float | None = None
    unit: str = "s"  # or "B"

    @property
    def met(self):
        if self.times is None and self.most is None:
            return None
        return self.value <= (self.most if self.times is None else self.times * self.against)

    def cells(self):
        show = seconds if self.unit == "s" else lambda size: f"{size / 1e6:,.0f} MB"
        target = ratio(self.times) if self.times else show(self.most) if self.most else ""
        baseline = f"{self.baseline}: {show(self.against)}"
        outcome = f"≤ {target}: {verdict(self.met)}" if target else ""
        return self.what, show(self.value), baseline, ratio(self.value / self.against), outcome


def verdict(met):
    return "met" if met else "**missed**"


def seconds(value):
    scale, unit = (1, "s") if value >= 0.9995 else (1e3, "ms") if value >= 1e-4 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"


def ratio(value):
    if value < 0.2:
        return f"1/{1 / value:.3g}" if value > 0.01 else f"1/{1 / value:,.0f}"
    return f"{value:.3g}x" if value < 100 else f"{value:,.0f}x"


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def table(figures):
    return markdown(("what", "measured", "baseline", "ratio", "target"), [figure.cells() for figure in figures])


def timed(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def best(work, times=5):
    return min(timed(work) for _ in range(times))


def python(*arguments, cwd=None, **variables):
    """Run a new interpreter: the processor time of it and its workers, and what it printed."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=ENVIRONMENT | variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr or done.stdout}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done.stdout


def in_turns(rounds, *measures):
    """The least that each measure gives. They take turns, so that a busy spell falls on all alike."""
    return [min(each) for each in zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)]
