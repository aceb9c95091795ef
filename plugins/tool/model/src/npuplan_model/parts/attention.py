"""Multi-head and grouped-query attention over a paged KV cache."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan import InputError, UnsupportedError
from npuplan.planning import Operand
from npuplan_model.config import ModelConfig, shown
from npuplan_model.parts.decoder import layer_count
from npuplan_model.parts.linear import add_norm, linear, norm
from npuplan_model.step import Step, view

# The only case that vLLM-Ascend's qknorm_rope_fusion_pass.py fuses.
_FUSED_HEAD_DIM = 128
_FUSED_DTYPE = "bfloat16"
_FULL, _SLIDING = "full_attention", "sliding_attention"  # in `layer_types`


@dataclass(frozen=True)
class GroupedQueryAttention:
    heads: int
    kv_heads: int
    head_dim: int
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: bool = False  # an RMS norm of each head of the queries and keys
    window: int | None = None  # the most keys that a query sees

    def lower(self, step: Step, x: Operand) -> Operand:
        heads = step.split(self.heads, "num_attention_heads")
        kv_heads = self._local_kv_heads(step)
        x = add_norm(step, x, only_for_linear=True)
        qkv = linear(step, "qkv_proj", x, (heads + 2 * kv_heads) * self.head_dim, bias=self.qkv_bias)
        query, key, value = self._rotated(step, qkv, heads, kv_heads)
        caches = [step.cache(kv_heads, self.head_dim, self.window) for _ in (key, value)]
        slots = step.given(step.tokens, dtype="int32")
        step.store("cache_write", "ScatterPaKvCache", [key, value, *caches, slots], caches)
        x = view(self._attend(step, query, caches), step.tokens, heads * self.head_dim)
        x = linear(step, "o_proj", x, step.hidden_size, bias=self.output_bias)
        return step.all_reduce("attention_all_reduce", x)

    def _local_kv_heads(self, step: Step) -> int:
        """With more devices than KV heads, several devices hold a copy of one head."""
        if step.tp <= self.kv_heads:
            return step.split(self.kv_heads, "num_key_value_heads")
        if step.tp % self.kv_heads:
            raise InputError(f"--tp {step.tp} must divide num_key_value_heads ({self.kv_heads}) or be a multiple of it")
        return 1

    def _rotated(self, step: Step, qkv: Operand, heads: int, kv_heads: int) -> tuple[Operand, Operand, Operand]:
        """The queries, keys and values, after the norms and the rotary embedding."""
        tokens, depth = step.tokens, self.head_dim
        is_fused = self.qk_norm and depth == _FUSED_HEAD_DIM and step.dtype == _FUSED_DTYPE
        if is_fused:
            # A Triton kernel, which has no operator here. A norm of every head moves the same bytes.
            qkv = norm(step, "split_qkv_rmsnorm_rope", view(qkv, tokens * (heads + 2 * kv_heads), depth))
            step.weight(depth)  # the keys have a norm of their own
        query = view(qkv, tokens, heads, depth)
        key = value = view(qkv, tokens, kv_heads, depth)
        if is_fused:
            return query, key, value
        # These are columns of one result, and ops/triton/rope.py and the cache's kernel take contiguous tensors.
        query, key, value = (step.copy("split_qkv", each) for each in (query, key, value))
        if self.qk_norm:
            query = norm(step, "q_norm", query)
            key = norm(step, "k_norm", key)
        reads = [query, key, step.given(tokens, 1, depth), step.given(tokens, 1, depth)]
        query, key = step.launch_many("rope", "ApplyRotaryPosEmb", reads, [query.tensor, key.tensor])
        return query, key, value

    def _attend(self, step: Step, query: Operand, caches: list[Operand]) -> Operand:
        batch = step.batch
        keys = batch.keys(self.window)
        if batch.is_decode:
            reads = [query, *caches, step.block_table(caches[0])]
            return step.launch("attention", "PagedAttention", reads, query.tensor, kv_len=keys)
        query = view(query, batch.sequences, batch.new_tokens, *query.tensor.shape[1:])
        reads = [query, *(view(each, batch.sequences, keys, *each.tensor.shape[2:]) for each in caches)]
        window = {"window": self.window} if self.window and self.window < keys else {}
        x = step.launch("attention", "FlashAttention", reads, query.tensor, causal=True, **window)
        return step.copy("copy", x)  # into the layer's output, which decode's captured graph writes directly


def read_attention(
    config: ModelConfig, default_head_dim: int | None = None, *, needs_kv_heads: bool = False
) -> GroupedQueryAttention:
    """The heads of a config. A missing `head_dim` is `default_head_dim`, or else an equal part of `hidden_size`.

    A family whose configs always state `num_key_value_heads` sets `needs_kv_heads`, so that a lost key is refused.
    """
    heads = config.size("num_attention_heads")
    may_be_absent = config.is_null("num_key_value_heads") or not needs_kv_heads
    kv_heads = config.size("num_key_value_heads", heads if may_be_absent else None)
    if not config.has("num_key_value_heads"):
        config.notes.append("The config has no num_key_value_heads, so each query head has its own keys and values.")
    if heads % kv_heads:
        raise config.error(f"num_key_value_heads ({kv_heads}) does not divide num_attention_heads ({heads})")
    hidden_size = config.size("hidden_size")
    if default_head_dim is None and hidden_size % heads == 0:
        default_head_dim = hidden_size // heads
    head_dim = config.size("head_dim", default_head_dim)
    bias = config.flag("attention_bias")
    return GroupedQueryAttention(heads, kv_heads, head_dim, qkv_bias=bias, output_bias=bias)


def read_windows(config: ModelConfig, *, used_by_default: bool = True, full_layers: int = 0) -> list[int | None]:
    """The sliding window of each layer, or None where it sees every key, as the first `full_layers` do."""
    count = layer_count(config)
    kinds = config.texts("layer_types", ())
    for kind in kinds:
        if kind not in (_FULL, _SLIDING):
            raise UnsupportedError(f"{config.origin}: layer_types has {shown(kind)}, which npuplan does not model")
    if kinds and len(kinds) != count:
        raise config.error(f"layer_types has {len(kinds)} entries, but num_hidden_layers is {count}")
    if not (config.is_set("sliding_window") and config.flag("use_sliding_window", used_by_default)):
        return [None] * count
    window = config.size("sliding_window")
    if kinds:
        return [window if kind == _SLIDING else None for kind in kinds]
    return [None if index < full_layers else window for index in range(count)]
