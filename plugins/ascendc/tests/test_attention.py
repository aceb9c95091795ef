"""Flash attention: matched only by its formula, right in the simulator, and well searched."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import InputError, Tensor, UnsupportedError, graph
from npuplan.ir import matrices
from npuplan.search import routing

registry = npuplan.default_registry()
NEEDED = ("op.FlashAttention", "tool.sim", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = SOCS = "Ascend910B2", "Ascend950PR_9579"


def problem(batch, heads, group, queries, keys, depth, value_depth=None, layout="BSND", causal=False, dtype="float16"):
    inputs = []
    for n, s, d in ((heads * group, queries, depth), (heads, keys, depth), (heads, keys, value_depth or depth)):
        extents = {"B": batch, "N": n, "S": s, "D": d, "H": n * d}
        inputs.append(Tensor(dtype, tuple(extents[axis] for axis in layout)))
    return inputs, {"layout": layout, "causal": causal, "num_heads": heads * group}


def check(soc, inputs, attrs, tiling=None, arrays=None):
    plan = npuplan.plan("FlashAttention", inputs, soc=soc, attrs=attrs, tiling=tiling)
    result = npuplan.sim.run(plan, arrays, auto_sync=False)
    assert result.ok, f"{plan.schedule} {dict(plan.tiling)}\n{result}"
    assert not result.notes
    return plan


@pytest.mark.parametrize("soc", SOCS)
@given(
    data=st.data(),
    heads=st.sampled_from([(1, 1, 1), (2, 1, 3), (1, 2, 2)]),
    queries=st.sampled_from([1, 2, 7, 37, 67]),
    keys=st.sampled_from([1, 5, 37, 64, 131, 211]),
    depths=st.sampled_from([(16, 16), (64, 64), (13, 71), (192, 128)]),
    layout=st.sampled_from(["BSND", "BNSD", "SBH", "BSH"]),
    causal=st.booleans(),
)
def test_attention_matches_its_golden(soc, data, heads, queries, keys, depths, layout, causal):
    dtype = data.draw(st.sampled_from(["float16", "bfloat16"]))
    splits = data.draw(st.sampled_from([1, 1, 2, 3]))
    tiling = (
        {"splits": splits} if splits > 1 else {"schedule": "decode" if queries == 1 else "causal" if causal else "full"}
    )
    tiling["block_m"] = min(data.draw(st.sampled_from([17, 32, 75])), heads[2] * queries)
    tiling["block_n"] = min(data.draw(st.sampled_from([32, 80, 128])), -(-keys // splits // 16) * 16)
    tiling["cores"] = data.draw(st.integers(1, 3))
    check(soc, *problem(*heads, queries, keys, *depths, layout, causal, dtype), tiling)


@pytest.mark.parametrize("soc", SOCS)
def test_best_plans_of_prefill_and_decode(soc):
    assert check(soc, *problem(1, 1, 2, 257, 257, 128, causal=True)).schedule == "causal"
    assert check(soc, *problem(1, 1, 8, 1, 4099, 128)).schedule == "split_keys"
    check(soc, *problem(1, 1, 4, 1, 131, 576, 512))


@pytest.mark.parametrize("soc", SOCS)
def test_scores_that_would_overflow_a_plain_softmax(soc):
    inputs, attrs = problem(1, 1, 1, 5, 100, 16, causal=True)
    rising = np.linspace(-60, 60, 100).reshape(1, 100, 1, 1) * np.ones(16)
    arrays = [np.full(inputs[0].shape, 30), rising, np.random.default_rng(0).normal(size=rising.shape)]
    check(soc, inputs, attrs, {"block_n": 32, "schedule": "causal"}, [each.astype(np.float16) for each in arrays])


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("sizes", [(0, 1, 1, 4, 4), (2, 1, 1, 0, 4), (2, 2, 2, 301, 0)])
def test_empty_extents(soc, sizes):
    assert check(soc, *problem(*sizes, 16)).schedule == "empty"


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    ("formula", "divisor"),
    [
        ("softmax(q @ k.mT / 8) @ v", 8),
        ("softmax(q @ k.mT / sqrt(48)) @ v", 48**0.5),
        ("softmax(0.1 * (q @ k.mT)) @ v", 10),
    ],
)
@pytest.mark.parametrize("schedule", ["full", "split_keys"])
def test_attention_as_a_formula_with_its_inputs_in_any_order(soc, formula, divisor, schedule):
    rng = np.random.default_rng(0)
    lengths = {"k": 131, "v": 131, "q": 37}
    arrays = {name: rng.normal(size=(1, 2, length, 48)).astype("float16") for name, length in lengths.items()}
    plan = npuplan.plan(expr=formula, inputs=arrays, soc=soc, tiling={"schedule": schedule})
    result = npuplan.sim.run(plan, list(arrays.values()), auto_sync=False)
    assert result.ok, result
    k, v, q = (array.astype(float) for array in arrays.values())
    weights = np.exp(q @ k.swapaxes(-1, -2) / divisor)
    np.testing.assert_allclose(result.outputs[0], weights / weights.sum(-1, keepdims=True) @ v, atol=2e-3)


def _softmax(x, axis=-1):
    weights = graph.exp(x - graph.reduce("max", x, axis))
    return weights / graph.reduce("sum", weights, axis)


@pytest.mark.parametrize(
    ("normalise", "matches"),
    [
        (lambda scores: _softmax(scores * 0.25), True),
        (lambda scores: _softmax(scores / 8), True),
        (lambda scores: _softmax(8 / scores), False),
        (_softmax, True),
        (lambda scores: _softmax(scores, -2), False),
        (lambda scores: graph.exp(scores - graph.reduce("max", scores)), False),
        (graph.relu, False),
    ],
)
def test_the_labels_route_to_fa_only_with_the_formula(normalise, matches):
    def build(q, k, v):
        weights = normalise(matrices.product(q, k, False, True))
        return matrices.product(weights.astype(q.dtype), v).astype(q.dtype)

    traced = graph.trace(build, [(name, "float16", (1, 2, 32, 16)) for name in "qkv"], ["out"])
    names = [each.name for each in routing.route(registry.operator("FlashAttention"), traced, registry)]
    assert names == (["FA"] if matches else ["Broadcast", "Contraction", "Reduction"])


@pytest.mark.parametrize(
    ("shapes", "attrs", "error", "words"),
    [
        (["1x8x6x64", "1x8x4x64", "1x8x4x64"], {}, InputError, "6 query heads cannot share 4"),
        (["1x8x4x64", "1x8x4x32", "1x8x4x32"], {}, InputError, "D=64 and key D=32"),
        (["1x8x4x64", "1x8x4x64", "1x9x4x64"], {}, InputError, "S=9 and key S=8"),
        (["8x1x256"] * 3, {}, InputError, "SBH or BSH"),
        (["8x1x256"] * 3, {"layout": "SBH"}, InputError, "num_heads"),
        (["8x1x256"] * 3, {"layout": "SBH", "num_heads": 3}, InputError, "not 3 equal heads"),
        (["1x8x4x64"] * 3, {"scale": -1}, UnsupportedError, "scale"),
        (["1x8x1x2048"] * 3, {}, UnsupportedError, "depth 1024"),
    ],
)
def test_refusals_name_their_cause(shapes, attrs, error, words):
    with pytest.raises(error, match=words):
        npuplan.plan("FlashAttention", [f"float16:{shape}" for shape in shapes], soc=A2, attrs=attrs)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    "sizes", [(1, 2, 2, 37, 151, 64), (2, 8, 1, 128, 128, 128), (1, 2, 4, 1, 1009, 128), (4, 8, 4, 1, 300, 64)]
)
@pytest.mark.parametrize("causal", [False, True])
def test_search_is_within_half_a_percent_of_brute_force(brute_force, soc, sizes, causal):
    inputs, attrs = problem(*sizes, causal=causal)
    plan = npuplan.plan("FlashAttention", inputs, soc=soc, attrs=attrs)
    cycles, tiling = brute_force(plan)
    assert plan.cycles <= 1.005 * cycles, (dict(plan.tiling), tiling)


@pytest.mark.parametrize("soc", SOCS)
@settings(max_examples=40)
@given(
    heads=st.sampled_from([(1, 1, 1), (1, 8, 4), (64, 32, 1)]),
    queries=st.sampled_from([1, 3, 128, 1009, 16384]),
    keys=st.sampled_from([16384, 100003]),
    depth=st.sampled_from([64, 128, 256, 512]),
    causal=st.booleans(),
)
def test_no_plan_beats_the_peak_rate_or_the_bandwidth(soc, heads, queries, keys, depth, causal):
    inputs, attrs = problem(*heads, queries, keys, depth, causal=causal)
    best, stock = (npuplan.plan("FlashAttention", inputs, soc=soc, attrs=attrs, stock=each) for each in (False, True))
    chip, seen = npuplan.resolve_target(soc).soc, keys - causal * (queries - 1) / 2
    assert best.cycles >= np.prod(heads) * queries * seen * 2 * depth / 4096 / chip.cube_cores
    assert best.time_us >= 2 * sum(each.elements for each in inputs) / chip.bandwidth_gbps / 1e3
    assert best.cycles <= stock.cycles


def test_a_formula_whose_queries_have_no_depth_averages_the_values():
    rng = np.random.default_rng(0)
    shapes = {"q": (1, 2, 4, 0), "k": (1, 2, 5, 0), "v": (1, 2, 5, 8)}
    arrays = {name: rng.normal(size=shape).astype("float16") for name, shape in shapes.items()}
    result = npuplan.sim.run(expr="softmax(q @ k.mT) @ v", inputs=arrays, soc="Ascend910B2", auto_sync=False)
    assert result.ok, result
    np.testing.assert_allclose(result.outputs[0][:, :, 0], arrays["v"].mean(axis=2), atol=2e-3)
