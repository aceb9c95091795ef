from typing import Any

import numpy as np

from npuplan import Operator, hookimpl
from npuplan_op_flash_attention.formula import build
from npuplan_op_flash_attention.profile import read_row


def golden(query: Any, key: Any, value: Any, layout: str, causal: bool, num_heads: Any, scale: Any) -> Any:
    if "H" in layout:
        depth = query.shape[-1] // num_heads
        counts = (num_heads, key.shape[-1] // depth, key.shape[-1] // depth)
        tensors = zip((query, key, value), counts, strict=True)
        query, key, value = (x.reshape(*x.shape[:2], heads, x.shape[2] // heads) for x, heads in tensors)
    axes = layout.replace("H", "ND")
    q, k, v = (np.einsum(f"{axes}->BNSD", x) for x in (query, key, value))
    k, v = (np.repeat(x, q.shape[1] // max(x.shape[1], 1), axis=1) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    queries, keys = scores.shape[-2:]
    seen = np.tri(queries, keys, keys - queries if causal else keys, dtype=bool)
    top = scores.max(axis=-1, keepdims=True, where=seen, initial=-np.inf)
    weights = np.exp(scores - top, where=seen, out=np.zeros_like(scores))
    # A query that sees no key gives zeros.
    out = np.einsum(f"BNSD->{axes}", weights @ v / np.maximum(weights.sum(axis=-1, keepdims=True), 1))
    return out.reshape(*out.shape[:2], out.shape[2] * out.shape[3]) if "H" in layout else out


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
