"""Fits the price of collectives, and measures its error on rows that the fit has not seen.

python benchmarks/collectives.py            prints the figures
python benchmarks/collectives.py --write    also writes the arch plugins' socs.json and docs/reference/collectives.md
"""

import argparse
import csv
import json
import math
import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pages
from measured import FOLDER
from scipy.optimize import least_squares

from npuplan import collectives, resolve_target
from npuplan.files import write_text

PAGE = pages.ROOT / "docs/reference/collectives.md"
SAMPLES = FOLDER.parent / "samples"
TIMED_SOC = "Ascend910_9382"
TRACED_SOC = "Ascend910B2"  # of the AlexNet trace, as inferred in the measurements' README
KIB = 1 << 10
MIB = 1 << 20

# Each fitted value: where its search starts, and what it means. The start only has to be of the right size.
COSTS = {
    "direct_start_us": (3, "to start a direct collective"),
    "direct_peer_us": (1, "to exchange flags with one peer"),
    "queued_start_us": (100, "to start a queued collective"),
    "queued_step_us": (10, "to queue one step"),
    "reduce_gbps": (1000, "the rate of adding up what arrives"),
    "exchange_start_us": (3, "to start an AllToAll"),
    "exchange_step_us": (3, "for each doubling of its ranks"),
    "staging_gbps": (500, "the rate at which it passes through HCCL's buffer"),
}
OF_LINKS = {
    "efficiency": (0.7, "of all A3's links"),
    "twin_direct_gbps": (50, "the `direct_gbps` of SIO"),
    "direct_gbps": (50, "that of every other link that has one"),
}
FITTED = COSTS | OF_LINKS
ROBUST_SCALE = 0.1  # our choice: a row that is off by more than about 10% pulls on the fit less than by its square
REPEAT_NOISE = 1.05  # our choice, just above the 2 to 4% by which one kernel differs between runs
BAND_PERCENTILES = (10, 90)
DIGITS = 3

# TensorCast's A3, from tensor_cast/device.py of Ascend/msmodeling 84fec85: ranks, GB/s and latency in microseconds.
TENSORCAST_LEVELS = ((2, 224, 0.2), (16, 196, 0.5), (768, 196, 5.5))
TENSORCAST_EFFICIENCY = 0.7
TENSORCAST_START_US = 10


@dataclass(frozen=True)
class Row:
    kind: str
    size: int  # bytes_per_rank
    ranks: int
    time_us: float
    maybe_added_us: float = 0


def read_rows():
    with (FOLDER / "collectives.csv").open(encoding="utf-8", newline="") as file:
        return [
            Row(
                line["op"],
                int(line["bytes_per_rank"]),
                int(line["ranks"]),
                float(line["duration_us"]),
                float(line["maybe_added_us"] or 0),
            )
            for line in csv.DictReader(file)
        ]


def least_received_bytes(row):
    """What one rank must receive under any algorithm, with no help from the switches."""
    if row.kind in ("AllGather", "ReduceScatter"):
        return row.size * (row.ranks - 1)
    passes = 2 if row.kind == "AllReduce" else 1
    return passes * row.size * (row.ranks - 1) / row.ranks


def is_too_fast(row):
    """Whether it beats the nominal rate of a die's links: the one to its twin, and its port to the switch."""
    twin, port, _ = resolve_target(TIMED_SOC).soc.links
    gbps = twin.gbps if row.ranks <= twin.ranks else twin.gbps + port.gbps
    return least_received_bytes(row) / row.time_us > gbps * 1000


def is_out_of_order(row, rows):
    """Whether a larger message of the same collective took less time, by more than the noise."""
    larger = [other for other in rows if (other.kind, other.ranks) == (row.kind, row.ranks) and other.size > row.size]
    return any(row.time_us > other.time_us * REPEAT_NOISE for other in larger)


def system(values):
    """The timed SoC's links and costs, with these values in them."""
    soc = resolve_target(TIMED_SOC).soc
    links = [replace(link, efficiency=values["efficiency"], direct_gbps=values["direct_gbps"]) for link in soc.links]
    links[0] = replace(links[0], direct_gbps=values["twin_direct_gbps"])
    return links, replace(soc.collective_costs, **{name: values[name] for name in COSTS})


def predictions(values, rows):
    links, costs = system(values)
    return {row: collectives.time_on_links(links, costs, row.kind, row.size, row.ranks) for row in rows}


def fit(rows):
    def named(logarithms):
        return dict(zip(FITTED, np.exp(logarithms), strict=True))

    def residuals(logarithms):
        return [math.log(time / row.time_us) for row, time in predictions(named(logarithms), rows).items()]

    start = np.log([first for first, _ in FITTED.values()])
    found = least_squares(residuals, start, loss="soft_l1", f_scale=ROBUST_SCALE)
    return {name: rounded(value) for name, value in named(found.x).items()}


def rounded(value):
    return float(f"{value:.{DIGITS}g}")


def held_out(rows, sound, group_of):
    """Each row's time, predicted by a fit on the sound rows of the other groups."""
    times = {}
    for group in sorted({group_of(row) for row in rows}):
        values = fit([row for row in sound if group_of(row) != group])
        times |= predictions(values, [row for row in rows if group_of(row) == group])
    return times


def tensorcast_us(row):
    """The formulas of comm_analytic.py in Ascend/msmodeling, with its static cost."""
    _, gbps, latency_us = next(level for level in TENSORCAST_LEVELS if row.ranks <= level[0])
    bytes_per_us = gbps * TENSORCAST_EFFICIENCY * 1000
    moving_us = least_received_bytes(row) / bytes_per_us
    if row.kind != "AllReduce":
        return TENSORCAST_START_US + math.log2(row.ranks) * latency_us + moving_us
    ring_us = 2 * (row.ranks - 1) * latency_us + moving_us
    tree_us = 2 * math.log2(row.ranks) * latency_us + 2 * row.size / bytes_per_us
    return TENSORCAST_START_US + min(ring_us, tree_us)


def error_text(times, rows):
    errors = [abs(times[row] / row.time_us - 1) for row in rows]
    return f"{np.median(errors):.0%} / {np.mean(errors):.0%}"


def table(header, lines):
    rule = ["---"] * len(header)
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in (header, rule, *lines))


def error_table(rows, sound, methods):
    served = [row for row in rows if row.kind == "AllReduce" and row.ranks <= 16]
    subsets = {
        "All rows": rows,
        "Sound rows": sound,
        "Decode": [row for row in served if 4 * KIB <= row.size <= MIB],
        "Prefill": [row for row in served if row.size >= 10 * MIB],
    }
    header = ["Prediction", *(f"{name} ({len(subset)})" for name, subset in subsets.items())]
    lines = [[name, *(error_text(times, subset) for subset in subsets.values())] for name, times in methods.items()]
    return table(header, lines)


def moe_rows():
    """The one measured dispatch and combine. Their shapes give the bytes, and the number of ranks."""
    path = SAMPLES / "serving-profiles/qwen3_30b_a3b_decode_one_layer.csv"
    with path.open(encoding="utf-8", newline="") as file:
        kernels = {line["Type"]: line for line in csv.DictReader(file)}
    dispatch, combine = kernels["MoeDistributeDispatchV2"], kernels["MoeDistributeCombineV2"]

    def shape(column, place):
        return [int(size) for size in dispatch[column].strip('"').split(";")[place].split(",")]

    tokens, hidden = shape("Input Shapes", 0)
    _, top_k = shape("Input Shapes", 1)
    most_received, _ = shape("Output Shapes", 0)  # room for the choices of every rank's tokens
    ranks = most_received // (tokens * top_k)
    size = tokens * top_k * hidden * np.dtype("float16").itemsize
    return [Row("AllToAll", size, ranks, float(kernel["Duration(us)"])) for kernel in (dispatch, combine)]


def trace_table(values):
    """The AllReduces of a training step on another product. Nothing is fitted on them."""
    path = SAMPLES / "profile-databases/ascend_pytorch_profiler_0.db"
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        calls = database.execute("SELECT count, endNs - startNs FROM COMMUNICATION_OP ORDER BY count").fetchall()
        # A task with no peer has the largest 32-bit number as its rank.
        peers = "SELECT count(DISTINCT dstRank) FROM COMMUNICATION_TASK_INFO WHERE dstRank BETWEEN 0 AND 1023"
        (ranks,) = database.execute(peers).fetchone()
        copies = database.execute(
            "SELECT size * 1.0 / (endNs - startNs) FROM COMMUNICATION_TASK_INFO JOIN TASK USING (globalTaskId) "
            "JOIN ENUM_HCCL_LINK_TYPE AS link ON link.id = linkType WHERE link.name = 'HCCS' AND size >= ?",
            (MIB,),
        ).fetchall()
    links = [replace(link, direct_gbps=values["direct_gbps"]) for link in resolve_target(TRACED_SOC).soc.links]
    _, costs = system(values)
    lines = []
    for elements, nanoseconds in calls:
        size = elements * np.dtype("float32").itemsize
        predicted_us = collectives.time_on_links(links, costs, "AllReduce", size, ranks)
        lines.append(
            [
                f"AllReduce of {size / 1e6:.0f} MB, {ranks} ranks",
                f"{nanoseconds / 1000:,.0f} µs",
                f"{predicted_us:,.0f} µs",
            ]
        )
    link = links[0]
    rates = [f"{gbps:.1f} GB/s" for gbps in (np.median(copies), link.gbps * link.efficiency)]
    lines.append([f"One HCCS link: the median of {len(copies)} copies of 1 MiB or more", *rates])
    return table(["In the trace", "Measured", "Predicted"], lines)


def links_table(values):
    columns = attrgetter("name", "ranks", "topology", "gbps", "efficiency", "latency_us")
    lines = []
    products = {
        "A2": "Ascend910B2",
        "A3": TIMED_SOC,
        "950PR card": "Ascend950PR_957b",
        "Other 950": "Ascend950DT_9582",
        "310P": "Ascend310P3",
        "910": "Ascend910A",
    }
    for product, name in products.items():
        links = system(values)[0] if name == TIMED_SOC else resolve_target(name).soc.links
        lines += [[product, *columns(link)] for link in links]
    return table(["Product", "Link", "Ranks", "Topology", "GB/s", "Efficiency", "Latency, µs"], lines)


def write_values(values, shared_costs):
    """Put the values into each socs.json that has links. There, a link and the costs each take one line."""

    def costs(found):
        old = json.loads(found[0])
        new = {name: values[name] for name in COSTS} | shared_costs
        return json.dumps({name: new[name] for name in old})

    def link(found):
        level = json.loads(found[0])
        if "direct_gbps" in level:
            level["direct_gbps"] = values["direct_gbps"]
        return json.dumps(timed_levels.get(found[0], level))

    timed_links = zip(resolve_target(TIMED_SOC).soc.to_dict()["links"], system(values)[0], strict=True)
    timed_levels = {
        json.dumps(old): old | {"efficiency": new.efficiency, "direct_gbps": new.direct_gbps}
        for old, new in timed_links
    }
    for path in sorted(pages.ROOT.glob("plugins/arch/*/src/*/socs.json")):
        text = path.read_text(encoding="utf-8")
        text = re.sub(r'(?<="collective_costs": )\{.*\}', costs, text)
        write_text(path, re.sub(r'\{"name": .*"topology": .*\}', link, text))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--write", action="store_true")
    should_write = parser.parse_args().write

    rows = read_rows()
    too_fast = [row for row in rows if is_too_fast(row)]
    out_of_order = [row for row in rows if is_out_of_order(row, rows)]
    sound = [row for row in rows if row not in too_fast and row not in out_of_order]
    values = fit(sound)

    by_ranks = held_out(rows, sound, lambda row: row.ranks)
    # Only AllToAll rows can give its three values, so they stay in the fit.
    by_kind = {}
    for kind in ("AllReduce", "AllGather", "ReduceScatter"):
        others = fit([row for row in sound if row.kind != kind])
        by_kind |= predictions(others, [row for row in rows if row.kind == kind])
    lessened = [replace(row, time_us=row.time_us - row.maybe_added_us) for row in sound]
    methods = {
        "Fitted on the sound rows, as shipped": predictions(values, rows),
        "Fitted on all rows": predictions(fit(rows), rows),
        "Fitted without the times that may have been added": predictions(fit(lessened), rows),
        "Each size left out of the fit in turn": held_out(rows, sound, lambda row: row.size),
        "Each rank count left out": by_ranks,
        "TensorCast's formula, not fitted": {row: tensorcast_us(row) for row in rows},
    }

    ratios = [row.time_us / time for row, time in by_ranks.items()]
    band = [rounded(ratio) for ratio in np.percentile(ratios, BAND_PERCENTILES)]
    moe_us = rounded(np.mean([row.time_us - time for row, time in predictions(values, moe_rows()).items()]))
    value_lines = [[f"`{name}`", f"{values[name]:g}", meaning] for name, (_, meaning) in FITTED.items()]
    value_lines.append(["`moe_us`", moe_us, "what a MoE dispatch or combine adds to an AllToAll"])

    if should_write:
        write_values(values, {"band": band, "measured_ranks": max(row.ranks for row in rows), "moe_us": moe_us})
    passages = {
        "links": pages.block(links_table(values)),
        "trace": pages.block(trace_table(values)),
        "values": pages.block(table(["Value", "Fitted", "Meaning"], value_lines)),
        "errors": pages.block(error_table(rows, sound, methods)),
        "too fast": str(len(too_fast)),
        "out of order": str(len(out_of_order)),
        "by kind": error_text(by_kind, by_kind),
        "by kind, TensorCast": error_text(methods["TensorCast's formula, not fitted"], by_kind),
        "band": f"{band[0]} to {band[1]}",
    }
    for name, passage in passages.items():
        print(f"{name}: {passage}")
    if should_write:
        pages.write(PAGE, passages)


if __name__ == "__main__":
    main()
