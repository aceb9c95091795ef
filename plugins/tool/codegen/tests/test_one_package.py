"""One package serves several dtypes, any value of a numeric attribute, and chips with other numbers of cores."""

import json
import re
import runpy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan import Builder, InputError, Operator, Tensor, codegen
from npuplan.cli import main
from npuplan_codegen import dtype_lists
from npuplan_codegen.generic import generalised
from npuplan_codegen.kernel import Function

REGISTRY = npuplan.default_registry()
NEEDS = ("arch.2201", "arch.3510", "op.Add", "op.RmsNorm", "op.MatMul", "op.ReduceSum", "op.Gather")
pytestmark = pytest.mark.skipif(not all(map(REGISTRY.has, NEEDS)), reason=f"needs {', '.join(NEEDS)}")
A2, A5 = "Ascend910B2", "Ascend950PR_9589"
FEWER_CORES = "Ascend910B4"
FLOATS = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}


def soc_of(name):
    return npuplan.resolve_target(name).soc


def file(package, ending):
    return next(text for name, text in package.files.items() if name.endswith(ending))


def kernel_headers(package):
    return [name for name in package.files if re.fullmatch(r"op_kernel/arch\d+/(?!.*(_tiling_|_common)).*", name)]


def accumulate(soc):
    """total += x, in place, on a matrix."""
    k = Builder("accumulate", soc)
    total, x = k.inout("total", "float32", (2, 32)), k.input("x", "float32", 64)
    left, right = k.buf("left", "float32", 64), k.buf("right", "float32", 64)
    k.DataCopy(left, total, 64)
    k.DataCopy(right, x, 64)
    k.PipeBarrier("ALL")
    k.Add(left, left, right, 64)
    k.PipeBarrier("ALL")
    k.DataCopy(total, left, 64)
    return k.finish()


@pytest.fixture(scope="module")
def programs(build):
    rows, tiles = {"schedule": "rows"}, {"schedule": "tiles"}
    packages = {
        "Norm": codegen.emit(
            "RmsNorm", [f"{','.join(FLOATS)}:{shape}" for shape in ("-1x64", "64")], soc=A2, tiling=rows
        ),
        "Fixed": codegen.emit("RmsNorm", ["float16,float32:4x64", "float16,float32:64"], soc=A2, name="Fixed"),
        "Product": codegen.emit("MatMul", ["float16,bfloat16:-1x64", "float16,bfloat16:64x48"], soc=A2, tiling=tiles),
        "Sum": codegen.emit("ReduceSum", ["float32:-1"], soc=A2),
        "Accumulate": codegen.emit(accumulate(A2), soc=A2),
    }
    return dict(zip(packages, build(list(packages.values())), strict=True))


@pytest.mark.parametrize(
    ("name", "dtypes", "rows", "chip"), [("Norm", FLOATS, 20, FEWER_CORES), ("Fixed", ["float16", "float32"], 4, A2)]
)
def test_every_dtype_and_epsilon_gives_numpys_result(programs, name, dtypes, rows, chip):
    program, rng = programs[name], np.random.default_rng(0)
    calls = {
        float(epsilon): [rng.uniform(-2, 2, shape).astype(FLOATS[dtype]) for shape in ((rows, 64), 64)]
        for epsilon, dtype in enumerate(dtypes, 1)
    }
    launches = [program.prepare(soc_of(chip), inputs, {"epsilon": epsilon}) for epsilon, inputs in calls.items()]
    answers = program.program.launch(soc_of(chip), launches)
    for (epsilon, (x, gamma)), answer in zip(calls.items(), answers, strict=True):
        wide = x.astype(float)
        wanted = wide / np.sqrt((wide**2).mean(-1, keepdims=True) + epsilon) * gamma.astype(float)
        tolerance = 4 * float(ml_dtypes.finfo(x.dtype).eps)
        for result in (answer.arrays[0], program.golden([x, gamma], epsilon=epsilon)[0]):
            assert result.dtype == x.dtype
            np.testing.assert_allclose(result.astype(float), wanted, rtol=tolerance, atol=1e-6)


def test_one_cube_kernel_serves_both_halves_on_a_chip_with_fewer_cores(programs):
    rng = np.random.default_rng(0)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in ((50, 64), (64, 48)))
        attrs = REGISTRY.operator("MatMul").attributes({})
        (product,) = programs["Product"].run(soc_of(FEWER_CORES), [a, b], attrs).arrays
        np.testing.assert_array_equal(product.astype(float), a.astype(float) @ b.astype(float))
    assert len(kernel_headers(programs["Product"].package)) == len(programs["Product"].task_types) / 2


def test_the_host_fills_the_cores_that_the_chip_has_and_no_more(programs):
    """Cores that wait for each other would hang if there were more blocks than cores."""
    planned = soc_of(A2)
    attrs = REGISTRY.operator("ReduceSum").attributes({})
    for cores in (8, planned.vector_cores - 8):
        chip = replace(planned, vector_cores=cores, cube_cores=cores // 2)
        (answer,) = programs["Sum"].tile(chip, [[Tensor("float32", (2**26,))]], attrs)
        assert answer.schedule_mode == 1
        assert answer.block_dim == npuplan.plan("ReduceSum", [f"float32:{2**26}"], soc=A2, cores=cores).block_dim
    answer = programs["Sum"].run(soc_of(FEWER_CORES), [np.ones(400_000, "float32")], attrs)
    assert (answer.schedule_mode, answer.arrays[0].item()) == (1, 400_000)


@pytest.mark.parametrize("memory", ["L1", "L0A", "L0B", "L0C", "UB"])
def test_a_chip_with_a_smaller_memory_is_refused(programs, memory):
    chip = soc_of(A2)
    smaller = replace(chip, memories={**chip.memories, memory: chip.memories[memory] - 32})
    call = [Tensor("float16", (8, 64)), Tensor("float16", (64, 48))]
    (answer,) = programs["Product"].tile(smaller, [call], REGISTRY.operator("MatMul").attributes({}))
    assert f"less {memory} than {A2}" in answer.log


def test_dtypes_of_two_sets_are_refused_together(programs):
    call = [Tensor("bfloat16", (4, 64)), Tensor("float16", (64,))]
    (answer,) = programs["Norm"].tile(soc_of(A2), [call], {"epsilon": 1.0})
    assert answer.log.startswith("gamma has dtype")


def test_a_tensor_updated_in_place_keeps_its_name_and_shape(programs):
    package = programs["Accumulate"].package
    assert re.findall(r'this->(\w+)\("(\w+)"\)', file(package, "_def.cpp")) == [
        ("Input", "total"),
        ("Input", "x"),
        ("Output", "total"),
    ]
    assert ".OUTPUT(total," in file(package, "_proto.h")
    total, x = np.ones((2, 32), "float32"), np.arange(64, dtype="float32")
    (result,) = programs["Accumulate"].run(soc_of(A2), [total, x]).arrays
    np.testing.assert_array_equal(result, total + x.reshape(2, 32), strict=True)


def test_the_command_pairs_lists_by_position(tmp_path):
    inputs = ["float16, bf16,float16:-1x8", "int32,int32,int64:-1"]
    result = CliRunner().invoke(main, ["emit", "Gather", *inputs, "--soc", A2, "-o", tmp_path, "--json"])
    sets = [["float16", "int32"], ["bfloat16", "int32"], ["float16", "int64"]]
    assert json.loads(result.stdout)["dtypes"] == sets
    binaries = json.loads((tmp_path / "op_host/config/ascend910b/gather_binary.json").read_text())["op_list"]
    assert [[each["dtype"] for each in binary["inputs"]] for binary in binaries] == sets
    assert len({binary["bin_filename"] for binary in binaries}) == len(sets)
    definition = (tmp_path / "op_host/gather_def.cpp").read_text()
    assert "DataType({ge::DT_INT32, ge::DT_INT32, ge::DT_INT64})" in definition
    assert "Format({ge::FORMAT_ND, ge::FORMAT_ND, ge::FORMAT_ND})" in definition


def test_a_formula_that_reads_a_dtype_has_a_golden_for_each(tmp_path):
    def scaled(x):
        return x * (2 if x.dtype == "float16" else 3)

    codegen.emit(scaled, ["float16,float32:8"], tmp_path, soc=A2, name="Scaled")
    golden = runpy.run_path(str(tmp_path / "tests/assets/golden.py"))["ScaledTestSpec"].golden
    assert [golden(np.ones(8, dtype))[0][0] for dtype in ("float16", "float32")] == [2, 3]


def affine(x, scale, bias):
    return x + bias if scale is None else x * scale + bias


def test_an_absent_input_is_left_out_and_the_golden_gets_none_in_its_place(tmp_path):
    inputs = [{"name": "x"}, {"name": "scale", "optional": True}, {"name": "bias", "optional": True}]
    operator = Operator({**REGISTRY.operator("Add").spec, "inputs": inputs}, affine, affine)
    package = codegen.emit(operator, ["float32:8", "-", "float32:8"], tmp_path, soc=A2)
    assert re.findall(r"\.INPUT\((\w+),", file(package, "_proto.h")) == ["x", "bias"]
    golden = runpy.run_path(str(tmp_path / "tests/assets/golden.py"))["AddTestSpec"].golden
    assert golden([2.0], [3.0])[0].tolist() == [5]


def test_kernels_and_searches_that_differ_only_in_type_are_printed_once():
    alone = codegen.emit("Add", ["float16:-1"] * 2, soc=A5)
    both = codegen.emit("Add", ["float16,bfloat16:-1"] * 2, soc=A5)
    assert list(both.files) == list(alone.files)
    assert file(both, "_search.h").count("void Search") == file(alone, "_search.h").count("void Search")


@pytest.mark.parametrize(
    ("inputs", "says"),
    [
        (["float16,float32:8", "float16,float32,int32:8"], "lists 2 dtypes and another 3"),
        (["float16,fp16:8", "float16:8"], "listed twice"),
        (["float16,:8", "float16:8"], "empty dtype"),
        (["float16,floot32:8"] * 2, "floot32"),
        (["int8," * 40 + "int8:8", "int8:8"], "limit of 32"),
    ],
)
def test_a_bad_list_of_dtypes_is_refused(inputs, says):
    with pytest.raises(InputError, match=says):
        codegen.emit("Add", inputs, soc=A2)


@given(st.lists(st.text("af1,: -x\N{FULLWIDTH COMMA}", max_size=12), max_size=3))
def test_any_text_gives_whole_sets_of_inputs_or_an_input_error(inputs):
    try:
        sets = dtype_lists.expand(inputs)
    except InputError:
        return
    assert {len(each) for each in sets} == {len(inputs)}


def test_a_comma_in_a_shape_lists_no_dtypes():
    assert dtype_lists.expand({"a": "ge::DT_FLOAT,ge::DT_BF16:8,4", "b": "int8:2,2"}) == [
        {"a": "ge::DT_FLOAT:8,4", "b": "int8:2,2"},
        {"a": "ge::DT_BF16:8,4", "b": "int8:2,2"},
    ]


def function(statement, definitions=()):
    body = f"__aicore__ inline void Process()\n{{\n    {statement}\n}}"
    return Function(parameters=(), body=body, includes=(), definitions=definitions, mentions=frozenset(), reads=())


@pytest.mark.parametrize(
    "kernels",
    [
        [function("Copy<half>(2);"), function("Copy<float>(4);")],
        [function("Add<half>();"), function("Sub<float>();")],
        [function("Add<half>();"), function("Add<float>(); Add<float>();")],
        [function("Use(ONE);", (f"constexpr {cpp_type} ONE = 1;",)) for cpp_type in ("half", "float")],
    ],
)
def test_kernels_that_differ_in_more_than_types_stay_apart(kernels):
    assert generalised(kernels) is None


def test_a_dynamic_extent_may_be_a_multiple_of_another():
    """There are 8 indices for each row of probs, so no one value suits every -1."""
    if not REGISTRY.has("op.MoeTokenUnpermute"):
        pytest.skip("needs op.MoeTokenUnpermute")
    package = codegen.emit("MoeTokenUnpermute", ["float16:-1x64", "int32:-1", "float32:-1x8"], soc=A2)
    assert kernel_headers(package)
