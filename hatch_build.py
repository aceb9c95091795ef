"""Bundles every plugin into the `npuplan` wheel. They are on no index, so the wheel cannot depend on them by name."""

import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface


def plugin_folders(root: Path) -> list[Path]:
    """The folder of each first-party plugin distribution."""
    return sorted(path.parent for depth in ("*", "*/*") for path in root.glob(f"plugins/{depth}/pyproject.toml"))


def project_table(folder: Path) -> dict[str, Any]:
    return dict(WheelBuilder(str(folder)).raw_config["project"])


def first_party(requirement: str) -> bool:
    return re.match(r"npuplan\b", requirement) is not None


class GatherMetadata(MetadataHookInterface):
    """The whole needs what its parts need, and has the core's entry points."""

    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        core, *plugins = map(project_table, [root / "core", *plugin_folders(root)])
        needs = {need for part in (core, *plugins) for need in part["dependencies"] if not first_party(need)}
        metadata["dependencies"] = sorted(needs)
        metadata.update({key: core.get(key, {}) for key in ("scripts", "entry-points")})


class BundlePlugins(BuildHookInterface):  # type: ignore[type-arg]
    """Unpacks each plugin's wheel, dist-info included, so that a bundled plugin is found like any other."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        root, scratch = Path(self.root), Path(self.scratch.name)
        bundle, folders = scratch / "bundle", plugin_folders(root)
        for folder in folders:
            # In this process: a build front end would take a second for each.
            for wheel in WheelBuilder(str(folder)).build(directory=str(scratch), versions=["standard"]):
                with zipfile.ZipFile(wheel) as archive:
                    names = [name for name in archive.namelist() if version != "editable" or ".dist-info/" in name]
                    # Without a RECORD, no installer can be talked into uninstalling the bundled copy.
                    archive.extractall(bundle, [name for name in names if not name.endswith(".dist-info/RECORD")])
        if version == "editable":
            # No code is copied: the plugins' metadata and their source folders go on sys.path.
            paths = scratch / "npuplan_plugins.pth"
            paths.write_text("\n".join(["npuplan_plugins", *(str(folder / "src") for folder in folders)]), "utf-8")
            build_data["force_include_editable"] = {str(bundle): "npuplan_plugins", str(paths): paths.name}
        else:
            build_data["force_include"] |= {str(bundle): "npuplan/_bundled", "schemas": "npuplan/schemas"}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
