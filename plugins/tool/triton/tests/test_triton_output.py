"""The reading of the compiler's output, which needs no compiler."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npuplan_triton.output import LAST_STEP_REACHED, Run, UnreadableOutput, read

CAPACITIES = {"UB": 196608, "L1": 524288, "L0C": 131072}
DROPPED = "[NOTE] Ub overflow detected; automatically set enable-auto-multi-buffer to false and retrying compilation.\n"


def plan(**buffers):
    """By scope, each buffer's offsets and bytes."""
    records = [
        {"scope": scope, "status": "success", "memory_info_array": [{"offset": at, "extent": n * 8} for at, n in held]}
        for scope, held in buffers.items()
    ]
    return json.dumps({"Record": records})


def success(ub_bytes):
    return f"{LAST_STEP_REACHED}\n[AscendNPU IR] Allocated UB size = {ub_bytes * 8} bits \n"


def overflow(scope, required, available):
    return f'loc("k":2:3): error: {scope} overflow, requires {required * 8} bits while {available * 8} bits available!'


def test_a_mixed_kernel_has_the_memories_of_both_plans():
    cube = plan(cbuf=[([0, 8192], 4096), ([4096], 4096)], cc=[([0], 1024)])
    vector = plan(ub=[([0, 4032], 4004)], cbuf=[([4096], 4096)])
    answer = read(Run(0, success(8064), [cube, vector]), CAPACITIES).answer
    assert {name: use.used for name, use in answer.memories.items()} == {"L1": 12288, "L0C": 1024, "UB": 8064}
    assert answer.fits and answer.double_buffered and not answer.double_buffering_dropped


def test_double_buffering_needs_two_addresses_and_no_note_that_it_was_dropped():
    same_address = read(Run(0, success(64), [plan(ub=[([0, 0], 64)])]), CAPACITIES).answer
    assert not same_address.double_buffered and not same_address.double_buffering_dropped
    dropped = read(Run(0, DROPPED + success(64), [plan(ub=[([0], 64)])]), CAPACITIES).answer
    assert dropped.fits and dropped.double_buffering_dropped and not dropped.double_buffered


@pytest.mark.parametrize(("copy_bytes", "worth_retrying"), [(131072, True), (131104, False)])
def test_an_overflow_is_believed_over_the_status_of_the_plan(copy_bytes, worth_retrying):
    run = Run(1, overflow("cc", 2 * copy_bytes, 131072), [plan(cc=[([0, copy_bytes], copy_bytes)])])
    reading = read(run, CAPACITIES)
    assert reading.answer.fits is False and reading.answer.ub_bytes is None
    assert reading.answer.reason == f"L0C needs {2 * copy_bytes:,} bytes and holds 131,072"
    assert reading.could_fit_single_buffered == worth_retrying


def test_another_failure_is_no_answer():
    assert read(Run(1, success(64) + "error: unsupported", [plan(ub=[([0], 64)])]), CAPACITIES) is None


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (Run(0, "", []), "stopped before"),
        (Run(0, success(64), []), "its plan has 0"),
        (Run(0, LAST_STEP_REACHED, [plan(ub=[([0], 64)])]), "prints 0 bytes"),
        (Run(0, success(64), ["{"]), "unknown form"),
        (Run(0, success(64), ["[" * 100_000]), "unknown form"),
        (Run(0, success(64), [plan(ub=[([-64], 128)])]), "unknown form"),
        (Run(0, success(0), [plan(smem=[([0], 64)])]), "unknown form"),
        (Run(0, success(200000), [plan(ub=[([0], 200000)])]), "this chip's holds 196,608"),
        (Run(0, success(0) + overflow("ub", 262144, 196608), []), "and also success"),
        (Run(1, overflow("ub", 524288, 253952), []), "takes UB to hold 253,952"),
        (Run(1, overflow("ub", 64, 128), []), "overflow of 64"),
        (Run(1, overflow("bt", 128, 64), []), "not known"),
    ],
)
def test_output_that_makes_no_sense_is_an_error(run, message):
    with pytest.raises(UnreadableOutput, match=message):
        read(run, CAPACITIES)


def damaged(text):
    """The text with a piece replaced."""
    places = st.integers(0, len(text))
    pieces = st.text('0123456789-.e"[]{},: nul', max_size=6)
    return st.builds(lambda at, cut, piece: text[:at] + piece + text[at + cut :], places, st.integers(0, 9), pieces)


@settings(max_examples=300)
@given(damaged(success(8192)) | st.just(success(8192)), damaged(plan(ub=[([0, 4096], 4096)])) | st.text())
def test_damaged_output_gives_an_error_or_two_figures_that_agree(printed, written):
    with contextlib.suppress(UnreadableOutput):
        answer = read(Run(0, printed, [written]), CAPACITIES).answer
        assert answer.ub_bytes == 0 or f"{answer.ub_bytes * 8} bits" in printed


@settings(max_examples=200)
@given(st.sampled_from([1, -11]), damaged(overflow("ub", 262144, 196608) + success(64)) | st.text())
def test_a_failed_run_never_fits(status, printed):
    with contextlib.suppress(UnreadableOutput):
        reading = read(Run(status, printed, [plan(ub=[([0], 64)])]), CAPACITIES)
        assert reading is None or reading.answer.fits is False
