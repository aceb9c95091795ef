"""Whole predictions, from Python and from the command line."""

import csv
import io
import json
from itertools import pairwise

import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main
from npuplan_model import predict

pytestmark = pytest.mark.skipif(not npuplan.default_registry().names("family"), reason="needs the model families")
SOC = "Ascend910_9382"
BYTES_PER_US = 1600e3
FLOPS_PER_US = 24 * 2 * 16**3 * 1800  # cube cores x operations a cycle x MHz


@pytest.fixture
def run(config_of, tmp_path):
    def invoke(*arguments, name="config.json"):
        (tmp_path / name).write_text(json.dumps(config_of("Llama")))
        return CliRunner().invoke(main, ["model", str(tmp_path / name), *arguments])

    return invoke


def test_no_dense_step_beats_the_chip_and_times_grow(config_of):
    sizes = [1, 16, 256], [64, 2048, 20000]
    prediction = predict(config_of("Llama"), SOC, *sizes)
    table = 128256 * 4096
    for each in prediction.results:
        read_bytes = each.memory.weights - 2 * table + each.batch * each.context * 32 * 2 * 8 * 128 * 2
        assert each.decode.time_us > read_bytes / BYTES_PER_US
        per_token = 2 * (prediction.parameters - 2 * table) + 32 * 2 * 4096 * each.context
        assert each.prefill.time_us > each.batch * each.context * per_token / FLOPS_PER_US
    grid = {(each.batch, each.context): each for each in prediction.results}
    lines = [[grid[batch, context] for batch in sizes[0]] for context in sizes[1]]
    for line in (*lines, *zip(*lines, strict=True)):
        for smaller, larger in pairwise(line):
            assert smaller.decode.time_us < larger.decode.time_us and smaller.prefill.time_us < larger.prefill.time_us


def test_only_the_experts_that_tokens_reach_are_read(config_of):
    one, many = predict(config_of("Qwen3Moe"), SOC, [1, 256], 128).results
    expert_bytes = 48 * 3 * 2048 * 768 * 2
    assert 8 * expert_bytes / BYTES_PER_US < one.decode.time_us < 64 * expert_bytes / BYTES_PER_US
    assert many.decode.time_us > 128 * expert_bytes / BYTES_PER_US


def test_experts_too_wide_for_the_fused_kernel_take_separate_ones(config_of):
    for tp, is_fused in ((1, False), (4, True)):
        [result] = predict(config_of("Mixtral"), SOC, 1, 16, tp=tp, quant="w8a8").results
        assert any(kernel.op == "GroupedMatmulSwigluQuant" for kernel in result.decode.kernels) == is_fused


@pytest.mark.parametrize(("family", "asked"), [("Llama", {}), ("DeepseekV3", {"tp": 8, "ep": 16, "quant": "w8a8"})])
def test_each_remedy_fits_and_one_more_sequence_does_not(config_of, family, asked):
    asked = {"batch": 160, "context": 4096, **asked}
    [result] = predict(config_of(family), SOC, **asked).results
    assert not result.fits and result.memory.excess == result.memory.used - result.memory.capacity
    assert {"batch", "context"} < {name for change in result.would_fit for name in change}
    for change in result.would_fit:
        assert predict(config_of(family), SOC, **asked | change).results[0].fits
    one_more = {"batch": result.would_fit[0]["batch"] + 1}
    assert not predict(config_of(family), SOC, **asked | one_more).results[0].fits


@pytest.mark.parametrize(
    ("family", "asked", "cause"),
    [
        ("Llama", {"tp": 3}, "--tp 3 does not divide num_attention_heads"),
        ("Qwen2", {"tp": 7}, "--tp 7 must divide num_key_value_heads"),
        ("Llama", {"ep": 2}, "has none"),
        ("Mixtral", {"ep": 16}, "--ep 16 does not divide the number of experts"),
        ("Mixtral", {"tp": 4, "ep": 2}, "not a multiple of --tp"),
        ("Llama", {"context": 32769}, "limit of 32,768"),
        ("Llama", {"batch": [1, 0]}, "--batch must be a whole number"),
        ("Llama", {"batch": range(1, 10**12)}, "limit"),
        ("Llama", {"quant": "mxfp8"}, "needs float8_e4m3fn"),
        ("Llama", {"device_memory": 65536}, "--device-memory, in GiB, must be"),
        ("Llama", {"device_memory": {"310P3": 48}}, "Ascend310P3, which is not in --soc"),
        ("Llama", {"gpu_memory_utilization": 90}, "up to 1, not 90"),
        ("Llama", {"gpu_memory_utilization": float("nan")}, "up to 1, not nan"),
        ("Llama", {"quant": "int4"}, "unknown quantisation"),
    ],
)
def test_a_request_that_cannot_be_served_is_refused(config_of, family, asked, cause):
    with pytest.raises(npuplan.Error, match=cause):
        predict(config_of(family), SOC, **{"batch": 1, "context": 16, **asked})


def test_a_model_that_needs_more_devices_and_fewer_sequences_is_told_both(config_of):
    config, asked = config_of("Llama", num_hidden_layers=160), {"batch": 1000, "context": 4096}
    [change] = predict(config, SOC, **asked).results[0].would_fit
    assert change.keys() == {"tp", "batch"} and change["tp"] == 2
    assert predict(config, SOC, **asked | change).results[0].fits


@pytest.mark.parametrize(
    ("family", "sizes", "asked", "change"),
    [
        ("Mixtral", {"num_hidden_layers": 260}, {"ep": 4}, {"tp": 16, "ep": 1}),
        ("DeepseekV3", {"n_routed_experts": 384}, {"tp": 8, "ep": 16, "quant": "w8a8"}, {"ep": 24}),
    ],
)
def test_a_remedy_may_give_up_ep_or_take_three_servers(config_of, family, sizes, asked, change):
    [result] = predict(config_of(family, **sizes), SOC, 1, 16, **asked).results
    assert change in result.would_fit


def test_a_model_has_only_a_part_of_what_the_driver_leaves(config_of):
    for gib, logged_gib in ((None, 60.96), (32, 29.49)):
        [result] = predict(config_of("Llama"), SOC, 1, 16, device_memory=gib, gpu_memory_utilization=0.8).results
        assert result.memory.capacity == (gib or 64) * 2**30
        assert (result.memory.capacity - result.memory.reserved) / 2**30 == pytest.approx(0.8 * logged_gib, abs=0.05)


def test_the_memory_can_be_stated_for_one_soc(run):
    def verdicts(*options):
        done = run("--soc", f"{SOC},910_9382vir12", "--batch", "1", "--context", "16", "--json", *options)
        return [each["fits"] for each in json.loads(done.stdout)["results"]]

    assert verdicts() == [True, None]
    assert verdicts("--device-memory", "910_9382vir12=16GB") == [True, False]
    assert verdicts("--device-memory", "32", "--gpu-memory-utilization", "0.5") == [False, False]


@pytest.mark.parametrize("size", ["lots", "32,64", "32,910B2=64", "910B2=1,910B2=2", "-1", "910B2="])
def test_a_size_that_is_unclear_is_refused(run, size):
    done = run("--soc", "910B2", "--batch", "1", "--context", "16", "--device-memory", size)
    assert done.exit_code == 2 and "--device-memory" in done.output


def test_a_perf_config_changes_the_times(run, tmp_path):
    slow = tmp_path / "slow.json"
    slow.write_text(json.dumps({"format_version": 1, "chip_param_overrides": {"launch_cycles": 900_000}}))
    asked = ["--soc", SOC, "--batch", "1", "--context", "16", "--json"]
    usual, slowed = (json.loads(run(*asked, *more).stdout)["results"][0] for more in ([], ["--config", str(slow)]))
    assert slowed["decode"]["time_us"] > 5 * usual["decode"]["time_us"]
    assert run(*asked, "--config", str(slow), "--csv", str(slow)).exit_code == 2 and json.loads(slow.read_text())


def test_two_spellings_of_a_soc_are_one_scenario(config_of):
    assert len(predict(config_of("Llama"), [SOC, "910_9382"], [1, 1], 16).results) == 1


def test_the_json_adds_up_and_a_refused_soc_loses_no_answer(run):
    done = run("--soc", f"310P3,{SOC}", "--batch", "16", "--context", "2K", "--tp", "2", "--json")
    answer = json.loads(done.stdout)
    [result], [refused] = answer["results"], answer["refused"]
    assert done.exit_code == 0 and refused["soc"] == "Ascend310P3"
    assert (result["soc"], result["batch"], result["context"], result["fits"]) == (SOC, 16, 2048, True)
    assert result["memory"]["weights"] + result["memory"]["kv_cache"] < result["memory"]["used"] < 2**36
    for phase in (result["prefill"], result["decode"]):
        assert phase["communication_us"] > 0 and phase["band_us"][0] < phase["time_us"] < phase["band_us"][1]
        assert phase["time_us"] == pytest.approx(phase["compute_us"] + phase["communication_us"])
        assert phase["time_us"] == pytest.approx(sum(kernel["time_us"] for kernel in phase["kernels"]))


def test_the_text_says_what_would_fit_and_what_is_left_out(run):
    text = run("--soc", SOC, "--batch", "256", "--context", "2048").stdout
    assert "It does not fit, by" in text and "--tp 2" in text and "Host time" in text and "attention" in text


def test_a_thousands_separator_is_not_taken_for_a_list(run):
    done = run("--soc", SOC, "--batch", "1", "--context", "2,048")
    assert done.exit_code == 2 and "'048' is not a count" in done.output


def test_the_files_keep_text_as_text(run, tmp_path):
    page = tmp_path / "page.html"
    outputs = ["--html", str(page), "--csv", "-"]
    done = run("--soc", f"{SOC},310P3", "--batch", "1,16", "--context", "2048", *outputs, name="a&b;=1.json")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [bool(row["decode_us"]) for row in rows] == [not row["error"] for row in rows] == [True, True, False, False]
    assert rows[0]["config"].endswith(";'=1.json")
    assert "a&amp;b" in page.read_text("utf-8") and "<svg" in page.read_text("utf-8")


def test_the_config_is_never_overwritten(run, tmp_path):
    done = run("--soc", SOC, "--batch", "1", "--context", "1", "--csv", str(tmp_path / "config.json"))
    assert done.exit_code == 2 and json.loads((tmp_path / "config.json").read_text())


def test_vllms_name_for_tp_works_and_a_refusal_names_its_soc_once(run):
    done = run("--soc", "910B2", "--batch", "1", "--context", "16", "--tensor-parallel-size", "2", "--json")
    assert json.loads(done.stdout)["tp"] == 2
    done = run("--soc", "910B2vir12", "--batch", "1", "--context", "16", "--tp", "2")
    assert done.exit_code == 2 and done.output.startswith("npuplan: Ascend910B2vir12 is a virtual NPU")
