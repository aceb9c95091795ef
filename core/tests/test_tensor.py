import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan import Error, InputError, Tensor, dtypes
from npuplan.tensor import as_tensor


@pytest.mark.parametrize(
    ("dtype", "spellings"),
    [
        (
            "float32",
            ["float", "fp32", "FLOAT", "DT_FLOAT", "ge::DT_FLOAT", "torch.float32", np.float32, np.dtype("f4")],
        ),
        ("float16", ["half", "fp16", "FLOAT16", "DT_FLOAT16"]),
        ("bfloat16", ["bf16", "DT_BF16", "bfloat16_t"]),
        ("float64", ["double", "DOUBLE"]),
        ("int64", ["INT64", "int64_t", "DT_INT64"]),
        ("bool", ["BOOL", np.bool_]),
        ("int4", ["int4b_t", "DT_INT4"]),
        ("float8_e4m3fn", ["fp8_e4m3fn_t", "DT_FLOAT8_E4M3FN"]),
        ("float8_e8m0", ["float8_e8m0fnu", "fp8_e8m0_t"]),
        ("float4_e2m1", ["fp4x2_e2m1_t"]),
    ],
)
def test_dtype_spellings(dtype, spellings):
    assert {dtypes.canonical(each) for each in spellings} == {dtype}


@pytest.mark.parametrize(
    ("a", "b", "common"),
    [
        ("float16", "bfloat16", "float32"),
        ("int64", "float16", "float16"),
        ("uint8", "int8", "int16"),
        ("bool", "int8", "int8"),
    ],
)
def test_promotion(a, b, common):
    assert dtypes.promote(a, b) == dtypes.promote(b, a) == common


@pytest.mark.parametrize(
    "given", ["float16:2x3", " FP16 : 2X3 ", "half:2,3", "half:[2, 3]", "f16:2*3", np.ones((2, 3), "f2")]
)
def test_tensor_spellings(given):
    assert as_tensor(given) == Tensor("float16", (2, 3))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("flot16:4", "nearest: float16"),
        ("float16:4x", "DTYPE:DIMxDIM"),
        ("float16:1.5", "DTYPE:DIMxDIM"),
        ("float16:4x-2", "negative extent"),
        ("float16:" + "x".join("1" * 9), "rank 9"),
        (f"float16:{2**40 + 1}", "2\\^40"),
        (f"float16:0x{2**40}x{2**40}", "2\\^48"),
        (7, "is no tensor"),
    ],
)
def test_refusals_name_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        as_tensor(given)


@settings(max_examples=500)
@given(st.text(max_size=20) | st.from_regex(r"(float16|int8|bf16|)[:x, \[\]0-9-]{0,40}", fullmatch=True))
def test_any_text_is_refused_or_reads_back_the_same(text):
    with contextlib.suppress(Error):
        tensor = as_tensor(text)
        assert as_tensor(str(tensor)) == tensor
