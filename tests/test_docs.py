"""Runs each page's Python blocks and `$ npuplan` lines, in order, in a new process and an empty folder."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import npuplan

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/**/*.md")])
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)\s]+)\)")


@pytest.mark.skipif(not npuplan.default_registry().has("tool.sim"), reason="needs the full set")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    """In a new process, no example can rely on what a test or another page has loaded or set."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    runner = Path(__file__).with_name("run_page.py")
    done = subprocess.run([sys.executable, runner, page], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchor that GitHub gives each heading: lower case, without punctuation, with hyphens for spaces."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in HEADING.findall(prose(page))}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    for link in LOCAL_LINK.findall(prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            assert anchor in anchors(target), link


def test_the_table_of_operators_lists_each_one_once():
    shipped = [json.loads(spec.read_text("utf-8"))["name"] for spec in ROOT.glob("plugins/op/*/src/*/op.json")]
    cells = re.findall(r"^\| \[.*\| (.+) \|$", prose(ROOT / "docs/reference/operators.md"), re.MULTILINE)
    assert sorted(", ".join(cells).split(", ")) == sorted(shipped)


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / link for link in LOCAL_LINK.findall(prose(index))}
    assert set(ROOT.glob("docs/*/*.md")) - listed == set()
