"""Tests against the real compiler. With NPUPLAN_TEST_TRITON=required, as in `tox -e triton`, none is skipped."""

import json
import logging
import os
import platform
import re
import runpy
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main

if os.environ.get("NPUPLAN_TEST_TRITON") != "required" and not any(metadata.distributions(name="triton-ascend")):
    pytest.skip("needs the 1.2 GB compiler of the extra `triton`; run `tox -e triton`", allow_module_level=True)

ROOT = Path(__file__).parents[4]
EXAMPLES = ROOT / "examples/triton_kernels.py"
A2 = "Ascend910B3"
A5 = "Ascend950PR_9579"
FLOATS = {"x": "*float32", "y": "*float32", "n": "int32"}
HALVES = {"x": "*float16", "y": "*float16", "n": "int32"}
HEAD = "import triton\nimport triton.language as tl\n"
COPY = """
@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr = 1024):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets, mask=offsets < n), mask=offsets < n)
"""
# At this block the copy fits, and with a line of GROWS it overflows.
LARGE_COPY = COPY.replace("= 1024", "= 32768, MODE: tl.constexpr = None")
GROWS = "        tl.store(y + offsets, tl.erf(tl.load(x + offsets)))\n"


def fit(kernel, arguments, soc=A2, **options):
    return npuplan.triton.fit(str(kernel), arguments, soc, **options)


def run(kernel, *words):
    return CliRunner().invoke(main, ["fit", str(kernel), "x,y=*float32", "n=int32", "--soc", A2, *words])


@pytest.fixture
def write(tmp_path):
    def write(text, name="kernels.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_a_copy_fits_without_double_buffering_and_then_overflows():
    result = run(f"{EXAMPLES}:copy", "--for", "BLOCK=1024,48000,65536", "--json")
    answer = json.loads(result.stdout)
    keys = ("constants", "fits", "ub_bytes", "double_buffered", "double_buffering_dropped")
    assert [[config[key] for key in keys] for config in answer["configs"]] == [
        [{"BLOCK": 1024}, True, 8192, True, False],
        [{"BLOCK": 48000}, True, 192000, False, True],
        [{"BLOCK": 65536}, False, 262144, False, False],
    ]
    assert answer["largest_with_double_buffering"] == [{"BLOCK": 1024}]
    assert answer["largest_without_double_buffering"] == [{"BLOCK": 48000}]
    assert result.exit_code == 0
    assert run(f"{EXAMPLES}:copy", "BLOCK=65536").exit_code == 1


def test_gelu_needs_far_more_than_its_tiles():
    result = fit(f"{EXAMPLES}:gelu", HALVES, values={"BLOCK": [4096, 16384], "multibuffer": [True, False]})
    assert [(config.fits, config.ub_bytes, config.double_buffered) for config in result.configs] == [
        (True, 114688, True),
        (True, 90112, False),
        (False, 262144, False),
        (False, 262144, False),
    ]


def test_where_the_compiler_keeps_double_buffering_an_overflow_is_tried_without_it():
    result = fit(f"{EXAMPLES}:copy", FLOATS, A5, values={"BLOCK": [48000], "num_stages": [2, 1]})
    double, single = result.configs
    assert (double.fits, double.ub_bytes, double.single_buffered.ub_bytes) == (False, 384000, 192000)
    assert (single.fits, single.ub_bytes, single.double_buffered) == (True, 192000, False)


@pytest.mark.parametrize(("soc", "accumulators"), [(A2, 1), ("950PR", 2)])
def test_an_autotuned_matmul_has_each_memory(soc, accumulators):
    result = fit(f"{EXAMPLES}:matmul", {"a": "*half", "b": "*fp16", "c": "*float16", "n": 512, "k": "i32"}, soc)
    assert [config.fits for config in result.configs] == [True, True, True, False]
    first = result.configs[0]
    assert first.constants == {"BLOCK_M": 64, "BLOCK_N": 64}
    assert first.memories["L1"].used == 2 * 2 * 64 * 128 * 2  # copies, operands, rows, depth, bytes
    assert first.memories["L0C"].used == accumulators * 64 * 64 * 4
    tiles = npuplan.fit(["half:64x128@L1", "half:128x64@L1", "float:64x64@L0C"], soc, compiler="triton")
    assert {name: use["used"] for name, use in tiles.buffers.items()}.items() <= {
        name: use.used for name, use in first.memories.items()
    }.items()
    assert result.configs[-1].reason.startswith("L0C needs")


@pytest.mark.parametrize("soc", ["Ascend910B4-1", "Ascend910_9391", "Ascend950PR_957b", "Ascend950DT_95A1"])
def test_the_compiler_has_our_capacity(soc):
    (config,) = fit(f"{EXAMPLES}:copy", {**FLOATS, "BLOCK": 2**18}, soc).configs
    assert config.memories["UB"].capacity == npuplan.resolve_target(soc).soc.memories["UB"]


@pytest.mark.parametrize("soc", ["Ascend310B4", "Ascend350_354f"])
def test_a_chip_that_the_compiler_lacks_is_refused(soc):
    with pytest.raises(npuplan.TargetError, match=f"does not compile for {soc}"):
        fit(f"{EXAMPLES}:copy", {**FLOATS, "BLOCK": 64}, soc)


def test_heuristics_read_values_and_a_stride_of_one_is_specialised(write):
    path = write(f"""{HEAD}
@triton.heuristics({{"BLOCK": lambda args: triton.next_power_of_2(args["n"])}})
@triton.jit
def strided(x, y, n, stride, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets * stride))
""")
    unit, other = fit(path, {**FLOATS, "n": 1000}, values={"stride": [1, "int32"]}).configs
    assert unit.ub_bytes == 1024 * 4 != other.ub_bytes
    with pytest.raises(npuplan.InputError, match="heuristic for BLOCK .* give BLOCK itself"):
        fit(path, {**FLOATS, "stride": 1})


@pytest.mark.parametrize(("word", "other"), [("int8", "tl.int8"), ("none", "None")])
def test_a_word_that_the_file_has_as_text_is_not_taken_for_a_dtype_or_none(write, word, other):
    path = write(f"{HEAD}{LARGE_COPY}    if MODE == '{word}':\n{GROWS}")
    assert f"MODE={word} is ambiguous" in run(path, f"MODE={word}").stderr
    result = run(path, "--for", f"MODE='{word}',{other}", "--json")
    assert [config["fits"] for config in json.loads(result.stdout)["configs"]] == [False, True]


def test_a_bare_word_is_a_dtype_or_none_where_the_file_has_no_such_text(write):
    path = write(f"{HEAD}{LARGE_COPY}    if MODE is None or MODE == tl.int8:\n{GROWS}")
    result = fit(path, FLOATS, values={"MODE": ["int8", "none", "relu"]})
    assert [config.fits for config in result.configs] == [False, False, True]


def test_the_text_of_an_autotuner_or_a_launch_stays_text(write):
    tuner = "@triton.autotune([triton.Config({'MODE': mode}) for mode in ('int8', 'int16')], key=[])"
    path = write(f"{HEAD}{tuner}{LARGE_COPY}    if MODE == 'int8':\n{GROWS}")
    assert [config.fits for config in fit(path, FLOATS).configs] == [False, True]
    kernel = runpy.run_path(str(path))["copy"]
    pruner = npuplan.triton.pruner(A2, kernel=kernel)
    assert pruner(kernel.configs, FLOATS) == kernel.configs[1:]
    with pytest.raises(npuplan.TilingError):
        pruner([type(kernel.configs[0])({})], FLOATS, MODE="int8")


def test_an_error_is_at_the_users_line_and_loses_no_other_answer(write):
    write(f"{HEAD}@triton.jit\ndef check(N: tl.constexpr):\n    tl.static_assert(N < 128, 'too wide')\n", "sibling.py")
    path = write(f"{HEAD}from sibling import check\nprint('noise')\n{COPY}    check(BLOCK)\n")
    result = run(f"{path}:copy", "--for", "BLOCK=64,128", "--json")
    good, bad = json.loads(result.stdout)["configs"]
    assert good["fits"] and bad["fits"] is None and result.exit_code == 2
    assert bad["error"].startswith(f"{path.with_name('sibling.py')}:5: too wide")
    assert "in 1 of 2 configurations; 1 could not be checked." in run(f"{path}:copy", "--for", "BLOCK=64,128").stdout


def test_an_error_of_the_back_end_is_at_the_users_line(write):
    path = write(f"{HEAD}{COPY}    tl.store(y + offsets, tl.sum(tl.load(tl.join(x + offsets, y + offsets)), 1))\n")
    result = run(path)
    assert result.exit_code == 2 and f"{path}:8: failed to legalize" in result.stderr


NEEDS_A_DEVICE = [
    ("import torch_npu", "kernels.py:8: the file imports torch_npu"),
    ("import absent_module", "kernels.py:8: this needs the module absent_module"),
    ("copy[(1,)](None, None, 4)", "kernels.py:8: this launches a kernel"),
    ("raise SystemExit(0)", "kernels.py:8: this exits"),
    ("import os; os._exit(3)", "exited with status 3"),
    ("while True: print('noise')", "took over 2 s"),
]


@pytest.mark.parametrize(("line", "message"), NEEDS_A_DEVICE)
def test_a_file_that_cannot_be_imported_gets_advice(write, line, message):
    result = run(write(f"{HEAD}{COPY}{line}\n"), "--timeout", "2")
    assert result.exit_code == 2 and message in result.stderr and "--only-kernel" in result.stderr


def test_only_kernel_runs_no_more_than_the_kernel_needs(write):
    write("import torch_npu\nfrom .tuning import *\n", "library/__init__.py")
    sizes = "SIZES = [64]\nfor size in (128, 256):\n    SIZES.append(size)\n"
    write(f"import torch_npu\n{sizes}def tuner(configs):\n    torch_npu.init()\n", "library/tuning.py")
    decorators = "@library.entry()\n@tuner(configs=[triton.Config({'BLOCK': size}) for size in SIZES])"
    rest = "\n".join(line for line, _ in NEEDS_A_DEVICE)
    path = write(f"{HEAD}import library\nfrom . import SIZES, tuner\n{decorators}{COPY}{rest}\n", "library/copying.py")
    result = fit(f"{path}:copy", FLOATS, only_kernel=True)
    assert [config.ub_bytes for config in result.configs] == [512, 1024, 2048]


def test_only_kernel_runs_a_call_that_writes_a_global_of_the_kernel(write):
    setup = "WIDE = tl.constexpr(False)\ndef widen():\n    global WIDE\n    WIDE = tl.constexpr(True)\n"
    setup += "def setup():\n    widen()\nsetup()\n"
    own_test = "def test():\n    import triton\n    WIDE = copy[(1,)]()\ntest()\n"
    path = write(f"{HEAD}{setup}{LARGE_COPY}    if WIDE:\n{GROWS}{own_test}")
    assert fit(path, FLOATS, only_kernel=True).configs[0].fits is False
    path.write_text(path.read_text().replace("import triton\n    WIDE", "global WIDE\n    WIDE"))
    assert "needs a value that this line sets, and it also launches" in run(path, "--only-kernel").stderr


def test_only_kernel_does_without_the_ascend_autotuner_which_needs_torch(write):
    assert fit(write(f"{HEAD}import triton.backends.ascend.runtime\n{COPY}"), FLOATS, only_kernel=True)


def test_a_file_that_goes_on_without_torch_npu_gets_a_note(write):
    path = write(f"{HEAD}try:\n    import torch_npu\nexcept ImportError:\n    pass\n{COPY}")
    assert "looked for torch_npu" in fit(path, FLOATS).notes[0]
    assert not fit(write(f"{HEAD}{COPY}"), FLOATS).notes


def test_only_kernel_says_why_a_name_is_undefined(write):
    path = write(f"{HEAD}import torch_npu\nSCALE = tl.constexpr(torch_npu.cores())\n{COPY}    tl.store(y, SCALE)\n")
    assert "SCALE is undefined, since its definition fails here with ModuleNot" in run(path, "--only-kernel").stderr


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("cpoy", FLOATS, "nearest: copy"),
        ("", FLOATS, "name the kernel, as in triton_kernels.py:copy"),
        ("copy", {"x": "*float32"}, r"needs y, n: write 'y=\*float16'.* the constant BLOCK"),
        ("copy", {**FLOATS, "BLOK": 64}, "nearest: BLOCK"),
        ("copy", {**FLOATS, "BLOCK": 64, "x": "*float17"}, "is no dtype"),
        ("copy", {**FLOATS, "BLOCK": 64, "x": "float32"}, r"triton_kernels.py:11: .*\n    tl.store"),
        ("copy", {**FLOATS, "BLOCK": 64, "compile_mode": "simt_only"}, "no memory plan"),
        ("copy", {**FLOATS, "BLOCK": 64, "multibuffer": "off"}, "multibuffer cannot be the text 'off'"),
        ("copy", {**FLOATS, "BLOCK": 64, "compile_mode": "none"}, "compile_mode.*'none'"),
    ],
)
def test_wrong_arguments_are_named(kernel, arguments, message):
    with pytest.raises(npuplan.InputError, match=message):
        fit(f"{EXAMPLES}:{kernel}", arguments)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except FileNotFoundError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_compile_that_hangs_or_crashes_is_stopped_with_its_programs(write, tmp_path):
    path = write(f"""{HEAD}import os, pathlib, subprocess
def behave(args):
    if args["n"] == 2:
        program = subprocess.Popen(["sleep", "600"])
        pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(program.pid))
        program.wait()
    if args["n"] == 3:
        os.kill(os.getpid(), 9)
    return 64
@triton.heuristics({{"BLOCK": behave}}){COPY}""")
    hung, crashed, good = fit(path, {"x": "*fp32", "y": "*fp32"}, values={"n": [2, 3, 4]}, timeout=3, jobs=3).configs
    assert "took over 3 s" in hung.error and "crashed" in crashed.error and good.fits
    wait_until(lambda: not is_running((tmp_path / "pid").read_text()))


def test_nothing_is_left_behind(write, tmp_path, monkeypatch):
    write("", "sibling.py")
    path = write(f"{HEAD}import sibling\n{COPY}")
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "TMPDIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = dict(os.environ)
    steps = []
    assert fit(path, FLOATS, values={"BLOCK": [64, 65536]}, progress=lambda *step: steps.append(step))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["kernels.py", "sibling.py"]
    assert os.environ == before and steps == [(0, 2), (1, 2), (2, 2)]


def command(*words):
    return [sys.executable, "-m", "npuplan", *words]


def test_debug_settings_of_the_caller_and_the_file_change_nothing(write, tmp_path):
    uses_library = "    tl.store(y, tl.sum(tl.zeros((BLOCK,), tl.float32), 0))\n"
    path = write(f"import os\nos.environ['TRITON_INTERPRET'] = '1'\n{HEAD}{COPY}{uses_library}", "a b:核/kernels.py")
    switches = dict.fromkeys(["TRITON_INTERPRET", "TRITON_KERNEL_DUMP", "MLIR_ENABLE_DUMP"], "1")
    paths = dict.fromkeys(["MLIR_DUMP_PATH", "TRITON_REPRODUCER_PATH", "TRITON_DUMP_DIR"], str(tmp_path / "dump"))
    words = command("fit", f"{path}:copy", "x,y=*float32", "n=int32", "--soc", A2)
    done = subprocess.run(words, env={**os.environ, **switches, **paths}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.iterdir()) == [path.parent]


@pytest.mark.parametrize("when", ["hang()\n@triton.heuristics({})", "@triton.heuristics({'BLOCK': hang})"])
def test_ctrl_c_leaves_no_process_and_no_folder(write, tmp_path, when):
    hang = f"""import pathlib, subprocess
def hang(*_):
    program = subprocess.Popen(["sleep", "600"])
    pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(program.pid))
    program.wait()
"""
    words = command("fit", str(write(f"{HEAD}{hang}{when}{COPY}")), "x,y=*float32", "n=int32", "--soc", A2)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    pid = write("", "pid")
    # A shell starts its background jobs with Ctrl-C ignored, and a test run may be one.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(words, env={**os.environ, "TMPDIR": str(scratch)}) as process:
        signal.signal(signal.SIGINT, handler)
        wait_until(pid.read_text)
        process.send_signal(signal.SIGINT)
    wait_until(lambda: not is_running(pid.read_text()))
    assert process.returncode != 0 and not list(scratch.iterdir())


def test_a_real_cann_is_left_in_place_and_its_programs_are_not_run(write, tmp_path, monkeypatch):
    write("version=9.2.0\n", f"cann/{platform.machine()}-linux/ascend_toolkit_install.info")
    write("#!/bin/sh\nexit 1\n", "cann/bin/bisheng").chmod(0o755)
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    monkeypatch.setenv("BISHENG_INSTALL_PATH", str(tmp_path / "cann/bin"))
    monkeypatch.setenv("PATH", str(tmp_path / "cann/bin"), prepend=os.pathsep)
    check = "from triton.backends.ascend.utils import get_cann_version\nassert get_cann_version() == (9, 2, 0)\n"
    assert fit(write(f"{HEAD}{check}{COPY}"), FLOATS)


def prune(write, blocks, pruner):
    """The blocks that Triton's own autotuner keeps, as it prunes them for a launch."""
    import triton

    kernel = runpy.run_path(str(write(f"{HEAD}{COPY}    tl.static_assert(BLOCK != 8)\n")))["copy"]
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuner = triton.autotune(configs, key=["n"], prune_configs_by={"early_config_prune": pruner})(kernel)
    tensor = triton.MockTensor(triton.language.float32)
    tuner.nargs = {"x": tensor, "y": tensor}
    return [config.kwargs["BLOCK"] for config in tuner.prune_configs({"n": 100, "grid": (1,), "warmup": False})]


def test_the_pruner_drops_what_overflows_and_keeps_what_it_cannot_check(write, caplog):
    pruner = npuplan.triton.pruner(A2)
    before = dict(os.environ)
    with caplog.at_level(logging.INFO, "npuplan.triton"):
        assert prune(write, [8, 1024, 48000, 65536], pruner) == [8, 1024, 48000]
    (dropped,) = pruner.dropped
    assert dropped.config.kwargs == {"BLOCK": 65536} and dropped.reason == "UB needs 262,144 bytes and holds 196,608"
    assert "kept BLOCK=8 unchecked" in caplog.text and f"dropped BLOCK=65536: {dropped.reason}" in caplog.text
    assert os.environ == before


def test_pruners_in_several_threads_do_not_disturb_each_other():
    import triton

    kernel = runpy.run_path(str(EXAMPLES))["copy"]

    def kept(block):
        configs = [triton.Config({"BLOCK": each}) for each in (block, 65536)]
        return [config.kwargs["BLOCK"] for config in npuplan.triton.pruner(A2, kernel=kernel)(configs, FLOATS)]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(kept, [64, 128, 256])) == [[64], [128], [256]]


def test_the_pruner_gives_the_reasons_when_nothing_is_left(write):
    with pytest.raises(npuplan.TilingError, match="(?s)BLOCK=48000: it fits only because.*BLOCK=65536: UB needs"):
        prune(write, [48000, 65536], npuplan.triton.pruner(A2, needs_double_buffering=True))


def test_the_guide_shows_what_its_examples_print(tmp_path):
    """tests/test_docs.py runs no `sh` or `py` block, since it has no compiler."""
    guide = (ROOT / "docs/how-to/triton.md").read_text("utf-8")
    examples = re.findall(r"```(sh|py)\n([^`]*)```\n\n```text\n([^`]*)```", guide)
    assert len(examples) == guide.count("```py") + guide.count("```sh\nnpuplan")
    for language, text, shown in examples:
        script = tmp_path / "example.py"  # Triton reads a kernel's source from its file
        script.write_text(text)
        words = [sys.executable, script] if language == "py" else command(*shlex.split(text.removeprefix("npuplan")))
        done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
        assert done.stdout == shown, done.stderr


def test_the_compiler_gets_the_flags_of_a_plain_compile(write, tmp_path):
    write("version=9.0.0\n", f"cann/{platform.machine()}-linux/ascend_toolkit_install.info")
    log = tmp_path / "flags"
    path = write(f"""{HEAD}import subprocess
def logged(command, run=subprocess.run, **options):
    if "-o" in command:
        with open({str(log)!r}, "a") as file:
            print(*command[2:-1], file=file)
    return run(command, **options)
subprocess.run = logged
{COPY}
if __name__ == "__main__":
    signature = {{"x": "*fp32", "y": "*fp32", "n": "i32", "BLOCK": "constexpr"}}
    source = triton.compiler.ASTSource(copy, signature, {{"BLOCK": 1024}})
    triton.compile(source, target=triton.backends.compiler.GPUTarget("npu", "{A2}", 0))
""")
    folders = {"ASCEND_HOME_PATH": str(tmp_path / "cann"), "TRITON_CACHE_DIR": str(tmp_path / "cache")}
    environment = {**os.environ, **folders, "ENABLE_PRINT_UB_BITS": "1"}
    subprocess.run([sys.executable, path], cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert fit(path, FLOATS)
    plain, ours = log.read_text().splitlines()
    assert ours == plain
