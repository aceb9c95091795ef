"""The fit's array program against the expressions that it is made from."""

import numpy as np
import pytest

from npuplan.expr import ceil_div, log2, maximum, minimum, power, substitute, var, where
from npuplan_profile.calibration.tape import Tape, Trace

RATE, DELAY, SIZE = var("chip.rate", real=True), var("chip.delay", real=True), var("size")
NAMES = ["chip.rate", "chip.delay"]
TIMES = [
    maximum(SIZE / RATE, 3 * DELAY) + ceil_div(SIZE, 7) - DELAY / 2,
    where(SIZE > 50, minimum(RATE * DELAY, SIZE), power(RATE, DELAY) + log2(RATE * SIZE)),
    where(RATE < DELAY, 1, RATE) * SIZE,
    SIZE + 1,
]
ROWS = [{"size": size} for size in (5, 64, 1000)]
AT = np.random.default_rng(0).uniform(2, 9, (len(TIMES), len(ROWS), len(NAMES)))


def evaluated(at):
    times = np.empty(at.shape[:2])
    for trace, row in np.ndindex(times.shape):
        values = dict(zip(NAMES, at[trace, row].tolist(), strict=True))
        times[trace, row] = substitute(TIMES[trace], ROWS[row] | values)
    return times


def test_times_and_slopes_are_those_of_the_expressions():
    tape = Tape([Trace(time, NAMES, ROWS) for time in TIMES])
    assert tape.times(AT.ravel()) == pytest.approx(evaluated(AT).ravel())
    step = 1e-6
    secants = [(evaluated(AT + step * direction) - evaluated(AT)) / step for direction in np.eye(len(NAMES))]
    assert tape.slopes(softness=0) == pytest.approx(np.stack(secants, axis=-1).ravel(), rel=1e-4, abs=1e-6)


def test_softness_gives_a_slope_to_the_side_that_nearly_wins():
    tape = Tape([Trace(maximum(RATE, DELAY), NAMES, [{}])])
    tape.times(np.array([10.0, 9.0]))
    assert tape.slopes(softness=0).tolist() == [1, 0]
    winner, loser = tape.slopes(softness=0.2)
    assert 0 < loser < winner
