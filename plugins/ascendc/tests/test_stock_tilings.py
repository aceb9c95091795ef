"""A stock plan has the tiling that the vendor's rules give. One that did not fit would be replaced by our best."""

import itertools

import pytest

import npuplan
from npuplan.expr import substitute

NEEDED = ("op.MatMul", "op.QuantBatchMatmul", "op.FlashAttention", "op.MlaAttention", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDED)), reason="needs the operators")
A2 = "Ascend910B2"
A5 = "Ascend950PR_9579"


def check(op, inputs, soc, **attrs):
    plan = npuplan.plan(op, inputs, soc, attrs=attrs, stock=True)
    rules = {knob.name: knob.stock for knob in plan.kernel.knobs if knob.stock is not None}
    assert substitute(plan.kernel.stock, plan.values), inputs
    assert rules
    assert not plan.notes
    for name, rule in rules.items():
        assert plan.tiling[name] == substitute(rule, plan.values), (name, inputs)


def test_a_few_rows_times_wide_int8_weights():
    for rows, columns in itertools.product((1, 64), range(1024, 16384, 512)):
        inputs = [f"int8:{rows}x2048", f"int8:2048x{columns}", f"float32:{columns}"]
        check("QuantBatchMatmul", inputs, A2, weight_format="FRACTAL_NZ")


def test_a_narrow_product_whose_depth_is_split():
    for depth, columns in itertools.product((9216, 14336, 28672), (16, 64, 128)):
        check("MatMul", [f"bfloat16:8x{depth}", f"bfloat16:{depth}x{columns}"], A2, weight_format="FRACTAL_NZ")


@pytest.mark.parametrize("soc", [A2, A5])
def test_keys_that_are_the_values_too(soc):
    for depth, rope, heads in itertools.product((64, 128, 192, 256, 512, 576), (64, 128), (4, 24, 32, 64)):
        query, key = f"bfloat16:16x2x{heads}", "bfloat16:16x4096x1"
        inputs = [f"{query}x{depth}", f"{key}x{depth}", None, f"{query}x{rope}", f"{key}x{rope}"]
        check("MlaAttention", inputs, soc, layout="BSND", causal=True)


@pytest.mark.parametrize("soc", [A2, A5])
def test_heads_of_any_depth(soc):
    for depth, group, queries in itertools.product((64, 80, 128, 192, 256, 576, 1024), (1, 5, 16), (8, 17, 2048)):
        inputs = [f"bfloat16:2x{queries}x{2 * group}x{depth}", *[f"bfloat16:2x4096x2x{depth}"] * 2]
        check("FlashAttention", inputs, soc, layout="BSND", causal=True)


def test_a_plan_says_if_the_vendors_tiling_does_not_fit():
    inputs = ["float16:2x32x1x512", *["float16:2x2x2048x512"] * 2, "bool:1x2048"]
    plan = npuplan.plan("FlashAttention", inputs, A2, attrs={"layout": "BNSD", "causal": True}, stock=True)
    assert "the vendor's tiling does not fit" in str(plan)
