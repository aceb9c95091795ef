"""The parser of formulas, and indexing against numpy's. Nothing here is planned."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan import InputError, graph
from npuplan.formula import operator
from npuplan.formula.parser import parse

X = np.arange(24.0).reshape(2, 3, 4)
INDICES = np.array([[1, -1], [0, -2]])
ARRAYS = {"x": X.astype(np.float32), "i": INDICES.astype(np.int32)}
NAMES = ["x", "x", "i", "h", "h = x;", "x[", "(x,", "[x, i]", ".T", ".shape", "float32", "axis="]
SIGNS = ["=", ";", "\n", ",", ",", ":", ":", "[", "]", "(", ")", "-", "+", "*", "@", "//"]
CONSTANTS = ["...", "None", "0", "1", "2", "-1", "1)", "1.5", "True", "1e99", "'a'", "9" * 30]
CALLS = ["concat(", "split(", "reshape(", "transpose(", "take(", "swapaxes(", "sum(", "cast(", "x.reshape("]
TOKENS = [*NAMES, *SIGNS, *CONSTANTS, *CALLS]


def results(text):
    """By the graph, and by the golden."""
    arrays = {name: ARRAYS.get(name, ARRAYS["x"]) for name in parse(text).inputs}
    fused, tensors = operator(text, arrays)
    values = [array.astype(float) if array.dtype.kind == "f" else array for array in arrays.values()]
    return graph.interpret(fused.graph(tensors, {}), values), fused.golden(*values)


bounds = st.sampled_from(["", "", *map(str, range(-5, 6))])
slices = st.builds("{}:{}:{}".format, bounds, bounds, st.sampled_from(["", "2", "-1", "-3"]))
items = st.one_of(slices, st.sampled_from(["...", "None", "0", "-2", "3", "i", ":"]))


@settings(max_examples=200)
@given(st.lists(items, min_size=1, max_size=5).filter(lambda key: key.count("i") < 2))
def test_indexing_is_numpys(key):
    text = f"x[{', '.join(key)}]"
    try:
        wanted = eval(text, {"x": X, "i": INDICES})
    except IndexError:
        with pytest.raises(InputError):
            results(text)
    else:
        for (actual,) in results(text):
            np.testing.assert_array_equal(actual, wanted, strict=True)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map("".join))
def test_any_text_is_computed_or_refused(text):
    with contextlib.suppress(InputError):
        results(text)


@pytest.mark.parametrize(
    "text",
    [
        "h = x * 2; h + x",
        "\n    h = x * 2  # twice\n    h + x\n",
        "h = (x\n * 2)\r\nh + x;",
        "x * 2  # twice\n + x",
        "a, b = split(x, 2, axis=-1); x = concat([a, b], -1); x * 3",
        "n = x.shape[-1] // 2; concat((x[..., :n], x[..., -n:]), axis=2) * 3",
        "h = x * 3;" + "h = h[:][:][:][:][:][:][:][:];" * 130 + "h",
    ],
    ids=lambda text: text[:20],
)
def test_ways_to_write_statements(text):
    for (actual,) in results(text):
        np.testing.assert_array_equal(actual, 3 * X)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("h = x", "must end with its result"),
        ("x + 1; x", "must be an assignment"),
        ("x[0] = 1; x", "only to plain names"),
        ("a, b = x; a", "take 2 values, not 1"),
        ("x[2]", "outside axis 0"),
        ("x[::0]", "cannot be 0"),
        ("x[x > 0]", "write where"),
        ("x[x]", "must be an integer"),
        ("x[i, i]", "only one index"),
        ("x[[0, 1]]", "as an input tensor"),
        ("x.reshape(5, -1)", "sizes must be equal"),
        ("concat(x, x)", "axis is one whole number"),
        ("np.concat([x, x])", "write concat"),
        ("split(x, 10**12)", "cannot be|multiple of"),
        ("x[" + "None," * 6 + "]", "over 8 axes"),
        ("h = x;" + "h = concat([h, h]);" * 50 + "h", r"2\^48 elements"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        results(text)
