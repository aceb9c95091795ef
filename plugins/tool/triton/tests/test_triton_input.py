"""What is settled without the compiler: arguments, the install, and the report."""

import contextlib
import platform
import sys
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan.cli import main
from npuplan_triton import ConfigFit, KernelFit, installation
from npuplan_triton.arguments import read_arguments
from npuplan_triton.report import Use

ROOT = Path(__file__).parents[4]
COPY = f"{ROOT}/examples/triton_kernels.py:copy"


def test_arguments_are_dtypes_or_values():
    words = ["x,y=*float16", "n=64", "eps=1e-5", "EVEN=true", "mask=None", "ACT=relu"]
    expected = {"x": "*float16", "y": "*float16", "n": 64, "eps": 1e-5, "EVEN": True, "mask": None, "ACT": "relu"}
    assert read_arguments(words) == expected


@given(st.lists(st.text() | st.text("xy,=*()[]{}'\0.-1e ", max_size=12).map("x={}".format), max_size=3))
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_any_words_are_read_or_refused(words):
    with contextlib.suppress(npuplan.InputError):
        assert all(name.isidentifier() for name in read_arguments(words))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.py:copy"], "there is no file absent.py"),
        ([COPY, "*float16"], "write NAME=DTYPE"),
        ([COPY, "BLOCK=2**12"], "2**12 is no number"),
        ([COPY, "--for", "BLOCK=64\N{FULLWIDTH COMMA}128"], "is no number"),
        ([COPY, "n=1", "n=2"], "n is given twice"),
        ([COPY, "--for", "BLOCK=1..999999999999+1"], "above the limit of 1,000"),
        ([COPY, "--for", "A=1..40+1", "--for", "B=1..40+1"], "1,600 configurations"),
        ([COPY, "BLOCK=1", "--for", "BLOCK=2"], "give one of them"),
        ([COPY, "--timeout", "nan"], "timeout must be above 0"),
        ([COPY, "--jobs", "0"], "jobs must be"),
        ([COPY, "--ub-size", "1024"], "goes with listed tiles"),
        ([COPY, "--compiler", "tilelang"], "always compiled by Triton"),
        (["x=float16:64", "--for", "N=1,2"], "goes with a Triton kernel"),
    ],
)
def test_bad_input_is_refused_before_the_compiler_is_needed(words, message):
    result = CliRunner().invoke(main, ["fit", *words, "--soc", "910B3"])
    assert result.exit_code == 2 and message in result.stderr


def test_the_extra_has_the_version_that_is_read():
    assert f'"triton-ascend=={installation.VERSION};' in (ROOT / "pyproject.toml").read_text("utf-8")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution with one file, over the others' files, in an empty Linux environment."""
    installed = {}
    monkeypatch.setattr(installation, "_distribution", installed.get)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(installation, "_NEWEST_PYTHON", sys.version_info[:2])
    (tmp_path / "triton").mkdir()

    def install(name, version, text):
        info = tmp_path / f"{name}.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        (info / "RECORD").write_text(f"triton/knobs.py,,{len(text)}\n{info.name}/RECORD,,\n")
        (tmp_path / "triton/knobs.py").write_text(text)
        installed[name] = metadata.PathDistribution(info)

    return install


def test_without_the_extra_the_error_says_how_to_get_it(install, monkeypatch):
    result = CliRunner().invoke(main, ["fit", COPY, "--soc", "910B3"])
    assert result.exit_code == 2 and 'pip install ".[triton]"' in result.stderr
    monkeypatch.setattr(installation, "_NEWEST_PYTHON", (3, 9))
    with pytest.raises(npuplan.PluginError, match="only for Python 3.9 and older"):
        installation.check_installation()
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(npuplan.PluginError, match="only for Linux"):
        installation.check_installation()


def test_a_mix_with_the_upstream_package_gets_the_fix(install, tmp_path):
    install("triton-ascend", installation.VERSION, "ascend")
    install("triton", "3.6.0", "upstream")
    with pytest.raises(npuplan.PluginError, match="triton/knobs.py; run  pip install --force-reinstall --no-deps"):
        installation.check_installation()
    install("triton-ascend", installation.VERSION, "ascend")
    installation.check_installation()
    (tmp_path / "triton/knobs.py").unlink()
    with pytest.raises(npuplan.PluginError, match="damaged"):
        installation.check_installation()
    install("triton-ascend", "3.2.0", "ascend")
    with pytest.raises(npuplan.PluginError, match="not of 3.2.0"):
        installation.check_installation()


def test_the_largest_values_are_ones_that_were_compiled_and_a_gap_below_them_is_named():
    def fitting(m, n, double_buffered):
        return ConfigFit({"M": m, "N": n}, fits=True, double_buffered=double_buffered)

    gap = ConfigFit({"M": 24, "N": 16}, fits=False, memories={"UB": Use(9, 8)})
    configs = (fitting(16, 16, True), gap, fitting(32, 16, True), fitting(16, 64, True), fitting(64, 64, False))
    result = KernelFit("kernel", "chip", "compiler", configs, sizes=("M", "N"), notes=())
    assert result.largest_with_double_buffering == [{"M": 16, "N": 64}, {"M": 32, "N": 16}]
    assert result.largest_without_double_buffering == [{"M": 64, "N": 64}]
    assert "M=24 N=16 overflows although larger values fit" in str(result)
    only_double = KernelFit("kernel", "chip", "compiler", configs[:3], sizes=("M", "N"), notes=())
    assert "without double buffering: none beyond those" in str(only_double)
