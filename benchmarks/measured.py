"""The published measurements, as rows that can be planned."""

import csv
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import pinning

import npuplan
from npuplan import resolve_target

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "measurements"

# The kinds of row.
STOCK = "stock"  # a vendor's kernel, from the two tables that are scored
PINNED = "pinned"  # a hand-written kernel whose tiling we can pin
UNPINNED = "unpinned"  # one whose schedule we lack; it only says how fast its problem can be
DEFAULT = "default"  # the vendor's kernel on a problem of a grid; it is neither fitted nor scored
PART = "part"  # one pipe or part of a kernel, which tells the fit what the whole is made of

# tilings.csv names its chips loosely; these are the SKUs with the same cores and clock.
SOCS = {"Atlas-A2": "Ascend910B1", "Ascend950": "Ascend950PR_9589", "Ascend950PR": "Ascend950PR_9589"}
FAMILIES = {"MatMul": "matmul", "FlashAttention": "attention"} | dict.fromkeys(
    ("ReduceMax", "ReduceMean", "ReduceSum"), "reduction"
)
COUNTERS = ("block_dim", "vec_us", "mte2_us", "mte3_us", "mac_us")
SHORTEST_VECTOR_US = 0.09  # a shorter time is mostly the counter's own
LONGEST_CLEAN_TILE = 8192  # longer tiles of the Add example were timed with their UB banks in conflict


@dataclass(frozen=True)
class Row:
    """The arguments of one plan and its measured time."""

    kind: str
    source: str
    family: str
    soc: str
    op: str
    inputs: tuple
    attrs: dict
    cache: str
    duration_us: float
    tiling: dict | None = None
    group: str = ""  # the problem within which tilings are compared
    translated: bool = False  # whether the table lacks the tiling in our knobs, so that it is our reading
    note: str = ""
    counters: dict = field(default_factory=dict)
    part: str | None = None

    @property
    def problem(self):
        return f"{self.source} {self.soc} {self.group}"

    def plan(self, target=None):
        return npuplan.plan(
            self.op,
            self.inputs,
            attrs=self.attrs,
            cache=self.cache,
            stock=self.tiling is None,
            tiling=self.tiling,
            target=target or resolve_target(self.soc),
        )

    def best_plan(self, target=None):
        target = target or resolve_target(self.soc)
        return npuplan.plan(self.op, self.inputs, attrs=self.attrs, cache=self.cache, target=target)


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def row_of(cells, kind=STOCK, **fields):
    """From the columns that most tables share."""
    shared = {
        "source": cells["source"],
        "family": cells.get("family") or FAMILIES.get(cells["op"], "elementwise"),
        "soc": cells["soc"],
        "op": cells["op"],
        "inputs": tuple(None if each == "-" else each for each in cells["inputs"].split()),
        "attrs": json.loads(cells["attrs"]),
        "cache": cells["cache"],
        "duration_us": float(cells["duration_us"]),
        "counters": _counters(cells),
    }
    return Row(kind, **(shared | fields))


def _counters(cells):
    return {name: float(cells[name]) for name in COUNTERS if cells.get(name)}


def stock_rows(folder):
    return [row_of(cells) for table in ("kernels.csv", "more-kernels.csv") for cells in read(folder / table)]


def grid_rows(folder):
    rows = []
    for cells in read(folder / "tiling-grids.csv"):
        tiling, attrs = pinning.of_grid_row(cells)
        kind = PINNED if tiling else UNPINNED
        if "vendor_default" in cells["tiling"]:
            kind = DEFAULT
        row = row_of(cells, kind, tiling=tiling, attrs=attrs, group=cells["group"], note=cells["note"])
        rows.append(replace(row, translated=not cells["npuplan_tiling"]))
    return rows


def example_rows(folder):
    """The hand-written kernels of tilings.csv that we can pin."""
    rows = []
    for cells in read(folder / "tilings.csv"):
        pinned = pinning.of_example(cells)
        if not pinned:
            continue
        op, attrs, tiling = pinned
        inputs = " ".join(f"{cells['dtype']}:{shape.replace(',', 'x')}" for shape in cells["shape"].split(";"))
        cells |= {"op": op, "inputs": inputs, "attrs": "{}", "cache": "cold"}
        soc = SOCS.get(cells["soc"], cells["soc"])
        rows.append(row_of(cells, PINNED, soc=soc, attrs=attrs, tiling=tiling, group=cells["group"]))
    return rows


def vector_pipe_rows(rows):
    def is_clean(row):
        is_long = row.counters.get("vec_us", 0) > SHORTEST_VECTOR_US
        in_conflict = row.tiling and row.tiling.get("tile", 0) > LONGEST_CLEAN_TILE
        return is_long and row.family in ("elementwise", "reduction") and not in_conflict

    return [replace(row, kind=PART, duration_us=row.counters["vec_us"], part="V") for row in rows if is_clean(row)]


def launch_rows(folder):
    """Empty kernels. Any kernel on as many cores stands in for one, since only its launch is compared."""
    stand_in = {"op": "Neg", "inputs": "float32:1048576", "attrs": "{}", "cache": "warm"}
    return [
        row_of(cells | stand_in, PART, soc=SOCS[cells["soc"]], tiling={"cores": int(cells["cores"])}, part="launch")
        for cells in read(folder / "tilings.csv")
        if cells["group"] == "grid_dim_config/empty" and int(cells["cores"]) <= 64
    ]


def all_rows(folder):
    whole = stock_rows(folder) + example_rows(folder)
    return whole + grid_rows(folder) + vector_pipe_rows(whole) + launch_rows(folder)
