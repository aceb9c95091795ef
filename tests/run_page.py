"""Runs the examples of one page of the docs, in the current folder. It imports npuplan no sooner than they do."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ npuplan (.*?)(?:\s*# exits (\d))?\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_commands(page, text):
    """Each in a process of its own, so that the page's Python finds nothing loaded by them."""
    for line, status, shown in COMMAND.findall(text.replace("\\\n", " ")):
        command = [sys.executable, "-m", "npuplan", *shlex.split(line, comments=True)]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", check=False)
        assert done.returncode == int(status or 0), f"npuplan {line}\n{done.stdout}"
        if page.name.startswith("README") and shown:
            assert shown.strip() == done.stdout.strip(), f"npuplan {line}\n{done.stdout}"


def run_page(page):
    scope = {"__name__": "__main__", "__file__": page.name}
    for language, text in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(text, page.name, "exec"), scope)
        else:
            run_commands(page, text)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
