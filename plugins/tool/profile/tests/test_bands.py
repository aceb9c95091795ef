"""Bands made from cross-validated predictions hold 80% of other rows."""

from types import SimpleNamespace

import numpy as np
import pytest

from npuplan_profile.calibration import bands

SPREADS = {"measured": 0.05, "new_chip": 0.1, "new_operator": 0.3}


def made_up(seed, count):
    """Errors that depend on the case, and are twice as large for the shortest kernels."""
    rng = np.random.default_rng(seed)
    tried = []
    for case, spread in SPREADS.items():
        for time in np.geomspace(1, 10000, count):
            measured = time * rng.lognormal(0, spread * (1 + 10 / (10 + time)))
            tried.append(bands.Trial("source", "one", "Elementwise", case, (1, 10000), time, measured))
    return tried


def test_each_case_and_length_gets_the_band_that_holds_its_new_rows():
    fitted = bands.fit(made_up(seed=0, count=800))
    assert fitted["short_widening"] == pytest.approx(1, abs=0.3)
    assert fitted["outside_widening"] == 0
    others = made_up(seed=1, count=1600)
    for case in SPREADS:
        for is_short in (True, False):
            rows = [each for each in others if each.case == case and (each.predicted_us < 20) == is_short]
            assert 0.75 < np.mean([bands.holds(fitted, each) for each in rows]) < 0.85


def test_a_row_is_in_the_case_that_the_other_groups_give_it():
    rows = [
        ("Elementwise", "Exp", "A", "measured"),
        ("Elementwise", "Exp", "A", "measured"),
        ("Elementwise", "Exp", "B", "new_chip"),
        ("Elementwise", "Abs", "A", "new_operator"),
        ("Reduction", "Softmax", "A", None),
    ]
    plans = [SimpleNamespace(npu_arch="1", paradigm=paradigm, op=op, soc=soc) for paradigm, op, soc, _ in rows]
    times = [1, 2, 3, 4, 5]
    found = bands.trials("shape", plans, times, times, range(5), "sssss")
    assert [each.case for each in found] == [case for *_, case in rows if case]
    assert [each.timed_us for each in found] == [(2, 2), (1, 1), (1, 2), (1, 3)]
