"""Other people's tilings in our knobs."""

import json

import grid_tilings


def of_grid_row(cells):
    """The `tiling` and the attributes of `plan` for a row of tiling-grids.csv. Without a tiling we cannot pin it."""
    attrs = json.loads(cells["attrs"])
    given = json.loads(cells["tiling"])
    if "CUBE_S0" in given:  # the queries of one block of PTO's attention
        return {"schedule": "full", "block_m": given["CUBE_S0"]}, attrs
    if cells["op"] != "MatMul":
        return json.loads(cells["npuplan_tiling"] or "null"), attrs
    call = grid_tilings.call(cells)
    return (call.tiling, call.attrs) if call else (None, attrs)


def of_example(cells):
    """The operator, its attributes and its `tiling` for a row of tilings.csv, or None if we have no such schedule."""
    other = json.loads(cells["other"])
    group = cells["group"]
    if group == "add_high_performance" and 1 <= other["case"] <= 5:
        return "Add", {}, _flat(cells, other)
    if group == "gelu_high_performance" and other["impl"] == "RegBase VF":
        return "Gelu", {"approximate": "tanh"}, _flat(cells, other)
    # Its smaller tiles share one buffer, which ours cannot.
    if cells["op"] == "Copy" and cells["cores"] in ("32", "64") and cells["tile_elems"] == "8192":
        return "TensorMove", {}, _flat(cells, other)
    # The earlier cases lack the copies of several steps into L1 that every schedule of ours has.
    if group == "matmul_basic_api" or (group == "matmul_high_performance" and other["case"] >= 7):
        base_m, base_n, base_k = other["base_mnk"]
        tiling = {"schedule": "tiles", "base_m": base_m, "base_n": base_n, "base_k": base_k}
        return "MatMul", {"transpose_b": True}, tiling | {"cores": int(cells["cores"])}
    return None


def _flat(cells, other):
    tile = int(cells["tile_elems"])
    buffers = int(cells["buffers"])
    if (tile, buffers) == (21760, 2):  # published with a tile beyond the usable UB
        tile = 20992
    return {"cores": int(cells["cores"]), "buffers": buffers, "l2_bypass": other.get("l2_bypass", False), "tile": tile}
