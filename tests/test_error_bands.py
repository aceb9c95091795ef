"""A plan's band is of the case that it is in, a gain must exceed it, and a config may cover some kernels only."""

import math
import pickle

import pytest

import npuplan
from npuplan.errors import ConfigError
from npuplan.hardware import merged

NEEDS = ("arch.2201", "op.Exp", "op.Abs", "op.Neg", "op.Mul", "op.Softmax")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDS)), reason="needs the full set")
SOC = "Ascend910B3"
RATIOS = {"measured": [0.9, 1.1], "new_chip": [0.8, 1.2], "new_operator": [0.7, 1.3]}
MIDDLING = "float16:4096x4096"


def banded(**widenings):
    """Exp was timed on this SoC and Abs on another, both for 10 to 100 us."""
    bands = {"ratios": {case: {"default": pair} for case, pair in RATIOS.items()}, **widenings}
    architecture = {"calibration": "architecture", "timed": {"Elementwise": ["Abs", "Exp"]}, "bands": bands}
    soc = {"calibration": "measured", "timed": {"Elementwise": ["Exp"]}}
    spans = {"format_version": 1, "timed_us": {"Abs": [10, 100], "Exp": [10, 100]}}
    return npuplan.resolve_target(SOC, baseline=True, config=[architecture | spans, soc | spans])


def ratios(plan):
    return [limit / plan.time_us for limit in plan.band_us]


@pytest.mark.parametrize(("op", "case"), [("Exp", "measured"), ("Abs", "new_chip"), ("Neg", "new_operator")])
def test_the_band_is_that_of_the_case(op, case):
    plan = npuplan.plan(op, [MIDDLING], target=banded())
    assert plan.to_json()["band_case"] == case
    assert ratios(plan) == pytest.approx(RATIOS[case])


def test_a_paradigm_without_timings_has_no_band():
    plan = npuplan.plan("Softmax", [MIDDLING], target=banded())
    assert (plan.band_us, plan.band_case) == (None, None)


def test_the_band_widens_outside_the_measured_times_up_to_a_limit():
    target = banded(outside_widening=0.25)
    inside, outside, far = (npuplan.plan("Exp", [f"float16:{2**power}"], target=target) for power in (24, 27, 33))
    assert ratios(inside) == pytest.approx([0.9, 1.1])
    assert ratios(outside)[1] == pytest.approx(1.1 ** (1 + 0.25 * math.log2(outside.time_us / 100)))
    assert ratios(far) == pytest.approx([0.9**2, 1.1**2])
    assert "widened" in outside.text() and "widened" not in inside.text()


def test_a_short_kernel_has_a_wider_band():
    target = banded(short_widening=1)
    short, long = (npuplan.plan("Exp", [f"float16:{2**power}"], target=target) for power in (8, 30))
    assert ratios(short)[1] > 1.15
    assert ratios(long)[1] == pytest.approx(1.1, abs=0.001)


def stock_plan(op, inputs, high=1.2, **overheads):
    config = {"format_version": 1, "calibration": "measured", "error_band": {"default": [0.9, high]}}
    return npuplan.plan(op, inputs, SOC, stock=True, config=config | {"stock_overrides": {op: overheads}})


def test_an_overhead_is_no_gain():
    plan = stock_plan("Exp", [MIDDLING], setup_cycles=1e6)
    assert plan.gain_cycles == 0
    assert "none that exceeds the error" in plan.text()


def test_a_gain_is_shown_only_if_it_exceeds_the_error():
    short_rows = ["float32:381x687x3", "float32:687x1"]
    plan = stock_plan("Mul", short_rows, high=1.01)
    best = npuplan.plan("Mul", short_rows, SOC)
    assert plan.gain_cycles == pytest.approx(plan.cycles - plan.overhead_cycles - best.cycles)
    assert pickle.loads(pickle.dumps(plan)).to_json()["gain_cycles"] == plan.gain_cycles > 0
    assert best.gain_cycles is None
    speed_up = 1 + plan.gain_cycles / best.cycles
    assert stock_plan("Mul", short_rows, high=1.01 * speed_up).gain_cycles == 0


def launch(cycles, **more):
    return {"format_version": 1, "chip_param_overrides": {"launch_cycles": cycles}, **more}


def launch_cycles(config, op, tensor):
    return npuplan.plan(op, [tensor], SOC, config=config).job.target.params.chip["launch_cycles"]


SMALL = {"Elementwise": {"bytes": [0, 1e6]}}
LARGE = {"Elementwise": {"bytes": [1e6, 1e9]}}


@pytest.mark.parametrize("as_one", [False, True])
@pytest.mark.parametrize(
    ("layers", "wanted"),
    [
        ([launch(1), launch(2, covers=SMALL)], [2, 1, 1]),
        ([launch(2, covers=SMALL, elsewhere=launch(1)), launch(3, covers=LARGE)], [2, 3, 1]),
        ([launch(2, covers=SMALL), launch(3)], [3, 3, 3]),
        ([launch(1), launch(2, covers=SMALL), {"format_version": 1}], [2, 1, 1]),
    ],
)
def test_each_kernel_takes_the_layers_that_cover_it(layers, wanted, as_one):
    config = merged(layers) if as_one else layers
    kernels = [("Exp", "float16:64"), ("Exp", MIDDLING), ("Softmax", "float16:64")]
    assert [launch_cycles(config, *kernel) for kernel in kernels] == wanted


def test_a_plan_says_that_it_is_not_covered_and_its_target_keeps_the_config():
    outside = npuplan.plan("Exp", [MIDDLING], SOC, config=launch(90000, covers=SMALL))
    inside = npuplan.plan("Exp", ["float16:64"], target=outside.job.target)
    assert "does not cover" in outside.notes[0]
    assert inside.notes == () and inside.cycles > 90000


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"covers": {"Elementwise": {"bytes": [2, 1]}}}, "lower limit first"),
        ({"timed_us": {"Exp": [2, 1]}}, "lower time first"),
        ({"bands": {"ratios": {"measured": {"default": [0.9, 1.1]}}}}, "new_chip"),
        ({"covers": SMALL, "elsewhere": {"format_version": 1, "chip_param_overrides": {"lunch": 1}}}, "elsewhere"),
    ],
)
def test_a_faulty_config_is_refused(fault, message):
    with pytest.raises(ConfigError, match=message):
        npuplan.resolve_target(SOC, config={"format_version": 1, **fault})
