"""What a run gives back."""

from __future__ import annotations

import linecache
from dataclasses import asdict, dataclass
from typing import Any

from npuplan import Plan
from npuplan.instruction import Array
from npuplan.tensor import tensor_text
from npuplan_sim.precision import Comparison

JSON_FORMAT_VERSION = 1
PASSED = "passed"
FAILED = "failed"
NOT_COMPARED = "not compared"
INCONCLUSIVE = "inconclusive"
HEADLINES = {
    PASSED: "passed",
    FAILED: "FAILED",
    NOT_COMPARED: "no findings, but no output was compared",
    INCONCLUSIVE: "inconclusive, as a wrong kernel could give the same output on these inputs",
}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


@dataclass(frozen=True)
class Finding:
    """A fault in the kernel. Those of one check at one line are one finding, which describes the first."""

    check: str
    message: str
    source: str  # file:line
    core: str
    count: int = 1

    def __str__(self) -> str:
        path, _, line = self.source.rpartition(":")
        code = linecache.getline(path, int(line)).strip() if line.isdigit() else ""
        text = ": ".join(part for part in (self.source, self.check, self.message) if part)
        details = [self.core] if self.core else []
        if self.count > 1:
            details.append(f"{self.count} times")
        if details:
            text += f" ({', '.join(details)})"
        return f"{text}\n    {code}" if code else text


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    kernel: str
    soc: str | None
    npu_arch: str
    block_dim: int
    calls: int  # instructions executed, over all cores
    inputs: tuple[Array, ...]  # as the kernel left them
    outputs: tuple[Array, ...]
    output_names: tuple[str, ...]
    findings: tuple[Finding, ...]
    completed: bool  # false if a fault ended the kernel early
    overflowed: bool
    notes: tuple[str, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    plan: Plan | None = None
    auto_sync: bool = True  # whether the kernel ran as if built with the compiler's --cce-auto-sync on
    wide_inputs: bool = False  # whether it also ran on random inputs with large values

    @property
    def ok(self) -> bool:
        """No finding and no mismatch. `verdict` says whether the outputs were also shown to be right."""
        return not self.findings and all(each.ok for each in self.comparisons)

    @property
    def compared(self) -> bool:
        """Whether any element of an output was held against a golden."""
        return any(each.elements for each in self.comparisons)

    @property
    def verdict(self) -> str:
        """One of "passed", "failed", "not compared" and "inconclusive"."""
        if not self.ok:
            return FAILED
        if not self.compared:
            return NOT_COMPARED
        return PASSED if all(each.conclusive for each in self.comparisons if each.elements) else INCONCLUSIVE

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `run --json` prints it."""
        plan = self.plan
        return {
            "format_version": JSON_FORMAT_VERSION,
            "ok": self.ok,
            "op": plan and plan.op,
            "kernel": self.kernel,
            "soc": self.soc,
            "npu_arch": self.npu_arch,
            "block_dim": self.block_dim,
            "tiling": plan and dict(plan.tiling),
            "inputs": plan and [*map(tensor_text, plan.inputs)],
            "outputs": plan and [str(tensor) for tensor in plan.outputs],
            "calls": self.calls,
            "completed": self.completed,
            "overflowed": self.overflowed,
            "findings": [asdict(finding) for finding in self.findings],
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "notes": list(self.notes),
            "auto_sync": self.auto_sync,
            "wide_inputs": self.wide_inputs,
            "verdict": self.verdict,
            "compared": self.compared,
        }

    def __repr__(self) -> str:
        plan = self.plan
        chip = self.soc or f"NpuArch {self.npu_arch}"
        name = " ".join([plan.op, *map(tensor_text, plan.inputs)]) if plan else self.kernel
        tiling = "".join(f", {key}={value}" for key, value in plan.tiling.items()) if plan else ""
        calls = "1 call" if self.calls == 1 else f"{self.calls:,} calls"
        blocks = counted(self.block_dim, "block")
        findings = counted(len(self.findings), "finding") if self.findings else "no findings"
        if not self.completed:
            findings += "; the last one stopped the kernel"
        sync = "auto-sync on" if self.auto_sync else "auto-sync off"
        lines = [
            f"{name} on {chip}: {HEADLINES[self.verdict]}",
            f"simulated {calls} of {self.kernel} on {blocks}{tiling}, {sync}",
            *map(str, self.comparisons),
            findings,
            *map(str, self.findings),
            *(f"note: {note}" for note in self.notes),
        ]
        return "\n".join(lines)
