"""Times `npuplan model` beside TensorCast. docs/reference/speed.md gives the method."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pages
from measured import FOLDER
from timing import ENVIRONMENT, Figure, children_time, in_turns, misses, python, table

PAGE = pages.ROOT / "docs/reference/speed.md"
CONFIGS = FOLDER.parent / "samples/model-configs"
SOC, TENSORCAST_DEVICE = "Ascend910_9382", "ATLAS_800_A3_752T_128G_DIE"
TENSORCAST_QUANTS = {"none": "DISABLED", "w8a8": "W8A8_DYNAMIC"}
BATCH, CONTEXT = 4, 2048
MANY = ["--soc", "910B2,910B4,910_9382,950PR_9589", "--batch", "1,4,16,64,256", "--context", "512,1K,2K,4K,8K"]
ONE_LIMIT_S, MANY_LIMIT_S = 1, 5  # the project's targets
ROUNDS = 2


class Case(NamedTuple):
    name: str
    config: str
    tp: int
    ep: int
    quant: str


CASES = [
    Case("Qwen3-8B", "qwen3_dense_8b.json", tp=2, ep=1, quant="none"),
    Case("Qwen3-30B-A3B", "qwen3_moe_30b_a3b.json", tp=4, ep=4, quant="none"),
    Case("DeepSeek-V3.1", "deepseek_v31.json", tp=16, ep=16, quant="w8a8"),
]


def ours(case, scenarios):
    options = ["--tp", case.tp, "--ep", case.ep, "--quant", case.quant]
    return python("-m", "npuplan", "model", CONFIGS / case.config, *scenarios, *options).seconds


def tensorcast(case, interpreter, checkout):
    """One run gives one phase, so a scenario takes two."""
    prefill = ["--query-length", CONTEXT]
    decode = ["--query-length", 1, "--context-length", CONTEXT - 1, "--decode"]
    options = ["--device", TENSORCAST_DEVICE, "--num-devices", case.tp, "--tp-size", case.tp, "--ep-size", case.ep]
    options += ["--num-queries", BATCH, "--quantize-linear-action", TENSORCAST_QUANTS[case.quant]]
    config = json.loads((CONFIGS / case.config).read_text("utf-8"))
    config.pop("auto_map", None)  # it names code that is not here; transformers has the same model
    before = children_time()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), "utf-8")
        for phase in (prefill, decode):
            command = [interpreter, "-m", "cli.inference.text_generate", folder, *map(str, options + phase)]
            offline = ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}
            done = subprocess.run(command, cwd=checkout, env=offline, capture_output=True, text=True, check=False)
            if done.returncode:
                raise SystemExit(f"TensorCast failed on {case.name}:\n{done.stderr}")
    return children_time() - before


def figures(interpreter, checkout):
    one = ["--soc", SOC, "--batch", BATCH, "--context", CONTEXT]
    baseline = "TensorCast, one scenario"
    for case in CASES:
        measures = partial(ours, case, one), partial(ours, case, MANY), partial(tensorcast, case, interpreter, checkout)
        one_s, many_s, peer_s = in_turns(ROUNDS, *measures)
        yield Figure(f"{case.name}, one scenario", one_s, baseline, peer_s, most=ONE_LIMIT_S)
        yield Figure(f"{case.name}, 100 scenarios on 4 SoCs", many_s, baseline, peer_s, most=MANY_LIMIT_S)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="a folder that holds Ascend/msmodeling")
    parser.add_argument("python", help="an interpreter that has its dependencies")
    parser.add_argument("--write", action="store_true", help="replace the table in docs/reference/speed.md")
    args = parser.parse_args()
    measured = list(figures(args.python, args.checkout))
    print(table(measured))
    if args.write:
        pages.write(PAGE, {"models": pages.block(table(measured))})
    sys.exit("\n".join(misses(measured)) or 0)


if __name__ == "__main__":
    main()
