"""The time of `fit` on a Triton kernel, beside that of Triton-Ascend compiling the same configurations by itself.

It needs the extra `triton`. The baseline has stand-ins for CANN's last steps too, or it would try each plan again.
"""

import platform
import sys
import tempfile
import time
from pathlib import Path

from timing import ENVIRONMENT, Figure, children_time, in_turns, misses, python, table

import npuplan

EXAMPLES = Path(__file__).parents[1] / "examples"
KERNEL = f"{EXAMPLES}/triton_kernels.py:gelu"
ARGUMENTS = {"x": "*fp16", "y": "*fp16", "n": "i32"}
SOCS = ("Ascend910B3", "Ascend950PR_9579")
BLOCKS = range(1024, 17408 + 1, 1024)  # on the first chip, these fit, drop double buffering, and overflow
ROUNDS = 3
TARGET = 1.3
BASELINE = """
import sys, triton, triton_kernels
from triton.backends.compiler import GPUTarget

soc, cores, *blocks = sys.argv[1:]
context = (soc, int(cores), (False, int(cores), 2 * int(cores)), None)
for block in blocks:
    signature = {"x": "*fp16", "y": "*fp16", "n": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(triton_kernels.gelu, signature, {"BLOCK": int(block)})
    try:
        triton.compile(source, GPUTarget("npu", soc, 0), {"block_compile_context": context})
    except triton.compiler.errors.MLIRCompilationError as error:
        assert error.stage_name == "ConvertLinalgIRToBinary", error
"""


def compiler_alone(soc, blocks):
    with tempfile.TemporaryDirectory() as scratch:
        cann = Path(scratch, f"{platform.machine()}-linux")
        cann.mkdir()
        (cann / "ascend_toolkit_install.info").write_text("version=9.0.0\n")
        for name in ("bisheng", "ld.lld"):
            Path(scratch, name).write_text("#!/bin/sh\n")
            Path(scratch, name).chmod(0o700)
        variables = {"ASCEND_HOME_PATH": scratch, "TRITON_CACHE_DIR": scratch, "ENABLE_PRINT_UB_BITS": "1"}
        variables |= {"PATH": f"{scratch}:{ENVIRONMENT['PATH']}", "PYTHONPATH": str(EXAMPLES)}
        cores = npuplan.resolve_target(soc).soc.cube_cores
        return python("-c", BASELINE, soc, cores, *blocks, cwd=scratch, **variables).seconds


def command(soc, blocks):
    words = [f"{name}={dtype}" for name, dtype in ARGUMENTS.items()]
    values = ",".join(map(str, blocks))
    return python("-m", "npuplan", "fit", KERNEL, *words, "--for", f"BLOCK={values}", "--soc", soc).seconds


def function(soc, blocks):
    before = time.process_time() + children_time()
    npuplan.triton.fit(KERNEL, ARGUMENTS, soc, values={"BLOCK": blocks})
    return time.process_time() + children_time() - before


def times(soc, blocks):
    """Of the compiler alone, the command and the function."""
    measures = [lambda measure=measure: measure(soc, blocks) for measure in (compiler_alone, command, function)]
    return in_turns(ROUNDS, *measures)


def figures():
    for soc in SOCS:
        one = times(soc, BLOCKS[:1])
        many = times(soc, BLOCKS)
        further = [(total - first) / (len(BLOCKS) - 1) for first, total in zip(one, many, strict=True)]
        for what, (alone, by_command, by_function) in (("one configuration", one), ("each further one", further)):
            yield Figure(f"{soc}, {what}: `npuplan fit`", by_command, "the compiler", alone, times=TARGET)
            yield Figure(f"{soc}, {what}: Python", by_function, "the compiler", alone, times=TARGET)


if __name__ == "__main__":
    measured = list(figures())
    print(table(measured))
    sys.exit("\n".join(misses(measured)) or 0)
