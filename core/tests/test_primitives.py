"""The records of primitives, and the passes that follow tracing."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan import InputError, UnsupportedError, graph, primitives
from npuplan.formula.parser import parse
from npuplan.graph import Family, Primitive, Step
from npuplan.ir import passes
from npuplan.ir.transcript import Transcript

SHAPES = {"a": (4, 6), "b": (6, 6), "r": (4, 6), "bias": (6,)}


def traced(text, dtype="float16"):
    names, function, _ = parse(text)

    def build(*values):
        values[0].trace.is_formula = True
        by_name = dict(zip(SHAPES, values, strict=True))
        return function(*(by_name[name] for name in names))

    return graph.trace(build, [(name, dtype, shape) for name, shape in SHAPES.items()], ["out"])


def kinds(traced_graph):
    return [step.kind for step in traced_graph.steps if step.kind != "input"]


def random_inputs():
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype("float16").astype("float64") for shape in SHAPES.values()]


@pytest.mark.parametrize(
    ("written", "same"),
    [
        ("bias + a @ b", "a @ b + bias"),
        ("r * relu(a @ b)", "relu(a @ b) * r"),
        ("0.5 * (a @ b)", "a @ b / 2"),
        ("2 * a", "a * 2"),
        ("a / 8", "a * 0.125"),
        ("a / -0.25", "a * -4"),
        ("a @ b.T.T", "a @ b"),
        ("cast(cast(a, float32), bfloat16)", "cast(a, bfloat16)"),
        ("cast(cast(a, float32), float16) + r", "a + r"),
        ("cast(cast(a @ b, float32) + cast(bias, float32), float16)", "a @ b + bias"),
    ],
)
def test_two_spellings_give_one_graph(written, same):
    assert traced(written) == traced(same)


@pytest.mark.parametrize(
    ("text", "dtype"),
    [("a / 3", "float32"), ("a / 2 ** -20", "float16"), ("a / 2 ** 127", "float32"), ("8 / a", "float32")],
)
def test_a_division_stays_unless_the_reciprocal_is_an_exact_normal_number(text, dtype):
    assert kinds(traced(text, dtype)) == ["const", "div"]


def test_a_cast_that_rounds_a_chain_stays():
    assert kinds(traced("cast(cast(a * r, float32), float16) + r")) == ["mul", "cast", "cast", "add"]


def test_a_product_is_rounded_once_at_the_end():
    steps = traced("relu(a @ b.T) * 3").steps[len(SHAPES) :]
    assert [(step.kind, step.dtype) for step in steps] == [
        ("matmul", "float32"),
        ("relu", "float32"),
        ("const", "float32"),
        ("mul", "float32"),
        ("cast", "float16"),
    ]
    assert primitives.MATMUL.attrs_of(steps[0]) == primitives.MatmulAttrs(transpose_a=False, transpose_b=True)
    assert not steps[-1].attrs.unrounded


def test_dead_steps_go_and_unused_inputs_stay():
    def build(x, unused):
        graph.exp(unused)
        return graph.reduce("sum", x)

    found = graph.trace(build, [("x", "float32", (2, 3)), ("unused", "float32", (5,))], ["y"])
    assert [step.kind for step in found.steps] == ["input", "input", "reduce_sum"]
    assert found.shapes == ((2, 3), (5,), (2, 1))


def _grown(terms):
    forms = ["({} + {})", "({} * {})", "({} - {})", "(2 * {})", "({} / 4)", "({} / 3)", "relu({})", "softmax({})"]
    forms += ["cast({}, float32)", "cast({}, float16)", "cast({}, bfloat16)", "where({} > 0.1, {}, 1)", "gelu({})"]
    forms += ["(bias + {})", "(cast({}, float16) @ b.T)", "({} - mean({}))"]
    return st.builds(str.format, st.sampled_from(forms), terms, terms)


@settings(max_examples=300)
@given(st.recursive(st.sampled_from(["a", "r", "(a @ b)", "(r @ b.T)"]), _grown, max_leaves=8))
def test_canonical_form_changes_no_value(text):
    canonical = traced(text)
    dtype = canonical.steps[canonical.outputs[0]].dtype
    assert dtype == canonical.results[0].dtype
    (before,) = graph.interpret(canonical.as_traced, random_inputs())
    (after,) = graph.interpret(canonical, random_inputs())
    assert after.shape == canonical.shapes[canonical.outputs[0]]
    np.testing.assert_array_equal(*(primitives.CAST.reference(each, dtype=dtype) for each in (before, after)))
    assert passes.canonicalise(canonical.steps, canonical.outputs) is None


def test_the_golden_of_a_product_is_numpys():
    a, b, r, bias = random_inputs()
    (found,) = Transcript(traced("bias + relu(a @ b.T) * r")).evaluate([a, b, r, bias])
    np.testing.assert_allclose(found, bias + np.maximum(a @ b.T, 0) * r, rtol=1e-12)


def test_the_golden_disagrees_with_a_wrong_rewrite(monkeypatch):
    monkeypatch.setattr(passes, "_RULES", (lambda new, step, _: step.inputs[0] if step.kind == "transpose" else None,))
    monkeypatch.setattr(passes, "canonicalise", passes.canonicalise.__wrapped__)
    wrong = traced("a @ b.T", "float32")
    assert not np.allclose(graph.interpret(wrong, random_inputs()), Transcript(wrong).evaluate(random_inputs()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a @ 2", "@ takes two tensors"),
        ("a @ r", "inner extents are 6 and 4"),
        ("a @ bias", "a matrix needs two axes"),
        ("a @ cast(b, float32)", "one dtype, not float16 and float32"),
        ("bias.mT", "swaps the last two axes"),
        ("a.dtype", "cannot use the Attribute"),
    ],
)
def test_a_wrong_product_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        traced(text)


def test_t_of_a_batch_is_refused_as_ambiguous():
    with pytest.raises(InputError, match=r"write \.mT"):
        graph.trace(lambda x: x @ x.T, [("x", "float16", (4, 4, 4))], [])


class Repeats(NamedTuple):
    times: int


REPEAT = Primitive(
    "repeat",
    Family.LAYOUT,
    np.repeat,
    Repeats,
    shape=lambda operands, attrs: (operands[0].shape[0] * attrs.times,),
)


def on_a_vector(function):
    return graph.trace(function, [("x", "float32", (3,))], ["y"])


def test_a_plugin_defines_a_primitive_without_registering_it():
    found = on_a_vector(lambda x: 2 * x.apply(REPEAT, attrs=Repeats(times=2)))
    assert found.steps[1].primitive is REPEAT
    assert REPEAT.attrs_of(found.steps[1]).times == 2
    assert found.shapes[found.outputs[0]] == (6,)
    assert found.operations(1) == 6
    assert graph.interpret(found, [[1, 2, 3]])[0].tolist() == [2, 2, 4, 4, 6, 6]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.apply("sigmiod"), UnsupportedError, "nearest: sigmoid"),
        (lambda x: graph.reduce("summ", x), UnsupportedError, "nearest: reduce_sum"),
        (lambda x: x.apply(REPEAT), InputError, "repeat has the attributes (times)"),
        (lambda x: x.apply(REPEAT, attrs=Repeats([2])), InputError, "must be hashable"),
        (lambda x: x.apply(REPEAT, attrs=Repeats(2), shape=(5,)), InputError, "leave that argument out"),
        (lambda x: x.apply("add"), InputError, "add takes 2 operands, not 1"),
        (lambda x: x.apply("add", x.astype("int32")), InputError, "cast them to one dtype"),
        (lambda x: x.apply("cast", dtype="fp33"), InputError, "no dtype"),
        (lambda x: x.apply(Primitive("exp", Family.POINTWISE, np.exp2)), InputError, "give yours another name"),
        (lambda x: graph.reshape(x, (2, 2)), InputError, "sizes must be equal"),
    ],
)
def test_a_step_that_does_not_fit_its_record_is_refused(function, error, message):
    with pytest.raises(error, match=re.escape(message)):
        on_a_vector(function)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Step("exp", (1,), "float32", primitives.NoAttrs()), "does not come before it"),
        (Step("exp", (0,), "float16", primitives.NoAttrs()), "gives float32, not float16"),
        (Step("reduce_sum", (0,), "float32", (0,)), "must be ReduceAttrs"),
    ],
)
def test_verify_refuses_a_malformed_graph(step, message):
    with pytest.raises(InputError, match=message):
        passes.verify([Step("input", (), "float32", primitives.InputAttrs("x")), step])


def test_operations_of_a_product_and_a_reduction():
    found = traced("sum(a.T @ r)", "float32")
    assert [found.operations(i) for i in range(len(SHAPES), len(found.steps))] == [2 * 6 * 6 * 4, 6 * 6]
