"""Time `npuplan plan` with 200 more operator plugins installed, as a ratio to the same call without them."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

PLAN = ["-m", "npuplan", "plan", "Add", "float16:8192x8192", "float16:8192x8192", "--soc", "Ascend910B2"]


def install(site: Path, count: int) -> None:
    for i in range(count):
        (info := site / f"npuplan_op_extra{i}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: npuplan-op-extra{i}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[npuplan]\nop.Extra{i} = npuplan_op_extra{i}\n")
        (package := site / f"npuplan_op_extra{i}").mkdir()
        (package / "__init__.py").touch()


def seconds(site: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *PLAN], env={**os.environ, "PYTHONPATH": site}, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as full:
        install(Path(full), 200)
        few, many = map(min, zip(*((seconds(empty), seconds(full)) for _ in range(15)), strict=True))
    print(f"plan: {few:.3f} s; with 200 more operator plugins: {many:.3f} s ({many / few:.3f}x)")


if __name__ == "__main__":
    main()
