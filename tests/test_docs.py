"""Runs each page's Python blocks and `$ npuplan` lines, in order, in one empty folder."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main

ROOT = Path(__file__).resolve().parent.parent
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ npuplan (.*?)(?:\s*# exits (\d))?\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@pytest.mark.skipif(not npuplan.default_registry().has("tool.sim"), reason="needs the full set")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__"}
    try:
        for language, text in BLOCK.findall(page.read_text("utf-8")):
            if language == "python":
                exec(compile(text, page.name, "exec"), scope)
            for line, status, shown in COMMAND.findall(text.replace("\\\n", " ")) if language == "console" else ():
                result = CliRunner().invoke(main, shlex.split(line, comments=True), catch_exceptions=False)
                assert result.exit_code == int(status or 0), f"npuplan {line}\n{result.output}"
                if page.name.startswith("README") and shown:
                    assert shown.strip() == result.output.strip()
    finally:
        npuplan.reset_platform()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []
