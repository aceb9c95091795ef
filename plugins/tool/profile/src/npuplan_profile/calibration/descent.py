"""The search for the moves with the least loss."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from npuplan_profile.calibration.objective import NOISE, Objective
from npuplan_profile.calibration.selection import Mask
from npuplan_profile.calibration.tape import Array
from npuplan_profile.calibration.times import Linear, Times


class Round(NamedTuple):
    reach: float  # how far a move may change, in prior spreads
    softness: float  # see Tape.slopes


# Long, soft rounds come first, to see past the kinks where the bottleneck changes.
EXPLORE = (Round(2, 0.5), Round(2, 0.3), Round(2, 0.2), Round(2, 0.1), Round(1, 0.05), Round(1, 0.03))
POLISH = (Round(1, 0.02), Round(0.4, 0.01))

_OVERHEAD_REACH = 4  # times the reach, upwards: time is nearly linear in an overhead
_STEP_SHARES = (1, 0.4, 0.1)
_ITERATIONS = 60  # of L-BFGS in one round
_FAINT = 0.01  # a parameter in which the loss is less curved than this cannot pay for a move
_LEAP_FACTORS = (1 / 16, 1 / 4, 4, 16, 64)


def descend(times: Times, objective: Objective, moves: Array, free: Mask, rounds: Iterable[Round]) -> Array:
    """In each round, minimise a linear model of the times within reach, and go as far as the real times agree."""
    prior = objective.prior
    for reach, softness in rounds:
        linear = times.linearised(prior.values(moves), softness)
        upwards = reach * np.where(prior.additive, _OVERHEAD_REACH, 1)
        least = np.where(free, np.maximum(moves - reach, prior.least_move), moves)
        most = np.where(free, np.minimum(moves + upwards, prior.most_move), moves)
        goal = _minimum(objective, linear, moves, least, most)
        loss = objective.loss(moves, linear.times)
        for share in _STEP_SHARES:
            trial = moves + share * (goal - moves)
            if objective.loss(trial, times.as_measured(prior.values(trial))) < loss:
                moves = trial
                break
    return moves


def _minimum(objective: Objective, linear: Linear, moves: Array, least: Array, most: Array) -> Array:
    """Of the linear model, within bounds."""
    # L-BFGS converges much sooner when the loss is about equally curved in every variable.
    slopes = linear.slopes.multiply(1 / linear.times[:, None]).power(2)
    curvature = (objective.weights @ slopes) * (objective.prior.slopes(linear.values) / NOISE) ** 2
    columns = np.flatnonzero((least < most) & ((curvature > _FAINT) | (moves != 0)))
    if not len(columns):
        return moves
    scale = np.sqrt(1 + curvature[columns])
    goal = moves.copy()

    def loss(scaled: Array) -> tuple[float, Array]:
        goal[columns] = scaled / scale
        value, by_move = objective.near(goal, linear)
        return value, by_move[columns] / scale

    bounds = optimize.Bounds(least[columns] * scale, most[columns] * scale)
    found = optimize.minimize(
        loss, moves[columns] * scale, method="L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": _ITERATIONS}
    )
    goal[columns] = found.x / scale
    return goal


def leap(times: Times, objective: Objective, moves: Array, units: Mask) -> Array:
    """Scale the cost of the one of `units` that gains most. No slope shows a unit that is far from the bottleneck."""
    prior = objective.prior
    trials = [moves]
    for column in np.flatnonzero(units):
        for factor in _LEAP_FACTORS:
            trial = moves.copy()
            trial[column] += np.log(factor) / prior.spread[column]
            trials.append(trial)
    return best(times, objective, trials)


def best(times: Times, objective: Objective, trials: Iterable[Array]) -> Array:
    return min(trials, key=lambda moves: objective.loss(moves, times.as_measured(objective.prior.values(moves))))
