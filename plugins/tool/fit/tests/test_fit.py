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
