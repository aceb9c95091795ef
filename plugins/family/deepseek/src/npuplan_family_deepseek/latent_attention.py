"""Multi-head latent attention (MLA), as vLLM-Ascend's mla_v1.py launches it."""

from dataclasses import dataclass

from npuplan_model.parts import Operand, Step, add_norm, linear, norm, view

_SWAP_FIRST_AXES = (1, 0, 2)


@dataclass(frozen=True)
class LatentAttention:
    """A token's keys and values are cached as one latent vector. Every device of a group holds all of it."""

    heads: int
    query_rank: int  # 0 if the queries come straight from the hidden state
    kv_rank: int
    plain_dim: int  # the part of a query or key that is not rotated
    rope_dim: int
    value_dim: int

    def lower(self, step: Step, x: Operand) -> Operand:
        tokens = step.tokens
        heads = step.split(self.heads, "num_attention_heads")
        x = add_norm(step, x)
        latent = linear(step, "qkv_a_proj", x, self.query_rank + self.kv_rank + self.rope_dim)
        if self.query_rank:
            x = norm(step, "q_a_norm", view(latent, tokens, self.query_rank))
        query = linear(step, "q_proj", x, heads * (self.plain_dim + self.rope_dim))
        angles = [step.given(tokens, 1, 1, self.rope_dim) for _ in ("cos", "sin")]
        unrotated = view(query, tokens, heads, 1, self.rope_dim)
        query_rope = step.launch("rope", "InterleaveRope", [unrotated, *angles], unrotated.tensor)
        latent_cache, rope_cache = self._cached(step, latent, angles)
        attend = self._absorbed if step.batch.is_decode else self._expanded
        x = attend(step, view(query, tokens, heads, self.plain_dim), query_rope, latent_cache, rope_cache)
        x = step.copy("copy", view(x, tokens, heads * self.value_dim))
        x = step.all_reduce("attention_all_reduce", linear(step, "o_proj", x, step.hidden_size))
        return step.copy("copy", x)

    def _cached(self, step: Step, latent: Operand, angles: list[Operand]) -> tuple[Operand, Operand]:
        """The two caches, after one kernel has normed, rotated and stored this step's tokens."""
        latent_cache = step.cache(1, self.kv_rank)
        rope_cache = step.cache(1, self.rope_dim)
        new = view(latent, step.tokens, 1, 1, self.kv_rank + self.rope_dim)
        slots = step.given(step.tokens, dtype="int64")
        reads = [new, step.weight(self.kv_rank), *angles, slots, rope_cache, latent_cache]
        step.store("cache_write", "KvRmsNormRopeCache", reads, [rope_cache, latent_cache])
        return latent_cache, rope_cache

    def _absorbed(
        self, step: Step, query: Operand, query_rope: Operand, latent_cache: Operand, rope_cache: Operand
    ) -> Operand:
        """Decode takes the queries into the latent space, so that it reads the cache as it is."""
        tokens, heads, _ = query.tensor.shape
        by_head = step.tensor(heads, tokens, self.kv_rank)
        by_token = step.tensor(tokens, 1, heads, self.kv_rank)
        key_weight = step.weight(heads, self.plain_dim, self.kv_rank)
        x = step.launch("q_absorb", "BatchMatMul", [view(query, heads, tokens, self.plain_dim), key_weight], by_head)
        x = step.launch("q_transpose", "Transpose", [x], by_token, perm=_SWAP_FIRST_AXES)
        query_rope = view(query_rope, tokens, 1, heads, self.rope_dim)
        reads = [x, latent_cache, None, query_rope, rope_cache, step.block_table(latent_cache)]
        x = step.launch("attention", "MlaAttention", reads, by_head, kv_len=step.batch.keys())
        value_weight = step.weight(heads, self.kv_rank, self.value_dim)
        values = step.tensor(tokens, heads, self.value_dim)
        return step.launch("v_up_proj", "TransposeBatchMatMul", [x, value_weight], values)

    def _expanded(
        self, step: Step, query: Operand, query_rope: Operand, latent_cache: Operand, rope_cache: Operand
    ) -> Operand:
        """Prefill makes each head's keys and values, and for a later chunk those of the cached tokens again."""
        batch = step.batch
        heads = query.tensor.shape[1]
        latent = view(latent_cache, batch.sequences * batch.keys(), self.kv_rank)
        width = heads * (self.plain_dim + self.value_dim)
        expanded = linear(step, "kv_b_proj", latent, width, quantise=False)
        step.constant(width, self.kv_rank)  # decode has its own copy of that weight, split by head
        queries = (batch.sequences, batch.new_tokens, heads)
        keys = (batch.sequences, batch.keys(), heads)
        # The attention kernel takes only contiguous tensors.
        key = step.copy("copy", view(expanded, *keys, self.plain_dim))
        value = step.copy("copy", view(expanded, *keys, self.value_dim))
        key_rope = step.copy("copy", view(rope_cache, *keys, self.rope_dim))
        query_rope = view(query_rope, *queries, self.rope_dim)
        reads = [view(query, *queries, self.plain_dim), key, value, query_rope, key_rope]
        return step.launch("attention", "MlaAttention", reads, step.tensor(*queries, self.value_dim), causal=True)
