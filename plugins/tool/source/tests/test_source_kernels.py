"""One kernel of a source, run with no `main`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan import InputError
from npuplan_source.single_kernel.arguments import as_argument
from npuplan_source.single_kernel.outline import Outline

SCALE = """
#include "kernel_operator.h"
using namespace AscendC;

// y = x * factor, for `count` elements on each block.
template <typename T>
__aicore__ void Scale(GM_ADDR x, GM_ADDR y, uint32_t count, float factor)
{
    TPipe pipe;
    TBuf<TPosition::VECCALC> buffer;
    pipe.InitBuffer(buffer, count * sizeof(T));
    GlobalTensor<T> from, to;
    from.SetGlobalBuffer((__gm__ T*)x + GetBlockIdx() * count);
    to.SetGlobalBuffer((__gm__ T*)y + GetBlockIdx() * count);
    LocalTensor<T> tile = buffer.Get<T>();
    DataCopy(tile, from, count);
    PipeBarrier<PIPE_ALL>();
    Muls(tile, tile, T(factor), count);
    PipeBarrier<PIPE_ALL>();
    DataCopy(to, tile, count);
}
"""
PLAIN = f"""{SCALE}
extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, uint32_t count, float factor)
{{
    Scale<float>(x, y, count, factor);
}}

namespace ops {{
template <typename T, int FACTOR>
__global__ __aicore__ void typed(__gm__ T* x, __gm__ T* y) {{ Scale<T>((GM_ADDR)x, (GM_ADDR)y, 64, FACTOR); }}
}}

#define DECLARE(T) __global__ __aicore__ void fill_##T(__gm__ T* y, T value, int n) {{ while (n--) y[n] = value; }}
DECLARE(int8_t)

int main() {{ return 3; }}
"""
STRUCTS = f"""{SCALE}
namespace shapes {{
enum class Mode : uint8_t {{ A, B }};
struct Base {{ int16_t inherited; }};
typedef struct {{ float factor; int64_t sizes[2][2]; }} Inner;
struct Tiling : Base {{
    static constexpr int LIMIT = 4;
    uint32_t count = 64;
    Mode mode;
    bool flag;
    Inner inner;
    Inner more[2];
    half small;
    int Twice() const {{ return 2 * count; }}
}};
}}
using namespace shapes;

__aicore__ void Show(const Tiling& t, GM_ADDR y)
{{
    const double values[] = {{double(t.inherited), double(t.count), double(t.mode), double(t.flag), t.inner.factor,
        double(t.inner.sizes[0][1]), double(t.inner.sizes[1][0]), t.more[1].factor, t.small}};
    for (int i = 0; i < 9; ++i) {{
        ((__gm__ float*)y)[i] = values[i];
    }}
}}
__global__ __aicore__ void by_value(Tiling t, GM_ADDR y) {{ Show(t, y); }}
__global__ __aicore__ void by_pointer(GM_ADDR y, __gm__ const Tiling* t) {{ Show(*t, y); }}
__global__ __aicore__ void by_cast(GM_ADDR y, GM_ADDR tiling) {{ Show(*(__gm__ Tiling*)tiling, y); }}
__global__ __aicore__ void by_macro(GM_ADDR y, GM_ADDR workspace, GM_ADDR t)
{{
    REGISTER_TILING_DEFAULT(Tiling);
    GET_TILING_DATA(data, t);
    GET_TILING_DATA_MEMBER(Tiling, more, more, t);
    data.more[1].factor = more[1].factor;
    Show(data, y);
}}
"""
X = np.arange(1, 129, dtype=np.float32)


@pytest.fixture
def run(tmp_path):
    def run(text, kernel, *arguments, block_dim=1, name="kernel.cpp", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        options |= {"kernel": kernel, "block_dim": block_dim, "arguments": arguments}
        return npuplan.source.run(tmp_path / name, "910B2", **options)

    return run


def test_outputs_are_named_after_their_parameters_and_nothing_passes_without_a_golden(run):
    result = run(PLAIN, "scale", X, "out:float32:2x64", 64, -1.5, block_dim=2)
    np.testing.assert_array_equal(result.outputs["y"], (X * -1.5).reshape(2, 64))
    assert result.ok
    assert result.verdict == "not compared"
    assert "passed" not in str(result)


@pytest.mark.parametrize(
    ("golden", "factor", "verdict"),
    [
        (lambda x: x * 2, 2, "passed"),
        (lambda a, factor: a * factor, 3, "passed"),
        (lambda a, n, f: {"y": a[:n] * f}, 3, "passed"),
        (lambda x: x * 2, 3, "failed"),
        (lambda x: x * 1e-6, 0, "failed"),
        (lambda x: x * 0, 0, "inconclusive"),
    ],
)
def test_the_golden_judges(run, golden, factor, verdict):
    assert run(PLAIN, "scale", "float32:64", "out:float32:64", 64, factor, golden=golden).verdict == verdict


def test_inout_starts_with_its_data_and_leaves_the_callers_array(run):
    y = np.full(128, 7, np.float32)
    result = run(PLAIN, "scale", X, npuplan.source.inout(y), 64, 2, golden=lambda x, y: np.r_[x[:64] * 2, y[64:]])
    assert result.verdict == "passed"
    assert (y == 7).all()


def test_one_tensor_for_two_parameters(run):
    result = run(PLAIN, "scale", "inout:float32:64", "same:x", 64, 2, golden=lambda x: x * 2)
    assert (result.verdict, [*result.outputs]) == ("passed", ["x"])


def test_an_output_that_is_partly_unwritten_is_a_finding_at_the_kernel(run):
    [finding] = run(PLAIN, "scale", X, "out:float32:2x64", 64, 2).findings
    assert finding.check == "unwritten"
    assert "64 of the 128 elements of y, from y[1, 0]" in finding.message
    assert "void scale(" in str(finding)


def test_a_changed_input_is_noted(run):
    assert "changes its input y" in str(run(PLAIN, "scale", X, "float32:128", 64, 2))


def test_a_template_in_a_namespace(run):
    assert run(PLAIN, "typed<half, 3>", "float16:64", "out:float16:64", golden=lambda x: x * 3).verdict == "passed"
    with pytest.raises(InputError, match="x points to float16"):
        run(PLAIN, "typed<half, 3>", "float32:64", "out:float16:64")


def test_a_template_whose_arguments_have_defaults(run):
    text = "template <int N = 7> __global__ __aicore__ void constant(__gm__ int* y) { *y = N; }"
    assert run(text, "constant", "out:int32:1").outputs["y"] == 7


def test_the_undocumented_mask_calls(run):
    masked = """Duplicate(tile, T(0), count);
    AscendCUtils::SetMask<T>(5);
    Adds<T, false>(tile, tile, T(factor), MASK_PLACEHOLDER, 1, {});
    AscendCUtils::ResetMask();"""
    text = PLAIN.replace("Muls(tile, tile, T(factor), count);", masked)
    assert run(text, "scale", X, "out:float32:64", 64, 2).outputs["y"].tolist() == [2] * 5 + [0] * 59


def test_a_plain_pointer_may_write_any_value(run):
    result = run(PLAIN, "fill_int8_t", "out:int8:10", -1, 10)
    assert result.ok
    assert (result.outputs["y"] == -1).all()
    assert "1 of the 10 elements" in run(PLAIN, "fill_int8_t", "out:int8:10", -1, 9).failure


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("scal", [], "nearest: scale"),
        ("typed", [], "template of <typename T, int FACTOR>"),
        ("scale<half>", [], "not a template"),
        ("scale", [X], r"takes 4 arguments, and got 1: x \(tensor\), y \(tensor\), count \(uint32\), factor"),
        ("scale", [X, X, -1, 2], "count is uint32"),
        ("scale", [X, X, 1.5, 2], "whole numbers"),
        ("scale", [X, X, 64, 1e99], "factor is float32, which cannot hold"),
        ("scale", [X, 64, X, 2], "y is a pointer"),
        ("scale", [X, X, X, 2], "count takes a uint32 number"),
        ("scale", [X, "same:z", 64, 2], "unknown tensor 'z'"),
        ("scale", ["int4:8"], "packed bytes"),
        ("scale", ["x"], "no argument for a kernel"),
    ],
)
def test_bad_arguments_name_the_parameter(run, kernel, arguments, message):
    with pytest.raises(InputError, match=message):
        run(PLAIN, kernel, *arguments)


def test_a_golden_with_other_parameters_is_refused(run):
    with pytest.raises(InputError, match=r"takes \(a, b\), and the kernel's inputs are \(x\)"):
        run(PLAIN, "scale", X, "out:float32:64", 64, 2, golden=lambda a, b: a)


@pytest.mark.parametrize("kernel", ["by_value", "by_pointer", "by_cast", "by_macro"])
def test_tiling_fills_every_kind_of_field(run, kernel):
    tiling = {
        "inherited": -3,
        "mode": 1,
        "flag": "true",
        "inner": {"factor": 0.5},
        "inner.sizes[0]": [4, "0x10"],
        "inner.sizes[1][0]": 6,
        "more[1].factor": "2.5f",
        "small": 0.25,
    }
    result = run(STRUCTS, kernel, "out:float32:9", tiling=tiling)
    assert result.outputs["y"].tolist() == [-3, 64, 1, 1, 0.5, 16, 6, 2.5, 0.25]
    assert result.ok
    assert "are 0: inner.sizes[][], more[].factor, more[].sizes[][]" in result.notes[0]


@pytest.mark.parametrize(
    ("tiling", "message"),
    [
        ({"cont": 1}, "nearest: count"),
        ({"LIMIT": 1}, "unknown tiling field"),
        ({"inner": 1}, "is a struct"),
        ({"more[2].factor": 1}, "more has 2 elements"),
        ({"inner.sizes[2]": 1}, "has 2 elements"),
        ({"inner.sizes[0]": [1, 2, 3]}, "3 are given"),
        ({"inherited": 40000}, "inherited is int16"),
        ({"count": "many"}, "takes one uint32 number"),
    ],
)
def test_bad_tiling_names_the_field(run, tiling, message):
    with pytest.raises(InputError, match=message):
        run(STRUCTS, "by_value", "out:float32:9", tiling=tiling)


def test_a_custom_operator_takes_its_struct_from_the_host_and_its_dtypes_from_the_arguments(run, tmp_path):
    (tmp_path / "op_kernel").mkdir()
    (tmp_path / "op_host").mkdir()
    (tmp_path / "op_host/scale_tiling.h").write_text("""
        #include "only/on/the/host.h"
        namespace optiling {
        constexpr int CORES = 2;
        BEGIN_TILING_DATA_DEF(ScaleTiling)
        TILING_DATA_FIELD_DEF(uint32_t, count);  // on each core
        TILING_DATA_FIELD_DEF_ARR(float, CORES, factors);
        END_TILING_DATA_DEF;
        REGISTER_TILING_DATA_CLASS(Scale, ScaleTiling)
        }""")
    text = f"""{SCALE}
    extern "C" __global__ __aicore__ void scale(GM_ADDR x, GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling)
    {{
        GET_TILING_DATA(data, tiling);
        static_assert(ORIG_DTYPE_X == DT_FLOAT16);
        if (TILING_KEY_IS(1)) {{
            Scale<DTYPE_X>(x, y, data.count, 0);
        }} else if (TILING_KEY_IS(20UL)) {{
            Scale<DTYPE_X>(x, GetUserWorkspace(workspace), data.count, data.factors[GetBlockIdx()]);
            Scale<DTYPE_Y>(workspace, y, data.count, 1);
        }}
    }}"""
    options = {"name": "op_kernel/scale.cpp", "block_dim": 2, "tiling": {"count": 64, "factors": [2, 3]}}
    arguments = ("float16:2x64", "out:float16:2x64")
    result = run(text, "scale", *arguments, tiling_key=20, golden=lambda x: x * [[2], [3]], **options)
    assert result.verdict == "passed", result
    with pytest.raises(InputError, match="choose one with --tiling-key: 1, 20"):
        run(text, "scale", *arguments, **options)


def test_a_host_header_beside_the_source_gives_the_struct(run, tmp_path):
    text = """#include "kernel_operator.h"
    __global__ __aicore__ void first(GM_ADDR tiling, GM_ADDR y)
    {
        GET_TILING_DATA(data, tiling);
        *(DTYPE_Y*)y = data.n;
    }"""
    with pytest.raises(InputError, match="GET_TILING_DATA needs the tiling struct"):
        run(text, "first", "out:int16:1", tiling={"n": 5})
    header = "BEGIN_TILING_DATA_DEF(Data) TILING_DATA_FIELD_DEF(int32_t, n); END_TILING_DATA_DEF;"
    (tmp_path / "first_tiling.h").write_text(header)
    assert run(text, "first", "out:int16:1", tiling={"n": 5}).outputs["y"] == 5


def test_the_tiling_key_chooses_the_struct_and_the_task_type(run):
    text = """#include "kernel_operator.h"
    struct Small { int32_t n; };
    struct Large { int64_t padding, n; };
    __global__ __aicore__ void count(GM_ADDR y, GM_ADDR tiling)
    {
        KERNEL_TASK_TYPE(2, KERNEL_TYPE_AIC_ONLY);
        if (TILING_KEY_IS(1)) {
            GET_TILING_DATA_WITH_STRUCT(Small, data, tiling);
            *(int32_t*)y = data.n;
        } else if (TILING_KEY_IS(2)) {
            GET_TILING_DATA_WITH_STRUCT(Large, data, tiling);
            *(int32_t*)y = ASCEND_IS_AIC ? data.n : 0;
        }
    }"""
    assert run(text, "count", "out:int32:1", tiling={"n": 5}, defines="TILING_KEY_VAR=2").outputs["y"] == 5


def test_a_tiling_struct_with_no_fields_takes_no_argument(run):
    text = """#include "kernel_operator.h"
    struct Empty {};
    __global__ __aicore__ void seven(GM_ADDR y, GM_ADDR workspace, GM_ADDR tiling)
    {
        GET_TILING_DATA_WITH_STRUCT(Empty, data, tiling);
        *(int32_t*)y = 7;
    }"""
    assert run(text, "seven", "out:int32:1").outputs["y"] == 7


@given(st.text("outinscrach:float16x2e-.,0nul ", max_size=24))
def test_any_argument_is_taken_or_refused(text):
    try:
        as_argument(text)
    except InputError as error:
        assert str(error)


PIECES = ["struct", "typedef", "namespace", "using", "A", "f", "template", "__npuplan_global__", *"{}();:<>=,\"'\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["f", "f<A>", "A::f", "<"]))
def test_any_text_is_outlined_or_refused(pieces, name):
    try:
        outline = Outline('# 1 "kernel.cpp"\n' + " ".join(pieces))
        assert all(member.isidentifier() for member in outline.member_names("A"))
        kernel = outline.kernel(name)
        assert len(kernel.parameter_names) == len(kernel.parameters)
    except InputError as error:
        assert str(error)
