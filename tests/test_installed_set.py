"""Whichever plugins are installed, they work and the absent ones are refused. tox runs this on each of its sets."""

import json
import os

import pytest
from click.testing import CliRunner

from npuplan.cli import main
from npuplan.registry import default_registry

ONE_SOC_EACH = {
    "1001": "Ascend910A",
    "2002": "Ascend310P3",
    "2201": "Ascend910B2",
    "3002": "Ascend310B1",
    "3003": "KirinX90",
    "3113": "Kirin9030",
    "3510": "Ascend950PR_9589",
}


def test_the_set_is_the_one_that_tox_asked_for():
    if "NPUPLAN_TEST_ARCHS" not in os.environ:
        pytest.skip("not run by tox")
    assert default_registry().names("arch") == os.environ["NPUPLAN_TEST_ARCHS"].split()


def test_no_plugin_is_broken():
    assert default_registry().failures() == {}


@pytest.mark.parametrize("command", ["plugins", "socs", "ops"])
def test_listings_work(command):
    result = CliRunner().invoke(main, [command, "--json"])
    assert result.exit_code == 0, result.output
    json.loads(result.stdout)


@pytest.mark.parametrize(("npu_arch", "soc"), ONE_SOC_EACH.items())
def test_a_soc_plans_only_if_its_architecture_is_installed(npu_arch, soc):
    result = CliRunner().invoke(main, ["plan", "Add", "float16:512x512", "float16:512x512", "--soc", soc, "--json"])
    if default_registry().has(f"arch.{npu_arch}"):
        assert result.exit_code == 0, result.output
        plan = json.loads(result.stdout)
        assert (plan["soc"], plan["npu_arch"]) == (soc, npu_arch)
        assert plan["cycles"] > 0
    else:
        assert (result.exit_code, result.stdout) == (2, "")
        assert soc in result.stderr
