from typing import Any

import numpy as np

from npuplan import InputError, Operator, indexed, sampling
from npuplan.graph import Value, reduce, rsqrt, with_shape
from npuplan.indexed import write_slots
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slots
from npuplan.vector import rotary


def build(
    kv: Value, gamma: Value, cos: Value, sin: Value, index: Value, k_cache: Value, ckv_cache: Value, epsilon: float
) -> tuple[Value, Value]:
    if len(kv.shape) != 4 or kv.shape[1] != 1 or len(gamma.shape) != 1:
        raise InputError("KvRmsNormRopeCache: kv must be batch x 1 x sequence x depth, and gamma must have one axis")
    *tokens, _ = kv.shape
    latent, pairs = indexed.split_columns(kv, gamma.shape[0])
    for angles in (cos, sin):
        with_shape(angles, pairs.shape, "the shape of kv, less gamma's columns")
    with_shape(k_cache, (*ckv_cache.shape[:2], 1, pairs.shape[-1]), "blocks x block size x 1 x rotary depth")
    slots = indexed.one_for_each(index, tuple(tokens), "token")
    rotated = rotary(pairs.astype("float32"), cos, sin, "interleave_half")
    wide = latent.astype("float32")
    normed = wide * rsqrt(reduce("mean", wide * wide) + epsilon) * gamma
    keys = indexed.scatter_rows(k_cache, slots, rotated.astype(kv.dtype))
    return keys, indexed.scatter_rows(ckv_cache, slots, normed.astype(kv.dtype))


def golden(kv: Any, gamma: Any, cos: Any, sin: Any, index: Any, k_cache: Any, ckv_cache: Any, epsilon: float) -> Any:
    latent, pairs = np.split(kv, [gamma.size], -1)
    even, odd = pairs[..., 0::2], pairs[..., 1::2]
    rotated = np.concatenate([even, odd], -1) * cos + np.concatenate([-odd, even], -1) * sin
    normed = latent / np.sqrt((latent**2).mean(-1, keepdims=True) + epsilon) * gamma
    return write_slots("index", k_cache, index, rotated), write_slots("index", ckv_cache, index, normed)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    if any(optional_slots(inputs, range(7, len(inputs)))):
        raise InputError("KvRmsNormRopeCache with quantised caches is not supported")
    return inputs[:7], {}


sample = sampling.cache_sampler(slots=4, cache=5)
npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
