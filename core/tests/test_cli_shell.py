"""The command shell, run as a process beside throwaway distributions."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import npuplan.cli
from npuplan.cli.options import pairs
from npuplan.errors import InputError

COMMAND = """
import click
from npuplan.errors import InputError
from npuplan.hookspecs import hookimpl

@click.command("hello")
def hello():
    {}

@hookimpl
def npuplan_register_commands():
    return [hello]
"""


def install(site, name, entry_point, source, module=None):
    module = module or name
    info = site / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[npuplan]\n{entry_point} = {module}\n")
    (site / f"{module}.py").write_text(source)


def run(site, *args, stdout=subprocess.PIPE, **env):
    env = {**os.environ, "PYTHONPATH": str(site), **env}
    command = [sys.executable, "-m", "npuplan", *args]
    return subprocess.run(command, env=env, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


def test_a_broken_plugin_stops_only_its_own_command(tmp_path):
    install(tmp_path, "good", "cmd.hello", COMMAND.format("print('hi')"))
    install(tmp_path, "bad", "cmd.oops", "import no_such_module")
    assert run(tmp_path, "hello").stdout == "hi\n"
    refused = run(tmp_path, "oops")
    assert refused.returncode == 2
    assert "cmd.oops (bad) is broken: ModuleNotFoundError" in refused.stderr
    assert "Traceback" not in refused.stderr
    status = {row["distribution"]: row["status"] for row in json.loads(run(tmp_path, "plugins", "--json").stdout)}
    assert (status["good"], status["bad"]) == ("ok", "broken")
    assert "Broken" in run(tmp_path, "--help").stdout


def test_two_providers_are_refused_until_one_is_disabled(tmp_path):
    for name in ("first", "second"):
        install(tmp_path, name, "cmd.hello", COMMAND.format(f"print({name!r})"))
    message = run(tmp_path, "hello").stderr
    assert "(first)" in message
    assert "(second)" in message
    assert run(tmp_path, "hello", NPUPLAN_DISABLE_PLUGINS="first").stdout == "second\n"


def test_an_installed_copy_shadows_the_bundled_one(tmp_path):
    package = Path(npuplan.cli.__file__).parents[1]
    shutil.copytree(package, tmp_path / "npuplan", ignore=shutil.ignore_patterns("_bundled"))
    install(tmp_path / "npuplan/_bundled", "greeter", "cmd.hello", COMMAND.format("print('bundled')"), "old")
    assert run(tmp_path, "hello").stdout == "bundled\n"
    install(tmp_path, "greeter", "cmd.hello", COMMAND.format("print('installed')"), "new")
    assert run(tmp_path, "hello").stdout == "installed\n"


@pytest.mark.parametrize(
    ("body", "status", "stderr"),
    [("raise InputError('no')", 2, "npuplan: no\n"), ("raise KeyboardInterrupt", 130, "npuplan: interrupted\n")],
)
def test_refusals_and_interrupts_end_in_one_line(tmp_path, body, status, stderr):
    install(tmp_path, "greeter", "cmd.hello", COMMAND.format(body))
    result = run(tmp_path, "hello")
    assert (result.returncode, result.stderr, result.stdout) == (status, stderr, "")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no broken-pipe error")
def test_a_closed_pipe_is_quiet(tmp_path):
    install(tmp_path, "greeter", "cmd.hello", COMMAND.format("print('hi')"))
    reader, writer = os.pipe()
    os.close(reader)
    result = run(tmp_path, "hello", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["plna"], "nearest: plan"),
        (["socs", "NoSuchChip"], "unknown SoC"),
        (["check", "no-such-file.json"], "cannot read no-such-file.json"),
    ],
)
def test_bad_input_exits_2(args, message):
    result = CliRunner().invoke(npuplan.cli.main, args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("-1", -1), ("1e-5", 1e-5), ("True", True), ("false", False), ("BSND", "BSND"), ("", "")],
        *[(text, [0, 2]) for text in ("0,2", "[0, 2]", "(0, 2)")],
        ("1,", [1]),
        ("a=b", "a=b"),
    ],
)
def test_pairs_read_values_as_people_type_them(text, value):
    assert pairs([f"key={text}"]) == {"key": value}


@pytest.mark.parametrize("items", [["tile"], ["=1"], ["a=1", "a=2"]])
def test_malformed_pairs_are_refused(items):
    with pytest.raises(InputError, match="KEY=VALUE"):
        pairs(items)
