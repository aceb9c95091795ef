import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan import expr
from npuplan.expr import align_up, ceil_div, nodes, substitute, var
from npuplan.ir.evaluate import compile_exprs
from npuplan.ir.straight_line import CALLS_BEFORE_COMPILING

# Each step: how to build it, and what it means in plain Python.
STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (lambda a, b: a * (b % 7), lambda a, b: a * (b % 7)),
    (lambda a, b: a * 32 // 8, lambda a, b: a * 4),
    (lambda a, b: a // expr.maximum(b, 1), lambda a, b: a // max(b, 1)),
    (lambda a, b: ceil_div(a, expr.maximum(b, 1)), lambda a, b: math.ceil(a / max(b, 1))),
    (lambda a, b: align_up(a, 16), lambda a, b: math.ceil(a / 16) * 16),
    (lambda a, b: expr.align_down(a * 8, 16), lambda a, b: a * 8 // 16 * 16),
    (expr.minimum, min),
    (lambda a, b: expr.maximum(expr.maximum(a, b), b), max),
    (lambda a, b: (a < b) + (a <= b) - expr.eq(a, b), lambda a, b: 2 * (a < b)),
    (lambda a, b: expr.where(expr.every(a > 3, b), a, -b), lambda a, b: a if a > 3 and b else -b),
    (lambda a, b: expr.either(expr.negate(a), b >= 2) * 5, lambda a, b: 5 * (not a or b >= 2)),
]
PROGRAMS = st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=8)


@settings(max_examples=300)
@given(PROGRAMS, st.integers(-50, 5000), st.integers(0, 40))
def test_every_way_of_evaluating_agrees_with_python(program, x, y):
    traced, plain = [var("x"), var("y", multiple=16), 3], [x, 16 * y, 3]
    for (build, meaning), i, j in program:
        traced.append(build(traced[i % len(traced)], traced[j % len(traced)]))
        plain.append(meaning(plain[i % len(plain)], plain[j % len(plain)]))
    values, column = {"x": x, "y": 16 * y}, np.full(2, float(x))
    assert substitute(traced[-1], values) == plain[-1]
    on_numbers = compile_exprs(traced[-1:])
    on_arrays = compile_exprs(traced[-1:], ["x"])
    on_known_arrays = compile_exprs(traced[-1:], ["x"], {"x": column})
    for _ in range(CALLS_BEFORE_COMPILING + 1):  # interpreted, then compiled
        assert on_numbers(values) == (plain[-1],)
        assert np.all(on_arrays({**values, "x": column})[0] == plain[-1])
        assert np.all(on_known_arrays({"y": 16 * y})[0] == plain[-1])


def test_a_chain_of_linear_costs_stays_one_node():
    n = var("n")
    assert len(nodes([sum(0.01 * i * n + 20 for i in range(1, 30))])) == 2


def test_rounding_a_known_multiple_folds_away():
    tile = var("tile", multiple=16)
    assert align_up(tile * 2, 32) is tile * 2
    assert align_up(tile, 32) is not tile


def test_branching_on_an_unknown_is_an_error():
    with pytest.raises(TypeError, match="where"):
        bool(var("n") > 1)


@given(st.integers(2**47, 2**50), st.integers(1, 2**20))
def test_the_largest_sizes_divide_exactly_on_arrays(a, b):
    (found,) = compile_exprs([ceil_div(var("a"), var("b"))], ["b"])({"a": a, "b": np.array([float(b)])})
    assert int(found[0]) == -(-a // b)


def test_an_array_that_is_still_needed_is_not_overwritten():
    x = var("x")
    shared = x * var("n") + 1
    outputs = [shared, expr.maximum(shared * shared, shared + x), expr.where(shared > 3, shared, x * x)]
    column = np.arange(4.0)
    function = compile_exprs(outputs, ["x"], {"x": column})
    for n in range(CALLS_BEFORE_COMPILING + 2):  # interpreted, then compiled
        plain = np.arange(4.0) * n + 1
        expected = [plain, np.maximum(plain**2, plain + np.arange(4)), np.where(plain > 3, plain, np.arange(4) ** 2)]
        np.testing.assert_array_equal(function({"n": n}), expected)
