"""How many tokens and experts a device gets, if every token chooses its experts evenly and independently."""

import math
from statistics import NormalDist
from typing import NamedTuple

_BLOM_OFFSET = 0.375  # in Blom's formula for the expected order statistics of a normal sample


class Load(NamedTuple):
    """The work of the busiest device, which all the others wait for."""

    rows: int  # pairs of a token and an expert
    experts: int  # those that have a row; the weights of the others are not read


def _expected_largest(mean: float, variance: float, samples: int) -> float:
    quantile = (samples - _BLOM_OFFSET) / (samples + 1 - 2 * _BLOM_OFFSET)
    return mean + math.sqrt(variance) * NormalDist().inv_cdf(quantile)


def busiest_load(tokens: int, experts: int, experts_per_token: int, devices: int) -> Load:
    local_experts = experts // devices
    chosen = experts_per_token / experts  # the chance that one token chooses one expert
    reached = 1 - (1 - chosen) ** tokens
    mean_rows = tokens * local_experts * chosen
    rows = round(_expected_largest(mean_rows, mean_rows * (1 - chosen), devices))
    rows = min(max(rows, 1), tokens * min(experts_per_token, local_experts))
    active = round(_expected_largest(local_experts * reached, local_experts * reached * (1 - reached), devices))
    return Load(rows, min(max(active, 1), local_experts, rows))
