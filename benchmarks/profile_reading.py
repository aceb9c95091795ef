"""Time `analyze` on a made-up profile with 500 distinct kernels, as a ratio to a bare `csv.reader` pass.

python benchmarks/profile_reading.py [ROWS]
"""

import csv
import random
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

COLUMNS = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),"
    "Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,Input Data Types,Input Formats,Output Shapes,"
    "Output Data Types,Output Formats,Context ID,aiv_time(us),aiv_total_cycles"
)
HEADER = COLUMNS.split(",") + [
    f"aiv_{pipe}_{unit}" for pipe in ("vec", "scalar", "mte2", "mte3") for unit in ("time(us)", "ratio")
]
BARE = "import csv, sys\nfor _ in csv.reader(open(sys.argv[1], newline='')): pass"


def write_profile(path: Path, rows: int) -> None:
    rng, kernels = random.Random(0), []
    for i in range(500):
        m, n = 8 * (i + 1), rng.choice([1024, 1536, 4096])
        op, *shapes = rng.choice(
            [
                ("Add", f"{m},{n}", f"{m},{n}"),
                ("Mul", f"{m},{n}", f"{n}"),
                ("Gelu", f"{m},{n}"),
                ("RmsNorm", f"{m},{n}", f"{n}"),
                ("MatMulV3", f"{m},512", f"{n},512"),
            ]
        )
        each = [";".join([word] * len(shapes)) for word in ("DT_BF16", "ND")]
        kernels.append((op, [f'"{";".join(shapes)}"', *each, f'"{m},{n}"', "DT_BF16", "ND"]))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for i in range(rows):
            (op, tensors), us = rng.choice(kernels), round(rng.uniform(5, 500), 3)
            task = [1, 0, 4294967295, i, 2, f"aclnn{op}", op, "dynamic", "AI_VECTOR_CORE", f"{1.7e15 + i:.3f}\t"]
            writer.writerow([*task, us, 0, 48, 0, "NO", *tensors, "N/A", us, round(us * 48 * 1800), *[1.25, 0.25] * 4])


def cost(*args: str) -> tuple[float, float]:
    """The least processor time of three runs, in seconds, and the most memory that any run so far took, in MB."""
    times = []
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *args], check=True, stdout=subprocess.DEVNULL)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return min(times), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def main() -> None:
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        write_profile(path := Path(folder, "kernel_details.csv"), rows)
        bare, _ = cost("-c", BARE, str(path))
        ours, memory = cost("-m", "npuplan", "analyze", str(path), "--soc", "Ascend910B2", "--json")
    print(f"{rows:,} rows: csv.reader {bare:.2f} s, npuplan analyze {ours:.2f} s ({ours / bare:.2f}x), {memory:.0f} MB")


if __name__ == "__main__":
    main()
