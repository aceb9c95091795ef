import contextlib
import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan.configs
from npuplan.cli.options import pairs
from npuplan.configs import MAX_BYTES, freeze, load_json, pairs_text, thaw
from npuplan.errors import ConfigError, Error
from npuplan.quick_check import quick_check

SCHEMAS = Path(npuplan.configs.__file__).parent / "schemas"


@pytest.mark.parametrize("path", sorted(SCHEMAS.glob("*.json")), ids=lambda path: path.name)
def test_shipped_schemas_are_json_schema(path):
    jsonschema.Draft202012Validator.check_schema(json.loads(path.read_text(encoding="utf-8")))


def test_a_file_with_bom_and_crlf_loads_read_only(tmp_path):
    path = tmp_path / "c.json"
    path.write_bytes(b'\xef\xbb\xbf{"format_version": 1,\r\n"soc_versions": ["A"], "chip_param_overrides": {"x": 2}}')
    config = load_json(path, "perf-config")
    assert thaw(config) == {"format_version": 1, "soc_versions": ["A"], "chip_param_overrides": {"x": 2}}
    assert config["soc_versions"] == ("A",)
    with pytest.raises(TypeError):
        config["chip_param_overrides"]["x"] = 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not JSON"),
        ('{"format_version": 1,}', "line 1 column"),
        ("[]", "expected a JSON object"),
        ("{}", r"\$.format_version: missing"),
        ('{"format_version": 2}', "2 is unknown"),
        ('{"format_version": true}', "True is unknown"),
        ('{"format_version": 1, "npu_arch": "a", "npu_arch": "b"}', "'npu_arch' appears twice"),
        ('{"format_version": 1, "chip_param_overrides": {"x": NaN}}', r"\$.chip_param_overrides.x: not a finite"),
        ('{"format_version": 1, "chip_param_overrides": {"x": 1e999}}', "not a finite"),
        ('{"format_version": 1, "npu_arch": 7}', r"\$.npu_arch: .*in quotes"),
        ('{"format_version": 1, "soc_version": []}', "nearest: soc_versions"),
        ('{"format_version": 1, "soc_versions": ["A", 3]}', r"\$.soc_versions\[1\]"),
        pytest.param("[" * 40 + "]" * 40, "nested more than", id="deep"),
        pytest.param("[" * 200_000, "nested more than", id="very deep"),
        pytest.param(" " * (MAX_BYTES + 1), "larger than the limit", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_cause(tmp_path, text, message):
    path = tmp_path / "c.json"
    path.write_text(text)
    with pytest.raises(Error, match=message) as refusal:
        load_json(path, "perf-config")
    assert str(path) in str(refusal.value)


@pytest.mark.parametrize("value", [{1: 2}, {"x": object()}, {"x": {3}}, {"x": 10**400}])
def test_a_mapping_must_hold_only_json(value):
    with pytest.raises(ConfigError, match="chip_param_overrides"):
        load_json({"format_version": 1, "chip_param_overrides": value}, "perf-config")


WORDS = st.sampled_from(["a", "b", "", "model_params", "latency", "cost"])
LEAVES = st.none() | st.booleans() | st.sampled_from([-1, 0, 1, 1.0, 0.5, 1e39]) | WORDS
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3))
COUNTS = st.integers(0, 2)
TYPE_NAMES = st.sampled_from(["object", "array", "string", "boolean", "integer", "number", "null"])
SIMPLE_RULES = {
    "type": TYPE_NAMES | st.lists(TYPE_NAMES, min_size=1, unique=True),
    "enum": st.lists(VALUES, min_size=1, max_size=3),
    "const": VALUES,
    "required": st.lists(WORDS, max_size=2, unique=True),
    "uniqueItems": st.booleans(),
    "pattern": st.just("^a"),
    **dict.fromkeys(["minProperties", "minItems", "maxItems", "minLength", "maxLength"], COUNTS),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum"], COUNTS),
}


def schemas_of(rules):
    return st.lists(st.one_of([st.tuples(st.just(word), rule) for word, rule in rules.items()]), max_size=2).map(dict)


RULES = st.recursive(
    schemas_of(SIMPLE_RULES),
    lambda inner: schemas_of(
        {
            "properties": st.dictionaries(WORDS, inner, max_size=2),
            **dict.fromkeys(["additionalProperties", "items", "propertyNames", "not"], inner | st.booleans()),
            **dict.fromkeys(["anyOf", "allOf", "oneOf"], st.lists(inner, min_size=1, max_size=2)),
        }
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.lists(VALUES, min_size=4, max_size=4), RULES)
def test_the_quick_check_accepts_nothing_that_jsonschema_refuses(values, schema):
    for value in values:
        assert not quick_check(schema)(freeze(value)) or jsonschema.Draft202012Validator(schema).is_valid(value)


@given(st.sampled_from(sorted(json.loads((SCHEMAS / "perf-config.json").read_text())["properties"])), VALUES)
def test_any_value_under_any_key_is_judged_as_jsonschema_judges_it(key, value):
    config, accepted = {"format_version": 1, key: value}, False
    with contextlib.suppress(ConfigError):
        accepted = thaw(load_json(config, "perf-config")) == config
    assert accepted == jsonschema.Draft202012Validator(npuplan.configs._schema("perf-config")).is_valid(config)


def test_pairs_are_printed_as_they_are_typed():
    values = {"layout": "SBH", "causal": True, "perm": [1, 0], "scale": None, "epsilon": 1e-6}
    assert pairs(pairs_text(freeze(values)).split()) == values
