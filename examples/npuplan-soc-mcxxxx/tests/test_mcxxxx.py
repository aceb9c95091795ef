import pytest

import npuplan


def test_the_override_prices_abs():
    assert npuplan.api_cost("Abs", "float16", (1000,), soc="MCXXXX")["VEC"] == pytest.approx(0.01 * 1000 + 22)


def test_other_dtypes_keep_the_baseline():
    baseline = npuplan.api_cost("Abs", "float32", (1000,), arch="5102", baseline=True)
    assert npuplan.api_cost("Abs", "float32", (1000,), soc="MCXXXX") == baseline


def test_the_chip_can_be_planned_for():
    plan = npuplan.plan("Abs", ["float16:4096x4096"], soc="MCXXXX")
    assert (plan.soc, plan.npu_arch) == ("MCXXXX", "5102")
    assert plan.time_us > 0
    assert plan.block_dim <= 16


@pytest.mark.npuplan("npuplan-soc-mcxxxx")
def test_conformance(conformance):
    conformance()
