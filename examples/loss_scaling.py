"""Trains a tiny float16 model with dynamic loss scaling, and shows which products skip the steps that overflow.

python examples/loss_scaling.py
"""

import numpy as np

from npuplan import sim

# (SoC, how the loop learns of an overflow)
SETUPS = [
    ("Ascend910A", "status"),
    ("Ascend310P3", "status"),
    ("Ascend310B1", "status"),
    ("Ascend910B2", "status V2"),
    ("Ascend910_9391", "status V2"),
    ("Ascend950PR_9589", "status"),
    ("Ascend950PR_9589", "finite gradient"),
]
WEIGHTS, STEPS, LEARNING_RATE, FIRST_SCALE = 256, 12, 0.3, 2.0**15


def training_step(detector):
    """The scaled gradient of (w * x - target)^2 / 2, between a Clear and a Get."""
    graph = sim.Graph()
    w, x, target, scale = (graph.input(name, "float16:-1") for name in ("w", "x", "target", "scale"))
    start = []
    if detector == "status":
        status = graph.add("NPUAllocFloatStatus")
        start = [graph.add("NPUClearFloatStatus", status)]
    elif detector == "status V2":
        start = [graph.add("NPUClearFloatStatusV2")]

    # No tensor passes from Clear to the arithmetic, or from there to Get: only `after` orders them.
    error = graph.add("Sub", graph.add("Mul", w, x, after=start), target)
    gradient = graph.add("Mul", graph.add("Mul", error, scale), x)
    graph.output(gradient=gradient)

    if detector == "status":
        graph.add("NPUGetFloatStatus", status, after=[gradient])
        graph.output(status=status)  # Get writes to its input
    elif detector == "status V2":
        graph.output(status=graph.add("NPUGetFloatStatusV2", after=[gradient]))
    return graph


def train(soc, detector):
    """Gives the steps that were skipped, the final loss, and what the simulator noted."""
    step = training_step(detector).compile(soc=soc)
    device = sim.Device(soc=soc)
    x = np.linspace(1, 1.5, WEIGHTS).astype(np.float16)
    target, w, scale = 3 * x, np.zeros(WEIGHTS, np.float32), FIRST_SCALE
    skipped, notes = [], []
    for number in range(1, STEPS + 1):
        feeds = {"w": w.astype(np.float16), "x": x, "target": target, "scale": np.full(WEIGHTS, scale, np.float16)}
        result = step.run(feeds, device)
        assert result.ok, result
        notes += result.notes
        gradient = result.outputs["gradient"].astype(np.float32)
        overflowed = not np.isfinite(gradient).all() if detector == "finite gradient" else result.outputs["status"][0]
        if overflowed:
            skipped.append(number)
            scale = max(scale / 2, 1)
        else:
            with np.errstate(invalid="ignore"):
                w -= LEARNING_RATE * gradient / scale
    return skipped, float(np.mean((w * x - target) ** 2) / 2), notes


def main():
    print(f"{'SoC':18} {'Overflow test':16} {'Steps skipped':14} Final loss")
    notes = []
    for soc, detector in SETUPS:
        skipped, loss, noted = train(soc, detector)
        print(f"{soc:18} {detector:16} {', '.join(map(str, skipped)) or 'none':14} {loss:.1e}")
        notes += noted[:1]
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
