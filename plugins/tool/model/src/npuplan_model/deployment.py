"""How vLLM-Ascend serves a model on one kind of chip. The rules are those of its commit 182b75e, with its defaults."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from npuplan import InputError, Target, UnsupportedError

NO_QUANT, W8A8, W8A16, MXFP8 = QUANTS = ("none", "w8a8", "w8a16", "mxfp8")
MX_DTYPE = "float8_e4m3fn"

BLOCK_TOKENS = 128  # in a block of the paged KV cache; `refresh_block_size` in utils.py
# MC2 takes a step only if a captured graph would hold it; `set_mc2_tokens_capacity` in ascend_forward_context.py.
MC2_MAX_TOKENS = 512
# From `_select_a2_moe_comm_method` in the same file.
_A2_MC2_MIN_DEVICES = 16
_A2_MC2_MAX_LOCAL_EXPERTS = 24


class Exchange(Enum):
    """How tokens reach their experts."""

    ALL_GATHER = "all-gather"  # every device sees every token, and the partial results are summed
    MC2 = "MC2"  # one fused kernel dispatches the tokens, and another combines them
    ALL_TO_ALL = "all-to-all"


@dataclass(frozen=True)
class ExpertLoad:
    """What the choice of an exchange depends on."""

    tokens: int  # of one data-parallel group
    devices: int
    local_experts: int
    experts_per_token: int


def _always_all_gather(load: ExpertLoad) -> Exchange:
    return Exchange.ALL_GATHER


def _exchange_on_a2(load: ExpertLoad) -> Exchange:
    is_wide = load.devices >= _A2_MC2_MIN_DEVICES and load.local_experts <= _A2_MC2_MAX_LOCAL_EXPERTS
    return Exchange.MC2 if is_wide and load.tokens <= MC2_MAX_TOKENS else Exchange.ALL_GATHER


def _exchange_on_a3(load: ExpertLoad) -> Exchange:
    return Exchange.MC2 if load.tokens <= MC2_MAX_TOKENS else Exchange.ALL_TO_ALL


def _exchange_on_a5(load: ExpertLoad) -> Exchange:
    if load.tokens <= MC2_MAX_TOKENS:
        return Exchange.MC2
    return Exchange.ALL_GATHER if load.devices <= load.experts_per_token else Exchange.ALL_TO_ALL


ExchangeRule = Callable[[ExpertLoad], Exchange]
_RULES_BY_SERIES: dict[str | None, ExchangeRule] = {"Atlas A3": _exchange_on_a3}
_RULES_BY_ARCH: dict[str, ExchangeRule] = {"2201": _exchange_on_a2, "3510": _exchange_on_a5}


class Group(NamedTuple):
    """The devices that take part in one collective."""

    ranks: int
    stride: int = 1  # from one of them to the next


@dataclass(frozen=True)
class Layout:
    """The split over devices. As in vLLM, expert parallelism spans all of them, so `ep` is 1 or their number."""

    tp: int = 1
    ep: int = 1

    def __post_init__(self) -> None:
        if self.ep > 1 and self.ep % self.tp:
            raise InputError(
                f"--ep {self.ep} is not a multiple of --tp {self.tp}. vLLM spreads the experts over all the devices, "
                "so give --ep their number, or leave it out to split each expert by --tp"
            )

    @property
    def devices(self) -> int:
        return max(self.tp, self.ep)

    @property
    def dp(self) -> int:
        """The data-parallel groups. Each has its own copy of all but the experts, and its own sequences."""
        return self.devices // self.tp

    @property
    def is_sequence_parallel(self) -> bool:
        """Whether each device of a group takes its own tokens through a MoE block; vLLM's use_sequence_parallel_moe."""
        return self.tp > 1 and self.dp > 1

    @property
    def tp_group(self) -> Group:
        return Group(self.tp)

    @property
    def ep_group(self) -> Group:
        return Group(self.ep)

    @property
    def dp_group(self) -> Group:
        """One device from each tensor-parallel group."""
        return Group(self.dp, stride=self.tp)


@dataclass(frozen=True)
class Deployment:
    """All that decides which kernels a model launches."""

    layout: Layout = Layout()
    dtype: str = "bfloat16"  # of activations, the KV cache and unquantised weights
    quant: str = NO_QUANT
    exchange: ExchangeRule = _always_all_gather

    @classmethod
    def on(cls, target: Target, layout: Layout, dtype: str, quant: str) -> Deployment:
        """A chip with no bfloat16 runs such a model in float16."""
        if quant == MXFP8 and not target.arch.accumulator(MX_DTYPE):
            raise UnsupportedError(f"mxfp8 needs {MX_DTYPE}, which this chip lacks; use --quant w8a8")
        soc = target.soc
        exchange = _RULES_BY_SERIES.get(soc.series) or _RULES_BY_ARCH.get(soc.npu_arch, _always_all_gather)
        return cls(layout, dtype if target.arch.accumulator(dtype) else "float16", quant, exchange)
