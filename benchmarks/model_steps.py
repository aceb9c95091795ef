"""Published times of whole steps of a model, against `npuplan model`. Nothing is fitted on these rows.

python benchmarks/model_steps.py            prints the figures
python benchmarks/model_steps.py --write    also writes them into docs/reference/models.md
"""

import argparse
import statistics
from pathlib import Path

import measured
import pages
from timing import markdown

from npuplan import InputError, model

PAGE = pages.ROOT / "docs/reference/models.md"
MILLISECOND_US = 1e3
HEADER = ("Config", "SoC", "Phase", "Batch", "Context", "tp", "Published, ms", "npuplan, ms", "Band", "Error")
SPREAD = "Error with `--ep` = tp"


def predicted_phase(row, configs, ep=1):
    sizes = int(row["batch"]), int(row["context"])
    [result] = model.predict(configs / row["config"], row["soc"], *sizes, tp=int(row["tp"]), ep=ep).results
    return getattr(result, row["phase"])


def error_with_spread_experts(row, configs):
    """The table does not say how the experts were split, so this is the other choice. A dense model has none."""
    try:
        phase = predicted_phase(row, configs, ep=int(row["tp"]))
    except InputError:
        return ""
    return f"{phase.time_us / MILLISECOND_US / float(row['step_ms']) - 1:+.0%}"


def passages(folder):
    configs = folder.parent / "samples/model-configs"
    lines, errors, tensorcast_errors = [], [], []
    for row in measured.read(folder / "model-steps.csv"):
        phase = predicted_phase(row, configs)
        published_ms = float(row["step_ms"])
        predicted_ms = phase.time_us / MILLISECOND_US
        errors.append(predicted_ms / published_ms - 1)
        tensorcast_errors.append(float(row["tensorcast_ms"]) / published_ms - 1)
        scenario = [Path(row["config"]).stem, row["soc"].removeprefix("Ascend")]
        scenario += [row[name] for name in ("phase", "batch", "context", "tp")]
        band = " to ".join(f"{end / MILLISECOND_US:.1f}" for end in phase.band_us)
        times = [f"{published_ms:.1f}", f"{predicted_ms:.1f}", band]
        lines.append([*scenario, *times, f"{errors[-1]:+.0%}", error_with_spread_experts(row, configs)])
    return {
        "steps": pages.block(markdown((*HEADER, SPREAD), lines)),
        "median": f"{statistics.median(map(abs, errors)):.0%}",
        "TensorCast": f"{statistics.median(map(abs, tensorcast_errors)):.0%}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=measured.FOLDER, help="holds model-steps.csv")
    parser.add_argument("--write", action="store_true", help="write the figures into the manual")
    arguments = parser.parse_args()
    figures = passages(arguments.folder)
    for name, passage in figures.items():
        print(f"{name}: {passage}")
    if arguments.write:
        pages.write(PAGE, figures)


if __name__ == "__main__":
    main()
