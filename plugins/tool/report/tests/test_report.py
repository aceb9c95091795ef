import itertools
import json
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

import npuplan
import npuplan_report
from npuplan.cli import main

REGISTRY = npuplan.default_registry()
pytestmark = pytest.mark.skipif(
    not all(map(REGISTRY.has, ("arch.2201", "arch.3510", "arch.3113", "op.FlashAttention", "tool.sweep"))),
    reason="needs the full set",
)
HOSTILE = "<script>alert(1)</script>$x^{$"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href", "xlink:href") and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


def written(tmp_path, *words):
    result = CliRunner().invoke(main, [*map(str, words), "--html", str(tmp_path / "page.html")], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    page = Page((tmp_path / "page.html").read_text("utf-8"))
    assert (page.links, "script" in page.tags) == ([], False)
    return page


@pytest.mark.parametrize(
    ("line", "pictures"),
    [
        ("Add float16:8192x8192 float16:8192x8192 --soc 910B2", 4),
        ("MatMul float16:2048x512 float16:512x1024 --soc 950PR_9589 --stock", 4),
        ("Abs float16:100000 --soc Kirin9030", 3),
        ("Abs float16:0 --soc 910B2", 1),
    ],
)
def test_a_plans_page_stands_alone(tmp_path, line, pictures):
    assert written(tmp_path, "plan", *line.split()).tags.count("svg") == pictures


def test_users_text_stays_text(tmp_path):
    header = "Name,Type,Accelerator Core,Duration(us),Input Shapes,Input Data Types,Output Shapes,Output Data Types\n"
    rows = f'a,{HOSTILE},AI_VECTOR_CORE,5,8,FLOAT,8,FLOAT\nb,Abs,AI_VECTOR_CORE,50,"999,999",FLOAT,"999,999",FLOAT\n'
    (tmp_path / "kernel_details.csv").write_text(header + rows)
    (tmp_path / "cases.csv").write_text(f"op,inputs,duration_us\n{HOSTILE},x,1\nAbs,float16:99,2\n")
    for command, file in (("analyze", "kernel_details.csv"), ("sweep", "cases.csv")):
        page = written(tmp_path, command, tmp_path / file, "--soc", "910B2")
        assert HOSTILE in page.text
        assert "Measured against predicted" in page.text


def test_a_profiles_page_plans_for_the_target_that_was_analysed(tmp_path):
    header = "Type,Duration(us),Input Shapes,Input Data Types\n"
    (profile := tmp_path / "kernel_details.csv").write_text(header + "Abs,50,999999,FLOAT\n")
    page = written(tmp_path, "analyze", profile, "--soc", "910B", "--arch", 1001, "--ub-size", 65536, "--on", "910B2")
    assert all(words in page.text for words in ("64 KiB", "On other chips", "Ascend910B2"))


def test_a_plan_renders_in_a_notebook():
    page = Page(npuplan.plan("Gelu", ["float16:999x999"], soc="910B2")._repr_html_())
    assert ("html" in page.tags, page.tags.count("svg")) == (False, 4)


def check_trace(plan):
    trace = json.loads(json.dumps(npuplan_report.chrome_trace(plan)))
    spans = sorted((e["tid"], e["ts"], e["ts"] + e["dur"]) for e in trace["traceEvents"] if e["ph"] == "X")
    assert max(end for _, _, end in spans) == pytest.approx(plan.time_us, abs=2e-3)
    assert all(a[0] != b[0] or a[2] <= b[1] + 1e-6 * max(1, b[1]) for a, b in itertools.pairwise(spans))
    return trace["otherData"]


@pytest.mark.parametrize("soc", ["Ascend910B2", "Ascend950PR_9589"])
def test_every_operators_trace_is_as_long_as_its_plan(soc):
    traced = 0
    for operator in REGISTRY.operators():
        try:
            plan = npuplan.plan(operator, **operator.spec["examples"][0], soc=soc)
        except npuplan.UnsupportedError:
            continue
        traced += bool(check_trace(plan))
    assert traced > 35


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize("op", ["Gelu", "Abs"])
def test_replaying_the_calls_agrees_with_the_closed_form(op, buffers):
    plan = npuplan.plan(
        op, ["float32:500000"], soc="910B2", cache="warm", tiling={"cores": 1, "tile": 4096, "buffers": buffers}
    )
    notes = check_trace(plan)
    assert (notes["memory_stretch"], notes["scale"]) == pytest.approx((1, 1), abs=0.03)


def test_a_huge_kernel_gives_a_small_trace():
    plan = npuplan.plan("Abs", [f"float16:{2**40}"], soc="910B2")
    check_trace(plan)
    assert len(npuplan_report.chrome_trace(plan)["traceEvents"]) < 5000
