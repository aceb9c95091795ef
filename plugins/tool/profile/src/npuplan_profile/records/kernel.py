"""One distinct kernel of a profile, and the kind of work that it does."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

COLLECTIVE_CORE = "COMMUNICATION"  # what the column of cores says of a collective
HCCL_CORES = (COLLECTIVE_CORE, "HCCL")  # older profilers write the second
# How the names of the kernels that carry out a collective end (msprof's db_constant.h).
HCCL_AIV_SUFFIX = "AivKernel"
HCCL_KERNEL_SUFFIXES = (HCCL_AIV_SUFFIX, "AicpuKernel")
# Kernels that run on the vector cores, but exchange MoE tokens or wait for other devices.
_EXCHANGE = re.compile(
    r"moe_?(distribute|low_?latency)_?(dispatch|combine)"  # for decode, in CANN and in DeepEP for Ascend
    r"|(dispatch|combine)_?normal|notify_?dispatch"  # for prefill
    r"|distribute_?barrier",
    re.IGNORECASE,
)
# Kernels that both multiply and communicate, such as MatmulAllReduce and DispatchFFNCombine.
_FUSED_EXCHANGE = re.compile(r"all_?(reduce|gather|to_?all)|reduce_?scatter|dispatch\w+combine", re.IGNORECASE)
_COPIES_VIEW = re.compile(r"AsStrided|StridedSlice(V\d)?D?", re.IGNORECASE)


@dataclass(frozen=True)
class Kernel:
    """All the calls of one operator type on one set of shapes. The texts are the profile's, `;` between tensors.

    Its outlying calls are a Kernel of their own, and so are its duplicates.
    """

    type: str
    core: str
    input_shapes: str
    input_dtypes: str
    input_formats: str
    output_shapes: str
    output_dtypes: str
    output_formats: str
    block_dim: int
    mix_block_dim: int
    name: str  # of its first call
    calls: int
    total_us: float
    median_us: float
    pipes_us: Mapping[str, float] = field(hash=False)  # busy time per call, where the profile has it
    clock_mhz: float | None  # as its counters imply
    untimed_calls: int = 0  # of `calls`; they are in neither `total_us` nor `median_us`
    hf32: bool = False  # whether its float32 products ran in HF32
    outlier: bool = False  # these calls took far longer than the kernel does
    duplicate: bool = False  # these calls carried out collectives whose own rows already hold their time
    counters_ignored: bool = False  # the counters of every sampled call exceed its time

    @property
    def kind(self) -> str:
        """Where its time is counted: "outlier", "other" for a duplicate, or else as its `work`."""
        if self.outlier:
            return "outlier"
        return "other" if self.duplicate else self.work

    @property
    def work(self) -> str:
        """One of "compute" (on the AI cores), "communication", "ai_cpu" and "other"."""
        if self.is_hccl or _EXCHANGE.search(self.type or self.name):
            return "communication"
        if self.core.replace("_", "") == "AICPU":
            return "ai_cpu"
        return "compute" if not self.core or self.core.startswith(("AI", "MIX")) else "other"

    @property
    def also_communicates(self) -> bool:
        """Whether it is compute, of which an unknown part is spent waiting for other devices."""
        return self.kind == "compute" and bool(_FUSED_EXCHANGE.search(self.type))

    @property
    def copies_view(self) -> bool:
        return bool(_COPIES_VIEW.fullmatch(self.type))

    @property
    def is_hccl(self) -> bool:
        """Whether it is a collective, or a kernel that carries one out."""
        return (
            self.core in HCCL_CORES
            or (self.type or self.name).lower().startswith("hcom")
            or self.name.endswith(HCCL_KERNEL_SUFFIXES)
        )

    @property
    def has_shapes(self) -> bool:
        return bool(self.input_shapes or self.output_shapes)
