"""Lists in `tiling`: the caller's own candidates, ranked."""

import json
from pathlib import Path

import jsonschema
import pytest

import npuplan
from npuplan.cli.options import pairs
from npuplan.formula import splitting
from npuplan.planning import Job

PROBLEM = ("Add", ["float16:512x4096"] * 2)
SOC = "Ascend910B2"


def plan(**tiling):
    return npuplan.plan(*PROBLEM, soc=SOC, tiling=tiling)


def test_each_combination_costs_what_it_does_when_pinned_alone():
    tiling = {"tile": [256, 4096, 100, 2**19], "buffers": (1, 2)}
    plans = npuplan.top(*PROBLEM, 8, soc=SOC, tiling=tiling)
    legal = [each for each in plans[0].candidates if not each["why_illegal"]]
    times = [each["cycles"] for each in legal]
    assert times == sorted(times) == [each.cycles for each in plans] == [plan(**each["pins"]).cycles for each in legal]
    assert {each["pins"]["tile"] for each in legal} == {256, 4096}
    assert len(plans[0].candidates) == 8
    assert "tile=100 is not legal; it must be from" in str(plans[0])
    schema = json.loads((Path(__file__).parents[1] / "schemas/plan.json").read_text())
    jsonschema.validate(json.loads(json.dumps(plans[0].to_json())), schema)


@pytest.mark.parametrize("typed", ["256,512", "256, 512,", "[256,512,256]", "(256,512)", "256\N{FULLWIDTH COMMA}512"])
def test_lists_as_they_are_typed(typed):
    assert sorted(each["pins"]["tile"] for each in plan(**pairs([f"tile={typed}"])).candidates) == [256, 512]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("tile=1,3", "none of the 2 combinations is legal"),
        ("tile=256,buffers=2", "once for each choice"),
        ("tile=256,big", "whole number"),
        ("tile=[]", "is empty"),
        ("tiles=256,512", "^unknown tiling choice 'tiles'"),
        (f"tile={','.join(map(str, range(2000)))}", "more than 1,024"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_name_the_cause(typed, cause):
    with pytest.raises(npuplan.TilingError, match=cause):
        plan(**pairs([typed]))


def test_schedules_are_ranked_and_a_zero_is_only_illegal():
    tiling = pairs(["schedule=rows,other", "rows=0,1"])
    ranked = npuplan.plan("Softmax", ["float16:64x64"], soc=SOC, tiling=tiling).candidates
    assert [each["pins"] for each in ranked if not each["why_illegal"]] == [{"schedule": "rows", "rows": 1}]


def test_a_problem_is_traced_once_for_all_combinations(monkeypatch):
    traced = []
    trace = Job.of

    def recording(operator, *others):
        traced.append(operator.name)
        return trace(operator, *others)

    monkeypatch.setattr(Job, "of", recording)
    assert len(plan(tile=[256, 1024, 4096], buffers=[1, 2]).candidates) == 6
    assert traced == ["Add"]


def test_a_formula_is_split_once_for_all_combinations(monkeypatch):
    splits = []
    split = splitting.split

    def recording(*arguments):
        splits.append(split(*arguments))
        return splits[-1]

    monkeypatch.setattr(splitting, "split", recording)
    inputs = dict.fromkeys("abc", "float16:256x256")
    best = npuplan.plan(expr="a @ b @ c", inputs=inputs, soc=SOC, tiling={"1.base_m": [32, 64, 128]})
    assert (len(best.kernels), len(best.candidates), len(splits)) == (2, 3, 1)
