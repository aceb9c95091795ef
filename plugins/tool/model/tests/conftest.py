import pytest

COMMON = {"vocab_size": 32000, "max_position_embeddings": 32768, "torch_dtype": "bfloat16"}
SEVEN_B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
SEVEN_B |= {"num_key_value_heads": 8}
# The sizes of public models, from their model cards and papers.
SIZES = {
    "Llama": SEVEN_B | {"vocab_size": 128256},  # Llama 3 8B
    "Mistral": SEVEN_B | {"sliding_window": 4096},  # 7B v0.1
    "Mixtral": SEVEN_B | {"num_local_experts": 8, "num_experts_per_tok": 2},  # 8x7B
    "Qwen2": {  # Qwen2.5 7B
        "hidden_size": 3584,
        "intermediate_size": 18944,
        "num_hidden_layers": 28,
        "num_attention_heads": 28,
        "num_key_value_heads": 4,
        "vocab_size": 152064,
        "sliding_window": 4096,
    },
    "Qwen3": {  # 0.6B
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "vocab_size": 151936,
        "tie_word_embeddings": True,
    },
    "Qwen3Moe": {  # 30B-A3B
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "vocab_size": 151936,
    },
    "DeepseekV3": {
        "hidden_size": 7168,
        "intermediate_size": 18432,
        "moe_intermediate_size": 2048,
        "num_hidden_layers": 61,
        "first_k_dense_replace": 3,
        "num_attention_heads": 128,
        "q_lora_rank": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "v_head_dim": 128,
        "n_routed_experts": 256,
        "n_shared_experts": 1,
        "num_experts_per_tok": 8,
        "n_group": 8,
        "topk_group": 4,
        "vocab_size": 129280,
    },
}


@pytest.fixture(scope="session")
def config_of():
    """A public model's config, with changes."""
    return lambda family, **changes: {"architectures": [f"{family}ForCausalLM"], **COMMON, **SIZES[family], **changes}
