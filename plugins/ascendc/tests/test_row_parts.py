"""Graphs that slice or join the last axis are one pointwise kernel, and every schedule of it agrees with numpy."""

import numpy as np
import pytest

import npuplan
from npuplan import InputError, graph, sim, vector

SOCS = ["Ascend910B2", "Ascend950PR_9579"]


class Traced:
    concat = staticmethod(lambda *parts: graph.concat(parts, -1))
    interleave = staticmethod(vector.interleave)
    reshape = staticmethod(graph.reshape)


class Numpy:
    concat = staticmethod(lambda *parts: np.concatenate(parts, -1))
    interleave = staticmethod(lambda a, b: np.stack([a, b], -1).reshape(*a.shape[:-1], -1))
    reshape = staticmethod(np.reshape)


def half_rope(lib, x, cos, sin):
    return x * cos[:, None] + lib.concat(-x[..., 32:], x[..., :32]) * sin[:, None]


def pair_rope(lib, x, cos, sin):
    pairs = lib.reshape(x, (*x.shape[:-1], -1, 2))
    return x * cos + lib.interleave(-pairs[..., 1], pairs[..., 0]) * sin


def partial_rope(lib, x, cos, sin):
    a, b = x[..., :16], x[..., 16:32]
    return lib.concat(a * cos - b * sin, b * cos + a * sin, x[..., 32:])


CASES = {
    "gate": (lambda lib, x: abs(x[:, :96]) * x[:, 96:], ["float16:301x192"]),
    "difference": (lambda lib, x: x[:, 1:] - x[:, :-1], ["int32:70x45"]),
    "long rows": (lambda lib, x: lib.concat(x[:, 9001:] * 2, -x[:, :9001]), ["float32:3x18002"]),
    "thirds": (lambda lib, x: x[:, ::3] + x[:, 2::3], ["float32:50x48"]),
    "one column": (lambda lib, x, y: x[:, 1:] * x[:, :1] + y, ["float32:50x9", "float32:50x1"]),
    "two results": (lambda lib, x: (x[:, :16] * 2, x[:, 16:] > 0), ["float16:40x48"]),
    "uneven join": (lambda lib, x, y: lib.concat(x + 1, y, x), ["float16:33x5", "float16:33x12"]),
    "half rope": (half_rope, ["bfloat16:150x3x64", "bfloat16:150x64", "bfloat16:150x64"]),
    "pair rope, BNSD": (pair_rope, ["float16:2x5x67x32", "float16:2x1x67x32", "float16:2x1x67x32"]),
    "partial rope": (partial_rope, ["float32:19x7x80", "float32:19x1x16", "float32:19x1x16"]),
}


def operator(function, inputs):
    spec = {
        "name": "Parts",
        "paradigms": ["Broadcast"],
        "inputs": [{"name": f"x{i}"} for i in range(len(inputs))],
        "outputs": [{"name": "y"}, {"name": "z"}],
    }
    return npuplan.Operator(spec, lambda *xs: function(Traced, *xs), lambda *xs: function(Numpy, *xs))


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("case", CASES)
def test_one_kernel_agrees_with_numpy(case, soc):
    function, inputs = CASES[case]
    for options in ({"stock": True}, {"tiling": {"cores": 2}}):
        result = sim.run(npuplan.plan(operator(function, inputs), inputs, soc=soc, **options))
        assert result.ok, result


@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rope_reads_each_input_once(mode):
    inputs = ["bfloat16:4096x1x16x128", "bfloat16:4096x1x1x128", "bfloat16:4096x1x1x128"]
    plan = npuplan.plan("RotaryPositionEmbedding", inputs, soc=SOCS[0], attrs={"mode": mode})
    assert plan.schedule == "whole_rows"
    assert plan.traffic["read"] == pytest.approx(4096 * 18 * 128 * 2, rel=0.01)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (["float16:4x7", "float16:4x7", "float16:4x7"], "multiple of 2"),
        (["float16:4x8", "float16:4x4", "float16:4x4"], "last extent of cos must be 8"),
        (["float16:1x8", "float16:1x8", "float16:4x8"], "sin .* does not broadcast"),
    ],
)
def test_rope_refuses_tables_that_do_not_fit(inputs, cause):
    with pytest.raises(InputError, match=cause):
        npuplan.plan("RotaryPositionEmbedding", inputs, soc=SOCS[0])


@pytest.mark.parametrize("soc", SOCS)
def test_pow_follows_c_at_signs_zeros_and_infinities(soc):
    special = np.float32([0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan])
    inputs = [np.repeat(special, len(special)), np.tile(special, len(special))]
    (powers,) = sim.run(npuplan.plan("Pow", inputs, soc=soc), inputs).outputs
    with np.errstate(all="ignore"):
        expected = np.float32([float(x) for x in np.power(inputs[0].astype(float), inputs[1].astype(float))])
    np.testing.assert_allclose(powers, expected, rtol=1e-5)


def test_a_lone_step_that_is_widened_does_not_overflow():
    widened = operator(lambda lib, x: (x * x).astype("float32"), ["x"])
    inputs = [np.full(100, 300, np.float16)]
    (squares,) = sim.run(npuplan.plan(widened, inputs, soc=SOCS[0]), inputs).outputs
    assert (squares == 90000).all()
