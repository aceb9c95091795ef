"""A plugin's mistake is a refusal that names it, and never a traceback or silence."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npuplan
import npuplan.cli.route
from npuplan import graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.registry import Registry

NEEDS = ("arch.2201", "op.Abs", "tool.sim", "tool.sweep")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDS)), reason="needs the full set")
SOC, X = "Ascend910B2", ["float16:64x64"]
SPEC = {"name": "Mine", "paradigms": ["Elementwise"], "inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}


def square(x):
    return x * x


def fail(*_):
    raise KeyError("oops")


def install(folder, entry_point):
    """An empty plugin, as pip would leave it."""
    metadata = folder / "rival-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: rival\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[npuplan]\n{entry_point} = rival\n")
    (folder / "rival.py").write_text("")


def registry_with(operator):
    class Plugin:
        @npuplan.hookimpl
        def npuplan_register_ops(self):
            return [operator]

    return Registry({"op.Mine": Plugin()})


@pytest.mark.parametrize(
    "parts",
    [
        {"build": fail},
        {"build": lambda x: sys.exit(1)},
        {"paradigm": Paradigm("Own", fail, fail)},
        {"paradigm": Paradigm("Own", lambda _: Problem([], {}), fail)},
        {"paradigm": Paradigm("Own", lambda _: Problem((), {}), fail)},
        {"paradigm": Paradigm("Own", lambda _: Problem((), {}), lambda key, target: ["no kernel"])},
    ],
)
def test_an_exception_is_one_failed_row_that_names_the_plugin(parts):
    registry = registry_with(npuplan.Operator(SPEC, **{"build": square, "golden": square, **parts}))
    failed, fine = npuplan.sweep([("Mine", X), ("Abs", X)], SOC, registry=registry)
    assert failed.error.startswith("plugin op.Mine (Plugin) is broken")
    assert fine.time_us > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "format_version"),
        ({"paradigms": "Elementwise"}, "paradigms"),
        ({"input": []}, "nearest: inputs"),
        ({"inputs": [{"name": "x", "dtypes": ["flaot16"]}]}, "nearest: float16"),
        ({"attrs": {"alpha": {"type": "double"}}}, "attrs.alpha.type"),
    ],
)
def test_a_spec_in_code_must_meet_the_schema(change, message):
    with pytest.raises(npuplan.Error, match=message):
        npuplan.Operator(SPEC | change, square, square)


def test_a_spec_without_labels_cannot_be_planned():
    spec = {key: value for key, value in SPEC.items() if key != "paradigms"}
    with pytest.raises(npuplan.ConfigError, match="lacks 'paradigms'"):
        npuplan.plan(npuplan.Operator(spec, square, square), X, SOC)


def test_a_misspelt_label_gets_the_general_method_and_its_near_miss():
    spec = SPEC | {"paradigms": ["Reductoin"], "examples": [{"inputs": X}]}
    operator = npuplan.Operator(spec, square, square)
    plan = npuplan.plan(operator, X, SOC)
    assert plan.paradigm == "Elementwise"
    described = npuplan.cli.route.describe(operator, None, "ascendc")
    assert described["route"][0]["paradigm"] == "general method"
    for text in (str(plan), plan.to_json()["notes"][0], described["notes"][0]):
        assert "did you mean Reduction?" in text
    with pytest.raises(npuplan.UnsupportedError, match="did you mean Reduction"):
        npuplan.plan(npuplan.Operator(spec, lambda x: graph.reduce("sum", x), square), X, SOC)


@pytest.mark.parametrize("label", ["Spectral", "SortSelect"])
def test_a_label_with_no_schedule_for_the_graph_gets_the_general_method(label):
    plan = npuplan.plan(npuplan.Operator(SPEC | {"paradigms": [label]}, square, square), X, SOC)
    assert (plan.paradigm, plan.notes) == ("Elementwise", ())


@pytest.mark.parametrize(
    ("tool", "command"), [("sim", ["run", "Abs", *X]), ("sweep", ["sweep", "Abs", *X])], ids=["run", "sweep"]
)
def test_a_command_does_not_ignore_a_plugin_that_takes_its_tool(tool, command, tmp_path):
    install(tmp_path, f"tool.{tool}")
    arguments = [sys.executable, "-m", "npuplan", *command, "--soc", SOC]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, f"tool.{tool} (rival)" in done.stderr) == (2, True)


def test_a_new_registry_finds_the_bundled_plugins_by_itself(tmp_path):
    package = shutil.copytree(Path(npuplan.__file__).parent, tmp_path / "npuplan")
    install(package / "_bundled", "tool.bundled")
    program = "from npuplan.registry import Registry; Registry({}).tool('bundled')"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
