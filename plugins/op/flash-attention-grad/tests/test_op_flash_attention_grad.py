import numpy as np
import pytest

import npuplan
from npuplan import InputError
from npuplan.tensor import as_tensor

registry = npuplan.default_registry()
operator = registry.operator("FlashAttentionScoreGrad")
NEEDED = ("op.FlashAttention", "tool.sim", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = "Ascend910B2", "Ascend950PR_9579"


def inputs(queries, keys, batch=1, depth=16, value_depth=16):
    """In BSND, with two query heads and one key head."""
    output = f"float16:{batch}x{queries}x2x{value_depth}"
    statistics = f"float32:{batch}x2x{queries}x8"
    of_keys = [f"float16:{batch}x{keys}x1x{each}" for each in (depth, value_depth)]
    return [f"float16:{batch}x{queries}x2x{depth}", *of_keys, output, statistics, statistics, output]


@pytest.mark.parametrize(
    ("soc", "tensors", "attrs", "blocks"),
    [
        (A2, inputs(70, 70), {"causal": True}, (16, 16)),
        (A5, inputs(70, 29), {"causal": True}, (16, 32)),
        (A2, inputs(50, 77), {"causal": True, "window": 9}, (32, 16)),
        (A5, [*inputs(19, 83, batch=2), "bool:2x1x19x83"], {"kv_len": [83, 0]}, (16, 48)),
        (A2, inputs(270, 290, depth=24, value_depth=72), {}, (272, 304)),
        (A5, inputs(1, 9, depth=264, value_depth=8), {"scale": 0.3}, (16, 16)),
    ],
)
def test_tasks_cover_each_visible_score_once(soc, tensors, attrs, blocks):
    tiling = {"block_m": blocks[0], "block_n": blocks[1], "cores": 3}
    result = npuplan.sim.run(npuplan.plan(operator.name, tensors, soc=soc, attrs=attrs, tiling=tiling), auto_sync=False)
    assert result.ok, result
    assert not result.notes


def test_without_queries_the_other_gradients_are_zeros():
    result = npuplan.sim.run(npuplan.plan(operator.name, inputs(0, 5), soc=A2), auto_sync=False)
    assert result.completed
    assert [each.tolist() for each in result.outputs[1:]] == [np.zeros((1, 5, 1, 16)).tolist()] * 2


def test_the_golden_is_the_slope_of_the_forward_golden():
    rng = np.random.default_rng(0)
    attrs = operator.attributes({"causal": True, "window": 3})
    arrays = operator.sample(rng, [as_tensor(each) for each in inputs(7, 5)], attrs)
    forward = registry.operator("FlashAttention").golden
    step = 1e-6
    for place, gradient in enumerate(operator.golden(*arrays, **attrs)):
        direction = rng.normal(size=gradient.shape)
        moved = arrays[:3]
        moved[place] = arrays[place] + step * direction
        change = np.sum((forward(*moved, **attrs) - arrays[6]) * arrays[3])
        assert change / step == pytest.approx(np.sum(gradient * direction), rel=1e-4)


@pytest.mark.parametrize(
    ("place", "tensor", "words"),
    [
        (3, "float16:1x7x2x8", "dy is 1x7x2x8, and must be 1x7x2x16"),
        (4, "float32:1x7x2x8", "batch x heads x queries x 8"),
        (6, "bfloat16:1x7x2x16", "same dtype"),
    ],
)
def test_results_of_another_forward_pass_are_refused(place, tensor, words):
    tensors = inputs(7, 5)
    tensors[place] = tensor
    with pytest.raises(InputError, match=words):
        npuplan.plan(operator.name, tensors, soc=A2)


@pytest.mark.parametrize(
    ("query", "key", "statistics", "layout"),
    [
        ("96x1x64", "96x1x32", "1x4x96x8", "SBH"),
        ("2x96x64", "2x50x32", "2x4x96x8", "BSH"),
        ("2x96x4x16", "2x50x2x16", "2x4x96x8", "BSND"),
        ("2x4x96x16", "2x2x50x16", "2x4x96x8", "BNSD"),
        ("96x4x16", "50x2x16", "96x4x8", "TND"),
    ],
)
def test_the_statistics_of_a_row_show_its_layout(query, key, statistics, layout):
    query, key, statistics = f"bfloat16:{query}", f"bfloat16:{key}", f"float32:{statistics}"
    row = [query, key, key, query, "bool:2048x2048", statistics, statistics, "bfloat16", query, "int64:2", "int64:2"]
    reading = operator.read_row([as_tensor(each) for each in row], [])
    assert (reading.attrs["layout"], reading.attrs["causal"]) == (layout, True)
    assert npuplan.plan(operator.name, reading.inputs, soc=A2, attrs=reading.attrs).outputs[1] == as_tensor(key)


def test_the_stock_kernel_pays_the_set_up_of_the_forward_pass():
    config = {"format_version": 1, "npu_arch": "2201", "stock_overrides": {"FA": {"setup_cycles": 1000}}}
    target = npuplan.resolve_target(A2, baseline=True, config=config)
    plan = npuplan.plan("FlashAttentionGrad", inputs(64, 64), target=target, stock=True)
    assert plan.overhead_cycles == pytest.approx(1000)
