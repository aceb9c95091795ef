import csv
import json
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main
from npuplan.planning import Carried
from npuplan.tensor import as_tensor
from npuplan_profile import read_profile
from npuplan_profile.advice import advise, fusion
from npuplan_profile.pricing.runs import interpret

NEEDED = ("arch.2201", "op.Add", "op.AddRmsNorm", "op.MatMul", "op.QuantBatchMatmul", "op.Cast", "op.Transpose")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDED)), reason=f"needs {NEEDED}")

SOC = "Ascend910B2"
COLUMNS = (
    "Type,Accelerator Core,Stream ID,Start Time(us),Duration(us),Input Shapes,Input Data Types,Input Formats,"
    "Output Shapes,Output Data Types,Output Formats"
)
X = "float16:16x256"
WIDE = "float32:16x256"
ROW = "float16:256"
STATISTIC = "float32:16x1"


def kernel(op, reads, writes, time=10.0, stream=2, core="AI_CORE"):
    return op, core, stream, time, reads, writes


def cells(specs):
    """A tensor is DTYPE:SHAPE, with @FORMAT after it unless it is ND."""
    parts = [spec.partition("@") for spec in specs.split()]
    tensors = [as_tensor(text) for text, _, _ in parts]
    return [
        ";".join(",".join(map(str, each.shape)) for each in tensors),
        ";".join(each.dtype.upper() for each in tensors),
        ";".join(layout or "ND" for _, _, layout in parts),
    ]


@pytest.fixture
def advice_for(tmp_path):
    def advised(*kernels, tiling_saving_us=0, notes=None):
        path = tmp_path / "kernel_details.csv"
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(COLUMNS.split(","))
            start = 0
            for op, core, stream, time, reads, writes in kernels:
                writer.writerow([op, core, stream, start, time, *cells(reads), *cells(writes)])
                start += time
        profile = read_profile(path)
        target = npuplan.resolve_target(SOC)
        runs = [
            interpret(each, target.registry) if target.registry.has(f"op.{each.type}") else None
            for each in profile.kernels
        ]
        savings = [tiling_saving_us] * len(runs)
        found = advise(profile, target, runs, savings, ["--soc", SOC], [] if notes is None else notes)
        assert all(0 < each.saving_us <= each.total_us for each in savings_in(found))
        assert sum(each.total_us for each in found) <= start + 1e-6  # no call is counted twice
        return found

    return advised


def savings_in(advice):
    return [each for each in advice if each.saving_us is not None]


def time_of(command):
    result = CliRunner().invoke(main, [*shlex.split(command)[1:], "--json"])
    assert result.exit_code == 0, result.output
    plan = json.loads(result.output)
    assert "kernels" not in plan
    return plan["time_us"]


ADD = kernel("Add", f"{X} {X}", X)
RMS_NORM = kernel("RmsNorm", f"{X} {ROW}", f"{X} {STATISTIC}")
EXP = kernel("Exp", X, X)
WIDEN = kernel("Cast", X, WIDE)
NARROW = kernel("Cast", WIDE, X)
BACKWARD = kernel("SomethingGrad", "int8:7", "int8:7")


def rstd(x):
    return ((x * x).mean(-1, keepdims=True) + 1e-6) ** -0.5


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


CHAINS = {
    "AddRmsNorm": ([ADD, RMS_NORM], lambda a, b, g: (a + b, (a + b) * rstd(a + b) * g, rstd(a + b))),
    "SwiGlu": ([kernel("Swish", X, X), kernel("Mul", f"{X} {X}", X)], lambda a, b: (a / (1 + np.exp(-a)) * b,)),
    "MatMul": (
        [kernel("MatMulV2", "float16:16x64 float16:256x64", X), kernel("Add", f"float16:2x8x256 {ROW}", X)],
        lambda a, w, bias: (a @ w.T + bias,),
    ),
    "RmsNorm": (
        [
            WIDEN,
            kernel("Pow", f"{WIDE} float32", WIDE),
            kernel("ReduceMean", f"{WIDE} int64:1", STATISTIC),
            kernel("Add", f"{STATISTIC} float32", STATISTIC),
            kernel("Rsqrt", STATISTIC, STATISTIC),
            kernel("Mul", f"{WIDE} {STATISTIC}", WIDE),
            NARROW,
            kernel("Mul", f"{ROW} {X}", X),
        ],
        lambda x, epsilon, g: (x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * g,),
    ),
    None: ([kernel("Muls", X, X), kernel("SoftmaxV2", X, X)], lambda x: (softmax(2 * x),)),
}


PRODUCT = kernel("MatMulV2", "float16:16x64 float16:256x64", X)
MUL = kernel("Mul", f"{X} {X}", X)
SIGMOID = kernel("Sigmoid", X, X)


def silu(x):
    return x / (1 + np.exp(-x))


GATED_UNITS = [
    ("SwiGlu", [SIGMOID, MUL, MUL], lambda gate, up: (silu(gate) * up,)),
    (None, [PRODUCT, SIGMOID, MUL, MUL], lambda a, w, up: (silu(a @ w.T) * up,)),
    (None, [PRODUCT, kernel("Swish", X, X), MUL], lambda a, w, up: (silu(a @ w.T) * up,)),
]


@pytest.mark.parametrize(
    ("stock_operator", "kernels", "chain"), [*((name, *case) for name, case in CHAINS.items()), *GATED_UNITS]
)
def test_a_fusion_computes_its_chain_in_the_quoted_time(advice_for, stock_operator, kernels, chain):
    (advice,) = advice_for(*kernels)
    assert advice.kernels == tuple(each[0] for each in kernels)
    assert advice.stock_operator == stock_operator
    assert time_of(advice.command) == advice.predicted_us <= advice.measured_us - advice.saving_us

    rng = np.random.default_rng(0)
    tensors = {name: as_tensor(spec) for name, spec in (each.split("=") for each in advice.inputs)}
    arrays = {name: np.asarray(rng.uniform(0.1, 1, each.shape), each.dtype) for name, each in tensors.items()}
    simulated = npuplan.sim.run(expr=advice.expr, inputs=arrays, soc=SOC)
    expected = chain(*(each.astype(np.float64) for each in arrays.values()))
    for result, wanted in zip(simulated.outputs, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=2e-3)


def test_a_fusion_counts_all_its_calls_and_says_what_it_guessed(advice_for):
    other = kernel("Mystery", "int8:7", "int8:7")
    (once,) = advice_for(*CHAINS[None][0])
    (thrice,) = advice_for(*[*CHAINS[None][0], other] * 3)
    assert (thrice.calls, thrice.measured_us, thrice.total_us) == (3, 20, 60)
    assert thrice.saving_us == pytest.approx(3 * once.saving_us)
    assert any("Muls's value" in each for each in once.assumed)


@pytest.mark.parametrize(
    "kernels",
    [
        pytest.param([ADD, kernel("Exp", X, X, stream=3)], id="two streams"),
        pytest.param([ADD, kernel("hcom_allReduce_", "", "", stream=9, core="HCCL"), EXP], id="a collective between"),
        pytest.param([ADD, kernel("Exp", "float16:256x16", "float16:256x16")], id="no view of the result"),
        pytest.param([kernel("Cos", WIDE, WIDE), kernel("Sin", WIDE, WIDE)], id="a rotary table"),
        pytest.param([ADD, ADD, ADD], id="a loop over tensors"),
        pytest.param([ADD, kernel("ZerosLike", X, X)], id="only the shape is read"),
        pytest.param([kernel("MatMulV2", "float16:16x64 float16:256x64", X), RMS_NORM], id="two kernels"),
        pytest.param([kernel("Add", f"{X} {X}", X, 0.5), kernel("Exp", X, X, 0.5)], id="faster than predicted"),
    ],
)
def test_what_is_not_fused(advice_for, kernels):
    assert not advice_for(*kernels)


def test_an_intermediate_that_may_be_read_stays_an_output(advice_for):
    def outputs(*kernels):
        advice, *_ = savings_in(advice_for(*kernels))
        return len(npuplan.plan(expr=advice.expr, inputs=dict(x.split("=") for x in advice.inputs), soc=SOC).outputs)

    absolute = kernel("Abs", X, X)
    assert outputs(ADD, absolute) == 1
    assert outputs(ADD, absolute, BACKWARD) == 2
    assert outputs(ADD, kernel("Relu", X, X), BACKWARD) == 1  # its backward pass reads its result
    assert outputs(ADD, WIDEN) == 1
    assert outputs(ADD, WIDEN, kernel("Mystery", X, "int8:7")) == 2


def test_no_fusion_needs_more_than_the_bandwidth(advice_for):
    large = "float16:4096x4096"
    memory_us = 3 * 2 * 4096 * 4096 / (npuplan.resolve_target(SOC).soc.bandwidth_gbps * 1e3)
    (advice,) = advice_for(kernel("Swish", large, large, 30), kernel("Mul", f"{large} {large}", large, 40))
    assert advice.measured_us - advice.saving_us == pytest.approx(memory_us)


def test_the_search_stops_at_its_limit_with_the_longest_chain_done(advice_for, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_FORMULAS", 1)
    notes = []
    slower = [kernel("Exp", WIDE, WIDE, 50), kernel("Neg", WIDE, WIDE, 50)]
    (advice,) = advice_for(ADD, EXP, *slower, notes=notes)
    assert advice.kernels == ("Exp", "Neg")
    assert len(notes) == 1


def test_a_long_chain_leaves_formulas_for_the_others(advice_for, monkeypatch):
    monkeypatch.setattr(fusion, "MAX_FORMULAS", 3)
    too_fast_to_gain = [kernel(op, WIDE, WIDE, 0.2) for op in ("Exp", "Neg", "Abs", "Tanh")]
    other = kernel("Mystery", "int8:7", "int8:7", 0.1)
    (advice,) = advice_for(*[*too_fast_to_gain, other] * 30, ADD, EXP)
    assert advice.kernels == ("Add", "Exp")


def test_gelu_is_printed_by_its_name(advice_for):
    (advice,) = advice_for(ADD, kernel("Gelu", X, X))
    assert advice.expr == "gelu(x1 + x2)"


def test_a_fusion_larger_than_l2_pays_for_its_writes(advice_for):
    large = "float16:8192x8192"
    (advice,) = advice_for(kernel("Exp", large, large, 140), kernel("Neg", large, large, 140))
    size = 2 * 8192 * 8192
    paid = npuplan.plan(expr=advice.expr, inputs={"x1": large}, soc=SOC, cache=Carried(size, size))
    assert advice.measured_us - advice.saving_us >= paid.time_us * 0.999


def test_a_rotary_table_in_every_layer_is_pointed_out(advice_for):
    layer = [kernel("Cos", WIDE, WIDE), kernel("Sin", WIDE, WIDE), kernel("Mystery", "int8:7", "int8:7")]
    (advice,) = advice_for(*layer * 3)
    assert (advice.kind, advice.calls, advice.total_us, advice.saving_us) == ("repetition", 3, 60, None)


def test_a_cast_and_its_inverse(advice_for):
    (advice,) = advice_for(WIDEN, NARROW, tiling_saving_us=1)
    assert (advice.kind, advice.saving_us) == ("conversion", 18)
    (advice,) = advice_for(NARROW, WIDEN)
    assert any("rounding to float16" in each for each in advice.assumed)
    truncation = [kernel("Cast", WIDE, "int32:16x256"), kernel("Cast", "int32:16x256", WIDE)]
    assert all(each.kind == "fusion" for each in savings_in(advice_for(*truncation)))


def test_a_weight_converted_on_every_call_is_a_saving_unless_it_trains(advice_for):
    stored = "float16:4x16x16x16@FRACTAL_NZ"
    layer = [kernel("TransData", "float16:256x64", stored), kernel("MatMulV2", f"float16:16x64 {stored}", X)]
    (advice,) = advice_for(*layer * 2)
    assert (advice.calls, advice.saving_us) == (2, 20)
    assert "npu_format_cast" in advice.action
    (spent,) = advice_for(*layer * 2, BACKWARD)
    assert (spent.kernels, spent.total_us, spent.saving_us) == (("TransData",), 20, None)


@pytest.mark.parametrize(
    ("copy", "reader", "words"),
    [
        (
            kernel("Transpose", "float16:256x64 int64:2", "float16:64x256"),
            kernel("MatMulV2", "float16:16x64 float16:64x256", X),
            "float16:256x64 --attr transpose_b=true",
        ),
        (kernel("BroadcastTo", f"{ROW} int64:2", X), ADD, f"Add {X} {ROW}"),
    ],
)
def test_a_copy_that_its_reader_does_not_need(advice_for, copy, reader, words):
    (advice,) = advice_for(copy, reader, BACKWARD)
    assert words in advice.command
    assert time_of(advice.command) == advice.predicted_us <= advice.measured_us - advice.saving_us


def test_nz_is_advised_for_a_constant_weight_with_unaligned_rows(advice_for):
    def product(columns):
        return kernel(
            "QuantBatchMatmulV3", f"int8:8x7168 int8:7168x{columns} float32:{columns}", f"float16:8x{columns}", 80
        )

    (advice,) = advice_for(product(2112))
    assert advice.kind == "weight_format"
    assert time_of(advice.command) == advice.predicted_us <= advice.measured_us - advice.saving_us
    assert not advice_for(product(4096))
    assert not advice_for(product(2112), BACKWARD)
    assert not advice_for(kernel("Mystery", X, "int8:7168x2112"), product(2112))
