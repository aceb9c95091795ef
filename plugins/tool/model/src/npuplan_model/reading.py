"""From a config to the model that it describes: its family, its dtype and its quantisation."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan import InputError, PluginError, UnsupportedError
from npuplan.errors import unknown
from npuplan.registry import Blame, Registry
from npuplan_model.config import ConfigSource, ModelConfig, shown
from npuplan_model.deployment import MXFP8, NO_QUANT, QUANTS, W8A8, W8A16
from npuplan_model.parts.decoder import Decoder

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
_BITS_OF_QUANTS = 8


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
    quant = _quant(config, quant)
    return Checkpoint(config.origin, family.name, decoder, parameters, dtype, quant, tuple(dict.fromkeys(config.notes)))


def _refuse_unmodelled(config: ModelConfig) -> None:
    for key, feature in _UNMODELLED.items():
        if config.is_set(key):
            names = "".join(f" {shown(name)}" for name in config.texts("architectures", ())[:1])
            raise UnsupportedError(
                f"{config.origin}: the model{names} has {feature} ({key}). npuplan does not model that, "
                "and an answer without it would be wrong"
            )


def _architecture(config: ModelConfig, registry: Registry) -> str:
    names = config.texts("architectures")
    if not names:
        raise config.error("architectures is empty; name one, such as LlamaForCausalLM")
    for name in names:
        if registry.has(f"family.{name}"):
            return name
    known = ", ".join(registry.names("family")) or "none"
    raise UnsupportedError(
        f"{config.origin}: unknown architecture {shown(names[0])}; the known ones are {known}. "
        "To add it, install a plugin with the entry point family.<architecture>"
    )


def _dtype(config: ModelConfig) -> str:
    key = "dtype" if config.has("dtype") else "torch_dtype"
    name = config.text(key, "bfloat16").removeprefix("torch.")
    if name not in _SERVED_DTYPES:
        raise config.error(f"{key} must be one of {', '.join(_SERVED_DTYPES)}, not {shown(name)}")
    return _SERVED_DTYPES[name]


def _quant(config: ModelConfig, asked: str | None) -> str:
    if asked is not None and asked not in QUANTS:
        raise InputError(unknown("quantisation", asked, QUANTS))
    key = next((key for key in ("quantization_config", "quantize") if config.is_set(key)), None)
    if key is None:
        return asked or NO_QUANT
    if asked:
        config.notes.append(f"The config's {key} is replaced by the quantisation that you chose, {asked}.")
        return asked
    section = config.section("quantization_config")
    method = (config.text(key) if key == "quantize" else section.text("quant_method", "")).lower()
    nearest = None if section.is_set("kv_cache_scheme") else _nearest_quant(method, section)
    if nearest is None:
        raise UnsupportedError(
            f"{config.origin}: its {key} ({shown(method)}) is not 8-bit weights with a 16-bit KV cache, "
            f"which is all that npuplan models; to price other weights, give --quant {'|'.join(QUANTS)}"
        )
    config.notes.append(f"The config's {key} is {shown(method)}, which is priced as {nearest}; --quant changes that.")
    return nearest


def _nearest_quant(method: str, section: ModelConfig) -> str | None:
    """The quantisation that has the same widths of weights and activations, if there is one."""
    if method in (W8A8, W8A16, MXFP8):
        return method
    # vLLM-Ascend does not load plain fp8, so such a checkpoint is converted to int8 first.
    if method in ("fp8", "fbgemm_fp8", "w8a8_dynamic"):
        return W8A8
    if method in ("gptq", "awq"):
        return W8A16 if section.size("bits", least=0, default=0) == _BITS_OF_QUANTS else None
    if method != "compressed-tensors":
        return None
    groups = section.section("config_groups")
    quants = {_quant_of_group(groups.section(name)) for name in groups.names()}
    return quants.pop() if len(quants) == 1 else None


def _quant_of_group(group: ModelConfig) -> str | None:
    weight_bits = group.section("weights").size("num_bits", 16)
    activation_bits = group.section("input_activations").size("num_bits", 16)
    return {(8, 8): W8A8, (8, 16): W8A16}.get((weight_bits, activation_bits))
