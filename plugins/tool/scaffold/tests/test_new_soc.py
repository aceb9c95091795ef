import contextlib
import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan.cli import main
from npuplan.registry import default_registry
from npuplan_scaffold import new_arch, new_soc

ABS = {"Abs": {"model_params": {"float16tofloat16": {"k": 0.01, "b": 22.0}}}}


def described(project):
    [text] = [text for name, text in project.files.items() if name.endswith("socs.json")]
    [figures] = json.loads(text)["socs"].values()
    return figures


def test_a_platform_file_becomes_a_target(save, ini_text, registry_with):
    registry = registry_with(new_soc("Mine", ini=save(ini_text), bandwidth_gbps=700))
    soc = npuplan.resolve_target("mine", registry=registry).soc
    assert (soc.npu_arch, soc.cube_cores, soc.vector_cores, soc.clock_mhz) == ("2201", 12, 24, 1400)
    assert soc.memories == {"UB": 131072, "L1": 524288, "L0A": 65536, "L2": 67108864}
    assert soc.cube_shapes == {"default": (16, 16, 8), "int8": (16, 32, 16)}
    assert (soc.bandwidth_gbps, soc.sparsity, soc.opdef_soc) == (700, True, "ascend910b")
    assert (soc.provenance["clock_mhz"], soc.provenance["bandwidth_gbps"]) == ("published", "assumed")


@pytest.mark.parametrize(("slip", "unit"), [({"ub_size": 192}, "in bytes"), ({"bandwidth_gbps": 1.6}, "in GB/s")])
def test_a_figure_in_the_wrong_unit_is_refused(save, ini_text, slip, unit):
    with pytest.raises(npuplan.InputError, match=unit):
        new_soc("Mine", ini=save(ini_text), **slip)


def test_check_takes_a_plugins_folder(save, ini_text, tmp_path):
    new_soc("Mine", ini=save(ini_text)).write(tmp_path / "mine")
    results = json.loads(CliRunner().invoke(main, ["check", str(tmp_path / "mine"), "--json"]).stdout)
    assert [result["kind"] for result in results] == ["perf-config", "socs"]


VARIANTS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "upper case": str.upper,
    "lower case": str.lower,
    "a title": lambda text: "Platform = our lab's chip\nexported today\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "indented and spaced": lambda text: text.replace("=", " = ").replace("\n", " \n\t"),
    "comments": lambda text: text.replace("1400", "1400  # MHz").replace("=12", "=12 ; cubes\n;ai_core_cnt=99"),
    "a spreadsheet's commas": lambda text: "\n".join(f'"{s}",,' if "," in s else f"{s},," for s in text.split("\n")),
    "a spreadsheet's semicolons": lambda text: text.replace(",", ";").replace("1400", "1400,0").replace("\n", ";;\n"),
    "pasted twice": lambda text: text * 2,
    "no NpuArch": lambda text: text.replace("NpuArch=2201", ""),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_everyday_variants_give_the_same_plugin(save, ini_text, variant):
    clean = new_soc("Mine", ini=save(ini_text))
    assert new_soc("Mine", ini=save(VARIANTS[variant](ini_text))) == clean


@pytest.mark.parametrize(
    ("old", "new_text", "message"),
    [
        ("ub_size=131072", "ub_size=", "ub_size is missing or blank"),
        ("ub_size=131072", "ub_size=128KB", "line 21.*no unit"),
        ("ub_size=131072", "ub_size=1310", "multiple of 32"),
        ("cube_freq=1400", "cube_freq=1.400", "no unit or separator"),
        ("cube_freq=1400", "cube_freq=1400\ncube_freq=1500", "lines 15 and 16"),
        ("Default=16,16,8", "Default=16,16", "m,k,n"),
        ("vector_core_cnt=24", "vector_core_cnt=0", "needs vector cores"),
        ("2201", "3004", "3004.*no plugin"),
        ("[AICoreSpec]", "", "not a whole platform file"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(new, save, ini_text, tmp_path, old, new_text, message):
    result = new("soc", "Mine", "--from-ini", save(ini_text.replace(old, new_text)), "-o", tmp_path / "out")
    assert result.exit_code == 2
    assert re.search(message, result.stderr)
    assert not (tmp_path / "out").exists()


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_is_read_or_refused(save, ini_text, data):
    lines = ini_text.split("\n")
    junk = st.text(max_size=8) | st.integers().map(str) | st.sampled_from(["", "0", "-1", "1e9", "9" * 5000, "٣", "²"])
    for i in data.draw(st.lists(st.integers(0, len(lines) - 1), max_size=4)):
        lines[i] = data.draw(st.sampled_from([lines[i].partition("=")[0] + "=", "", "["])) + data.draw(junk)
    with contextlib.suppress(npuplan.Error):
        figures = described(new_soc("Mine", ini=save("\n".join(lines))))
        assert figures["vector_cores"] > 0
        assert figures["memories"]["UB"] > 0
    with contextlib.suppress(npuplan.Error):
        new_arch("7777", ini=save("\n".join(lines).replace("2201", "7777")))


def test_every_vendor_file_is_read_or_needs_a_new_architecture(shared, registry_with):
    known = {soc.name: soc for soc in default_registry().socs()}
    for path in (shared / "samples/platform-ini").glob("*.ini"):
        if soc := known.get(path.stem):
            figures = described(new_soc("Mine", ini=path))
            # The registry's GM is npu-smi's where a file is blank or wrong, so GM is checked against the file.
            stated = re.search(r"^memory_size=(\d+)", path.read_text(), re.MULTILINE)
            on_chip = {name: size for name, size in soc.memories.items() if name != "GM"}
            assert figures["memories"] == on_chip | ({"GM": int(stated[1])} if stated else {}), path.stem
            for figure in ("vector_cores", "cube_cores", "bandwidth_gbps", "sparsity", "opdef_soc"):
                assert figures.get(figure) == getattr(soc, figure), (path.stem, figure)
            assert figures.get("extra_vector_cores", 0) == soc.extra_vector_cores
            assert figures.get("clock_mhz") == soc.clock_mhz or soc.provenance["clock_mhz"] == "measured"
        else:
            with pytest.raises(npuplan.TargetError, match="no plugin") as refusal:
                new_soc("Mine", ini=path)
            project = new_arch(re.search(r"NpuArch '(\d+)'", str(refusal.value))[1], ini=path)
            target = npuplan.resolve_target(path.stem, registry=registry_with(project))
            assert npuplan.plan("Add", ["float16:4096"] * 2, target=target).calibration == "none"


def test_a_config_keeps_its_effect_under_the_new_name(registry_with):
    config = {"format_version": 1, "npu_arch": "3510", "soc_versions": ["Ascend950PR_9579"], "api_param_overrides": ABS}
    fitted = npuplan.resolve_target("Ascend950PR_9579", config=config)
    target = npuplan.resolve_target("Mine", registry=registry_with(new_soc("Mine", config=config)))
    for table in ("api", "chip", "stock", "instructions"):
        assert getattr(target.params, table) == getattr(fitted.params, table)
    assert target.soc.vector_cores == 56
    assert target.calibration != "measured"


def test_a_known_soc_is_only_bound(registry_with):
    project = new_soc("910b3", config={"format_version": 1, "api_param_overrides": ABS})
    target = npuplan.resolve_target("Ascend910B3", registry=registry_with(project))
    assert target.params.api["Abs"]["model_params"]["float16tofloat16"]["b"] == 22
    assert not any(name.endswith("socs.json") for name in project.files)


def test_a_config_alone_binds_a_name_that_callers_describe(registry_with):
    config = {"format_version": 1, "npu_arch": "5102", "soc_versions": ["Mine"], "api_param_overrides": ABS}
    registry = registry_with(new_soc("Mine", config=config))
    target = npuplan.resolve_target("Mine", cores=8, ub_size=65536, registry=registry)
    assert ("Abs", "float16tofloat16") in target.params.overridden


def test_a_name_alone_gives_a_placeholder_that_says_so():
    project = new_soc("Mine", clock_mhz=1000)
    assert "placeholder" in project.notes[0]
    assert described(project)["clock_mhz"] == 1000


def test_a_file_of_no_known_product_needs_an_architecture(save, ini_text):
    path = save(ini_text.replace("NpuArch=2201", "").replace("Ascend910B", "Acme"))
    with pytest.raises(npuplan.InputError, match="NpuArch is unknown"):
        new_soc("Mine", ini=path)
    assert new_soc("Mine", ini=path, arch="3510").entry_point == "soc.3510.mine"


def test_stated_figures_win(registry_with):
    project = new_soc("Mine", like="950PR_9589", cores=8, ub_size=65536, clock_mhz=1000)
    soc = npuplan.resolve_target("Mine", registry=registry_with(project)).soc
    assert (soc.vector_cores, soc.cube_cores, soc.clock_mhz, soc.bandwidth_gbps) == (8, 4, 1000, 1600)
    assert (soc.memories["UB"], soc.memories["L1"], soc.products, soc.production) == (65536, 524288, (), False)
    assert set(soc.provenance.values()) == {"assumed"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("soc Mine --arch 5102", "needs vector cores and a UB"),
        ("soc Mine --like 910B2 --clock 1.8", "in MHz"),
        ("soc Mine --like 910B2 --bandwidth nan", "finite"),
        ("soc Ascend910B2 --clock 1000", "already described"),
        ("soc Ascend950PR --like 950PR_9589", "product"),
        ("soc ../up --like 910B2", "cannot name a SoC"),
        ('soc a"b --like 910B2', "cannot name a SoC"),
        ("soc Ascend --like 910B2", "cannot name a SoC"),
        ("arch 2201", "already has a plugin"),
        ("arch mine", "four digits"),
        ("arch 7777 --like 5102", "no SoC to copy"),
        ("op add", "already installed"),
        ("op 1st", "cannot name an operator"),
    ],
)
def test_refusals(new, tmp_path, arguments, message):
    result = new(*arguments.split(), "-o", tmp_path / "out")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_inputs_must_agree_on_the_architecture(save, ini_text):
    with pytest.raises(npuplan.InputError, match="--config has 3510, --from-ini has 2201"):
        new_soc("Mine", ini=save(ini_text), config={"format_version": 1, "npu_arch": "3510"})


def test_a_wrong_config_is_refused_by_its_own_name(save):
    config = save({"format_version": 1, "chip_param_overrides": {"warp_drive": 1}}, "fit.json")
    with pytest.raises(npuplan.ConfigError, match=r"fit\.json.*warp_drive"):
        new_soc("Mine", like="910B2", config=config)


def test_nothing_is_overwritten(new, save, tmp_path):
    readme = save("mine", "README.md")
    assert new("soc", "Mine", "--like", "910B2", "-o", tmp_path).exit_code == 2
    assert (list(tmp_path.iterdir()), readme.read_text()) == ([readme], "mine")


@pytest.mark.parametrize("like", ["2201", "3510"])
def test_a_new_architecture_starts_as_a_copy(registry_with, like):
    registry = registry_with(new_arch("DAV_7777", like=like))
    arch, model = registry.arch("7777"), registry.arch(like)
    assert (arch.facts, arch.baseline, arch.requires_soc) == (model.facts, model.baseline, model.requires_soc)
    assert npuplan.resolve_target("Example7777", registry=registry).calibration == "none"
