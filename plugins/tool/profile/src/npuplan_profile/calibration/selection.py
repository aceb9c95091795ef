"""Which of the parameters that a fit has moved are worth keeping. Fewer values carry over better to other kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npuplan_profile.calibration.objective import NOISE, Objective, extrapolated, misfit, penalty
from npuplan_profile.calibration.parameters import Parameter
from npuplan_profile.calibration.tape import Array
from npuplan_profile.calibration.times import Linear

Mask = NDArray[np.bool_]

_SLIGHT = 0.05  # prior spreads; a smaller move is dropped at once
_HARM = 0.5  # nats; half of what one row loses by being 10% further off
_SHARES_TRIED = np.array([0, 0.25, 0.5, 0.75, 1, 1.5])  # of an own value, in the test on other sources


@dataclass(frozen=True)
class Thrift:
    """What a moved value must gain to be kept, in the nats of the loss, and how many are kept at most."""

    price: float = 0.1
    own_price: float = 0.1  # of a value for one operator or chip
    most: float = math.inf


def fails_to_transfer(
    parameters: Sequence[Parameter], objective: Objective, moves: Array, linear: Linear, sources: NDArray[np.intp]
) -> Mask:
    """The own values of operators and chips that do harm on a source left out, in sum over their sources."""
    failing = np.zeros(len(parameters), bool)
    by_column = linear.slopes.tocsc()
    for column in np.flatnonzero(np.abs(moves) > _SLIGHT).tolist():
        if not parameters[column].is_own:
            continue
        slopes = by_column[:, [column]].toarray().ravel()
        rows = np.flatnonzero(slopes * objective.weights)
        if len(set(sources[rows])) < 2:
            continue
        amount = linear.values[column] - objective.prior.start[column]
        times = extrapolated(linear.times[rows], np.outer(_SHARES_TRIED - 1, slopes[rows] * amount))
        losses = objective.weights[rows] * misfit(times, objective.measured[rows])
        everyone = losses.sum(axis=1) + penalty(_SHARES_TRIED * moves[column])
        gain = 0
        for source in set(sources[rows]):
            own = losses[:, sources[rows] == source].sum(axis=1)
            gain += own[0] - own[np.argmin(everyone - own)]
        failing[column] = gain < -_HARM
    return failing


def pruned(
    parameters: Sequence[Parameter], objective: Objective, moves: Array, linear: Linear, thrift: Thrift
) -> Array:
    """`moves` after the least useful have been dropped, one at a time, and the rest have made up for each.

    The loss is taken as a quadratic, as in Hassibi and Stork's Optimal Brain Surgeon.
    """
    is_method = np.array([parameter.is_method for parameter in parameters])
    active = np.flatnonzero((np.abs(moves) >= _SLIGHT) | is_method & (moves != 0))
    prices = np.array([thrift.own_price if parameter.is_own else thrift.price for parameter in parameters])[active]
    slopes = linear.slopes[:, active].toarray() * objective.prior.slopes(linear.values)[active]
    scaled = slopes * (np.sqrt(objective.weights) / (linear.times * NOISE))[:, None]
    kept = moves[active]
    prior_curvature = 1 / (1 + np.abs(kept))
    covariance = np.linalg.inv(scaled.T @ scaled + np.diag(prior_curvature))

    candidates = ~is_method[active]
    while candidates.any():
        variances = np.where(candidates, np.diag(covariance), 1)
        worth = np.where(candidates, kept**2 / (2 * variances) / prices, np.inf)
        weakest = np.argmin(worth)
        if worth[weakest] >= 1 and candidates.sum() <= thrift.most:
            break
        response = covariance[:, weakest] / variances[weakest]
        kept = kept - kept[weakest] * response
        covariance = covariance - np.outer(response, covariance[weakest])
        candidates[weakest] = False

    result = np.zeros(len(moves))
    result[active] = np.where(candidates | is_method[active], kept, 0)
    return np.asarray(np.clip(result, objective.prior.least_move, objective.prior.most_move))
