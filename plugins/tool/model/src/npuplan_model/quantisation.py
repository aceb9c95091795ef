"""Which of the quantisations that npuplan prices a checkpoint has."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from npuplan import ConfigError, InputError, UnsupportedError
from npuplan.errors import unknown
from npuplan.files import read_text
from npuplan_model.config import ModelConfig, shown
from npuplan_model.deployment import MXFP8, NO_QUANT, QUANTS, W8A8, W8A16
from npuplan_model.parts.decoder import layer_count

# ModelSlim writes this beside an unchanged config.json. vLLM-Ascend looks for it first, in quantization/utils.py.
DESCRIPTION_FILE = "quant_model_description.json"
_MAX_DESCRIPTION_CHARACTERS = 64 << 20  # our own limit; it has a line for each tensor of each expert
_UNQUANTISED_SCHEME = "float"
_KV_CACHE_KEYS = ("fa_quant_type", "kv_cache_type")  # of a description, if the KV cache is quantised

# By a config's method or a description's scheme, in lower case: the quantisation that has the same widths.
# vLLM-Ascend does not load plain fp8, so such a checkpoint is converted to int8 first.
_SAME_WIDTHS = {
    **dict.fromkeys(("w8a8", "w8a8_dynamic", "w8a8_mix", "w8a8s", "w8a8fp8_dynamic", "fp8", "fbgemm_fp8"), W8A8),
    **dict.fromkeys(("mxfp8", "w8a8_mxfp8"), MXFP8),
    "w8a16": W8A16,
}
_BY_BITS = {(8, 8): W8A8, (8, 16): W8A16}  # of the weights, and of the activations
_UNQUANTISED_BITS = 16

_EXCLUSION_KEYS = ("ignore", "ignored_layers", "modules_to_not_convert")
# Layers that npuplan quantises, or whole blocks of them. Norms, routers, kv_b_proj and the head do not match.
_QUANTISED_LAYERS = re.compile(
    r"(q|k|v|o|qkv|q_a|q_b|kv_a|gate|up|down)_proj|(self_attn|mlp|experts|layers\W+\d+)\W*$", re.ASCII
)
_LAYER_INDEX = re.compile(r"layers\.([0-9]{1,9})\b")
_OVERRIDE = f"to price other weights, give --quant {'|'.join(QUANTS)}"


def read_quant(config: ModelConfig, asked: str | None) -> str:
    """`asked`, or else the checkpoint's own."""
    if asked is not None and asked not in QUANTS:
        raise InputError(unknown("quantisation", asked, QUANTS))
    description = config.beside(DESCRIPTION_FILE)
    key = next((key for key in ("quantization_config", "quantize") if config.is_set(key)), None)
    source = DESCRIPTION_FILE if description else key
    if source is None:
        return asked or NO_QUANT
    if asked:
        config.notes.append(f"The model's {source} is replaced by the quantisation that you chose, {asked}.")
        return asked
    method, quant = _described(config, description) if description else _configured(config, source)
    if quant is None:
        raise UnsupportedError(
            f"{config.origin}: its {source} ({shown(method or 'no method named')}) is not 8-bit weights "
            f"with a 16-bit KV cache, which is all that npuplan models; {_OVERRIDE}"
        )
    config.notes.append(f"The model's {source} is {shown(method)}, which is priced as {quant}; --quant changes that.")
    return quant


def _only(quants: set[str | None]) -> str | None:
    return quants.pop() if len(quants) == 1 else None


def _described(config: ModelConfig, path: Path) -> tuple[str, str | None]:
    """The schemes of a description, and the quantisation that they are priced as."""
    text = read_text(path, _MAX_DESCRIPTION_CHARACTERS)
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        entries = None
    if not isinstance(entries, Mapping):
        raise ConfigError(f"{path} is not a JSON object; {_OVERRIDE}")
    weights = {name: str(scheme).lower() for name, scheme in entries.items() if name.endswith(".weight")}
    schemes = set(weights.values())
    schemes |= {f"{key} {entries[key]}" for key in _KV_CACHE_KEYS if entries.get(key)}
    quantised = schemes - {_UNQUANTISED_SCHEME}
    if schemes and not quantised:
        return _UNQUANTISED_SCHEME, NO_QUANT
    quant = _only({_SAME_WIDTHS.get(scheme) for scheme in quantised})
    if quant:
        _refuse_exclusions(config, path.name, (name for name in weights if weights[name] == _UNQUANTISED_SCHEME))
    return ", ".join(sorted(quantised)), quant


def _configured(config: ModelConfig, key: str) -> tuple[str, str | None]:
    """The method under a config's `key`, and the quantisation that it is priced as."""
    section = config.section("quantization_config")
    method = (config.text(key) if key == "quantize" else section.text("quant_method", "")).lower()
    quant = None if section.is_set("kv_cache_scheme") else _nearest_quant(method, section)
    if quant:
        _refuse_exclusions(config, key, (name for each in _EXCLUSION_KEYS for name in section.texts(each, ())))
    return method, quant


def _nearest_quant(method: str, section: ModelConfig) -> str | None:
    if method in ("gptq", "awq"):
        return _BY_BITS.get((section.size("bits", least=0, default=0), _UNQUANTISED_BITS))
    if method == "compressed-tensors":
        groups = section.section("config_groups")
        return _only({_quant_of_group(groups.section(name)) for name in groups.names()})
    return _SAME_WIDTHS.get(method)


def _quant_of_group(group: ModelConfig) -> str | None:
    weight_bits = group.section("weights").size("num_bits", _UNQUANTISED_BITS)
    activation_bits = group.section("input_activations").size("num_bits", _UNQUANTISED_BITS)
    return _BY_BITS.get((weight_bits, activation_bits))


def _refuse_exclusions(config: ModelConfig, source: str, unquantised: Iterable[str]) -> None:
    """Pricing these layers as quantised would make the model smaller and faster than it is."""
    for name in filter(_QUANTISED_LAYERS.search, unquantised):
        index = _LAYER_INDEX.search(name)
        if index and int(index[1]) >= layer_count(config):
            continue  # a layer for multi-token prediction, which is left out
        raise UnsupportedError(
            f"{config.origin}: its {source} leaves {shown(name)} unquantised, and npuplan quantises every "
            "projection or none; give --quant to price either"
        )
