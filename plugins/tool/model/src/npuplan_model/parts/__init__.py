"""What a model family is made of. A family's plugin imports these names, and nothing else of the tool."""

from npuplan.planning import Operand
from npuplan.registry import ModelFamily
from npuplan_model.config import ModelConfig
from npuplan_model.parts.attention import GroupedQueryAttention, read_attention, read_windows
from npuplan_model.parts.decoder import Block, Decoder, Layer, layer_count, read_decoder
from npuplan_model.parts.experts import MixtureOfExperts, read_experts
from npuplan_model.parts.linear import add_norm, float_product, linear, norm
from npuplan_model.parts.mlp import GatedMlp, read_mlp
from npuplan_model.step import Step, view

Family = ModelFamily[ModelConfig, Decoder]

__all__ = [
    "Block",
    "Decoder",
    "Family",
    "GatedMlp",
    "GroupedQueryAttention",
    "Layer",
    "MixtureOfExperts",
    "ModelConfig",
    "ModelFamily",
    "Operand",
    "Step",
    "add_norm",
    "float_product",
    "layer_count",
    "linear",
    "norm",
    "read_attention",
    "read_decoder",
    "read_experts",
    "read_mlp",
    "read_windows",
    "view",
]
