"""Mixtures of experts with grouped-query attention."""

from dataclasses import replace

from npuplan import hookimpl
from npuplan_model import parts


def mixtral(config: parts.ModelConfig) -> parts.Decoder:
    attention = parts.read_attention(config, needs_kv_heads=True)
    experts = parts.read_experts(config, "num_local_experts", "intermediate_size")
    layers = [parts.Layer(replace(attention, window=window), experts) for window in parts.read_windows(config)]
    return parts.read_decoder(config, layers)


def qwen3_moe(config: parts.ModelConfig) -> parts.Decoder:
    attention = replace(parts.read_attention(config, needs_kv_heads=True), qk_norm=True, output_bias=False)
    experts = _qwen3_experts(config)
    dense_layers = set(config.indices("mlp_only_layers"))
    period = config.size("decoder_sparse_step", 1)
    layers = []
    for index, window in enumerate(parts.read_windows(config, used_by_default=False)):
        is_sparse = index not in dense_layers and (index + 1) % period == 0
        mlp = experts if is_sparse else parts.read_mlp(config)
        layers.append(parts.Layer(replace(attention, window=window), mlp))
    return parts.read_decoder(config, layers)


def _qwen3_experts(config: parts.ModelConfig) -> parts.MixtureOfExperts:
    count_key = "num_local_experts" if config.has("num_local_experts") else "num_experts"  # transformers 5 renames it
    experts = parts.read_experts(config, count_key, "moe_intermediate_size")
    shared_key = "shared_expert_intermediate_size"
    if not config.is_set(shared_key):
        return experts
    return replace(experts, shared=parts.GatedMlp(config.size(shared_key), width_key=shared_key))


@hookimpl
def npuplan_register_model_families() -> list[parts.Family]:
    return [parts.ModelFamily("MixtralForCausalLM", mixtral), parts.ModelFamily("Qwen3MoeForCausalLM", qwen3_moe)]
