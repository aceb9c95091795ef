"""The average task and step, which stand for all of them when a kernel is priced."""

from __future__ import annotations

from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Num, ceil_div, either, eq, maximum, minimum, total, where
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.paradigms.attention.tensors import Cohort, Tensors
from npuplan_ascendc.paradigms.attention.tiling import Tiling
from npuplan_ascendc.tiles.cube_vector_channels import has_direct_paths
from npuplan_ascendc.tiles.row_calls import pitch_of


class Average(NamedTuple):
    """Of a task."""

    rows: Num
    keys: Num
    steps: Num

    def pitch(self, block_n: Num) -> Num:
        """Of a step's scores in UB, where each row is padded."""
        full_steps = self.steps - 1
        last_keys = maximum(self.keys - full_steps * block_n, 1)
        return (full_steps * pitch_of(block_n) + pitch_of(last_keys)) / self.steps


def key_unit(target: Target) -> int:
    """A causal task takes keys in such units: rows of scores that end within a repeat are slow to write to GM."""
    return 1 if has_direct_paths(target) else LANES


def _seen_keys(tensors: Tensors, cohort: Cohort, block_m: Num, skips_hidden_keys: bool) -> Num:
    """Those between the first and the last key that any row of the average tile sees."""
    keys = cohort.keys
    if not skips_hidden_keys:
        return minimum(keys, tensors.task_keys) if tensors.shape_class.window else keys
    # A tile that runs on into the next head has that head's first query, and its own head's last.
    whole_tiles = either(eq(cohort.queries % block_m, 0), eq(tensors.group, 1))
    most_skipped = maximum(cohort.busy_queries - where(whole_tiles, block_m, 2 * block_m), 0)
    unit = key_unit(tensors.k.target)
    rounding = where(eq(block_m % unit, 0), 0, unit / 2)
    seen = maximum(keys - maximum(most_skipped / 2 - rounding, 0), 1)
    if not tensors.shape_class.window:
        return seen
    reach = tensors.window + minimum(block_m, cohort.queries) - 1
    most_before = maximum(keys - reach, 0)
    least_before = maximum(most_before - most_skipped, 0)
    share_with_any = minimum(most_before / maximum(most_skipped, 1), 1)
    within_head = where(either(whole_tiles, cohort.queries <= block_m), 1, 1 - block_m / maximum(cohort.queries, 1))
    return maximum(seen - within_head * share_with_any * (most_before + least_before) / 2, 1)


def _of_cohort(tensors: Tensors, cohort: Cohort, tiling: Tiling, skips_hidden_keys: bool) -> Average:
    block_m, block_n = tiling.block_m, tiling.block_n
    head_rows = tensors.group * cohort.queries
    rows = head_rows / maximum(ceil_div(head_rows, block_m), 1)
    keys = _seen_keys(tensors, cohort, block_m, skips_hidden_keys) / tiling.splits
    most_steps = ceil_div(tiling.part_keys, block_n)
    # The share of a task's last step that lies past its last key is, on average, half of the most.
    if skips_hidden_keys:
        most_unused = where(eq(block_n % block_m, 0), 1 - block_m / block_n, 1)
        unused = where(eq(block_m % block_n, 0), 0, most_unused) / 2
    elif tensors.shape_class.ragged:
        unused = where(cohort.keys < tensors.task_keys, 0.5, 1)
    else:
        return Average(rows, keys, most_steps)
    return Average(rows, keys, minimum(maximum(keys / block_n + unused, 1), most_steps))


def average_task(tensors: Tensors, tiling: Tiling, skips_hidden_keys: bool) -> Average:
    """Keys and steps count by the task, and rows by the keys that they meet, so that all the scores add up."""
    averages = [_of_cohort(tensors, cohort, tiling, skips_hidden_keys) for cohort in tensors.cohorts]
    if len(averages) == 1:
        return averages[0]
    shares = [tensors.tiles_of(cohort, tiling.block_m) / tiling.tiles for cohort in tensors.cohorts]
    weighted = list(zip(shares, averages, strict=True))
    keys = maximum(total(share * each.keys for share, each in weighted), 1)
    rows = total(share * each.keys * each.rows for share, each in weighted) / keys
    return Average(maximum(rows, 1), keys, total(share * each.steps for share, each in weighted))
