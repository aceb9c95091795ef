"""DeepSeek-V3: latent attention, a few dense layers, and then grouped experts with a shared one."""

from dataclasses import replace

from npuplan import hookimpl
from npuplan_family_deepseek.latent_attention import LatentAttention
from npuplan_model import parts


def deepseek_v3(config: parts.ModelConfig) -> parts.Decoder:
    if any(parts.read_windows(config)):
        raise config.error("latent attention has no sliding_window; remove the key")
    attention = LatentAttention(
        heads=config.size("num_attention_heads"),
        query_rank=0 if config.is_null("q_lora_rank") else config.size("q_lora_rank"),
        kv_rank=config.size("kv_lora_rank"),
        plain_dim=config.size("qk_nope_head_dim"),
        rope_dim=config.size("qk_rope_head_dim"),
        value_dim=config.size("v_head_dim"),
    )
    experts = _experts(config)
    dense_layers = config.size("first_k_dense_replace", least=0)
    period = config.size("moe_layer_freq", 1)
    layers = []
    for index in range(parts.layer_count(config)):
        is_sparse = index >= dense_layers and index % period == 0
        layers.append(parts.Layer(attention, experts if is_sparse else parts.read_mlp(config)))
    return parts.read_decoder(config, layers)


def _experts(config: parts.ModelConfig) -> parts.MixtureOfExperts:
    routed = parts.read_experts(config, "n_routed_experts", "moe_intermediate_size")
    groups = config.size("n_group", 1)
    if routed.experts % groups:
        raise config.error(f"n_group ({groups}) does not divide n_routed_experts ({routed.experts})")
    shared_count = 0 if config.is_null("n_shared_experts") else config.size("n_shared_experts", least=0)
    shared = parts.GatedMlp(shared_count * routed.width, width_key="the shared experts' width")
    return replace(
        routed,
        shared=shared if shared_count else None,
        sigmoid_scores=config.text("scoring_func", "sigmoid") == "sigmoid",
        float32_router=True,
        groups=groups,
        chosen_groups=config.size("topk_group", groups, most=groups),
    )


@hookimpl
def npuplan_register_model_families() -> list[parts.Family]:
    return [parts.ModelFamily("DeepseekV3ForCausalLM", deepseek_v3)]
