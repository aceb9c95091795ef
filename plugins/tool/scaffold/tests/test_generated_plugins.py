"""Generated plugins build, are found by their entry points, and pass their own tests."""

import json
import os
import subprocess
import sys
import zipfile

import pytest


@pytest.fixture
def run_installed(tmp_path):
    """Builds plugins' wheels, unpacks them onto the path, and runs a Python module there."""
    wheels = pytest.importorskip("hatchling.builders.wheel")

    def run(folders, *arguments):
        for folder in folders:
            [wheel] = wheels.WheelBuilder(str(folder)).build(directory=str(tmp_path), versions=["standard"])
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(tmp_path / "site")
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-m", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_their_own_tests_pass(new, run_installed, tmp_path):
    commands = {"soc": ["Acme-1.b", "--like", "950PR_9589"], "op": ["MyOp"], "arch": ["7777"]}
    for kind, arguments in commands.items():
        report = json.loads(new(kind, *arguments, "-o", tmp_path / kind, "--json").stdout)
        assert all((tmp_path / kind / name).is_file() for name in report["files"])
    assert "passed" in run_installed([tmp_path / kind for kind in commands], "pytest", "-q", *commands)


def test_making_an_installed_soc_again_keeps_its_figures(new, run_installed, save, tmp_path):
    new("soc", "Acme1", "--like", "950PR_9589", "--cores", "8", "-o", tmp_path / "first")
    config = save({"format_version": 1, "soc_versions": ["Acme1"], "calibration": "measured"})
    run_installed([tmp_path / "first"], "npuplan", "new", "soc", "Acme1", "--config", config, "-o", "second")
    first, second = (tmp_path / folder / "src/npuplan_soc_acme1" for folder in ("first", "second"))
    assert json.loads((second / "socs.json").read_text())["socs"]["Acme1"]["vector_cores"] == 8
    perf = json.loads((first / "perf.json").read_text())
    del perf["timed"], perf["timed_us"]  # the config claims its own calibration
    assert json.loads((second / "perf.json").read_text()) == perf | {"calibration": "measured"}
