"""The simulator's time and memory, with every check on, as ratios to numpy's own add."""

import time
import tracemalloc

import numpy as np

import npuplan
from npuplan import sim

ELEMENTS = 2**24
AWKWARD = (
    ("Add", ["float32:1000003x2", "float32:2"], {}),
    ("Add", ["float16:1000003x2", "float16:1000003x1"], {}),
    ("ReduceSum", ["float32:1000003x2"], {"axes": [1]}),
    ("Softmax", ["float32:1000003x2"], {}),
    ("ReduceSum", [f"float32:1x{ELEMENTS}"], {"axes": [1]}),
    ("Softmax", [f"float32:1x{ELEMENTS}"], {}),
)


def best(work, times=5):
    taken = []
    for _ in range(times):
        start = time.process_time()
        work()
        taken.append(time.process_time() - start)
    return min(taken)


def peak(work):
    tracemalloc.start()
    work()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return size


def report(soc, a, b):
    plan, device, tensors = npuplan.plan("Add", [a, b], soc=soc), sim.Device(soc), 3 * a.nbytes
    baseline = best(lambda: a + b)
    print(f"{soc}: numpy adds 2^24 float32 in {baseline * 1e3:.1f} ms")
    for name, work in (
        ("simulate", lambda: device.launch(plan, [a, b])),
        ("simulate and judge", lambda: sim.run(plan, [a, b])),
    ):
        assert work().ok
        memory = (peak(work) + a.nbytes + b.nbytes) / tensors
        print(f"  {name}: {best(work) / baseline:.1f}x numpy's time, {memory:.2f}x the tensors' memory")
    for op, inputs, attrs in AWKWARD:
        start = time.process_time()
        result = sim.run(op, inputs, soc=soc, attrs=attrs)
        taken = time.process_time() - start
        assert result.ok, result
        print(f"  {op} {' '.join(inputs)}: {taken:.1f} s ({taken / baseline:.0f}x), {result.calls:,} calls")


if __name__ == "__main__":
    arrays = np.random.default_rng(0).random((2, ELEMENTS), np.float32)
    for name in ("Ascend910B2", "Ascend950PR_9589"):
        report(name, *arrays)
