"""Reading a config. Nothing here is planned."""

import contextlib
import json
import sys
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan.registry import ModelFamily, Registry
from npuplan_model import parts
from npuplan_model.reading import read_checkpoint

pytestmark = pytest.mark.skipif(not npuplan.default_registry().names("family"), reason="needs the model families")
# As transformers counts them in the published weights.
PARAMETERS = {
    "Llama": 8_030_261_248,
    "Mistral": 7_241_732_096,
    "Mixtral": 46_702_792_704,
    "Qwen2": 7_615_616_512,
    "Qwen3": 596_049_920,
    "Qwen3Moe": 30_532_122_624,
    "DeepseekV3": 671_026_419_200,
}


def read(config, quant=None):
    return read_checkpoint(config, quant, npuplan.default_registry())


@pytest.mark.parametrize("family", PARAMETERS)
def test_parameters_equal_the_published_count(config_of, family):
    assert read(config_of(family)).parameters == PARAMETERS[family]


def test_the_padding_of_the_vocabulary_is_no_parameter(config_of):
    assert read(config_of("Mistral", vocab_size=32001)).parameters == PARAMETERS["Mistral"] + 2 * 4096


def test_every_sample_has_its_published_size_or_its_refusal(shared):
    billions = {"deepseek_v31": 671, "qwen3_dense_0_6b": 0.6, "qwen3_dense_8b": 8.2, "qwen3_dense_32b": 32.8}
    billions |= {"qwen3_moe_30b_a3b": 30.5, "qwen3_moe_235b_a22b": 235}
    refusals = {"glm5": "sparse attention", "minimax_m2": "MiniMaxM2.*known ones", "qwen3_vl_tiny": "vision tower"}
    folder = shared / "samples/model-configs"
    for name, size in billions.items():
        assert read(folder / f"{name}.json").parameters == pytest.approx(size * 1e9, rel=0.01)
    for name, cause in refusals.items():
        with pytest.raises(npuplan.UnsupportedError, match=cause):
            read(folder / f"{name}.json")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["GemmaForCausalLM"]}, 'unknown architecture "GemmaForCausalLM".*Qwen3ForCausalLM'),
        ({"architectures": []}, "architectures is empty"),
        ({"architectures": "LlamaForCausalLM"}, "architectures must be a list"),
        ({"vision_config": {"depth": 1}}, "vision tower"),
        ({"is_causal": False}, "is_causal is false"),
        ({"quantization_config": {"quant_method": "fp8", "ignored_layers": ["re:.*self_attn.*"]}}, "unquantised"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["layers.0.mlp.down_proj"]}}, "unquantised"),
        ({"index_topk": 2048}, "sparse attention"),
        ({"layer_types": ["linear_attention"] * 32}, "linear_attention"),
        ({"layer_types": ["full_attention"]}, "layer_types has 1 entries"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"hidden_size": None}, "hidden_size is null"),
        ({"hidden_size": "4096"}, "hidden_size must be a whole number"),
        ({"vocab_size": True}, "vocab_size must be a whole number"),
        ({"num_hidden_layers": 10**6}, "num_hidden_layers must be a whole number from 1 to 1,024"),
        ({"num_key_value_heads": 5}, "does not divide num_attention_heads"),
        ({"num_attention_heads": 24}, "head_dim is missing"),
        ({"tie_word_embeddings": "false"}, "must be true or false"),
        ({"torch_dtype": "int8"}, "torch_dtype must be one of"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, "awq.*--quant"),
        ({"quantization_config": {"quant_method": "fp8", "kv_cache_scheme": {"num_bits": 8}}}, "16-bit KV cache"),
    ],
)
def test_a_refusal_names_its_cause(config_of, changes, cause):
    with pytest.raises(npuplan.Error, match=cause):
        read(config_of("Llama", **changes))


def test_a_config_as_people_save_it_reads_the_same(config_of, tmp_path):
    config = config_of("Llama", head_dim=None, rope_scaling=None, hidden_size=4096.0, dtype="float16")
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    checkpoint = read(tmp_path)
    assert checkpoint.decoder == read(config_of("Llama")).decoder and checkpoint.dtype == "float16"


@pytest.mark.parametrize(("text", "cause"), [("[]", "a JSON object"), ("[" * 9999, "nested"), ("", "not JSON")])
def test_other_files_are_refused(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(npuplan.ConfigError, match=cause):
        read(tmp_path / "config.json")


def test_code_that_a_config_names_is_not_run(config_of, tmp_path):
    (tmp_path / "remote_code.py").write_text("raise SystemExit")
    (tmp_path / "config.json").write_text(json.dumps(config_of("Llama", auto_map={"AutoConfig": "remote_code.A"})))
    assert read(tmp_path).parameters == PARAMETERS["Llama"] and "remote_code" not in sys.modules


def groups(activations):
    group = {"weights": {"num_bits": 8}, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


@pytest.mark.parametrize(
    ("stated", "asked", "quant"),
    [
        ({"quant_method": "fp8"}, None, "w8a8"),
        ({"quant_method": "fp8"}, "none", "none"),
        ({"quant_method": "gptq", "bits": 8}, None, "w8a16"),
        ({"quant_method": "gptq", "bits": 4}, "w8a8", "w8a8"),
        (groups({"num_bits": 8}), None, "w8a8"),
        ({"quant_method": "fp8", "ignore": ["lm_head", "re:.*mlp.gate$", "layers.0.self_attn.q_norm"]}, None, "w8a8"),
        (groups(None), None, "w8a16"),
    ],
)
def test_a_quantised_config_is_resolved_with_a_note(config_of, stated, asked, quant):
    checkpoint = read(config_of("Llama", quantization_config=stated), asked)
    assert checkpoint.quant == quant and quant in checkpoint.notes[0]


def described(folder, config, description, name="config.json"):
    (folder / name).write_text(json.dumps(config))
    (folder / "quant_model_description.json").write_text(json.dumps(description))
    return folder / name


def test_a_modelslim_folder_is_quantised_though_its_config_does_not_say_so(config_of, tmp_path):
    description = {"version": "1.0.0", "lm_head.weight": "FLOAT", "q.weight": "W8A8", "up.weight": "W8A8_DYNAMIC"}
    description["model.layers.32.mlp.down_proj.weight"] = "FLOAT"  # past the last layer
    path = described(tmp_path, config_of("Llama"), description)
    assert [read(path).quant, read(tmp_path).quant, read(path, "none").quant] == ["w8a8", "w8a8", "none"]
    assert read(described(tmp_path, config_of("Qwen3"), description, "another.json")).quant == "none"
    assert read(described(tmp_path, config_of("Llama"), {"q.weight": "FLOAT"})).quant == "none"


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"q.weight": "W8A8", "up.weight": "W4A8_DYNAMIC"}, "w4a8_dynamic"),
        ({"q.weight": "W8A8", "kv_cache_type": "C8"}, "kv_cache_type C8"),
        ({"q.weight": [1]}, "not 8-bit weights"),
        ({"q.weight": "W8A8", "model.layers.31.mlp.down_proj.weight": "FLOAT"}, "down_proj.weight. unquantised"),
        ({}, "not 8-bit weights"),
        ([], "not a JSON object"),
    ],
)
def test_a_description_that_cannot_be_priced_is_refused(config_of, tmp_path, description, cause):
    with pytest.raises(npuplan.Error, match=f"{cause}.*--quant"):
        read(described(tmp_path, config_of("Llama"), description))


def test_only_llama_has_configs_without_kv_heads(config_of):
    def without(family):
        return {key: value for key, value in config_of(family).items() if key != "num_key_value_heads"}

    assert read(without("Llama")).decoder.layers[0].attention.kv_heads == 32
    for family in ("Mistral", "Mixtral", "Qwen2", "Qwen3", "Qwen3Moe"):
        with pytest.raises(npuplan.ConfigError, match="num_key_value_heads is missing"):
            read(without(family))


def test_windows_follow_the_rules_of_each_family(config_of):
    def windows(family, **changes):
        return [layer.attention.window for layer in read(config_of(family, **changes)).decoder.layers]

    assert windows("Mistral") == [4096] * 32
    assert windows("Qwen2") == [None] * 28
    assert windows("Qwen2", use_sliding_window=True, max_window_layers=20) == [None] * 20 + [4096] * 8
    assert windows("Mistral", layer_types=["full_attention", "sliding_attention"] * 16) == [None, 4096] * 16


def test_dense_layers_among_sparse_ones(config_of):
    layers = read(config_of("Qwen3Moe", num_hidden_layers=6, decoder_sparse_step=2, mlp_only_layers=[3])).decoder.layers
    assert [index for index, layer in enumerate(layers) if hasattr(layer.mlp, "experts")] == [1, 5]


def test_rope_scaling_extends_the_context_unless_the_config_has_already(config_of):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert read(config_of("Qwen3", rope_scaling=yarn)).decoder.max_context == 131072
    assert read(config_of("Llama", rope_scaling=yarn | {"rope_type": "llama3"})).decoder.max_context == 32768


def test_a_fault_in_a_family_is_blamed_on_its_plugin():
    class Hooks:
        @npuplan.hookimpl
        def npuplan_register_model_families(self):
            yield ModelFamily("Broken", lambda config: 1 / 0)

    registry = Registry({"family.Broken": Hooks()}, installed=False)
    with pytest.raises(npuplan.PluginError, match="family.Broken.*ZeroDivisionError"):
        read_checkpoint({"architectures": ["Broken"]}, None, registry)


def test_a_block_that_cannot_be_hashed_is_told_how_to_be():
    @dataclass
    class Mlp:
        width: int

    with pytest.raises(TypeError, match=r"Mlp must be hashable.*frozen=True"):
        parts.Layer(Mlp(1), Mlp(2))


def test_an_install_without_families_says_where_they_are(config_of):
    with pytest.raises(npuplan.UnsupportedError, match="no model family is installed.*plugins/family"):
        read_checkpoint(config_of("Llama"), None, Registry(installed=False))


def test_a_name_on_a_hub_is_told_from_a_missing_file():
    registry = Registry(installed=False)
    with pytest.raises(npuplan.ConfigError, match="downloads nothing.*config.json"):
        read_checkpoint("Qwen/Qwen2.5-7B", None, registry)
    with pytest.raises(npuplan.Error, match="No such file"):
        read_checkpoint("models/missing.json", None, registry)


OPTIONAL_KEYS = """architectures head_dim dtype rope_scaling rope_parameters layer_types use_sliding_window quantize
quantization_config mlp_only_layers decoder_sparse_step moe_layer_freq scoring_func max_window_layers""".split()  # noqa: SIM905
INNER_KEYS = st.sampled_from(["factor", "type", "quant_method", "bits", "config_groups", "weights", "num_bits"])
WORDS = st.sampled_from(["yarn", "gptq", "compressed-tensors", "sliding_attention"])
LEAVES = st.none() | st.booleans() | st.integers() | st.integers(0, 9) | st.floats() | st.text(max_size=3) | WORDS
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(INNER_KEYS, inner), max_leaves=5
)


@settings(max_examples=100)
@given(st.sampled_from(list(PARAMETERS)), st.data())
def test_any_config_is_read_or_refused(config_of, family, data):
    config = config_of(family)
    config |= data.draw(st.dictionaries(st.sampled_from([*config, *OPTIONAL_KEYS]), VALUES, min_size=1, max_size=2))
    with contextlib.suppress(npuplan.ConfigError, npuplan.UnsupportedError):
        assert read(config).parameters > 0
