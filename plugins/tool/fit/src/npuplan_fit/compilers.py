"""What each compiler lets a kernel's tiles take, and how many copies of a tile it makes unless told otherwise."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from npuplan import InputError, Target, TargetError
from npuplan.errors import unknown
from npuplan.planning import Frozen


@dataclass(frozen=True)
class Rules:
    """A compiler's rules on one architecture, by memory."""

    budget: Mapping[str, int] = field(default_factory=dict)  # bytes, where it gives less than the chip has
    copies: Mapping[str, int] = field(default_factory=dict)  # where it makes more than one


@dataclass(frozen=True)
class Compiler:
    name: str | None
    by_arch: Mapping[str, Rules]
    runs_on_every_arch: bool = False  # or else only on those of `by_arch`

    def rules(self, target: Target) -> Rules:
        return self.by_arch.get(target.arch.npu_arch, Rules())

    def budgeted(self, targets: list[Target]) -> list[Target]:
        """Those of the targets that it compiles for, with their memories cut to its budget."""
        known = [target for target in targets if self.runs_on_every_arch or target.arch.npu_arch in self.by_arch]
        if not known:
            raise TargetError(
                f"{self.name} compiles for NpuArch {' and '.join(self.by_arch)}, not {targets[0].arch.npu_arch}; "
                "name another chip, or leave out --compiler"
            )
        return [self._cut(target) for target in known]

    def _cut(self, target: Target) -> Target:
        budget = self.rules(target).budget
        if not budget:
            return target
        memories = {name: min(size, budget.get(name, size)) for name, size in target.soc.memories.items()}
        return replace(target, soc=replace(target.soc, memories=Frozen(memories)))


NO_COMPILER = Compiler(None, {}, runs_on_every_arch=True)
# tilelang-ascend 95acbd7f: the sizes in src/target/codegen_ascend.cc. Its UB for 3510 is more than a kernel can have,
# so the chip's applies. A buffer has one copy, since `T.Pipelined` defaults to no stages.
_TILELANG = Compiler(
    "tilelang", {"2201": Rules(budget={"UB": 196_352, "L1": 524_032}), "3510": Rules(budget={"L1": 524_032})}
)
# triton-ascend 3.6.0.post4 reports the chip's whole memories as available. Its option `multibuffer` is on by default.
# On 3510 that covers L0C too, since backends/ascend/compiler.py sets the limit on local buffers to "no-limit" there.
_TRITON = Compiler(
    "triton", {"2201": Rules(copies={"UB": 2, "L1": 2}), "3510": Rules(copies={"UB": 2, "L1": 2, "L0C": 2})}
)
# asc-devkit 82b89a1: TOTAL_L1_SIZE in impl/basic_api/utils/kernel_utils_constants.h. The author states the copies.
_ASCENDC = Compiler("ascendc", {"2201": Rules(budget={"L1": 512 * 1024 - 128})}, runs_on_every_arch=True)
COMPILERS = {str(compiler.name): compiler for compiler in (_TILELANG, _TRITON, _ASCENDC)}


def find_compiler(name: str) -> Compiler:
    compiler = COMPILERS.get(str(name).strip().lower())
    if compiler is None:
        raise InputError(unknown("compiler", name, COMPILERS))
    return compiler
