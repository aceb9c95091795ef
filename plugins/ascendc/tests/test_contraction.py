"""Matrix products: right in the simulator under any legal tiling, well searched, and never too good to be true."""

import csv
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan import InputError, TilingError, UnsupportedError, dtypes

registry = npuplan.default_registry()
NEEDED = ("op.MatMul", "op.BatchMatMul", "op.QuantBatchMatmul", "tool.sim", "arch.2201", "arch.3510")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = "Ascend910B2", "Ascend950PR_9579"
EXTENTS = st.sampled_from([1, 2, 7, 16, 17, 31, 48, 67, 131, 263])
DEPTHS = st.sampled_from([1, 5, 8, 23, 32, 97, 211, 523])
SIDES = st.sampled_from([16, 32, 48, 80, 128])


def tensor(dtype, *shape):
    return f"{dtype}:{'x'.join(map(str, shape))}"


def factors(dtype, m, n, k, transpose_a=False, transpose_b=False, batches=((), ())):
    a, b = (k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n)
    attrs = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    return [tensor(dtype, *batches[0], *a), tensor(dtype, *batches[1], *b)], attrs


def installed(soc):
    try:
        npuplan.resolve_target(soc)
    except npuplan.TargetError:
        pytest.skip(f"needs the plugin of {soc}")


def check(op, inputs, soc, attrs, tilings=({},)):
    """Simulate the first of `tilings` that is legal."""
    for tiling in tilings:
        try:
            plan = npuplan.plan(op, inputs, soc=soc, attrs=attrs, tiling=tiling)
        except TilingError:
            continue
        result = npuplan.sim.run(plan, auto_sync=False)
        assert result.ok, f"{plan.schedule} {dict(plan.tiling)}\n{result}"
        assert not result.notes
        return plan
    pytest.fail("no tiling was legal")


@st.composite
def tilings(draw, m, n, k, splits=True):
    """Some random tiling, then ever fewer of its choices."""
    up = lambda x, unit: -(-x // unit) * unit  # noqa: E731
    tiling = {"base_m": min(draw(SIDES), up(m, 16)), "base_n": min(draw(SIDES), up(n, 16))}
    tiling |= {"cores": draw(st.integers(1, 3)), "buffers": draw(st.integers(1, 2))}
    tiling |= {"splits": draw(st.integers(2, 5))} if splits and draw(st.booleans()) else {"schedule": "tiles"}
    tiling |= {"swizzle": draw(st.integers(1, -(-m // tiling["base_m"])))}
    tiling |= {"base_k": 32, "l1_k": draw(st.sampled_from([32, 96, 160]))}
    return [tiling, dict(list(tiling.items())[:6]), dict(list(tiling.items())[:2])]


@pytest.mark.parametrize(
    ("op", "dtype", "sizes", "transposes", "batches"),
    [
        ("MatMul", "float16", (67, 131, 523), (False, False), ((), ())),  # both factors, and two tiles across A
        ("MatMul", "bfloat16", (37, 128, 97), (True, False), ((), ())),  # A alone
        ("MatMul", "float32", (8200, 7, 5), (False, True), ((), ())),
        ("BatchMatMul", "float16", (17, 23, 64), (False, False), ((2, 1), (3,))),  # B alone
    ],
)
def test_factors_with_unaligned_rows_may_be_converted_first(op, dtype, sizes, transposes, batches):
    inputs, attrs = factors(dtype, *sizes, *transposes, batches)
    check(op, inputs, A2, attrs, [{"schedule": "converted"}])


def test_conversion_is_chosen_only_where_it_pays():
    def schedule(*sizes, **options):
        return npuplan.plan("MatMul", factors("float16", *sizes)[0], soc=A2, **options).schedule

    assert schedule(2479, 3293, 5501) == schedule(2479, 3293, 5501, stock=True) == "converted"
    assert schedule(33, 65, 127) != "converted"
    assert schedule(2560, 3328, 5632, stock=True) == schedule(1024, 512, 6144) == "tiles"


@pytest.mark.parametrize("soc", [A2, A5, "Ascend310B1"])
@given(data=st.data(), m=EXTENTS, n=EXTENTS, k=DEPTHS, transposes=st.tuples(st.booleans(), st.booleans()))
def test_matmul_matches_its_golden(soc, data, m, n, k, transposes):
    installed(soc)
    dtype = data.draw(st.sampled_from(["float16", "bfloat16", "float32"]))
    inputs, attrs = factors(dtype, m, n, k, *transposes)
    bias = data.draw(st.sampled_from([[], [tensor(dtype, n)], [tensor("float32", n)]]))
    check("MatMul", inputs + bias, soc, attrs, data.draw(tilings(m, n, k, soc in (A2, A5))))


@pytest.mark.parametrize("soc", [A2, A5])
@settings(max_examples=25)
@given(data=st.data(), m=EXTENTS, n=EXTENTS, k=DEPTHS, transposes=st.tuples(st.booleans(), st.booleans()))
def test_quantised_matmul_matches_its_golden(soc, data, m, n, k, transposes):
    inputs, attrs = factors(
        "int8", m, n, k, *transposes, data.draw(st.sampled_from([((), ()), ((2,), ()), ((2,), (2,))]))
    )
    scale = tensor(data.draw(st.sampled_from(["float32", "bfloat16"])), data.draw(st.sampled_from([n, 1])))
    more = [tensor("float32", m), tensor(data.draw(st.sampled_from(["int32", "bfloat16", "float32"])), n)]
    attrs["dst_type"] = data.draw(st.sampled_from(["float16", "bfloat16", "float32"]))
    inputs += [scale, *more[: data.draw(st.integers(0, 2))]]
    check("QuantBatchMatmul", inputs, soc, attrs, data.draw(tilings(m, n, k)))


@pytest.mark.parametrize("soc", ["Ascend310P3", "Ascend910A"])
@settings(max_examples=8)
@given(
    data=st.data(), m=EXTENTS, n=SIDES, k=st.sampled_from([16, 48, 528]), transposed=st.booleans(), bias=st.booleans()
)
def test_chips_without_fixpipe_go_through_ub(soc, data, m, n, k, transposed, bias):
    installed(soc)
    inputs, attrs = factors("float16", m, n, k, False, transposed)
    check("MatMul", inputs + [tensor("float16", n)] * bias, soc, attrs, data.draw(tilings(m, n, k, False)))


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize("batches", [((3,), (3,)), ((3,), ()), ((), (2, 2)), ((2, 1, 2), (3, 1)), ((1, 2, 3), (2, 1))])
def test_batches_broadcast(soc, batches):
    inputs, attrs = factors("float16", 19, 37, 71, batches=batches)
    check("BatchMatMul", inputs, soc, attrs)
    check("BatchMatMul", inputs, soc, attrs, [{"splits": 2, "cores": 3}])


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize("extents", [(0, 5, 7), (5, 0, 7), (300, 263, 0), (0, 0, 0)])
def test_empty_extents(soc, extents):
    inputs, attrs = factors("float16", *extents)
    assert check("MatMul", [*inputs, tensor("float16", extents[1])], soc, attrs).schedule == "empty"


@pytest.mark.parametrize("soc", ["Ascend310B1", "KirinX90"])
def test_chips_without_unit_flags_or_many_event_ids(soc):
    installed(soc)
    inputs = ["int8:40x200", "int8:200x70", "float32:70", "float32:1", "float16:70"]
    check("QuantBatchMatmul", inputs, soc, {}, [{"base_m": 32, "base_n": 32, "l1_k": 96, "base_k": 32}])


def test_a_tile_that_nearly_fills_ub_gets_smaller_bands():
    installed("Ascend310P3")
    inputs = ["int8:192x64", "int8:240x64", "float32:240"]
    check("QuantBatchMatmul", inputs, "Ascend310P3", {"transpose_b": True}, [{"base_m": 192, "base_n": 240}])


def test_one_integer_bias_on_a_chip_that_adds_scalars_only_to_floats():
    installed("Ascend910A")
    inputs = ["int8:18x64", "int8:96x64", "float32:96", "float32:1", "int32:1"]
    check("QuantBatchMatmul", inputs, "Ascend910A", {"transpose_b": True}, [{"base_n": 96}])


@pytest.mark.parametrize("soc", [A2, A5])
def test_rows_further_apart_than_fixpipe_can_step_are_refused(soc):
    npuplan.plan("MatMul", factors("float16", 67, 2**32 - 1, 304)[0], soc=soc)
    with pytest.raises(UnsupportedError, match="dst_pitch in Fixpipe"):
        npuplan.plan("MatMul", factors("float16", 67, 2**32, 304)[0], soc=soc)


def test_rows_further_apart_than_the_copy_can_step():
    inputs, attrs = factors("float16", 2, 3, 65537, transpose_b=True)
    check("MatMul", inputs, A2, attrs)


@pytest.mark.parametrize(
    ("op", "inputs", "soc", "error", "words"),
    [
        ("MatMul", ["float16:4x8", "float16:9x4"], A2, InputError, "inner extents are 8 and 9"),
        ("MatMul", ["float16:4x8", "bfloat16:8x4"], A2, InputError, "one dtype"),
        ("MatMul", ["float16:8", "float16:8x4"], A2, InputError, "1xK"),
        ("MatMul", ["float16:2x4x8", "float16:8x4"], A2, InputError, "BatchMatMul"),
        ("MatMul", ["float16:4x8", "float16:8x4", "float16:5"], A2, InputError, "bias is 5"),
        ("BatchMatMul", ["float16:2x4x8", "float16:3x8x4"], A2, InputError, "do not broadcast"),
        ("MatMul", ["bfloat16:16x16"] * 2, "Ascend310P3", UnsupportedError, "cannot sum bfloat16"),
        ("MatMul", ["float16:17x17"] * 2, "Ascend310P3", UnsupportedError, "whole 32-byte blocks"),
        (
            "QuantBatchMatmul",
            ["int8:32x32", "int8:32x32", "float32:32"],
            "Ascend310P3",
            UnsupportedError,
            "transpose_b",
        ),
    ],
)
def test_refusals_name_their_cause(op, inputs, soc, error, words):
    installed(soc)
    with pytest.raises(error, match=words):
        npuplan.plan(op, inputs, soc=soc)


@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [("float16", 67, 131, 211), ("float16", 1, 263, 400), ("float32", 48, 97, 131), ("float16", 16, 16, 1500)],
)
def test_search_is_within_half_a_percent_of_brute_force(brute_force, soc, dtype, m, n, k):
    inputs, attrs = factors(dtype, m, n, k, transpose_b=m == 1)
    plan = npuplan.plan("MatMul", inputs, soc=soc, attrs=attrs)
    most = {"splits": 6 if k < 500 else 24, "swizzle": 2, "a_span": 1, "b_span": 1, "tail_parts": 1}
    score, tiling = brute_force(plan, most, schedules=("tiles", "split_k"))
    assert plan.score <= 1.005 * score, (dict(plan.tiling), tiling)


@pytest.mark.parametrize("soc", [A2, A5, "Ascend910B4"])
@given(
    sizes=st.tuples(*[st.sampled_from([1, 17, 128, 1009, 4096, 32768])] * 3), cache=st.sampled_from(["cold", "warm"])
)
def test_no_plan_beats_the_peak_rate_or_the_bandwidth(soc, sizes, cache):
    (m, n, k), chip = sizes, npuplan.resolve_target(soc).soc
    for dtype, rate in (("float16", 4096), ("float32", 1024), ("int8", 8192)):
        inputs, _ = factors(dtype, m, n, k)
        op, more = ("QuantBatchMatmul", ["float32:1"]) if dtype == "int8" else ("MatMul", [])
        best, stock = (npuplan.plan(op, inputs + more, soc=soc, cache=cache, stock=each) for each in (False, True))
        missed = (m + n) * k * dtypes.size(dtype) - chip.memories["L2"] * (cache == "warm")
        assert best.cycles >= m * n * k / rate / chip.cube_cores
        assert best.time_us >= missed / chip.bandwidth_gbps / 1e3
        assert best.cycles <= stock.cycles


def test_a_deep_thin_product_splits_k_and_a_large_one_keeps_its_operands_in_l2():
    assert npuplan.plan("MatMul", ["float16:16x65536", "float16:65536x16"], soc=A2).schedule == "split_k"
    inputs, tile = ["float16:16384x16384"] * 2, {"base_m": 128, "base_n": 256}
    banded, plain = (npuplan.plan("MatMul", inputs, soc=A2, tiling=tile | more) for more in ({}, {"swizzle": 1}))
    assert 3 * banded.traffic["memory"] < plain.traffic["memory"]


def test_measured_tilings_rank_as_measured(shared):
    """The vendor's example, step by step. Steps that change only its scalar code have the tiling of the one before."""
    with (shared / "measurements" / "tilings.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["group"] == "matmul_high_performance"]
    compared = 0
    for name, soc in (("Ascend910B1", "Ascend910B1"), ("Ascend950PR", "Ascend950PR_9589")):
        times = []
        for row in (row for row in rows if row["soc"] == name):
            other = json.loads(row["other"])
            tiling = dict(zip(("base_m", "base_n", "base_k"), other["base_mnk"], strict=True), cores=int(row["cores"]))
            l1_k = 64 if other["case"] < 4 else 128 if other["case"] == 4 else 256
            tiling |= {"l1_k": l1_k, "buffers": 1 if other["case"] < 4 else 2, "schedule": "tiles"}
            plan = npuplan.plan(
                "MatMul", ["float16:8192x8192"] * 2, soc=soc, attrs={"transpose_b": True}, tiling=tiling
            )
            times.append((float(row["duration_us"]), plan.time_us, other["case"]))
        for fast, slow in itertools.combinations(sorted(times), 2):
            if slow[0] > 1.1 * fast[0]:
                assert slow[1] > fast[1], (soc, fast, slow)
                compared += 1
    assert compared > 40
