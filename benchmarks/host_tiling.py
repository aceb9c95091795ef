"""How long one call of emitted host tiling code takes, beside `npuplan.plan` on the same shapes.

    python benchmarks/host_tiling.py

Each search is built alone with `g++ -O2` and timed on every shape in a list; a row gives its slowest shape.
"""

import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import timing

import npuplan
from npuplan import codegen

ROWS, COLUMNS = (3, 200, 8192, 300_000), (24, 1000, 4096, 100_000)
GRID = [*itertools.product(ROWS, COLUMNS)]
PRODUCTS = [(m, k, n) for m, k in GRID for n in (200, 4096)]
SEQUENCES = [*itertools.product((1, 16), (1, 200, 8192), (8192, 32768))]  # batch, queries, keys
# The operator, its inputs with {0}, {1}, ... for the run-time extents, its attributes, and the extents to time.
CASES = [
    ("Add", ["float16:{0}", "float16:{0}"], {}, [(n,) for n in (1000, 300_000, 2**26, 2**32)]),
    ("Add", ["float16:{0}x{1}", "float16:{1}"], {}, GRID),
    ("RmsNorm", ["float16:{0}x4096", "float16:4096"], {}, [(n,) for n in ROWS]),
    ("Softmax", ["float16:{0}x{1}"], {}, GRID),
    ("ReduceSum", ["float32:{0}x{1}"], {"axes": [0]}, GRID),
    ("Transpose", ["float16:{0}x{1}"], {}, GRID),
    ("Gather", ["float16:50000x{0}", "int32:{1}"], {}, [(width, count) for count, width in GRID]),
    ("MatMul", ["float16:{0}x{1}", "float16:{1}x{2}"], {}, PRODUCTS),
    ("BatchMatMul", ["float32:8x{0}x{1}", "float32:8x{1}x{2}"], {}, PRODUCTS),
    ("QuantBatchMatmul", ["int8:{0}x{1}", "int8:{1}x{2}", "float32:{2}"], {}, PRODUCTS),
    ("GroupedMatmul", ["bfloat16:{0}x{1}", "bfloat16:16x{1}x{2}", "int64:16"], {}, PRODUCTS),
    ("WeightQuantBatchMatmul", ["float16:{0}x{1}", "int8:{1}x{2}", "float16:{2}"], {}, PRODUCTS),
    ("GroupedMatmul", ["int8:{0}x{1}", "int8:16x{1}x{2}", "int64:16", None, "float32:16x{2}"], {}, PRODUCTS),
    ("FlashAttention", ["float16:{0}x{1}x32x128", *["float16:{0}x{2}x8x128"] * 2], {"causal": True}, SEQUENCES),
    ("LayerNorm", ["float16:{0}x{1}", "float16:{1}", "float16:{1}"], {}, GRID),
    ("AddRmsNorm", ["float16:{0}x{1}", "float16:{0}x{1}", "float16:{1}"], {}, GRID),
    ("DynamicQuant", ["float16:{0}x{1}"], {}, GRID),
    ("SwiGlu", ["float16:{0}x{1}"], {}, GRID),
    ("Concat", ["float16:{0}x{1}", "float16:{0}x100"], {"axis": 1}, GRID),
    ("Slice", ["float16:{0}x4096"], {"offsets": [0, 8], "size": [-1, 1000]}, [(n,) for n in ROWS]),
    ("ArgMax", ["float16:{0}x{1}"], {}, GRID),
    ("Sort", ["float32:{0}x{1}"], {}, GRID),
    ("MoeGatingTopKSoftmax", ["float16:{0}x256"], {"k": 8}, [(n,) for n in ROWS]),
]
SOCS = timing.SOCS
MAX_SECONDS = 100e-6  # the project's target for one call
ON_THE_SPEED_PAGE = ("RmsNorm", "Softmax", "Transpose", "MatMul")
MAIN = """
#include <algorithm>
#include <cstdio>
#include <ctime>
#include "%s"

int main()
{
    using namespace NsTimedTiling;
    const Extents shapes[] = {%s};
    for (const Extents& extents : shapes) {
        const char* (*volatile solve)(const Extents&, Tiling&) = Solve;
        double best = 1;
        for (int round = 0; round < 7; ++round) {
            const std::clock_t start = std::clock();
            for (int call = 0; call < 20; ++call) {
                Tiling tiling;
                if (solve(extents, tiling) != nullptr) {
                    return 1;
                }
            }
            best = std::min(best, double(std::clock() - start) / CLOCKS_PER_SEC / 20);
        }
        std::printf("%%g\\n", best);
    }
}
"""


def seconds(op, inputs, attrs, shapes, soc):
    """Of one call, for each shape."""
    with tempfile.TemporaryDirectory() as folder:
        unknown = [each and re.sub(r"\{\d\}", "-1", each) for each in inputs]
        package = codegen.emit(op, unknown, folder, soc=soc, attrs=attrs, name="Timed")
        search = next(name for name in package.files if name.endswith("_search.h"))
        listed = ", ".join("{" + ", ".join(map(str, shape)) + "}" for shape in shapes)
        (Path(folder) / "main.cpp").write_text(MAIN % (search, listed))
        subprocess.run(["g++", "-std=c++17", "-O2", "main.cpp", "-o", "main"], cwd=folder, check=True)
        return [*map(float, subprocess.check_output([Path(folder) / "main"]).split())]


def figures(cases=None, socs=SOCS[:1]):
    cases = cases or [case for case in CASES if case[0] in ON_THE_SPEED_PAGE]
    if not shutil.which("g++"):
        return
    for (op, inputs, attrs, shapes), soc in itertools.product(cases, socs):
        slowest, shape = max(zip(seconds(op, inputs, attrs, shapes, soc), shapes, strict=True))
        tensors = [each and each.format(*shape) for each in inputs]
        planned = timing.best(lambda: npuplan.plan(op, tensors, soc=soc, attrs=attrs))  # noqa: B023
        name = f"emitted host tiling, slowest of {len(shapes)} shapes: {op} {tensors[0]} on {soc}"
        yield timing.Figure(name, slowest, "`npuplan.plan`, warm", planned, most=MAX_SECONDS)


if __name__ == "__main__":
    print(timing.table(figures(CASES, SOCS)))
