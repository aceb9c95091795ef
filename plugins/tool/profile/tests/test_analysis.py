"""`analyze`: its totals, the chip, projections and the command."""

import contextlib
import csv
import io
import json
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from profile_files import HEADER, ROWS, TABLE, TOTAL, needs, planning, row, save, text

import npuplan
from npuplan.cli import main
from npuplan.hardware import Soc
from npuplan.registry import Registry
from npuplan_profile import analyze, read_profile, read_runs


@planning
def test_totals_account_for_every_row(tmp_path):
    result = analyze(save(tmp_path), "Ascend910B2")
    everything = (*result.kernels, *result.set_apart)
    assert (result.rows, sum(each.calls for each in everything)) == (26, 26)
    assert result.total_us == pytest.approx(TOTAL) == sum(each.total_us for each in everything)
    assert (result.communication_us, result.ai_cpu_us, result.other_us) == (7000.5, 100, 50)
    assert result.modelled_share == pytest.approx(315.25 / (315.25 + 18929.2))
    assert not any("--soc" in note for note in result.notes)


@planning
def test_planned_kernels_agree_with_plan_and_the_rest_follow_them(tmp_path):
    *planned, mystery = analyze(save(tmp_path), "Ascend910B2").kernels
    assert [each.saving_us for each in planned] == sorted((each.saving_us for each in planned), reverse=True)
    for each in planned:
        stock, best = (npuplan.plan("Add", each.inputs, "910B2", cache="warm", stock=flag) for flag in (True, False))
        assert (each.stock_us, each.best_us, each.tiling) == (stock.time_us, best.time_us, best.tiling)
        assert 0 <= each.saving_us <= each.calls * (each.stock_us - each.overhead_us - each.best_us) + 1e-9
        assert each.saving_us <= max(0, each.total_us - each.calls * each.best_us) + 1e-9
    assert (mystery.reason, mystery.bound, mystery.saving_us) == ("no plugin", "MTE2", None)


@planning
def test_a_row_that_reads_as_another_output_is_not_planned(tmp_path):
    [add] = analyze(save(tmp_path, text([row("Add", 9, out="4096,2")])), "910B2").kernels
    assert add.stock_us is None
    assert "not among the profile's outputs" in add.reason


@planning
def test_a_broken_operator_plugin_is_reported(tmp_path):
    result = analyze(save(tmp_path), "910B2", registry=Registry({"op.Mystery": SimpleNamespace()}))
    assert "op.Mystery" in result.notes[0]


@planning
def test_the_chip_is_checked_against_the_profile(tmp_path):
    path = save(tmp_path)
    unnamed = analyze(path)
    assert "Ascend910B2" in unnamed.candidates
    assert not {"Ascend910B1", "Ascend910B3"} & set(unnamed.candidates)
    assert unnamed.modelled_share == 0
    assert "48 vector cores, which contradicts Ascend910B3" in analyze(path, "910B3").notes[0]
    with pytest.raises(npuplan.TargetError, match="--on also needs --soc.*Ascend910B2"):
        analyze(path, on="910B3")


@planning
def test_predictions_are_at_the_observed_clock(tmp_path):
    result = analyze(save(tmp_path, text([row("Add", 20, clock=900)])), "910B2")
    [add] = result.kernels
    assert add.stock_us == npuplan.plan("Add", add.inputs, "910B2", cache="warm", stock=True, clock_mhz=900).time_us
    assert "observed 900 MHz" in result.notes[0]
    assert "Its cores alone fit" in analyze(save(tmp_path, text([row("Add", 20, clock=700)]))).notes[0]


def without_counters(rows):
    columns = HEADER.index("aiv_time(us)")
    return text([each[:columns] for each in rows], HEADER[:columns])


@planning
def test_no_chip_is_said_to_fit_what_was_not_observed(tmp_path):
    assert "Its cores alone fit" in analyze(save(tmp_path, without_counters([row("Add", 20)]))).notes[0]
    [note] = analyze(save(tmp_path, without_counters([row("Add", 20, blocks=0)]))).notes
    assert "Nothing in it shows which SoCs fit" in note and "Ascend" not in note


@planning
def test_a_profile_without_plans_claims_nothing_of_tilings(tmp_path):
    shown = str(analyze(save(tmp_path, text([row("Mystery", 20)])), "910B2"))
    assert "No tilings were compared" in shown and "Better tilings" not in shown


@planning
def test_a_product_is_not_projected_onto_a_chip_without_cube_cores(tmp_path):
    class VectorOnly:
        @npuplan.hookimpl
        def npuplan_register_platforms(self):
            yield Soc("Acme1", "2201", vector_cores=8, clock_mhz=1200, memories={"UB": 131072}, bandwidth_gbps=200)

    project = partial(analyze, soc="910B2", on="Acme1", registry=Registry({"soc.2201.acme": VectorOnly()}))
    assert project(save(tmp_path, text([row("Mystery", 20)]))).projections[0].compute_us > 20
    with pytest.raises(npuplan.TargetError, match="Acme1: that SoC has no cube cores.*Product"):
        project(save(tmp_path, without_counters([row("Product", 20, core="AI_CORE", blocks=24)])))


@planning
def test_a_projection_shows_its_main_method_and_what_it_left_unscaled(tmp_path):
    rows = [row("Mystery", 100, "128"), row("Mystery", 300, "65536,1024")]
    result = analyze(save(tmp_path, without_counters(rows)), "910B2", "910B4")
    assert result.projections[0].unscaled_share == pytest.approx(0.25)
    [(_, _, how)] = result.by_type()
    assert how.startswith("scaled by memory bandwidth") and how.endswith("; other methods for the rest")
    [line] = [line for line in str(result).splitlines() if line.startswith("Ascend910B4")]
    assert line.split()[-4:-1] == ["0%", "75%", "25%"]


@planning
def test_projection(tmp_path):
    large = "65536,1024"  # three such tensors take 252 us to move
    rows = [row("Add", 20), row("Copy", 400, large), row("Both", 350, large, vec=0.8), row("Cached", 320)]
    rows += [row("Math", 300, vec=0.9, mte2=0.1), row("Few", 200, blocks=2, vec=1), ROWS[-1]]
    result = analyze(save(tmp_path, text(rows)), "910B2", ["910B2", "950DT_9581"])
    here, there = (npuplan.resolve_target(name).soc for name in ("910B2", "950DT_9581"))
    cores = 48 * 1800 / (there.vector_cores * there.clock_mhz)
    add = result.kernels[0]
    stock = npuplan.plan("Add", add.inputs, there.name, cache="warm", stock=True)
    assert {k.type: (k.projected_us[there.name], k.projection[there.name]) for k in result.kernels} == {
        "Add": (pytest.approx(20 * stock.time_us / add.stock_us), "planned"),
        "Copy": (pytest.approx(400 * here.bandwidth_gbps / there.bandwidth_gbps), "scaled by memory bandwidth"),
        "Both": (pytest.approx(350 * 0.8 / 0.9 * cores), "scaled by cores and clock"),
        "Cached": (pytest.approx(320 * cores), "scaled by cores and clock"),
        "Math": (pytest.approx(300 * cores), "scaled by cores and clock"),
        "Few": (pytest.approx(200 * 1800 / there.clock_mhz), "scaled by cores and clock"),
    }
    same, other = result.projections
    assert (same.calibration, other.calibration) == (add.calibration, stock.calibration)
    assert (same.compute_us, same.total_us) == pytest.approx((1590, result.total_us))
    assert other.total_us == pytest.approx(sum(k.projected_us[there.name] for k in result.kernels) + 7000.5)
    assert (other.planned_share, other.scaled_share) == pytest.approx((20 / 1590, 1570 / 1590))


@planning
@needs("tool.report")
@pytest.mark.parametrize("on", ["--on 910B3 --on 950PR_9589", "--on 910B3,950PR_9589"])
def test_every_chip_of_on_is_compared(tmp_path, on):
    words = ["analyze", str(save(tmp_path)), "--soc", "910B2", *on.split()]
    header = CliRunner().invoke(main, [*words, "--csv", "-"]).stdout.splitlines()[0]
    table = CliRunner().invoke(main, words).stdout
    assert all(f"projected_us {soc}" in header and f"\n{soc} " in table for soc in ("Ascend910B3", "Ascend950PR_9589"))


@planning
def test_what_would_mislead_is_refused_or_noted(tmp_path):
    path = save(tmp_path, text([row("Add", 9000), row("Mystery", 5)]))
    with pytest.raises(npuplan.TargetError, match="--soc"):
        analyze(path, config={"format_version": 1})
    result = analyze(path, "910B2")
    assert "1 of the kernels took over twice the predicted time" in result.notes[0]
    assert not analyze(save(tmp_path, text([row("Add", 1)]), "quick.csv"), "910B2").notes
    assert result.kernels[0].inputs == result.kernels[1].inputs
    assert "soc.2201.acme" in analyze(path, registry=Registry({"soc.2201.acme": SimpleNamespace()})).notes[0]
    with pytest.raises(npuplan.InputError, match="workbook; save it as CSV"):
        analyze(save(tmp_path, b"PK", "profile.xlsx"))


@planning
@needs("tool.report")
def test_the_command_prints_a_table_json_and_safe_csv(tmp_path):
    path = save(tmp_path, text([*ROWS, row("=1+1", 5), row("a;@b\x1b[2J", 4)]))

    def run(*args):
        return CliRunner().invoke(main, ["analyze", str(path), "--soc", "910B2", *args], color=True)

    table = run("--on", "950PR_9589").stdout
    assert all(word in table for word in ("headroom", "Mystery", "scaled by cores", "communication"))
    assert "\x1b" not in table
    assert json.loads(run("--json").stdout) == analyze(path, "910B2").to_json()
    assert run("--csv", str(tmp_path / "out.csv")).exit_code == 0
    written = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8-sig"))))
    assert {"'=1+1", "a;'@b\x1b[2J"} < {each["type"] for each in written}
    assert sum(float(each["total_us"]) for each in written) == pytest.approx(TOTAL + 9)
    assert run("--csv", str(path)).exit_code == 2
    assert read_profile(path).rows == 28
    assert run("--csv", str(tmp_path / "x"), "--html", str(tmp_path / "x")).exit_code == 2


PIECES = st.sampled_from(['"', ",", ";", "\n", "\r", "\0", "-1", "0", "1e999", "9" * 30, "N/A", "²", "FRACTAL_NZ", ""])


@planning
@settings(max_examples=200)
@given(
    st.sampled_from([text(ROWS[10:14]), TABLE]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES | st.text()), max_size=4),
)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path_factory, content, edits):
    for place, length, piece in edits:
        at = int(place * len(content))
        content = content[:at] + piece + content[at + length :]
    path = save(tmp_path_factory.getbasetemp(), content, "fuzz.csv")
    with contextlib.suppress(npuplan.Error):
        assert all(run.duration_us > 0 for run in read_runs(path))
    with contextlib.suppress(npuplan.Error):
        result = analyze(path, "910B2", "950PR_9589")
        assert json.dumps(result.to_json(), allow_nan=False) and str(result)
        assert 0 <= result.modelled_share <= 1


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("kernel_details_cann83_pipe.csv", (596, 222_268, 1650, 40, 20)),
        ("kernel_details_2023_arithmetic.csv", (515, 378_496, 1850, 48, 24)),
        ("op_summary_cann9_blocknum.csv", (20, 259, 1800, 40, None)),
    ],
)
def test_real_profiles(shared, name, facts):
    a = analyze(shared / "samples/profiles" / name)
    assert (a.rows, a.total_us, a.clock_mhz, a.vector_cores, a.cube_cores) == pytest.approx(facts, abs=1)


@needs("arch.2201", "op.FlashAttentionScore", "op.MatMulV3", "op.RmsNorm", "op.SwiGlu", "op.Add", "op.Slice")
def test_most_of_a_training_step_is_planned(shared):
    result = analyze(shared / "samples/profiles/kernel_details_cann83_pipe.csv", "Ascend910B4")
    assert result.modelled_share >= 0.6
    assert {each.reason for each in result.kernels} <= {None, "no plugin"}


def test_only_files_need_the_report_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr("npuplan.plugins.tools.default_registry", partial(Registry, installed=False))
    args = ["analyze", str(save(tmp_path))]
    assert "26 rows" in CliRunner().invoke(main, args).stdout
    assert "plugins/tool/report" in CliRunner().invoke(main, [*args, "--html", str(tmp_path / "page.html")]).stderr
