"""A step that is taken apart into digits gives the candidates that it gave whole."""

from hypothesis import given
from hypothesis import strategies as st

from npuplan.expr import substitute, var
from npuplan.program import Knob
from npuplan_codegen.nest import nest

STEP = var("rows_step")


def knob(name, candidate, steps=1):
    return Knob(name, 0, 1000, 1, var(f"{name}_step"), steps, candidate, stock=None, help="")


def candidates(loops, choices, values):
    if not loops:
        return [tuple(substitute(choice, values) for choice in choices.values())]
    outer, *inner = loops
    steps = range(int(substitute(outer.counter.count, values)))
    return [each for step in steps for each in candidates(inner, choices, {**values, outer.variable: step})]


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 9))
def test_the_loops_of_the_digits_take_each_step_once(steps, m, n):
    higher = STEP // var("m")
    whole = {"rows": STEP % var("m"), "depth": higher // var("n"), "columns": higher % var("n")}
    knobs = [knob(name, choice, steps if name == "rows" else 1) for name, choice in whole.items()]
    loops, choices = nest(knobs, whole)
    assert len(loops) == 3
    expected = [(step % m, step // m // n, step // m % n) for step in range(steps)]
    assert sorted(candidates(loops, choices, {"m": m, "n": n})) == sorted(expected)


def test_a_step_that_is_also_read_whole_keeps_one_loop():
    whole = {"rows": STEP % var("m"), "columns": STEP // var("m") + STEP}
    loops, choices = nest([knob("rows", whole["rows"], 12), knob("columns", whole["columns"])], whole)
    assert ([loop.variable for loop in loops], choices) == (["rows_step"], whole)
