"""The package's files, its refusals, and what becomes of users' names and text."""

import json
import os
import re
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan import Builder, CostError, InputError, Operator, UnsupportedError, codegen, hookimpl
from npuplan.calls import CostModel
from npuplan.cli import main
from npuplan.expr import ceil_div, floor, log2, maximum, power, where
from npuplan.program import BLOCK_IDX
from npuplan.registry import Registry
from npuplan_codegen import text

REGISTRY = npuplan.default_registry()
NEEDS = ("arch.2201", "arch.3510", "op.Add", "op.Abs", "op.RmsNorm", "op.Cast", "op.NPUGetFloatStatus")
pytestmark = pytest.mark.skipif(not all(map(REGISTRY.has, NEEDS)), reason=f"needs {', '.join(NEEDS)}")
A2, A5 = "Ascend910B2", "Ascend950PR_9589"
ADD = ["Add", "float16:-1", "float16:-1", "--soc", A2]


def emit(folder, *arguments):
    return CliRunner().invoke(main, ["emit", *arguments, "-o", str(folder)])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_writes_the_files_that_it_lists(tmp_path):
    report = json.loads(emit(tmp_path, *ADD, "--name", "AddCustom", "--json").stdout)
    assert (report["op"], report["dynamic"]) == ("AddCustom", True)
    assert sorted(report["files"]) == sorted(contents(tmp_path))
    assert "op_kernel/add_custom.cpp" in report["files"]


def test_existing_files_need_force(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    refused = emit(tmp_path, *ADD)
    assert (refused.exit_code, contents(tmp_path)) == (2, {"README.md": b"mine"})
    assert "--force" in refused.stderr
    assert emit(tmp_path, *ADD, "--force").exit_code == 0
    assert contents(tmp_path)["README.md"].startswith(b"# Add")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["Add", "float16:8", "float16:8", "--arch", "3510"], "SoC"),
        (["Add", "float16:8", "float16:9", "--soc", A2], "broadcast"),
        ([*ADD, "--tiling", "tile=3"], "tile=3 is not legal"),
        ([*ADD, "--tiling", "tiles=128"], "tile"),
        ([*ADD, "--name", "Add(); int x"], "identifier"),
        ([*ADD, "--name", "Switch"], "keyword"),
        ([*ADD, "--config", "missing.json"], "missing.json"),
        (["RmsNorm", "float16:-2", "float16:-2", "--soc", A2], "write -1 for each axis"),
        (["RmsNorm", "float16:8x8", "float16:8", "--soc", A2, "--attr", "epsilon=1e300"], "epsilon"),
        (["NPUGetFloatStatus", "float32:9", "--soc", A5], "8 float32 elements"),
    ],
)
def test_a_refusal_leaves_nothing(tmp_path, arguments, says):
    result = emit(tmp_path / "out", *arguments)
    assert (result.exit_code, [*tmp_path.iterdir()]) == (2, [])
    assert says in result.stderr


@pytest.mark.skipif(not REGISTRY.has("arch.2002"), reason="needs a third architecture")
def test_another_architecture_is_refused_by_name():
    with pytest.raises(UnsupportedError, match=r"architecture 2002 \(Ascend310P3\)"):
        codegen.emit("Add", ["float16:8"] * 2, soc="Ascend310P3")


def test_every_run_gives_the_same_bytes(tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "npuplan", "emit", "RmsNorm", "float16:-1x-1", "float16:-1", "--soc", A5]
        subprocess.run([*command, "-o", tmp_path / seed], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    codegen.emit("RmsNorm", ["float16:-1x-1", "float16:-1"], tmp_path / "3", soc=A5)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") == contents(tmp_path / "3")
    code = [content.decode() for name, content in contents(tmp_path / "1").items() if name.endswith((".h", ".cpp"))]
    assert max(len(line) for each in code for line in each.split("\n")) <= text.WIDTH


def test_static_shapes_get_the_plan_as_constants():
    package = codegen.emit("Add", ["float16:8192x8192"] * 2, soc=A2, tiling={"cores": 16})
    assert package.plan.tiling == npuplan.plan("Add", ["float16:8192x8192"] * 2, soc=A2, tiling={"cores": 16}).tiling
    assert f"constexpr int64_t tile = {package.plan.tiling['tile']};" in package.files["op_kernel/arch22/add.h"]
    assert "launch.blockDim = 16;" in package.files["op_host/arch22/add_tiler.h"]
    assert not any(name.endswith("_search.h") for name in package.files)


FLOAT_STATUS = {
    "CMakeLists.txt": ["aclnn_exclude", '"ascend950"', '"arch35"'],
    "README.md": [],
    "op_graph/@_proto.h": [
        "REG_OP(NPUGetFloatStatus)", ".INPUT(addr, TensorType({DT_FLOAT}))", ".OUTPUT(data, TensorType({DT_FLOAT}))",
    ],
    "op_graph/@_graph_infer.cpp": ["SetOutputDataType(0, context->GetInputDataType(0))"],
    "op_host/@_def.cpp": [
        "class NPUGetFloatStatus : public OpDef", "DataType({ge::DT_FLOAT})", "Format({ge::FORMAT_ND})",
        "AutoContiguous()", 'AddConfig("ascend950"', "DynamicRankSupportFlag(true)", "DynamicShapeSupportFlag(true)",
        "NeedCheckSupportFlag(false)", '"opFile.value", "@_apt"', "addr is not written",
    ],
    "op_host/@_infershape.cpp": ["IMPL_OP_INFERSHAPE(NPUGetFloatStatus)", "GetOutputShape(0), {8})"],
    "op_host/arch35/@_tiling.cpp": [
        "NPUGetFloatStatusTilingFunc", "GetCoreNumAiv()", "OP_LOGE_FOR_INVALID_SHAPESIZE",
        "OP_LOGE_FOR_INVALID_DTYPE", "GetLibApiWorkSpaceSize()",
        "memset_s", "GET_TPL_TILING_KEY(launch.key)",
    ],
    "op_host/arch35/@_tiler.h": [
        "chip.vectorCores == 0", 'CheckSize("addr", call.inputs[0], 8)', "launch.blockDim = chip.vectorCores;",
        "launch.key = 0;",
    ],
    "op_host/config/ascend950/@_binary.json": ["FormatAgnostic"],
    "op_kernel/@_apt.cpp": [
        "REGISTER_TILING_DEFAULT", "GET_TILING_DATA_WITH_STRUCT", "NsNPUGetFloatStatus::Process(addr, data);",
        "addr is not written",
    ],
    "op_kernel/arch35/@_simt.h": [
        "THREAD_NUM = 32", "__launch_bounds__(THREAD_NUM)", "tid += blockDim.x", "addr is not written",
        "asc_vf_call<NPUGetFloatStatusSimt>(dim3(THREAD_NUM)",
    ],
    "op_kernel/arch35/@_tiling_data.h": ["struct NPUGetFloatStatusTilingData {};"],
    "op_kernel/arch35/@_tiling_key.h": [
        "#define NPU_GET_FLOAT_STATUS_TPL_DEFAULT 0", "ASCENDC_TPL_UINT_DECL(schMode, 1,", "ASCENDC_TPL_AIV_ONLY",
    ],
    "tests/assets/golden.py": ["NPUGetFloatStatusTestSpec", "ThirdPartyImpl", '"float32": {"standard": "cross_check"}'],
    "tests/ut/op_host/test_@_infershape.cpp": ["std::vector<int64_t>{8}"],
    "tests/ut/op_host/arch35/test_@_tiling.cpp": ["tilingKey, 0", "16777216"],
    "examples/test_geir_@.cpp": ["Run(session, 0, false) && Run(session, 1, true)"],
}  # fmt: skip


@pytest.mark.parametrize("addr", ["float32:8", "float32:-1", "float32:-2"])
def test_float_status_has_every_file_and_setting_of_its_design(addr):
    files = codegen.emit("NPUGetFloatStatus", [addr], soc=A5).files
    for name, settings in FLOAT_STATUS.items():
        content = files[name.replace("@", "npu_get_float_status")]
        assert [each for each in settings if each.replace("@", "npu_get_float_status") not in content] == []
    assert "get_overflow_status" not in "".join(files.values())


def test_float_status_binary_json_means_the_same_as_the_vendors(shared):
    files = codegen.emit("NPUGetFloatStatus", ["float32:8"], soc=A5).files
    ours = json.loads(files["op_host/config/ascend950/npu_get_float_status_binary.json"])
    theirs = json.loads((shared / "samples/op-definitions/npu_get_float_status_binary.json").read_text())
    for each in (ours, theirs):
        assert re.fullmatch("NPUGetFloatStatus_[0-9a-f]{32}", each["op_list"][0].pop("bin_filename"))
    assert ours == theirs


def test_the_golden_needs_only_numpy(tmp_path):
    codegen.emit("Cast", ["float32:-1"], tmp_path, soc=A2, attrs={"dst_type": "int8"})
    script = "import sys, runpy; sys.modules['npuplan'] = None; print(runpy.run_path('tests/assets/golden.py')"
    script += "['CastTestSpec'].golden([1.9, -300.0])[0].tolist())"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[1, -128]\n"


def with_model(function):
    class Plugin:
        @staticmethod
        @hookimpl
        def npuplan_register_cost_models():
            return [CostModel("SlowAbs", function)]

    config = {"format_version": 1, "ascir_model_overrides": {"Abs": "SlowAbs"}}
    return npuplan.resolve_target(A2, config=config, registry=Registry({"model.slow": Plugin}))


def test_a_plugins_cost_model_steers_the_emitted_search(build):
    target = with_model(lambda _, node: {"VEC": where(node.dims[-1] > 512, 12345.678 * node.dims[-1], 30)})
    (program,) = build([codegen.emit("Abs", ["float16:-1"], target=target)])
    plan = npuplan.plan("Abs", ["float16:1000000"], target=target)
    (answer,) = program.tile(target.soc, [plan.inputs])
    assert answer.data["tile"] == plan.tiling["tile"] < npuplan.plan("Abs", plan.inputs, soc=A2).tiling["tile"]


def test_a_cost_model_that_cannot_be_traced_is_named():
    target = with_model(lambda _, node: {"VEC": 10 if node.dims[-1] > 512 else 30})
    with pytest.raises(CostError, match="SlowAbs"):
        codegen.emit("Abs", ["float16:-1"], target=target)


HOSTILE = 'a "b" */ ??/\n#error <script>`|\\'


@given(st.text())
def test_prose_is_one_line_that_ends_nothing(words):
    assert not re.search(r'[\n\r"\\`]|\*/|\?\?', text.prose(words + HOSTILE + words))


@pytest.mark.parametrize("soc", [A2, A5])
def test_users_names_and_text_stay_names_and_text(build, soc):
    target = npuplan.resolve_target(soc)
    groups = [["X", "x", "x_gm", "mask", "tile", "x_local_ptr"], ["new", "tiling", "np", "NULL", "a__b"]]
    fused = [
        codegen.emit(expr=" + ".join(names), inputs=dict.fromkeys(names, "float32:-1"), target=target, name=f"Sum{i}")
        for i, names in enumerate(groups)
    ]
    add = REGISTRY.operator("Add")
    spec = {
        **add.spec, "name": "int_max", "summary": HOSTILE, "inputs": [{"name": "class"}, {"name": "lambda"}],
        "outputs": [{"name": "workspace"}],
        "attrs": {"default": {"type": "string", "default": HOSTILE}, "a_b": {"type": "int", "default": 1},
                  "aB": {"type": "float", "default": 2}},
    }  # fmt: skip
    odd = codegen.emit(Operator(spec, lambda a, b, **_: a + b, add_golden), ["float32:-1"] * 2, target=target)
    assert "<script>" not in odd.files["README.md"].replace("\\<", "")
    x = np.arange(300, dtype="float32")
    *sums, second = build([*fused, odd])
    for program, names in zip(sums, groups, strict=True):
        np.testing.assert_array_equal(program.run(target.soc, [x] * len(names)).arrays[0], len(names) * x)
        np.testing.assert_array_equal(program.golden([x] * len(names))[0], len(names) * x)
    np.testing.assert_array_equal(second.golden([x, x])[0], 2 * x)
    (answer,) = second.tile(target.soc, [[x, x]], {"default": "other", "a_b": 1, "aB": 2.0})
    assert "needs default2 to be a 'b'" in answer.log


def test_an_operator_that_judges_an_extent_cannot_be_dynamic():
    add = REGISTRY.operator("Add")
    choosy = Operator(add.spec, lambda a, b: a + b if a.shape[0] > 4 else a - b, add_golden)
    with pytest.raises(UnsupportedError, match="needs to know an extent"):
        codegen.emit(choosy, ["float32:-1"] * 2, soc=A2)


def test_a_hand_written_simt_kernel_runs(build):
    simt, target = npuplan.simt, npuplan.resolve_target(A5)

    @simt.function(launch_bound=64)
    def reverse(t, x, y, count):
        with t.grid_stride("i", count) as i:
            y[count - 1 - i] = x[i] * 3

    k = Builder("reverse", target)
    k.block_dim = 3
    simt.launch(k, reverse, 64, k.input("x", "int32", 500), k.output("y", "int32", 500), 500)
    (program,) = build([codegen.emit(k.finish(), target=target)])
    x = np.arange(500, dtype="int32")
    answer = program.run(target.soc, [x])
    np.testing.assert_array_equal(answer.arrays[0], 3 * x[::-1])
    assert (answer.block_dim, answer.local_memory) == (3, 253952 - 128 * 1024)


def add_golden(a, b, **_):
    return a + b


def static_doubling(target, resets):
    k = Builder("double rows", target)
    k.block_dim = 2
    x, y, tile = k.input("x", "float32", 256), k.output("y", "float32", 256), k.static("tile", "float32", 128, 64)
    if resets:
        k.InitSocState()
    k.comment(HOSTILE)
    k.DataCopy(tile, x[BLOCK_IDX * 128], 128)
    k.PipeBarrier("ALL")
    k.Muls(tile, tile, 2, 64, repeats=2)
    k.PipeBarrier("ALL")
    k.DataCopy(y[BLOCK_IDX * 128], tile, 128)
    if resets:
        k.PipeBarrier("ALL")
    return k.finish()


@pytest.mark.parametrize("soc", [A2, A5])
def test_a_static_tensor_kernel_resets_the_state_and_waits_at_its_end_once(build, soc):
    target, x = npuplan.resolve_target(soc), np.arange(256, dtype="float32")
    packages = [codegen.emit(static_doubling(target, each), target=target, name=f"Resets{each}") for each in (0, 1)]
    for program in build(packages):
        assert "".join(program.package.files.values()).count("AscendC::InitSocState();") == 1
        assert "".join(program.package.files.values()).count("AscendC::PipeBarrier<PIPE_ALL>();") == 3
        assert "tests/assets/golden.py" not in program.package.files
        np.testing.assert_array_equal(program.run(target.soc, [x]).arrays[0], 2 * x)


@pytest.mark.parametrize("searched", [False, True])
def test_a_hand_written_kernel_takes_its_size_at_run_time(build, searched):
    target = npuplan.resolve_target(A2)
    k = Builder("copy", target)
    n, piece = k.size("best"), k.knob("double", 64, 4096, [64, 512, 4096], multiple=64) if searched else 512
    k.block_dim = k.knob("cycles", 1, 8, [1, 8]) if searched else 2
    x, y, queue = k.input("x", "int32", n), k.output("y", "int32", n), k.queue("held", "VECIN_VECOUT", "int32", piece)
    with k.spread("piece", ceil_div(n, piece)) as index:
        start, count = k.chunk("piece", index, n, piece)
        k.DataCopyPad(held := k.alloc(queue), x[start], count)
        k.enque(held)
        k.DataCopyPad(y[start], held := k.deque(queue), count)
        k.free(held)
    (program,) = build([codegen.emit(kernel := k.finish(), ["int32:-1x-1"], target=target)])
    for values in (np.arange(5, dtype="int32")[None], np.arange(100_003 * 2, dtype="int32").reshape(2, -1)):
        answer = program.run(target.soc, [values])
        np.testing.assert_array_equal(answer.arrays[0], values, strict=True)
        assert answer.block_dim == npuplan.plan(kernel, [values], target=target).block_dim


def test_a_hand_written_kernel_takes_a_golden(tmp_path):
    def double(x):
        return np.multiply(x, 2)

    target = npuplan.resolve_target(A2)
    codegen.emit(static_doubling(target, True), output=tmp_path, target=target, golden=double)
    assert runpy.run_path(str(tmp_path / "tests/assets/golden.py"))["DoubleRowsTestSpec"].golden([3.0])[0] == 6
    with pytest.raises(UnsupportedError, match="plain `def`"):
        codegen.emit(static_doubling(target, True), target=target, golden=lambda x: x)


FORMULAS = [
    lambda n: n // 3, lambda n: n % 3, lambda n: ceil_div(n, 3), lambda n: 7 - (n - 2) * (n // 2), lambda n: -n * 2**20,
    lambda n: where(n < 0, 1, where(n > 2, 2, 3)) * 5, lambda n: floor(n / 4), lambda n: maximum(n, 0) * (n // 2 % 2),
    lambda n: floor(log2(maximum(n, 1))), lambda n: floor(power(2, maximum(n, 0))) + 1,
    lambda n: (n < 0) | (n > 2) & (n < 5),
]  # fmt: skip


def test_a_core_computes_scalars_as_python_does(build):
    target, values = npuplan.resolve_target(A2), range(-7, 9)
    k = npuplan.builder.Builder("scalars", target)
    x, y = k.input("x", "int32", len(values)), k.output("y", "int32", len(values) * len(FORMULAS))
    with k.loop("i", len(values)) as i:
        with k.when(i >= 0):
            n = k.GetValue(x[i])  # outlives its block
        for j, formula in enumerate(FORMULAS):
            k.SetValue(y[i * len(FORMULAS) + j], formula(n))
    k.DataCacheCleanAndInvalid(y, entire=True)
    (program,) = build([codegen.emit(k.finish(), target=target)])
    (result,) = program.run(target.soc, [np.array(values, "int32")]).arrays
    assert result.tolist() == [formula(n) for n in values for formula in FORMULAS]


def test_a_soc_name_for_the_build_must_be_an_identifier():
    target = npuplan.resolve_target(A2)
    with pytest.raises(InputError, match="opdef_soc"):
        codegen.emit("Abs", ["float16:8"], target=replace(target, soc=replace(target.soc, opdef_soc="../x")))
