"""From a config to the model that it describes: its family, its dtype and its quantisation."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan import PluginError, UnsupportedError
from npuplan.registry import Blame, Registry
from npuplan_model.config import ConfigSource, ModelConfig, shown
from npuplan_model.parts.decoder import Decoder
from npuplan_model.quantisation import read_quant

# Keys that announce a feature which no family models, and which would change the time or the memory.
_UNMODELLED = {
    "vision_config": "a vision tower",
    "visual": "a vision tower",
    "mm_vision_tower": "a vision tower",
    "audio_config": "an audio encoder",
    "is_encoder_decoder": "an encoder",
    "index_topk": "sparse attention",
    "index_n_heads": "sparse attention",
    "sparse_attention_config": "sparse attention",
    "dual_chunk_attention_config": "dual chunk attention",
    "attention_chunk_size": "chunked local attention",
    "linear_attn_config": "linear attention",
    "linear_num_value_heads": "linear attention",
    "mamba_d_state": "state-space layers",
}
# vLLM serves a float32 checkpoint in 16 bits too.
_SERVED_DTYPES = {"bfloat16": "bfloat16", "float16": "float16", "float32": "bfloat16"}


@dataclass(frozen=True)
class Checkpoint:
    """A model as it is to be served."""

    origin: str
    architecture: str
    decoder: Decoder
    parameters: int
    dtype: str
    quant: str
    notes: tuple[str, ...]


def read_checkpoint(source: ConfigSource, quant: str | None, registry: Registry) -> Checkpoint:
    """With no `quant`, the config's own quantisation holds."""
    config = ModelConfig.read(source)
    _refuse_unmodelled(config)
    family = registry.model_family(_architecture(config, registry))
    with Blame(registry, "reading a config with", family):
        decoder = family.describe(config)
        if not isinstance(decoder, Decoder):
            raise PluginError(f"the family {family.name} must give a Decoder, not a {type(decoder).__name__}")
        parameters = decoder.parameters  # this lowers every block, so a fault in one is blamed on its plugin
    dtype = _dtype(config)
    quant = read_quant(config, quant)
    return Checkpoint(config.origin, family.name, decoder, parameters, dtype, quant, tuple(dict.fromkeys(config.notes)))


def _refuse_unmodelled(config: ModelConfig) -> None:
    for key, feature in _UNMODELLED.items():
        if config.is_set(key):
            names = "".join(f" {shown(name)}" for name in config.texts("architectures", ())[:1])
            raise UnsupportedError(
                f"{config.origin}: the model{names} has {feature} ({key}). npuplan does not model that, "
                "and an answer without it would be wrong"
            )
    if not config.flag("is_causal", True):
        raise UnsupportedError(f"{config.origin}: is_causal is false, and npuplan models only causal attention")


def _architecture(config: ModelConfig, registry: Registry) -> str:
    names = config.texts("architectures")
    if not names:
        raise config.error("architectures is empty; name one, such as LlamaForCausalLM")
    for name in names:
        if registry.has(f"family.{name}"):
            return name
    if not registry.names("family"):
        raise UnsupportedError("no model family is installed; npuplan's own are in plugins/family/*")
    raise UnsupportedError(
        f"{config.origin}: unknown architecture {shown(names[0])}; the known ones are "
        f"{', '.join(registry.names('family'))}. To add it, write a plugin as docs/reference/model-families.md shows"
    )


def _dtype(config: ModelConfig) -> str:
    key = "dtype" if config.has("dtype") else "torch_dtype"
    name = config.text(key, "bfloat16").removeprefix("torch.")
    if name not in _SERVED_DTYPES:
        raise config.error(f"{key} must be one of {', '.join(_SERVED_DTYPES)}, not {shown(name)}")
    return _SERVED_DTYPES[name]
