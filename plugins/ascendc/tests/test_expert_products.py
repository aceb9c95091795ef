"""Long tiles, deep panels, a cut last wave, resident factors and passes: right in the simulator, and priced to gain."""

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


def matmul(m, n, k, soc, **options):
    return npuplan.plan("MatMul", [f"float16:{m}x{k}", f"float16:{k}x{n}"], soc=soc, **options)


def test_a_cut_last_wave_is_searched_unless_the_tile_is_pinned():
    """72 tiles on 32 cores leave 8 for the last wave."""
    problem = 2304, 2048, 2048, "Ascend950PR_9589"
    pins = {"schedule": "tiles", "base_m": 256, "base_n": 256}
    whole, cut = matmul(*problem, tiling=pins), matmul(*problem, tiling=pins | {"tail_parts": 4})
    assert whole.tiling["tail_parts"] == 1
    assert cut.cycles < 0.9 * whole.cycles
    assert cut.traffic["written"] >= whole.traffic["written"] * 0.99
    assert matmul(*problem, tiling={"schedule": "tiles", "base_n": 256}).score <= cut.score


def test_the_smaller_panel_takes_what_is_left_of_a_full_l1():
    pins = {"schedule": "tiles", "base_m": 128, "base_n": 256}
    full, roomy = (matmul(4096, 4096, 4096, A2, tiling=pins | {"l1_k": l1_k}).tiling for l1_k in (256, 64))
    assert (full["a_span"], full["b_span"]) == (2, 1)
    assert (roomy["a_span"], roomy["b_span"]) == (1, 1)


def test_a_resident_factor_is_read_once_by_each_core():
    m, n, k = 24 * 1024, 512, 256
    plan = matmul(m, n, k, A2, tiling={"schedule": "resident_b", "base_m": 128, "base_n": 256, "held_tiles": 2})
    assert plan.traffic["read"] == pytest.approx(2 * k * (m + plan.block_dim * n))


def test_an_unusual_tile_wins_only_by_more_than_its_handicap():
    pins = {"schedule": "tiles", "base_m": list(range(96, 257, 16)), "base_n": [128, 256]}
    plans = npuplan.top("MatMul", ["float16:8192x8192"] * 2, 30, soc=A5, tiling=pins)
    assert [plan.score for plan in plans] == sorted(plan.score for plan in plans)
    assert [plan.cycles for plan in plans] != sorted(plan.cycles for plan in plans)
    for plan in plans:
        is_usual = plan.tiling["base_m"] in (128, 256)
        assert plan.score == pytest.approx(plan.cycles * (1 if is_usual else 1.02))
