import contextlib
import copy
import json
import keyword

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan_conformance.checks import check_operator
from npuplan_scaffold import new_op
from npuplan_scaffold.prototype import Attribute, Parameter, Prototype, read_prototype


def tensor(name, types=("fp16", "float"), param_type="required"):
    return {"name": name, "param_type": param_type, "format": ["ND"], "type": list(types)}


SCALE = {
    "op": "Scale",
    "input_desc": [tensor("x"), tensor("lambda"), tensor("bias", param_type="optional")],
    "output_desc": [tensor("y", ["float", "float"])],
    "attr": [
        {"name": "alpha", "param_type": "optional", "type": "float", "default_value": "0.5"},
        {"name": "axes", "param_type": "required", "type": "list_int"},
        {"name": "from", "param_type": "optional", "type": "string", "default_value": '"""$x {0}'},
        {"name": "sizes", "param_type": "optional", "type": "list_float"},
    ],
}


def trace_example(registry, name):
    operator = registry.operator(name)
    [example] = operator.spec["examples"]
    operator, tensors = operator.called_with(example["inputs"])
    return operator.graph(tensors, operator.attributes(example.get("attrs", {})))


def test_the_signature_carries_over(save, registry_with):
    project = new_op("Scale", prototype=save([SCALE]))
    target = npuplan.resolve_target("910B2", registry=registry_with(project))
    plan = npuplan.plan("Scale", ["float16:64x100", "float16:100"], attrs={"axes": [0]}, target=target)
    assert [*map(str, plan.outputs)] == ["float32:64x100"]
    assert plan.attrs == {"alpha": 0.5, "axes": (0,), "from": '"""$x {0}'}
    assert any("sizes is left out" in note for note in project.notes)
    with pytest.raises(npuplan.InputError, match="does not take"):
        npuplan.plan("Scale", ["float16:8", "float32:8"], attrs={"axes": [0]}, target=target)


def test_an_output_named_as_an_input_updates_it_and_an_optional_input_may_come_first(save, registry_with):
    inputs = [tensor("var"), tensor("decay", param_type="optional"), tensor("grad")]
    project = new_op("Step", prototype=save([{"op": "Step", "input_desc": inputs, "output_desc": [tensor("var")]}]))
    registry = registry_with(project)
    spec = registry.operator("Step").spec
    assert [dict(each) for each in spec["outputs"]] == [{"name": "var", "updates": "var"}]
    [example] = spec["examples"]
    assert example["inputs"][1] == "-"
    check_operator(registry.operator("Step"), "910B2", "2201")


def test_a_mindspore_type_gives_the_dtype_and_the_format(save):
    types = ["I8_NCHW", "U16_Default", "F16_5HD", "F32_FracNZ", "BOOL_None", "F64_C1HWNCoC0", "F16_FracZNLSTM"]
    [x] = read_prototype(save([{"op": "Pick", "input_desc": [{"name": "x", "type": types}]}]), "Pick").inputs
    assert x.dtypes == ("int8", "uint16", "float16", "float32", "bool", "float64", "float16")
    assert x.formats == ("NCHW", "ND", "NC1HWC0", "FRACTAL_NZ", "ND", "C1HWNCOC0", "FRACTAL_ZN_LSTM")
    with pytest.raises(npuplan.ConfigError, match="leaves the dtype open"):
        read_prototype(save([{"op": "Pick", "input_desc": [{"name": "x", "type": "None_None"}]}]), "Pick")


def test_spellings_and_repetition(save):
    document = {
        "OP": "Pick",
        "Input_Desc": [{"Name": "i", "Type": "IndexNumberType", "Param_Type": "DYNAMIC"}],
        "output_desc": [{"name": "y", "type": "DT_BF16", "format": ["nd", "NCHW"]}],
        "attr": [{"name": "k", "type": "listInt", "param_type": "optional", "default_value": "[1, 2]"}],
    }
    assert read_prototype(save("\ufeff" + json.dumps([SCALE, document])), "pick") == Prototype(
        (Parameter("i", "dynamic", ("int32", "int64"), ("ND", "ND")),),
        (Parameter("y", "required", ("bfloat16", "bfloat16"), ("ND", "NCHW")),),
        (Attribute("k", "list_int", False, [1, 2]),),
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output_desc": [tensor("y", ["fp16"])]}, "one type per combination"),
        ({"output_desc": [tensor("y") | {"format": ["ND"] * 3}]}, "3 formats for 2 types"),
        ({"output_desc": [tensor("y", ["fp16", "flaot32"])]}, r"output_desc\[0\]\.type.*float32"),
        ({"output_desc": [tensor("y", ["qint8", "string"])]}, "npuplan lacks: qint8, string"),
        ({"output_desc": [tensor("y); import os; (")]}, r"output_desc\[0\]\.name"),
        ({"output_desc": []}, "output_desc is empty"),
        ({"input_desc": [tensor("x"), tensor("x")]}, "x is used twice"),
        ({"input_desc": [tensor("x", param_type="optionl")]}, "nearest: optional"),
        ({"attr": [{"name": "n", "type": "int", "default_value": "many"}]}, "default_value is wrong"),
        ({"op_list": []}, "compiled binaries"),
    ],
)
def test_a_faulty_prototype_is_refused_with_its_cause(save, change, message):
    with pytest.raises(npuplan.Error, match=message):
        new_op("Scale", prototype=save([SCALE | change]))


def test_the_operator_is_chosen_by_name(save):
    with pytest.raises(npuplan.InputError, match="nearest: Scale"):
        new_op("Scales", prototype=save([SCALE, SCALE | {"op": "Other"}]))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "type"]), inner),
    max_leaves=4,
)
WORDS = [*keyword.kwlist[:9], "x", "y", "attrs", "result", "Value", "dynamic", "optional", "all", "int", "type", "bool"]


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_prototype_is_refused_or_gives_a_working_plugin(save, registry_with, data):
    document = copy.deepcopy(SCALE)
    objects = [document, *document["input_desc"], *document["output_desc"], *document["attr"]]
    for i in data.draw(st.lists(st.integers(0, len(objects) - 1), max_size=3)):
        objects[i][data.draw(st.sampled_from(list(objects[i])))] = data.draw(st.sampled_from(WORDS) | JSON)
    project = None
    with contextlib.suppress(npuplan.Error):
        project = new_op("Scale", prototype=save([document]))
    if project:
        assert trace_example(registry_with(project), "Scale").outputs


@pytest.mark.parametrize(
    ("file", "inputs", "output", "attrs"),
    [
        ("proto_add_custom.json", {"x": ("float16",), "y": ("float16",)}, "float16", []),
        ("proto_polar.json", {"input": ("float32",), "angle": ("float32",)}, "complex64", []),
        (
            "proto_conv2d.json",
            {"x": ("float16", "float32"), "filter": ("float16", "float32")},
            "float16",
            ["strides", "pads", "dilations"],
        ),
    ],
)
def test_vendor_prototypes(shared, registry_with, file, inputs, output, attrs):
    registry = registry_with(new_op("Mine", prototype=shared / "samples/op-definitions" / file))
    spec, graph = registry.operator("Mine").spec, trace_example(registry, "Mine")
    assert {each["name"]: each["dtypes"] for each in spec["inputs"]} == inputs
    assert (graph.steps[graph.outputs[0]].dtype, list(spec.get("attrs", ()))) == (output, attrs)


def test_other_vendor_files_are_not_taken_for_prototypes(shared):
    folder = shared / "samples/op-definitions"
    for path in [*folder.glob("*_binary.json"), *folder.glob("*.ini")]:
        with pytest.raises(npuplan.Error, match="msopgen prototype"):
            new_op("Mine", prototype=path)
