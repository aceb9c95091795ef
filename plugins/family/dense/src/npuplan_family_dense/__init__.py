"""Dense models with grouped-query attention and a gated MLP."""

from collections.abc import Iterable
from dataclasses import replace

from npuplan import hookimpl
from npuplan_model import parts

# The defaults of transformers' Qwen3Config. Qwen2Config has the second too.
_QWEN3_HEAD_DIM = 128
_QWEN_FULL_LAYERS = 28


def _dense(
    config: parts.ModelConfig, attention: parts.GroupedQueryAttention, windows: Iterable[int | None]
) -> parts.Decoder:
    mlp = parts.read_mlp(config)
    return parts.read_decoder(config, [parts.Layer(replace(attention, window=window), mlp) for window in windows])


def _qwen_windows(config: parts.ModelConfig) -> list[int | None]:
    full_layers = config.size("max_window_layers", _QWEN_FULL_LAYERS, least=0)
    return parts.read_windows(config, used_by_default=False, full_layers=full_layers)


def llama(config: parts.ModelConfig) -> parts.Decoder:
    return _dense(config, parts.read_attention(config), parts.read_windows(config))


def mistral(config: parts.ModelConfig) -> parts.Decoder:
    return _dense(config, parts.read_attention(config, needs_kv_heads=True), parts.read_windows(config))


def qwen2(config: parts.ModelConfig) -> parts.Decoder:
    attention = replace(parts.read_attention(config, needs_kv_heads=True), qkv_bias=True, output_bias=False)
    return _dense(config, attention, _qwen_windows(config))


def qwen3(config: parts.ModelConfig) -> parts.Decoder:
    attention = parts.read_attention(config, _QWEN3_HEAD_DIM, needs_kv_heads=True)
    return _dense(config, replace(attention, qk_norm=True, output_bias=False), _qwen_windows(config))


@hookimpl
def npuplan_register_model_families() -> list[parts.Family]:
    return [
        parts.ModelFamily("LlamaForCausalLM", llama),
        parts.ModelFamily("MistralForCausalLM", mistral),
        parts.ModelFamily("Qwen2ForCausalLM", qwen2),
        parts.ModelFamily("Qwen3ForCausalLM", qwen3),
    ]
