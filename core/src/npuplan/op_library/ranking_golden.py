"""For goldens that choose by computed scores, where float32 rounding may put nearly equal scores in either order.

Such a golden takes the keyword `kernel_outputs`. It follows the kernel's choice in each row where that choice is right
for some rounding, and keeps its own in every other row, so that the indices can then be compared exactly.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_ROUNDING = 2.0**-24  # of one float32 step, as a share of its result
# As a share of a score's size. Our own choice: 16 float32 roundings, which the simulator allows any chain of steps.
NEAR = 16 * _ROUNDING
_LEAST_NORMAL = 2.0**-126  # of float32; a smaller score may be computed as 0


def descending_order(x: Any, axis: int = -1) -> Any:
    """NaN comes first, and of equal values the earlier."""
    wide = x.astype(np.float64)
    return np.lexsort((-wide, ~np.isnan(wide)), axis)


def gate_scores(x: Any, is_sigmoid: bool, bias: Any = None) -> tuple[Any, Any, Any]:
    """The sigmoid or the softmax of each row; that plus the bias; and the error that the latter may have in float32."""
    if is_sigmoid:
        scores = 1 / (1 + np.exp(-x))
        slack = NEAR * scores
    else:
        shifted = x - x.max(-1, keepdims=True, initial=-np.inf)
        scores = np.exp(shifted) / np.exp(shifted).sum(-1, keepdims=True)
        # The exponential turns the rounding of its argument into a share of its result.
        slack = (NEAR - _ROUNDING * shifted) * scores
    keys = scores if bias is None else scores + bias
    return scores, keys, np.nan_to_num(slack + _ROUNDING * np.abs(keys), posinf=0)


def choose(scores: Any, k: int, slack: Any, chosen: Any = None) -> Any:
    """The places of each row's `k` best scores. `slack` is the rounding error that each score may have."""
    best = descending_order(scores)[..., :k]
    if chosen is None or np.size(chosen) != best.size:
        return best
    chosen = np.reshape(chosen, best.shape)
    for row in map(tuple, np.argwhere((chosen != best).any(-1))):
        if _is_right_for_some_rounding(scores[row], slack[row] + _LEAST_NORMAL, chosen[row]):
            best[row] = chosen[row]
    return best


def _is_right_for_some_rounding(scores: Any, slack: Any, chosen: Any) -> bool:
    scores = np.where(np.isnan(scores), np.inf, scores)
    left = np.ones(scores.size, bool)
    for place in chosen:
        if not (0 <= place < scores.size and left[place]):
            return False
        left[place] = False
        may_be_worse = scores - slack <= scores[place] + slack[place]
        is_earlier_twin = (scores == scores[place]) & (np.arange(scores.size) < place)
        if (left & (is_earlier_twin | ~may_be_worse)).any():
            return False
    return True


def keep_groups(scores: Any, groups: int, kept: int, terms: int, slack: Any, chosen: Any = None) -> Any:
    """`scores`, with -Inf outside each row's `kept` best groups. A group scores the sum of its `terms` largest."""
    if kept == groups:
        return scores
    size = scores.shape[-1] // groups
    grouped = scores.reshape(-1, groups, size)
    sums = np.sort(grouped)[..., -terms:].sum(-1)
    order = descending_order(sums)
    if chosen is not None and scores.size:
        used = np.reshape(chosen, (len(grouped), -1)) // size
        margins = 2 * terms * (slack.reshape(len(grouped), -1).max(-1) + _LEAST_NORMAL)
        for row, margin in enumerate(margins):
            near = np.flatnonzero(np.abs(sums[row, order[row]] - sums[row, order[row, kept - 1]]) <= margin)
            rivals = order[row, near]
            if np.unique(sums[row, rivals]).size > 1:
                # First those that the kernel drew from, and then those that it would be least likely to draw from.
                order[row, near] = rivals[np.lexsort((grouped[row, rivals].max(-1), ~np.isin(rivals, used[row])))]
    is_kept = np.argsort(order) < kept
    return np.where(is_kept[..., None], grouped, -np.inf).reshape(scores.shape)
