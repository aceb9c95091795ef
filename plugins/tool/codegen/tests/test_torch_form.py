"""The torch form. Its stand-alone program runs in the simulator; nothing here needs PyTorch."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import npuplan
from npuplan import InputError, UnsupportedError, codegen, dtypes, profile, source
from npuplan.files import write_tree
from npuplan_codegen.torch_form.checking import Input, Tolerance, draw, wrong_elements
from npuplan_codegen.torch_form.element_types import ELEMENT_TYPES

SOC = "Ascend910B2"
FORMULA = "maximum(a, 0.5) * b"
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++ to build the emitted code")


def emit(*arguments, **options):
    return codegen.emit(*arguments, soc=SOC, form="torch", **options)


def source_of(package):
    (text,) = [text for path, text in package.files.items() if path.endswith(".asc")]
    return text


def schema_of(package):
    return re.search(r'library\.def\(\s*"(.*)"', source_of(package))[1]


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    inputs = {"a": "float16:-1x48", "b": "float16:-1x48"}
    return emit(expr=FORMULA, inputs=inputs, output=tmp_path_factory.mktemp("torch"), name="Product")


def run(folder, *arguments):
    return source.run(folder / "product.asc", SOC, auto_sync=False, arguments=list(map(str, arguments)))


def write_case(folder, rows):
    """The arguments for a case whose golden is plain numpy."""
    a, b = np.random.default_rng(rows).uniform(-2, 2, (2, rows, 48)).astype(np.float16)
    a.tofile(folder / "input0.bin")
    b.tofile(folder / "input1.bin")
    (np.maximum(a, 0.5) * b).tofile(folder / "golden0.bin")
    return [f"float16:{rows}x48", f"float16:{rows}x48", "--data", folder]


@needs_compiler
def test_the_program_passes_its_built_in_case(product, capfd):
    result = run(product.folder)
    assert result.ok, result.failure
    assert "out: matches the golden" in capfd.readouterr().err


@needs_compiler
def test_the_program_lays_out_fractal_weights(tmp_path):
    attrs = {"weight_format": "FRACTAL_NZ"}
    package = emit("MatMul", ["float16:5x37", "float16:37x40"], attrs=attrs, output=tmp_path, name="Product")
    result = run(package.folder)
    assert result.ok, result.failure


@needs_compiler
def test_the_built_in_case_catches_a_wrong_kernel(product, tmp_path, capfd):
    wrong = source_of(product).replace("AscendC::Mul(", "AscendC::Add(")
    write_tree(tmp_path, {**product.files, "product.asc": wrong})
    assert run(tmp_path).status == 1
    printed = capfd.readouterr()
    assert "out: MISMATCH" in printed.err
    assert not printed.out  # a wrong kernel has no time


@needs_compiler
def test_every_element_of_a_given_case_is_checked(product, tmp_path, capfd):
    arguments = ["float16:3x48", "float16:3x48", "--data", tmp_path]
    subprocess.run([sys.executable, product.folder / "tests/cases.py", *arguments], check=True)
    assert run(product.folder, *arguments).ok
    golden = np.fromfile(tmp_path / "golden0.bin", np.float16)
    golden[101] += 1
    golden.tofile(tmp_path / "golden0.bin")
    assert run(product.folder, *arguments).status == 1
    assert "element 101 is" in capfd.readouterr().err


@needs_compiler
@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (["float32:2x48", "float16:2x48"], "not built for these dtypes"),
        (["float16:2x48", "float16:3x48"], "b has shape [3, 48]"),
        (["float16:4x48", "float16:4x48"], "input0.bin must hold float16:4x48, in 384 bytes"),
    ],
)
def test_the_program_refuses_a_bad_call(product, tmp_path, capfd, tensors, message):
    write_case(tmp_path, 2)
    assert run(product.folder, *tensors, "--data", tmp_path).status == 2
    assert message in capfd.readouterr().err


@needs_compiler
def test_calibrate_fits_the_kernels_whose_rows_the_program_prints(product, tmp_path, capfd):
    for rows in (1, 2, 8, 32, 128):
        result = run(product.folder, *write_case(tmp_path, rows))
    (tmp_path / "runs.csv").write_text(capfd.readouterr().out)  # with a header before each row

    last = profile.read_runs(tmp_path / "runs.csv")[-1]
    assert last.formula.expr == FORMULA
    assert last.duration_us == pytest.approx(result.launches[-1].time_us, abs=1e-3)
    calibration = profile.calibrate(tmp_path / "runs.csv", soc=SOC)
    assert (calibration.rows, calibration.skipped) == (5, {})
    assert not [name for name, _, _ in calibration.changes if "stock" in name]


@needs_compiler
def test_one_program_serves_several_dtypes_and_attribute_values(tmp_path, capfd):
    package = emit("Muls", ["float16,float32:-1"], tmp_path, attrs={"value": 2.0})
    assert schema_of(package) == "muls(Tensor x, float value=2.0) -> Tensor"
    x = np.arange(100, dtype=np.float32)
    x.tofile(tmp_path / "input0.bin")
    (x * -0.25).tofile(tmp_path / "golden0.bin")
    arguments = ["float32:100", "value=-0.25", "--data", str(tmp_path)]
    assert source.run(tmp_path / "muls.asc", SOC, auto_sync=False, arguments=arguments).ok

    (tmp_path / "runs.csv").write_text(capfd.readouterr().out)
    (row,) = profile.read_runs(tmp_path / "runs.csv")
    assert (row.op, row.attrs, row.cache) == ("Muls", {"value": -0.25}, "warm")


def test_calibrate_plans_a_row_with_its_own_tiling(tmp_path):
    lines = ["op,inputs,emitted_tiling,duration_us"]
    for power in range(16, 21):
        plan = npuplan.plan("Exp", [f"float32:{2**power}"], soc=SOC, tiling={"cores": 2})
        lines.append(f'Exp,float32:{2**power},"{{""cores"": 2}}",{plan.time_us}')
    (tmp_path / "runs.csv").write_text("\n".join(lines))
    assert profile.calibrate(tmp_path / "runs.csv", soc=SOC).before.mean < 1e-9


NUMBERS_PROGRAM = """
#include "standalone/tensors.h"
using namespace standalone;
void Show(const Dtype& dtype)
{
    Tensor tensor(dtype, 500);
    Draw(3, {{500}, -2, 9, {}}, tensor);
    fwrite(tensor.data.data(), 1, tensor.data.size(), stdout);
    for (uint64_t bits = 0; dtype.bytes <= 2 && bits < 1u << 8 * dtype.bytes; ++bits) {
        const double value = Decode(dtype, bits);
        fwrite(&value, sizeof value, 1, stdout);
    }
}
int main() { %s }
"""


@needs_compiler
def test_the_program_draws_and_decodes_numbers_as_numpy_does(product, tmp_path):
    types = {name: each for name, each in ELEMENT_TYPES.items() if each.encoding in ("SIGNED", "IEEE", "NO_INFINITY")}
    calls = [
        f'Show({{"", {dtypes.size(name)}, Encoding::{each.encoding}, {each.fraction_bits}}});'
        for name, each in types.items()
    ]
    (tmp_path / "numbers.cpp").write_text(NUMBERS_PROGRAM % "".join(calls))
    subprocess.run(["g++", "-std=c++17", "-I", product.folder, "numbers.cpp"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout

    for name in types:
        dtype = dtypes.numpy_dtype(name)
        drawn = draw(3, Input(name, (500,), -2, 9)).tobytes()
        assert printed.startswith(drawn), name
        printed = printed[len(drawn) :]
        if dtype.itemsize <= 2:
            every = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
            with np.errstate(invalid="ignore"):
                np.testing.assert_array_equal(np.frombuffer(printed, np.float64, every.size), every.astype(np.float64))
            printed = printed[8 * every.size :]


def test_an_element_is_judged_against_the_outputs_own_scale():
    golden = np.array([1e-4, 1e-4, np.inf, np.nan, np.inf, 1e-4], np.float32)
    actual = np.array([1.0001e-4, 0, np.inf, np.nan, 1, np.nan], np.float32)
    assert wrong_elements(actual, golden, Tolerance(2**-9, 2**-7)).tolist() == [1, 4, 5]
    assert wrong_elements(np.array([2**60]), np.array([2**60 + 1]), Tolerance()).tolist() == [0]


@pytest.mark.parametrize(
    ("op", "inputs", "schema"),
    [
        ("Concat", ["float16:2x16"] * 3, "concat(Tensor[] x) -> Tensor"),
        ("MatMul", ["float16:16x16"] * 2, "mat_mul(Tensor x1, Tensor x2, Tensor? bias=None) -> Tensor"),
    ],
)
def test_the_schema_follows_the_operators_inputs(op, inputs, schema):
    assert schema_of(emit(op, inputs)) == schema


def rewriting_kernel(dtype):
    k = npuplan.Builder("touch", npuplan.resolve_target(SOC))
    x = k.inout("x", dtype, 64)
    tile = k.static("tile", dtype, 64, address=0)
    k.DataCopy(tile, x, 64)
    k.PipeBarrier("ALL")
    k.DataCopy(x, tile, 64)
    return k.finish()


def unchanged(x):
    return x


def past_the_end(x):
    return x[64]


def halved(x):
    return x[:32]


def test_a_tensor_that_is_updated_in_place_is_marked_and_not_returned():
    assert schema_of(emit(rewriting_kernel("float32"))) == "touch(Tensor(a0!) x) -> ()"


def test_a_hand_written_kernel_gets_no_random_indices():
    package = emit(rewriting_kernel("int32"), golden=unchanged)
    assert "not every value of the inputs may be legal" in package.files["standalone/operator.h"]


@pytest.mark.parametrize(("golden", "message"), [(past_the_end, "IndexError"), (halved, r"outputs of \[32\] elements")])
def test_a_golden_that_does_not_fit_is_refused(golden, message):
    with pytest.raises(InputError, match=message):
        emit(rewriting_kernel("float32"), golden=golden)


def test_cores_that_wait_for_each_other_start_together_on_a_workspace_of_their_own():
    text = source_of(emit("ReduceSum", ["float32:1000000"], attrs={"axes": [0]}))
    assert "SyncAll" in text
    assert "__schedmode__(1) __global__ __mix__(0, 1)" in text
    assert "GetUserWorkspace" not in text  # a direct launch has no system workspace to count from


def test_a_large_case_is_not_computed():
    package = emit("Exp", ["float16:1000000x4096"])
    assert "too large for a built-in case" in package.files["standalone/operator.h"]


@pytest.mark.parametrize("namespace", ["", "aten", "class", "lambda", "My.Ops", "a__b", 'x"); //', "x" * 65])
def test_a_bad_namespace_is_refused(namespace):
    with pytest.raises(InputError, match="--namespace"):
        emit("Exp", ["float16:64"], namespace=namespace)


def test_the_project_form_has_no_namespace():
    with pytest.raises(InputError, match="only the torch form"):
        codegen.emit("Exp", ["float16:64"], soc=SOC, namespace="mine")


def test_a_dtype_that_pytorch_lacks_is_refused():
    with pytest.raises(UnsupportedError, match="hifloat8"):
        codegen.emit("Concat", ["hifloat8:2x32"] * 2, soc="Ascend950PR_9599", form="torch")
