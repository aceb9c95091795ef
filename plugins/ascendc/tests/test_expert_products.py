"""Long tiles, deep panels, a cut last wave, resident factors and passes: right in the simulator, and chosen to gain."""

import pytest

import npuplan

registry = npuplan.default_registry()
NEEDED = ("op.MatMul", "op.BatchMatMul", "op.QuantBatchMatmul", "tool.sim", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = "Ascend910B2", "Ascend950PR_9579"
M, N, K = 75, 341, 203
SMALL = {"base_m": 32, "base_n": 64, "l1_k": 32, "cores": 3}
TILINGS = {
    "wide": {"schedule": "tiles", "base_m": 16, "base_n": 320, "l1_k": 96},
    "wide and split": {"splits": 2, "base_m": 48, "base_n": 288},
    "deep a": SMALL | {"a_span": 3},
    "deep b, one buffer": SMALL | {"b_span": 2, "buffers": 1},
    "cut last wave": SMALL | {"base_m": 64, "cores": 5, "tail_parts": 2},
    "resident a": SMALL | {"schedule": "resident_a", "held_tiles": 2, "run_tiles": 4},
    "resident b": {"schedule": "resident_b", "base_m": 32, "base_n": 96, "held_tiles": 3, "run_tiles": 2, "cores": 3},
    "passes": SMALL | {"pass_k": 64, "l1_k": 64, "k_parts": 2, "held_tiles": 2, "run_tiles": 4},
}


def product(op, dtype, transposed, more=(), batch="", **attrs):
    a, b = (f"{K}x{M}", f"{N}x{K}") if transposed else (f"{M}x{K}", f"{K}x{N}")
    attrs |= {"transpose_a": transposed, "transpose_b": transposed}
    return op, [f"{dtype}:{batch}{a}", f"{dtype}:{b}", *more], attrs


PRODUCTS = [
    (A2, *product("MatMul", "float16", False)),
    (A2, *product("QuantBatchMatmul", "int8", True, [f"float32:{N}", f"float32:{M}"])),
    (A5, *product("BatchMatMul", "float32", True, [f"float32:{N}"], batch="2x")),
    (A5, *product("QuantBatchMatmul", "int8", False, [f"float32:{N}"], weight_format="FRACTAL_NZ")),
]


@pytest.mark.parametrize(("soc", "op", "inputs", "attrs"), PRODUCTS)
@pytest.mark.parametrize("name", TILINGS)
def test_each_matches_its_golden(name, soc, op, inputs, attrs):
    plan = npuplan.plan(op, inputs, soc=soc, attrs=attrs, tiling=TILINGS[name])
    result = npuplan.sim.run(plan, auto_sync=False)
    assert result.ok, f"{plan.schedule} {dict(plan.tiling)}\n{result}"
    assert not result.notes
