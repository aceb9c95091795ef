"""Times every command, and prints Markdown tables with each target met or missed. docs/speed.md gives the method."""

import argparse
import importlib.util
import os
import pkgutil
import platform
import re
import sys
from pathlib import Path

import commands
import numpy as np
import timing
import warm_plans

import npuplan
from npuplan.files import write_text

PAGE = Path(__file__).resolve().parents[1] / "docs" / "speed.md"
FIGURES = {
    "mskpp": "commands:beside_mskpp",
    "start": "commands:start_up",
    "plugins": "many_plugins:figures",
    "sweep": "commands:sweep_rate",
    "analyze": "profile_reading:figures",
    "run": "simulator:figures",
    "host": "host_tiling:figures",
}
PARTS = (*FIGURES, "plans", "commands")


def hardware():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    install = "a wheel" if Path(npuplan.__file__).with_name("_bundled").is_dir() else "a checkout"
    return (
        f"{model[1] if model else platform.processor()} ({platform.machine()}), {os.cpu_count()} cores, "
        f"{platform.system()}, load {os.getloadavg()[0]:.1f} at the start; Python {platform.python_version()}, "
        f"numpy {np.__version__}; npuplan installed from {install}."
    )


def sections(parts, seed):
    yield hardware()
    figures = []
    for name in FIGURES:
        if name in parts:
            print(f"timing {name}", file=sys.stderr)
            figures += pkgutil.resolve_name(FIGURES[name])()
    if figures:
        yield f"### Targets\n\n{timing.table(figures)}"
    if "mskpp" in parts and not importlib.util.find_spec("mskpp"):
        yield "msKPP is not importable, so its rows are left out."
    if "plans" in parts:
        yield f"### Warm plans of new shapes\n\n{warm_plans.report(seed)}"
    if "commands" in parts:
        yield f"### Every command\n\n{commands.report()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=PARTS, metavar="PART", help=f"any of {', '.join(PARTS)}")
    choice.add_argument("--write", action="store_true", help="replace the results in docs/speed.md")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes of the warm plans")
    args, results = parser.parse_args(), []
    for section in sections(args.only or PARTS, args.seed):
        print(section, end="\n\n", flush=True)
        results.append(section)
    if args.write:
        before, _, after = PAGE.read_text(encoding="utf-8").split("<!-- results -->")
        write_text(PAGE, "\n\n".join([f"{before}<!-- results -->", *results, f"<!-- results -->{after}"]))


if __name__ == "__main__":
    main()
