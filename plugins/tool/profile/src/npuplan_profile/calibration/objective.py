"""What a fit minimises: the samples' absolute log errors, plus each parameter's distance from its start.

A parameter's *move* is that distance in units of its prior spread. Both terms are absolute values, so outliers pull
little, and a parameter that the samples do not need stays where it was. The unit of both is one nat.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuplan_profile.calibration.parameters import Parameter
from npuplan_profile.calibration.tape import Array
from npuplan_profile.calibration.times import Linear

NOISE = 0.1  # the Laplace scale of a row's log error
_REPEATS = 0.03  # how far one kernel's time varies between runs; smaller errors count as squares
_TAIL = 3.0  # prior spreads beyond which a move gets cheaper: a parameter that is wrong at all is often far out
_SMOOTH = 0.3  # prior spreads; smaller moves count as squares


class Prior:
    """The parameters' values as a function of their moves. An additive one moves by an amount, the rest by a factor."""

    def __init__(self, parameters: Sequence[Parameter], spread_factors: Sequence[float]) -> None:
        self.start = np.array([parameter.start for parameter in parameters], float)
        self.spread = np.array([parameter.spread for parameter in parameters]) * spread_factors
        self.additive = np.array([parameter.additive for parameter in parameters])
        most = np.array([parameter.most for parameter in parameters], float)
        with np.errstate(divide="ignore"):
            self.least_move = np.where(self.additive, -self.start, -np.inf) / self.spread
            self.most_move = np.where(self.additive, most - self.start, np.log(most / self.start)) / self.spread

    def values(self, moves: Array) -> Array:
        amounts = self.spread * moves
        factors = np.exp(np.where(self.additive, 0, amounts))
        return np.asarray(np.where(self.additive, self.start + amounts, self.start * factors))

    def slopes(self, values: Array) -> Array:
        """Of each value in its move."""
        return np.asarray(self.spread * np.where(self.additive, 1, values))


def misfit(times: Array, measured: Array) -> Array:
    """Each sample's part of the loss, before its weight."""
    return np.asarray(np.hypot(np.log(times / measured), _REPEATS) / NOISE)


def penalty(moves: Array) -> Array:
    """Each move's part of the loss."""
    return np.asarray(_TAIL * np.log1p(np.hypot(moves, _SMOOTH) / _TAIL))


def extrapolated(times: Array, change: Array) -> Array:
    """Time rises by a `change` as a sum, which is exact for overheads. It falls as a ratio, which keeps it positive."""
    return np.asarray(times * np.exp(np.minimum(change / times, 0)) + np.maximum(change, 0))


class Objective:
    """The loss of one fit. A sample that the fit must not see has no weight."""

    def __init__(self, prior: Prior, measured: Array, weights: Array) -> None:
        self.prior = prior
        self.measured = measured
        self.weights = weights

    def loss(self, moves: Array, times: Array) -> float:
        return float(self.weights @ misfit(times, self.measured) + penalty(moves).sum())

    def near(self, moves: Array, linear: Linear) -> tuple[float, Array]:
        """The loss and its slopes in the moves, if the times followed `linear`."""
        values = self.prior.values(moves)
        times = extrapolated(linear.times, linear.slopes @ (values - linear.values))
        errors = np.log(times / self.measured)
        by_change = self.weights * errors / (np.hypot(errors, _REPEATS) * NOISE) / np.maximum(times, linear.times)
        distance = np.hypot(moves, _SMOOTH)
        pull = moves / (distance * (1 + distance / _TAIL))
        return self.loss(moves, times), pull + (by_change @ linear.slopes) * self.prior.slopes(values)
