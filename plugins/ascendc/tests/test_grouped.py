"""The GroupedContraction paradigm, through the operators that use it."""

import numpy as np
import pytest

import npuplan
from npuplan import InputError, Tensor, UnsupportedError
from npuplan_sim import run

A2 = "Ascend910B2"
SOCS = [A2, "Ascend950PR_9579"]
GATED = "GroupedMatmulSwigluQuant"
HALF = ["float16:70x48", "float16:5x48x80", "int64:5"]
INT8 = ["int8:70x75", "int8:5x75x102", "int64:5"]
RAGGED = [0, 37, 1, 32, 0]
FEW_CORES = {"base_m": 16, "base_n": 32, "cores": 3}  # so that the deal wraps within a group, and between groups


def arrays(group_list):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (70, 48)).astype("float16")
    return [x, rng.uniform(-1, 1, (5, 48, 80)).astype("float16"), np.array(group_list, "int64")]


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("GroupedMatmul", [*HALF, "float32:5x80"], {"weight_format": "FRACTAL_NZ"}),
        ("GroupedMatmul", [*INT8, "int32:5x102"], {"group_list_type": 1}),
        ("GroupedMatmul", [*INT8, "bfloat16:5x102", "bfloat16:5x102", "float32:70"], {"weight_format": "FRACTAL_NZ"}),
        (GATED, [*INT8, "bfloat16:5x102", "float32:70"], {"weight_format": "FRACTAL_NZ", "group_list_type": 1}),
    ],
)
def test_ragged_and_empty_groups_give_the_golden(soc, op, inputs, attrs):
    plan = npuplan.plan(op, inputs, soc, attrs={"group_sizes": RAGGED, **attrs}, tiling=FEW_CORES)
    result = run(plan, auto_sync=False)
    assert result.ok, result


@pytest.mark.parametrize("soc", SOCS)
def test_a_gate_takes_a_row_of_several_pieces(soc):
    inputs = ["int8:3x32", "int8:2x4206x32", "int64:2", "float32:2x4206", "float32:3"]
    result = run(npuplan.plan(GATED, inputs, soc, attrs={"transpose_weight": True}), auto_sync=False)
    assert result.ok, result


def test_the_kernel_reads_the_groups_from_group_list():
    plan = npuplan.plan("GroupedMatmul", HALF, A2, attrs={"group_sizes": RAGGED})
    x, weight, group_list = arrays([69, 69, 69, 69, 70])
    (y,) = run(plan, inputs=[x, weight, group_list]).outputs
    wanted = np.concatenate([x[:69].astype(float) @ weight[0], x[69:].astype(float) @ weight[4]])
    np.testing.assert_allclose(y, wanted, atol=0.01)


@pytest.mark.parametrize("base_m", [16, 128])
def test_an_empty_group_is_not_priced(base_m):
    def traffic(groups, sizes):
        inputs = ["float16:256x4096", f"float16:{groups}x4096x4096", f"int64:{groups}"]
        tiling = {"base_m": base_m, "base_n": 256}
        return npuplan.plan("GroupedMatmul", inputs, A2, attrs={"group_sizes": sizes}, tiling=tiling).traffic

    with_empty = traffic(8, [0, 200, 0, 0, 56, 0, 0, 0])
    without = traffic(2, [200, 56])
    assert with_empty["read"] == pytest.approx(without["read"], rel=0.01)
    assert with_empty["memory"] == pytest.approx(without["memory"], rel=0.01)


def test_one_more_row_in_a_full_tile_reads_the_weight_again():
    def read_bytes(sizes):
        inputs = ["float16:32x4096", "float16:2x4096x6144", "int64:2"]
        tiling = {"base_m": 16, "base_n": 256}
        return npuplan.plan("GroupedMatmul", inputs, A2, attrs={"group_sizes": sizes}, tiling=tiling).traffic["read"]

    weight_bytes = 4096 * 6144 * 2
    assert read_bytes([17, 15]) - read_bytes([16, 16]) == pytest.approx(weight_bytes, rel=0.1)


@pytest.mark.parametrize(
    ("inputs", "attrs", "message"),
    [
        (HALF, {"group_sizes": [14, 14, 14, 14, 13]}, "adds up to 69 rows, but x has 70"),
        (HALF, {"group_sizes": [35, 35]}, "has 2 sizes, but weight has 5 groups"),
        (HALF, {"group_sizes": [71, -1, 0, 0, 0]}, "gives group 1 -1 rows"),
        (HALF, {"transpose_weight": True}, "inner extents are 48 and 80"),
        ([*HALF[:2], "int64:4"], {}, "group_list must be 5"),
        ([*HALF, "float16:80"], {}, "bias must be 5x80"),
        ([*HALF, None, "float32:5x80"], {}, "scale is for 8-bit"),
        ([*INT8, "float32:5x102"], {}, "bias cannot be float32"),
        (["float16:3x8", "float16:0x8x8", "int64:0"], {}, "weight has no groups"),
    ],
)
def test_inconsistent_inputs_are_refused(inputs, attrs, message):
    with pytest.raises(InputError, match=message):
        npuplan.plan("GroupedMatmul", inputs, A2, attrs=attrs)


def test_a_group_list_that_does_not_add_up_is_refused():
    with pytest.raises(InputError, match="read as running totals, adds up to 14 rows"):
        run(npuplan.plan("GroupedMatmul", HALF, A2), inputs=arrays([14] * 5))


def test_no_rows_need_no_work():
    plan = npuplan.plan(GATED, ["int8:0x32", "int8:2x32x64", "int64:2", "float32:2x64", "float32:0"], A2)
    assert plan.kernel.name == "empty"


def test_a_gate_is_refused_where_the_cores_are_not_separate():
    with pytest.raises(UnsupportedError, match="separate cube and vector cores"):
        npuplan.plan(GATED, [*INT8, "float32:5x102", "float32:70"], "Ascend310P3")


@pytest.mark.parametrize("order", [(0, 1, 3, 4, None, 2), (0, 4, 2, 1, 3), (0, 1, 3, 4, 2)])
def test_every_order_of_the_gated_slots_is_read(order):
    x, _, group_list, scale, x_scale = tensors = [
        Tensor("int8", (70, 64)),
        Tensor("int8", (5, 64, 96), "FRACTAL_NZ"),
        Tensor("int64", (5,)),
        Tensor("float32", (5, 96)),
        Tensor("float32", (70,)),
    ]
    slots = [None if place is None else tensors[place] for place in order]
    row = npuplan.default_registry().operator(GATED).read_row(slots, [Tensor("int8", (70, 48)), x_scale])
    assert list(row.inputs) == [x, Tensor("int8", (5, 64, 96)), group_list, scale, x_scale]
    assert row.attrs == {"transpose_weight": False, "weight_format": "FRACTAL_NZ"}
    assert row.unknown == ("group_sizes",)
