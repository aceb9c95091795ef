"""Writes every arch plugin's bindings.json from the measurements. The same inputs give the same files."""

import argparse
import json
import re
from pathlib import Path

import measured
import numpy as np

from npuplan.files import write_text
from npuplan.registry import default_registry
from npuplan_profile.calibration.engine import band, folds
from npuplan_profile.calibration.parameters import overlay

PLUGINS = Path(__file__).resolve().parents[1] / "plugins" / "arch"


def bands(model, predicted, chosen):
    """The 80% band of the chosen rows, and of each paradigm with enough of them."""
    paradigms = np.array([sample.plan.paradigm for sample in model.samples])
    scopes = {"default": chosen} | {name: chosen & (paradigms == name) for name in sorted(set(paradigms))}
    return {
        str(name): band(predicted[rows], model.measured[rows])
        for name, rows in scopes.items()
        if rows.sum() >= measured.BAND_ROWS
    }


def configs(npu_arch, model, rows, error_bands):
    """The architecture's config, then what differs for each measured SoC."""
    moves, identity = model.fit(), {"format_version": 1, "npu_arch": npu_arch}
    shared = identity | {"calibration": "architecture"} | error_bands.get(None, {})
    result = [overlay(overlay(shared, measured.priors(npu_arch)), model.overrides(moves))]
    for soc in sorted({row.soc for row in rows}):
        own = identity | {"soc_versions": [soc], "calibration": "measured"} | error_bands.get(soc, {})
        result.append(own | model.overrides(moves, soc))
    return result


def fitted(npu_arch, everything, quick):
    rows, model, failed = measured.model(npu_arch, everything)
    if failed and not quick:
        raise SystemExit("\n".join(f"{row.op} {row.inputs} on {row.soc}: {why}" for row, why in failed))
    error_bands = {}
    if not quick:
        socs, stock = np.array([row.soc for row in rows]), np.array([row.scored for row in rows])
        unseen = model.cross_validate(folds(model.samples, 5))
        # An unmeasured SoC's band comes from leaving out whole SoCs, where the stock rows are of more than one.
        sibling = model.cross_validate(socs) if len(set(socs[stock])) > 1 else unseen
        error_bands = {soc: {"error_band": bands(model, unseen, stock)} for soc in set(socs[stock])}
        error_bands[None] = {"error_band": bands(model, sibling, stock)}
    # Where the vendor is taken to choose well, its tiling depends on the fit: choose again and refit.
    rows, model, _ = measured.model(npu_arch, rows, chosen_by=configs(npu_arch, model, rows, {}))
    return configs(npu_arch, model, rows, error_bands)


def compact(document):
    """JSON with each innermost object or list on one line, if it is short."""

    def joined(match):
        line = (
            re.sub(r"\s*\n\s*", " ", match[0])
            .replace("{ ", "{")
            .replace(" }", "}")
            .replace("[ ", "[")
            .replace(" ]", "]")
        )
        return line if len(line) < 90 else match[0]

    return re.sub(r"[{\[][^{}\[\]]*[}\]]", joined, json.dumps(document, indent=2)) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=measured.FOLDER, help="holds kernels.csv and tilings.csv"
    )
    parser.add_argument(
        "--quick", action="store_true", help="leave out the error bands, and rows that cannot be planned"
    )
    args = parser.parse_args()
    groups = measured.by_architecture(measured.all_rows(args.folder))
    for path in sorted(PLUGINS.glob("*/src/*/bindings.json")):
        npu_arch = path.parents[2].name
        if npu_arch in groups:
            document = fitted(npu_arch, groups[npu_arch], args.quick)
        else:
            document = [measured.priors(npu_arch) | {"calibration": "none"}]
        bound = {name for config in document for name in config.get("soc_versions", ())}
        siblings = [soc.name for soc in default_registry().socs(npu_arch) if soc.name not in bound]
        if default_registry().arch(npu_arch).requires_soc:
            document.append({"format_version": 1, "npu_arch": npu_arch, "soc_versions": siblings})
        write_text(path, compact(document))
        print(f"{npu_arch}: {len(groups.get(npu_arch, ()))} rows, {len(bound)} measured SoCs")


if __name__ == "__main__":
    main()
