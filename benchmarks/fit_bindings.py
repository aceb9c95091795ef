"""Writes every arch plugin's bindings.json from the measurements, and the accuracy figures of the docs and READMEs."""

import argparse
import itertools
import json
import pickle
import re
from pathlib import Path

import accuracy_page
import fitting
import measured
import pages
import shipped_values
from priors import priors
from scores import Scores

from npuplan.files import write_tree
from npuplan.registry import default_registry
from npuplan_profile.calibration import bands
from npuplan_profile.calibration.samples import timed

PLUGINS = pages.ROOT / "plugins" / "arch"
BAND_TESTS = ("source", "operator", "shape")


def band_trials(scores):
    """The stock rows as each test predicts them."""
    stock = scores.of_kind(measured.STOCK)
    plans = list(itertools.compress(scores.plans, stock))
    actual = scores.column("duration_us")[stock]
    origins = scores.column("source")[stock]
    return [
        trial
        for test in BAND_TESTS
        for trial in bands.trials(test, plans, actual, scores.strict[test][stock], scores.groups[test][stock], origins)
    ]


def _claim(calibration, samples):
    return {"calibration": calibration, "timed": timed(samples), "timed_us": bands.timed_us(samples)}


def configs(fit, error_bands):
    """The architecture's config, then one for each measured SoC, and for the others that have its hardware."""
    identity = {"format_version": 1, "npu_arch": fit.npu_arch}
    samples = [sample for sample in fit.model.samples if sample.weight]
    result = [identity | _claim("architecture", samples) | {"bands": error_bands} | fit.config]
    timed_socs = sorted({sample.plan.soc for sample in samples})
    for soc in timed_socs:
        own_samples = [sample for sample in samples if sample.plan.soc == soc]
        result.append(identity | {"soc_versions": [soc]} | _claim("measured", own_samples) | fit.own_config(soc))
    for twins in sorted(set(map(fitting.same_hardware, timed_socs))):
        untimed = [soc for soc in twins if soc not in timed_socs]
        own_values = fit.own_config(twins[0])
        if untimed and own_values:
            result.append(identity | {"soc_versions": untimed} | own_values)
    return result


def with_siblings(npu_arch, document):
    """An architecture that needs a full SoC name serves only the SoCs that a config lists."""
    if not default_registry().arch(npu_arch).requires_soc:
        return document
    bound = {name for config in document for name in config.get("soc_versions", ())}
    siblings = [soc.name for soc in default_registry().socs(npu_arch) if soc.name not in bound]
    return [*document, {"format_version": 1, "npu_arch": npu_arch, "soc_versions": siblings}]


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
    parser.add_argument("folder", nargs="?", type=Path, default=measured.FOLDER, help="holds the tables")
    parser.add_argument("--save", type=Path, metavar="FILE", help="pickle the Scores")
    args = parser.parse_args()
    rows = measured.all_rows(args.folder)
    fits = fitting.fits(rows)
    print(fitting.not_planned(fits))
    if any(row.kind == measured.STOCK for fit in fits for row, _ in fit.failed):
        raise SystemExit("a stock row cannot be planned, so nothing was written")
    scores = Scores.of(fits, fitting.TESTS)
    if args.save:
        args.save.write_bytes(pickle.dumps(scores))

    # Where the vendor is taken to choose well, its tiling depends on the fit: choose again and refit.
    final = {fit.npu_arch: fitting.Fit.of(fit.npu_arch, fit.rows, chosen_by=fit.targets) for fit in fits}
    trials = band_trials(scores)
    error_bands = bands.fit(trials)
    files = {}
    values = []
    for path in sorted(PLUGINS.glob("*/src/*/bindings.json")):
        npu_arch = path.parents[2].name
        unmeasured = [priors(npu_arch) | {"calibration": "none"}]
        document = configs(final[npu_arch], error_bands) if npu_arch in final else unmeasured
        if npu_arch in final:
            values += shipped_values.names(npu_arch, document)
        files[str(path.relative_to(PLUGINS))] = compact(with_siblings(npu_arch, document))
    write_tree(PLUGINS, files, force=True)
    accuracy_page.update(scores, trials, fitting.target_of(final.values()), len(values), args.folder)


if __name__ == "__main__":
    main()
