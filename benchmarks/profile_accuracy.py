"""The error of `analyze`'s stock predictions on real profiles.

python benchmarks/profile_accuracy.py            prints the table
python benchmarks/profile_accuracy.py --write    also writes it into docs/reference/profile-analysis.md
"""

import argparse
from dataclasses import replace

import pages
from measured import FOLDER

from npuplan_profile import analyze, read_profile
from npuplan_profile.analysis.comparison import prediction_error

SAMPLES = FOLDER.parent / "samples"
PAGE = pages.ROOT / "docs/reference/profile-analysis.md"
PROFILES = [
    ("LLM training", "profiles/kernel_details_cann83_pipe.csv", "Ascend910B4"),
    ("GPT training, 2023", "profiles/kernel_details_2023_arithmetic.csv", "Ascend910B1"),
    ("AlexNet training", "profile-databases", "Ascend910B2"),
    ("Qwen3-30B-A3B decoding", "serving-profiles/qwen3_30b_a3b_decode_one_layer.csv", "Ascend910_9382"),
    ("DeepSeek-V3 decoding", "serving-profiles/deepseek_v3_decode_distinct_kernels.csv", "Ascend910_9382"),
]
HEADER = ["Profile", "SoC", "Planned", "Inferred", "Error", "Error with inferred kernels", "Error without the order"]


def line(name, path, soc):
    profile = read_profile(SAMPLES / path)
    analysis = analyze(profile, soc)
    unordered = analyze(replace(profile, order=None, streams=None), soc)
    planned = [kernel for kernel in analysis.kernels if kernel.stock_us is not None]
    shares = (analysis.modelled_share, analysis.inferred_share)
    errors = (analysis.prediction_error, prediction_error(planned), unordered.prediction_error)
    return [name, soc, *(f"{share:.0%}" for share in shares), *(f"{error:.1%}" for error in errors)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", action="store_true")
    should_write = parser.parse_args().write
    lines = [HEADER, ["---"] * len(HEADER), *(line(*each) for each in PROFILES)]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    print(table)
    if should_write:
        pages.write(PAGE, {"accuracy": pages.block(table)})


if __name__ == "__main__":
    main()
