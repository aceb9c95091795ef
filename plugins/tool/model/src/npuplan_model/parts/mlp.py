"""The gated feed-forward block."""

from dataclasses import dataclass

from npuplan import UnsupportedError
from npuplan.planning import Operand
from npuplan_model.config import ModelConfig, shown
from npuplan_model.parts.linear import add_norm, linear
from npuplan_model.step import Step


@dataclass(frozen=True)
class GatedMlp:
    """down(silu(gate(x)) * up(x)), with the gate and up projections in one product."""

    width: int
    bias: bool = False
    width_key: str = "intermediate_size"  # for messages

    def lower(self, step: Step, x: Operand) -> Operand:
        x = add_norm(step, x, only_for_linear=True)
        return step.all_reduce("mlp_all_reduce", self.partial_sums(step, x))

    def partial_sums(self, step: Step, x: Operand, prefix: str = "") -> Operand:
        """This device's part of the result, for rows that are already normed."""
        width = step.split(self.width, self.width_key)
        x = linear(step, f"{prefix}gate_up_proj", x, 2 * width, bias=self.bias)
        x = step.launch(f"{prefix}swiglu", "SwiGlu", [x], step.tensor(step.tokens, width))
        return linear(step, f"{prefix}down_proj", x, step.hidden_size, bias=self.bias)


def require_silu(config: ModelConfig) -> None:
    activation = config.text("hidden_act", "silu")
    if activation not in ("silu", "swish"):
        raise UnsupportedError(f"{config.origin}: hidden_act is {shown(activation)}, and npuplan models only silu")


def read_mlp(config: ModelConfig) -> GatedMlp:
    require_silu(config)
    return GatedMlp(config.size("intermediate_size"), config.flag("mlp_bias"))
