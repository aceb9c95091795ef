"""Each command on a small and a large input, through the CLI and through Python, and start-up beside baselines."""

import csv
import importlib.util
import json
import os
import random
import tempfile
import time
from functools import partial
from pathlib import Path

from problems import cases
from profile_reading import write_profile
from timing import SOCS, Figure, best, in_turns, markdown, python, ratio, seconds

import npuplan

SOC = SOCS[0]
MODEL_CONFIG = str(Path(__file__).resolve().parents[1] / "examples/model_config.json")
IMPORTS = "import numpy, jsonschema, pluggy"
SMALL, LARGE = ("Add", ["float16:1024"] * 2), ("MatMul", ["float16:4096x4096"] * 2)
# Each call gets a working directory of its own, for what it writes. What it prints is thrown away.
CALLS = """
import os, tempfile, time
from functools import partial
out = os.fdopen(os.dup(1), "w")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
{setup}
times = []
for _ in range({count}):
    os.chdir(tempfile.mkdtemp(dir={folder!r}))
    start = time.process_time() if times else 0
    {call}
    times.append(time.process_time() - start)
print(times[0], min(times[1:]), file=out, flush=True)
"""


def cli(folder, *arguments):
    return python("-m", "npuplan", *arguments, cwd=tempfile.mkdtemp(dir=folder)).seconds


def in_python(folder, call, count, setup="import npuplan", **variables):
    """From the interpreter's start to the end of the first call, and the best of the later calls."""
    script = CALLS.format(setup=setup, call=call, count=count, folder=folder)
    return tuple(map(float, python("-c", script, **variables).output.split()))


def write_cases(path, calls, measured=False):
    """A table of calls; `measured` gives each the time of a chip 30% slower than predicted, with 3% of noise."""
    rng = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["op", "inputs", "attrs", "duration_us"])
        for op, inputs, attrs in calls:
            us = npuplan.plan(op, inputs, SOC, attrs=attrs, stock=True).time_us if measured else 0
            writer.writerow([op, " ".join(inputs), json.dumps(attrs), us * rng.gauss(1.3, 0.04) or ""])
    return str(path)


def workloads(folder):
    """(command, what it is given, its arguments, the Python function and keywords, its arguments, repeats)."""
    for command, function, calls, more in (
        ("plan", "plan", [SMALL, LARGE], []),
        ("run", "sim.run", [SMALL, ("MatMul", ["float16:1024x1024"] * 2)], []),
        ("emit", "codegen.emit", [SMALL, LARGE], ["-o", "out"]),
    ):
        for op, inputs in calls:
            yield command, f"{op} {inputs[0]}", [op, *inputs, *more], function, (op, inputs), 3
    for rows, distinct in ((100, 10), (100_000, 500)):
        write_profile(path := Path(folder, f"profile{rows}.csv"), rows, distinct)
        yield "analyze", f"{rows:,} rows, {distinct} kernels", [path], "profile.analyze", (str(path),), 2
    additions = [call for call in cases(400) if call.op == "Add"][:30]
    for given, calls in (("30 Adds", additions), ("300 mixed runs", cases(300))):
        path = write_cases(Path(folder, f"runs{len(calls)}.csv"), calls, measured=True)
        yield "calibrate", given, [path, "-o", "out.json"], "profile.calibrate", (path,), 1
    for count in (20, 2000):
        path = write_cases(Path(folder, f"cases{count}.csv"), cases(count))
        yield "sweep", f"{count:,} mixed cases", [path, "--jobs", "1", "--json"], "sweep", (path,), 1
    for batches, contexts in (([32], [2048]), ([2**power for power in range(10)], list(range(1000, 10_001, 1000)))):
        lists = ["--batch", ",".join(map(str, batches)), "--context", ",".join(map(str, contexts))]
        given = f"a dense model, {len(batches)} x {len(contexts)} scenarios"
        function = f"model.predict, batch={batches}, context={contexts}"
        yield "model", given, [MODEL_CONFIG, *lists], function, (MODEL_CONFIG,), 2


def report():
    rows, unit = [], min(python("-c", IMPORTS).seconds for _ in range(10))
    with tempfile.TemporaryDirectory() as folder:
        for command, given, arguments, function, values, repeats in workloads(folder):
            call = f"partial(npuplan.{function})(*{values!r}, {'socs' if command == 'sweep' else 'soc'}={SOC!r})"
            whole = min(cli(folder, command, *arguments, "--soc", SOC) for _ in range(repeats))
            first, warm = map(min, zip(*(in_python(folder, call, 1 + repeats) for _ in range(repeats)), strict=True))
            rows.append((f"`{command}`", given, *(f"{seconds(t)} ({ratio(t / unit)})" for t in (whole, first, warm))))
    header = ("command", "input", "CLI", "Python, first call", "Python, warm")
    return f'{markdown(header, rows)}\n\nRatios are to `python -c "{IMPORTS}"`: {seconds(unit)}.'


def start_up():
    calls = [
        ("Add", ["float16:8192x8192"] * 2, SOCS[0]),
        ("Add", ["float16:8192x8192"] * 2, SOCS[1]),
        ("Softmax", ["float16:4096x4096"], SOCS[0]),
        ("Transpose", ["float16:4096x4096"], SOCS[1]),
        (*LARGE, SOCS[0]),
    ]
    with tempfile.TemporaryDirectory() as folder:
        plans = [partial(cli, folder, "plan", op, *inputs, "--soc", soc) for op, inputs, soc in calls]
        unit, *times = in_turns(9, lambda: python("-c", IMPORTS).seconds, *plans)
    for (op, _, soc), taken in zip(calls, times, strict=True):
        yield Figure(f"`npuplan plan {op}` on {soc.removeprefix('Ascend')}", taken, f"`{IMPORTS}`", unit, times=2)


def beside_mskpp():
    if not importlib.util.find_spec("mskpp"):
        return
    path = os.pathsep.join(
        [str(Path(__file__).parent), *map(os.path.abspath, os.getenv("PYTHONPATH", "").split(os.pathsep))]
    )
    for name, (op, inputs), faster in (
        ("2^24 Add", ("Add", [f"float16:{2**24}"] * 2), 10),
        ("4096^3 MatMul", LARGE, 50),
    ):
        with tempfile.TemporaryDirectory() as folder:
            ours = partial(in_python, folder, f"npuplan.plan({op!r}, {inputs}, {SOC!r})", 10)
            peer = partial(in_python, folder, f"price({op!r})", 10, "from mskpp_models import price", PYTHONPATH=path)
            first, warm, peer_first, peer_warm = map(min, zip(*((*ours(), *peer()) for _ in range(3)), strict=True))
        yield Figure(f"full search of a {name}, warm", warm, "msKPP, one tiling", peer_warm, times=1 / faster)
        yield Figure(f"the same {op} from a new interpreter", first, "msKPP, one tiling", peer_first)


def sweep_rate(count=20_000):
    """The whole command, start-up and tracing included, on every core."""
    cores, calls = os.cpu_count(), cases(count // len(SOCS), seed=1)
    with tempfile.TemporaryDirectory() as folder:
        table = write_cases(Path(folder, "cases.csv"), calls)
        start = time.perf_counter()
        busy, out = python("-m", "npuplan", "sweep", table, "--soc", ",".join(SOCS), "--json")
        elapsed = time.perf_counter() - start
    if failed := [row for row in json.loads(out)["rows"] if row["error"]]:
        raise SystemExit(f"{len(failed)} cases have no plan, such as {failed[0]}")
    plans = [partial(npuplan.plan, op, inputs, soc, attrs=attrs) for op, inputs, attrs in calls[:500] for soc in SOCS]
    loop = best(lambda: [plan() for plan in plans], 2) / len(plans)
    for what, taken in (
        (f"`npuplan sweep`, each of {count:,} mixed plans", busy),
        ("by the wall clock", elapsed * cores),
    ):
        what = f"{what} ({count / taken:,.0f} a second per core)"
        yield Figure(what, taken / count, "a warm `plan` in a loop", loop, most=1e-3)
