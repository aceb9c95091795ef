"""Files as a release wrote them. They are never edited: a later format must open them, or migrate them."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main

STORED = Path(__file__).with_name("stored")
pytestmark = pytest.mark.skipif(
    not all(map(npuplan.default_registry().has, ("arch.3510", "op.Abs"))), reason="needs the full set"
)


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.json")), ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_stored_file_still_opens_as_its_kind(file):
    result = CliRunner().invoke(main, ["check", str(file)])
    assert f"a valid {file.stem} file" in result.stdout, result.output


def test_a_stored_config_still_takes_effect():
    where = {"soc": "Ascend950PR_9589", "config": STORED / "1/perf-config.json"}
    assert npuplan.api_cost("Abs", "float16", (1000,), **where)["VEC"] == pytest.approx(32)
    plan = npuplan.plan("Abs", ["float16:1000"], **where)
    assert plan.band_us == pytest.approx((0.9 * plan.time_us, 1.2 * plan.time_us))
    assert plan.parts["launch"] >= 3000
