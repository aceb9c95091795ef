"""Prune an autotuner's configurations before compiling any, with a reason for each one that goes.

The kernel is a row softmax as one writes it in Triton or TileLang: it loads a BLOCK_M x BLOCK_N tile of float16, works
on it in float32 with one value for each row, and stores float16. `num_stages` is the buffering of the loads and stores.
"""

import itertools

import npuplan

SOC = "Ascend910B2"
TILES = {
    "x": "float16:BLOCK_MxBLOCK_N",
    "y": "float16:BLOCK_MxBLOCK_N",
    "exp": "float32:BLOCK_MxBLOCK_N",
    "row_sum": "float32:BLOCK_M",
}
CONFIGS = [
    {"BLOCK_M": m, "BLOCK_N": n, "num_stages": stages}
    for m, n, stages in itertools.product((8, 32, 64), (200, 512, 1024), (1, 2))
]


def objection(config):
    """Why this configuration is not worth compiling, or None."""
    stages = config["num_stages"]
    result = npuplan.fit(TILES, soc=SOC, sizes=config, buffers={"x": stages, "y": stages})
    return result.reason or next(iter(result.warnings), None)


if __name__ == "__main__":
    objections = [objection(config) for config in CONFIGS]
    for config, why in zip(CONFIGS, objections, strict=True):
        shown = " ".join(f"{name}={value:<4}" for name, value in config.items())
        print(f"drop {shown} {why}" if why else f"keep {shown}".rstrip())
    print(f"{objections.count(None)} of {len(CONFIGS)} configurations are left to time")
