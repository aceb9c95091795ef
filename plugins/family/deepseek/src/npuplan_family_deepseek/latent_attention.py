"""Multi-head latent attention (MLA), as vLLM-Ascend's mla_v1.py launches it."""

from dataclasses import dataclass
from typing import NamedTuple

from npuplan_model.parts import Operand, Step, add_norm, float_product, linear, norm, view

_SWAP_FIRST_AXES = (1, 0, 2)
_WORKSPACE_TOKENS = 128 * 1024  # cached tokens that are expanded at once; from vLLM-Ascend's attention/utils.py


class _Parts(NamedTuple):
    """Queries or keys. The rotated part is kept apart from the rest."""

    plain: Operand
    rope: Operand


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
        caches = self._cached(step, latent, angles)
        attend = self._absorbed if step.batch.is_decode else self._expanded
        x = attend(step, _Parts(view(query, tokens, heads, self.plain_dim), query_rope), caches)
        x = step.copy("copy", view(x, tokens, heads * self.value_dim))
        x = step.all_reduce("attention_all_reduce", linear(step, "o_proj", x, step.hidden_size))
        return step.copy("copy", x)

    def _cached(self, step: Step, latent: Operand, angles: list[Operand]) -> _Parts:
        """The two caches, after one kernel has normed, rotated and stored this step's tokens."""
        latent_cache = step.cache(1, self.kv_rank)
        rope_cache = step.cache(1, self.rope_dim)
        new = view(latent, step.tokens, 1, 1, self.kv_rank + self.rope_dim)
        slots = step.given(step.tokens, dtype="int64")
        reads = [new, step.weight(self.kv_rank), *angles, slots, rope_cache, latent_cache]
        step.store("cache_write", "KvRmsNormRopeCache", reads, [rope_cache, latent_cache])
        return _Parts(latent_cache, rope_cache)

    def _absorbed(self, step: Step, query: _Parts, caches: _Parts) -> Operand:
        """Decode takes the queries into the latent space, so that it reads the cache as it is."""
        tokens, heads, _ = query.plain.tensor.shape
        by_head = step.tensor(heads, tokens, self.kv_rank)
        by_token = step.tensor(tokens, 1, heads, self.kv_rank)
        key_weight = step.weight(heads, self.plain_dim, self.kv_rank)
        x = view(query.plain, heads, tokens, self.plain_dim)
        x = step.launch("q_absorb", "BatchMatMul", [x, key_weight], by_head)
        x = step.launch("q_transpose", "Transpose", [x], by_token, perm=_SWAP_FIRST_AXES)
        query_rope = view(query.rope, tokens, 1, heads, self.rope_dim)
        reads = [x, caches.plain, None, query_rope, caches.rope, step.block_table(caches.plain)]
        x = step.launch("attention", "MlaAttention", reads, by_head, kv_len=step.batch.keys())
        value_weight = step.weight(heads, self.kv_rank, self.value_dim)
        values = step.tensor(tokens, heads, self.value_dim)
        return step.launch("v_up_proj", "TransposeBatchMatMul", [x, value_weight], values)

    def _expanded(self, step: Step, query: _Parts, caches: _Parts) -> Operand:
        """Prefill attends to the new tokens, then to the cached ones piece by piece, and merges the results."""
        batch = step.batch
        width = query.plain.tensor.shape[1] * (self.plain_dim + self.value_dim)
        weight = step.weight(width, self.kv_rank)  # which is never quantised
        step.constant(width, self.kv_rank)  # decode has its own copy of it, split by head
        x = self._attend(step, query, self._rows(caches, step.tokens), weight, causal=True)
        if not batch.cached_tokens:
            return x
        merged = step.cast("prefix_merge", x, "float32")
        for start in range(0, batch.cached_tokens, _WORKSPACE_TOKENS):
            rows = batch.sequences * min(_WORKSPACE_TOKENS, batch.cached_tokens - start)
            piece = _Parts(*(step.copy("prefix_load", each) for each in self._rows(caches, rows)))
            x = step.cast("prefix_merge", self._attend(step, query, piece, weight, causal=False), "float32")
            # AttentionUpdate has no operator here. A sum moves the same bytes.
            merged = step.launch("prefix_merge", "Add", [merged, x], x.tensor)
        return step.cast("prefix_merge", merged, step.dtype)

    def _rows(self, caches: _Parts, rows: int) -> _Parts:
        return _Parts(view(caches.plain, rows, self.kv_rank), view(caches.rope, rows, self.rope_dim))

    def _attend(self, step: Step, query: _Parts, latent: _Parts, weight: Operand, *, causal: bool) -> Operand:
        """Make each head's keys and values from the `latent` rows, and attend to them."""
        batch = step.batch
        heads = query.plain.tensor.shape[1]
        queries = (batch.sequences, batch.new_tokens, heads)
        keys = (batch.sequences, latent.plain.tensor.shape[0] // batch.sequences, heads)
        expanded = float_product(step, "kv_b_proj", latent.plain, weight)
        # The attention kernel takes only contiguous tensors.
        key = step.copy("copy", view(expanded, *keys, self.plain_dim))
        value = step.copy("copy", view(expanded, *keys, self.value_dim))
        for_each_head = view(latent.rope, *keys, self.rope_dim)._replace(touched_bytes=latent.rope.bytes)
        key_rope = step.copy("copy", for_each_head)
        query_rope = view(query.rope, *queries, self.rope_dim)
        reads = [view(query.plain, *queries, self.plain_dim), key, value, query_rope, key_rope]
        return step.launch("attention", "MlaAttention", reads, step.tensor(*queries, self.value_dim), causal=causal)
