"""The rows of tiling-grids.csv that are matrix products, in npuplan's own choices.

    python benchmarks/grid_tilings.py MEASUREMENTS    # how many rows of each kind can be pinned

The column `npuplan_tiling` has only the choices of the first release. `call` uses the sources' own column `tiling` too.
"""

import collections
import csv
import json
import math
import sys
from pathlib import Path
from typing import NamedTuple

import npuplan

# MatMulV3's kernels, by its `tilingEnable` (hicann/ops-nn).
BASE, SINGLE_CORE_SPLIT_K, DETERMINISTIC_SPLIT_K, B_FULL_LOAD = 0, 2, 3, 20
FRACTAL_SIDE = 16
SUM_BYTES = 4


class Call(NamedTuple):
    """Arguments of `npuplan.plan`, beside the row's operator, inputs, SoC and cache."""

    attrs: dict
    tiling: dict


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    soc: object


def problem_of(row, attrs):
    a, b = ([*map(int, tensor.split(":")[1].split("x"))] for tensor in row["inputs"].split()[:2])
    m, k = reversed(a) if attrs.get("transpose_a") else a
    n = b[0] if attrs.get("transpose_b") else b[1]
    return Problem(m, n, k, npuplan.resolve_target(row["soc"]).soc)


def clipped(size, extent):
    """The vendor allows a size past the extent that it cuts."""
    return min(size, math.ceil(extent / FRACTAL_SIDE) * FRACTAL_SIDE)


def tiles_in(size, extent, base):
    return math.ceil(min(size, extent) / base)


def tile_of(given, problem):
    return {
        "base_m": clipped(given["baseM"], problem.m),
        "base_n": clipped(given["baseN"], problem.n),
        "base_k": clipped(given["baseK"], problem.k),
        "cores": given["usedCoreNum"],
    }


def has_single_l0_buffer(given):
    """Our kernels always have two buffers in each of L0A and L0B."""
    return 1 in (given.get("dbL0A"), given.get("dbL0B"))


def base_kernel(given, problem, released):
    """The released pins, with each factor's own depth in L1. Some rows give `depthA1`, which counts both buffers."""
    if not released or "depthA1" not in given or "l1_k" not in released:
        return released or None
    l1_k = released["l1_k"]
    spans = {}
    for name, step, depth in (("a_span", "stepKa", "depthA1"), ("b_span", "stepKb", "depthB1")):
        panel_k = given["baseK"] * given.get(step, given[depth] // released["buffers"])
        spans[name] = max(min(panel_k // l1_k, math.ceil(problem.k / l1_k)), 1)
    return released | spans


def converts_first(row, attrs):
    """Whether MatMulV3 rewrites a factor in FRACTAL_NZ before it uses the given tiling."""
    options = {"soc": row["soc"], "attrs": attrs, "stock": True}
    return npuplan.plan(row["op"], row["inputs"].split(), **options).schedule == "converted"


def streamed(given, problem, factor):
    """The depth and the copies of the panels of the factor that is not resident, "A" or "B"."""
    step_k = given[f"stepK{factor.lower()}"]
    copies = min(max(given[f"depth{factor}1"] // step_k, 1), 2)
    return {"l1_k": clipped(step_k * given["baseK"], problem.k), "buffers": copies}


def b_full_load(given, problem):
    tiling = tile_of(given, problem)
    held_tiles = tiles_in(problem.n, problem.n, tiling["base_n"])
    run_tiles = tiles_in(given["singleCoreM"], problem.m, tiling["base_m"])
    return (
        {"schedule": "resident_b", "held_tiles": held_tiles, "run_tiles": run_tiles}
        | tiling
        | streamed(given, problem, "A")
    )


def passes(given, problem, k_parts, held_rows, run_columns):
    tiling = tile_of(given, problem)
    return {
        "schedule": "passes",
        **tiling,
        **streamed(given, problem, "B"),
        "k_parts": k_parts,
        "pass_k": clipped(given["singleCoreK"], problem.k),
        "held_tiles": tiles_in(held_rows, problem.m, tiling["base_m"]),
        "run_tiles": tiles_in(run_columns, problem.n, tiling["base_n"]),
    }


def single_core_split_k(given, problem):
    """None where a core takes several blocks of rows in one task, and the tasks are too few for the cores.

    Ours then spreads the blocks over cores that the vendor's kernel leaves idle.
    """
    held_rows = given["stepM"] * given["baseM"]
    tasks = math.ceil(problem.m / given["singleCoreM"]) * math.ceil(problem.n / given["singleCoreN"])
    if min(given["singleCoreM"], problem.m) > held_rows and tasks < given["usedCoreNum"]:
        return None
    return passes(given, problem, 1, held_rows, given["singleCoreN"])


def deterministic_split_k(given, problem):
    """A resident block of B is taken as a block of A of the same size, which moves about the same bytes.

    None where our partial sums outgrow L2: the vendor adds its own block by block, so that they never do.
    """
    parts = min(given["usedCoreNum"], math.ceil(problem.k / given["singleCoreK"]))
    if parts * problem.m * problem.n * SUM_BYTES > problem.soc.memories["L2"] / 2:
        return None
    held_rows = max(given["stepM"], given["stepN"]) * given["baseM"]
    return passes(given, problem, parts, held_rows, problem.n) | {"buffers": 2, "cores": parts}


def mat_mul_v3(given, problem, released):
    kind = given["tilingEnable"]
    if has_single_l0_buffer(given):
        return released or None
    if kind == BASE:
        return base_kernel(given, problem, released)
    kernels = {
        SINGLE_CORE_SPLIT_K: single_core_split_k,
        DETERMINISTIC_SPLIT_K: deterministic_split_k,
        B_FULL_LOAD: b_full_load,
    }
    return kernels[kind](given, problem)


def catlass(given, problem):
    """Both factors have one depth. Its ASWT scheduler gives each idle core of the last wave a part of a tile."""
    base_m, base_n, l1_k = given["L1TileShape"]
    base_m, base_n = clipped(base_m, problem.m), clipped(base_n, problem.n)
    tiling = {"schedule": "tiles", "base_m": base_m, "base_n": base_n, "buffers": 2, "a_span": 1, "b_span": 1}
    tiling |= {"l1_k": clipped(l1_k, problem.k), "base_k": given["L0TileShape"][2]}
    down = math.ceil(problem.m / base_m)
    if given.get("scheduler") == "ASWT":
        cores = problem.soc.cube_cores
        last_wave = (down * math.ceil(problem.n / base_n) - 1) % cores + 1
        tiling |= {"cores": cores, "tail_parts": min(cores // last_wave, base_m // FRACTAL_SIDE)}
    return tiling


def call(row):
    """How to plan a product's row. None for the vendor's default, and for a kernel that no schedule of ours has."""
    given, attrs = json.loads(row["tiling"]), json.loads(row["attrs"])
    released = json.loads(row["npuplan_tiling"] or "{}")
    if given.get("layoutB") == "zN":
        attrs["weight_format"] = "FRACTAL_NZ"
    tiling = released
    if "tilingEnable" in given:
        tiling = mat_mul_v3(given, problem_of(row, attrs), released)
        if tiling and converts_first(row, attrs):  # we convert only before the base kernel
            tiling = tiling | {"schedule": "converted"} if tiling["schedule"] == "tiles" else None
    elif "L1TileShape" in given and "swizzle" not in given:  # its swizzles by columns are not among ours
        tiling = catlass(given, problem_of(row, attrs)) | released
    elif given.get("swizzle") == "linear":  # row after row of tiles, which is a band of one row
        tiling = released | {"swizzle": 1}
    return Call(attrs, tiling) if tiling else None


def main(folder):
    with (Path(folder) / "tiling-grids.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["op"] == "MatMul"]
    counts = collections.Counter()
    for row in rows:
        found = call(row)
        outcome = "not mapped"
        if found:
            try:
                options = {"soc": row["soc"], "cache": row["cache"] or "cold", **found._asdict()}
                outcome = npuplan.plan(row["op"], row["inputs"].split(), **options).schedule
            except npuplan.TilingError:
                outcome = "not legal here"
        counts[row["source"], outcome] += 1
    for (source, outcome), count in sorted(counts.items()):
        print(f"{source}: {count} {outcome}")


if __name__ == "__main__":
    main(sys.argv[1])
