import contextlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import npuplan
from npuplan.cli import main

pytestmark = pytest.mark.skipif(not npuplan.default_registry().has("arch.2201"), reason="needs the 2201 plugin")
SOC = "Ascend910B2"
UB = 196608


def run(*args):
    return CliRunner().invoke(main, ["fit", *args, "--soc", SOC])


def test_bytes_count_every_copy():
    result = npuplan.fit({"x": "float16:128x256", "y": "float32:128"}, soc=SOC, buffers=2)
    assert result and result.reason is None and not result.warnings
    assert [tile.total_bytes for tile in result.tiles] == [131072, 1024]
    assert result.buffers == {"UB": {"used": 132096, "capacity": UB}}


def test_the_verdict_says_what_is_not_counted_and_when_one_copy_is_all_that_fits():
    assert f"Fits {SOC}. A compiler's temporaries are not counted." in run("x=float16:1024").output
    assert f"Fits {SOC}, but only single-buffered. A compiler's" in run("x=float32:48000").output
    assert "single buffers would fit. A compiler's" in run("x=float32:48000", "--buffers", "2").output
    assert npuplan.fit([f"int8:{UB // 2 + 1}"], soc=SOC).only_single_buffered
    assert not npuplan.fit([f"int8:{UB // 2}"], soc=SOC).only_single_buffered
    assert not npuplan.fit([f"int8:{UB + 1}"], soc=SOC).only_single_buffered
    assert not npuplan.fit(["float32:128x256@L0C"], soc=SOC).only_single_buffered


@pytest.mark.parametrize(
    ("compiler", "soc", "capacities", "copies"),
    [
        ("tilelang", SOC, [196352, 524032, 131072], [1, 1, 1]),
        ("tilelang", "950PR", [253952, 524032, 262144], [1, 1, 1]),
        ("triton", SOC, [UB, 524288, 131072], [2, 2, 1]),
        ("Triton", "950PR", [253952, 524288, 262144], [2, 2, 2]),
        ("ascendc", SOC, [UB, 524160, 131072], [1, 1, 1]),
    ],
)
def test_a_compiler_sets_the_budget_and_the_copies(compiler, soc, capacities, copies):
    tiles = ["float16:64", "float16:64x64@L1", "float32:64x64@L0C"]
    result = npuplan.fit(tiles, soc=soc, compiler=compiler)
    assert [use["capacity"] for use in result.buffers.values()] == capacities
    assert [tile.copies for tile in result.tiles] == copies
    assert [tile.copies for tile in npuplan.fit(tiles, soc=soc, compiler=compiler, buffers=3).tiles] == [3, 3, 3]


def test_a_compiler_changes_the_verdict():
    assert run(f"x=int8:{UB}").exit_code == 0
    assert run(f"x=int8:{UB}", "--compiler", "tilelang").exit_code == 1
    assert run("x=float32:48000", "--compiler", "triton").exit_code == 1
    assert run("x=float32:48000", "--compiler", "triton", "--buffers", "x=1").exit_code == 0
    with pytest.raises(npuplan.TargetError, match="not 2002"):
        npuplan.fit(["float16:64"], soc="310P3", compiler="triton")
    with pytest.raises(npuplan.InputError, match="nearest: tilelang"):
        npuplan.fit(["float16:64"], soc=SOC, compiler="tile-lang")


def test_the_last_byte_of_ub_is_usable():
    assert npuplan.fit([f"int8:{UB}"], soc=SOC)
    assert not npuplan.fit([f"int8:{UB + 1}"], soc=SOC)
    assert not npuplan.fit([f"int8:{UB}"], soc=SOC, reserve=1)


def test_padding_alone_can_overflow():
    result = npuplan.fit({"x": np.zeros((8192, 3), np.float32)}, soc=SOC)
    assert not result.fits and result.tiles[0].padded_shape == (8192, 8) and not result.tiles[0].aligned
    assert "12 bytes" in result.warnings[0] and "multiple of 8" in result.warnings[0]
    assert result.largest == {"x": "float32:6144x3"}


@pytest.mark.parametrize(
    ("tile", "padded", "size"),
    [
        ("float16:17x17@L1", (32, 32), 2048),
        ("float32:100@L1", (104,), 416),
        ("int8:17x33@L0A", (32, 64), 2048),
        ("int8:33x17@b2", (64, 32), 2048),
        ("float32:3x17x8@L0C", (3, 32, 16), 6144),
        ("int4:3x65", (3, 128), 192),
        ("float32", (8,), 32),
    ],
)
def test_each_memory_pads_in_its_own_way(tile, padded, size):
    (buffer,) = npuplan.fit([tile], soc=SOC).tiles
    assert (buffer.padded_shape, buffer.bytes) == (padded, size)


def test_named_sizes_change_apart():
    tiles = {"a": "half:MxK", "b": "half:KxN", "c": "float:MxN"}
    places = {"a": "L0A", "b": "L0B", "c": "L0C"}
    sizes = {"M": 256, "N": 256, "K": 64, "num_warps": None}
    result = npuplan.fit(tiles, soc=SOC, memory=places, buffers={"*": 2, "c": 1}, sizes=sizes)
    assert result.reason.startswith("L0C needs 262,144 bytes and holds 131,072")
    assert {size.name: size.largest for size in result.sizes} == {"M": 128, "N": 128, "K": None}


@given(st.lists(st.tuples(st.sampled_from(["int8", "half", "float"]), st.sampled_from(["M", "MxN", "NxK", "MxNxK"]),
                          st.sampled_from(["UB", "L1", "L0A", "L0C"])), min_size=1, max_size=4),
       st.fixed_dictionaries({name: st.integers(1, 3000) for name in "MNK"}))  # fmt: skip
def test_what_is_named_largest_fits_and_one_more_does_not(specs, sizes):
    tiles = {f"t{i}": f"{dtype}:{shape}" for i, (dtype, shape, _) in enumerate(specs)}
    options = {"soc": SOC, "buffers": 2, "memory": {f"t{i}": spec[2] for i, spec in enumerate(specs)}}
    result = npuplan.fit(tiles, sizes=sizes, **options)
    assert npuplan.fit(result.largest, **options)
    for size in result.sizes:
        assert not npuplan.fit(tiles, sizes={**sizes, size.name: (size.largest or 0) + 1}, **options)
        assert size.largest is None or npuplan.fit(tiles, sizes={**sizes, size.name: size.largest}, **options)


def test_command_exits_with_1_and_says_what_would_fit():
    result = run("x=float16:256x256", "y=float32:100", "--buffers", "2", "--buffers", "y=1")
    assert result.exit_code == 1
    for words in ("262,560 of 196,608", "single buffers would fit", "not 32-byte aligned", "Largest that fits"):
        assert words in result.output


def test_json_is_all_that_is_printed():
    result = run("x=float16:MxN", "M=128", "N=256", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["fits"] and report["format_version"] == 1
    assert report["sizes"][0] == {"name": "M", "value": 128, "largest": 384, "largest_power_of_two": 256}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["x=float16:8@L3"], "unknown memory"),
        (["x=flaot16:8"], "float16"),
        (["x=float16:Mx8"], "M=128"),
        (["x=float16:0x8"], "at least 1"),
        (["x=float16:-1"], "at least 1"),
        (["x=128"], "give 1 to"),
        (["x=float16:8", "y=128"], "no tile has the extent y"),
        (["x=float16:8", "x=float16:8"], "twice"),
        (["x=float16:8", "--buffers", "0"], "from 1 to 64"),
        (["x=float16:8", "--buffers", "z=2"], "unknown tile"),
        (["x=float16:8", "--reserve", "-1"], "reserve"),
    ],
)
def test_bad_input_is_refused(args, words):
    result = run(*args)
    assert result.exit_code == 2 and words in result.stderr


def test_the_autotuner_example_gives_a_reason_for_each_drop(capsys):
    runpy.run_path(str(Path(__file__).parents[4] / "examples" / "prune_autotuner.py"), run_name="__main__")
    *lines, summary = capsys.readouterr().out.splitlines()
    dropped = [line for line in lines if line.startswith("drop")]
    assert all("UB needs" in line or "aligned" in line for line in dropped)
    assert summary.startswith(f"{len(lines) - len(dropped)} of 18") and 0 < len(dropped) < 18


@pytest.mark.parametrize("names", [("XBLOCK", "RBLOCK"), ("block_m", "max_n"), ("x1", "tileLength"), ("M", "MX")])
@pytest.mark.parametrize("form", ["{}x{}", "[{}, {}]", "{} * {}"])
def test_an_extent_may_have_any_name(names, form):
    result = npuplan.fit({"t": "float16:" + form.format(*names)}, soc=SOC, sizes=dict(zip(names, (8, 64), strict=True)))
    assert result.buffers["UB"]["used"] == 8 * 64 * 2
    assert [size["name"] for size in result.to_json()["sizes"]] == list(names)


def test_the_reason_counts_the_reserve():
    assert "190,000 reserved" in npuplan.fit(["float16:4096"], soc=SOC, reserve=190_000).reason


@pytest.mark.parametrize(
    ("where", "capacity"),
    [({"soc": "A2"}, UB), ({"soc": "910C"}, UB), ({"soc": "Ascend950PR"}, 253952), ({"arch": "dav-3510"}, 253952)],
)
def test_a_family_with_one_ub_size_gets_an_answer(where, capacity):
    if not npuplan.default_registry().has("arch.3510"):
        pytest.skip("needs the 3510 plugin")
    assert npuplan.fit([f"int8:{capacity}"], **where).soc == where.get("soc")
    assert npuplan.fit([f"int8:{capacity}"], **where)
    assert not npuplan.fit([f"int8:{capacity + 1}"], **where)


@pytest.mark.skipif(not npuplan.default_registry().has("arch.1001"), reason="needs the 1001 plugin")
def test_chips_that_differ_in_a_memory_concerned_are_listed():
    with pytest.raises(npuplan.TargetError, match="UB differs; choose Ascend910A.*Ascend910_9382"):
        npuplan.fit(["half:128"], soc="Ascend910")
    assert npuplan.fit(["half:128x256@L0A"], soc="Ascend910").npu_arch == "1001 or 2201"


@pytest.mark.parametrize(
    ("shape", "extents"),
    [
        ("128//2x64", "64x64"),
        ("(M+15)//16*16 x N/2", "112x32"),
        ("2*MxN", "200x64"),
        ("(M*N)", "6400"),
        ("M*N", "100x64"),
        ("(M)x(N)", "100x64"),
        ("(M-36, 2**5)", "64x32"),
        ("(64,)", "64"),
        ("max_n%7x032", "2x32"),
    ],
)
def test_arithmetic_in_extents(shape, extents):
    result = npuplan.fit([f"half:{shape}"], soc=SOC, sizes={"M": 100, "N": "128//2", "max_n": 9})
    assert result.tiles[0].tile == f"float16:{extents}"


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("7/2", "no whole number"),
        ("8//0", "divides by zero"),
        ("9**9**9", "exponent"),
        ("8-8", "at least 1"),
        ("128//2*64", "could multiply"),
        ("(" * 100 + "1" + ")" * 100, "over 64"),
        ("1x" * 1000, "limit of 1,000"),
        ("len('a')", "cannot read"),
        ("1.5", "cannot read"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_arithmetic_is_refused(shape, words):
    with pytest.raises(npuplan.InputError, match=words):
        npuplan.fit([f"half:{shape}"], soc=SOC)


def test_the_search_follows_a_size_through_arithmetic():
    result = npuplan.fit(["half:64xM/2", "half:64xM/2"], soc=SOC, sizes={"M": 64})
    assert {size.name: size.largest for size in result.sizes}["M"] == UB // (2 * 64)


def _joined(operands):
    signs = st.sampled_from(["+", "-", "*", "//", "%"])
    return st.tuples(operands, signs, operands).map(lambda parts: f"({''.join(parts)})")


@given(st.recursive(st.sampled_from(["M", "N", "1", "2", "16", "100"]), _joined, max_leaves=6))
def test_an_extent_has_pythons_value_and_what_is_named_largest_fits(extent):
    sizes = {"M": 48, "N": 1000}
    try:
        expected = eval(extent, dict(sizes))
    except ZeroDivisionError:
        expected = 0
    try:
        result = npuplan.fit({"t": f"int4:3x{extent}"}, soc=SOC, sizes=sizes)
    except npuplan.InputError:
        assert not 1 <= expected <= 2**40
        return
    assert result.tiles[0].tile == f"int4:3x{expected}"
    assert result.fits == (3 * -(-expected // 64) * 32 <= UB)
    assert result.largest is None or npuplan.fit(result.largest, soc=SOC)


@given(st.lists(st.sampled_from([*"()[]x*/,-+% M0²", "//", "**", "64", "9" * 30]) | st.text(max_size=2), max_size=9))
def test_any_shape_gives_an_answer_or_our_error(pieces):
    with contextlib.suppress(npuplan.InputError):
        assert str(npuplan.fit(["half:" + "".join(pieces)], soc=SOC, sizes={"M": 3}))


def test_a_tile_in_l0c_is_as_wide_as_the_cubes_sums():
    result = npuplan.fit(["float16:256x256@L0C"], soc=SOC)
    assert not result.fits and result.buffers["L0C"]["used"] == 256 * 256 * 4
    assert "counts as float32" in result.notes[0]


def test_tiles_that_leave_no_room_for_select_are_pointed_out():
    assert not npuplan.fit([f"int8:{UB - 8192}"], soc=SOC).notes
    assert "--reserve 8192" in npuplan.fit([f"int8:{UB - 8191}"], soc=SOC).notes[0]


@pytest.mark.skipif(not npuplan.default_registry().has("arch.3003"), reason="needs the 3003 plugin")
def test_ub_that_ascend_c_keeps_is_counted():
    assert npuplan.fit([f"int8:{118 * 1024}"], soc="KirinX90")
    assert not npuplan.fit([f"int8:{118 * 1024 + 1}"], soc="KirinX90")
    assert npuplan.plan("Add", ["float16:100000000"] * 2, soc="KirinX90").buffers["UB"]["capacity"] == 118 * 1024
