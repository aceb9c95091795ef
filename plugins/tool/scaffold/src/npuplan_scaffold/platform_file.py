"""Reads a SoC's figures from a CANN platform file, `data/platform_config/<SoC>.ini`."""

import contextlib
import re
from typing import Any

from npuplan import dtypes
from npuplan.errors import InputError
from npuplan.files import PathLike, read_text

MAX_SIZE = 1 << 20
_CORE_MEMORIES = {"UB": "ub", "L1": "l1", "L0A": "l0_a", "L0B": "l0_b", "L0C": "l0_c", "BT": "bt", "FB": "fb0"}
_CHIP_MEMORIES = {"L2": "l2", "GM": "memory"}
# A spreadsheet quotes the lines that hold commas, and pads the others with separators.
_PADDING = " \t\u00a0\"',;"


class PlatformFile:
    """Values by section and key, in any letter case. A blank value is unknown, like a missing one.

    configparser does not serve: it joins indented lines, stops at a title, and refuses the repeated keys of real files.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self._values: dict[tuple[str, str], dict[str, int]] = {}  # each distinct value, with its line number
        section = ""
        for number, line in enumerate(read_text(path, MAX_SIZE).splitlines(), 1):
            line = re.split(r"#|^;|\s;", line.strip(), maxsplit=1)[0].strip(_PADDING)
            key, equals, value = line.partition("=")
            if line.startswith("[") and line.endswith("]"):
                section = line[1:-1].strip().lower()
            elif equals and (value := value.strip(_PADDING)):
                self._values.setdefault((section, key.strip().lower()), {}).setdefault(value, number)
        if not any(section == "aicorespec" for section, _ in self._values):
            raise InputError(
                f"{path} has no [AICoreSpec] section, so it is not a whole platform file; "
                "take <SoC>.ini from data/platform_config in a CANN installation"
            )

    def text(self, section: str, key: str) -> str | None:
        values = self._values.get((section.lower(), key.lower()), {})
        if len(values) > 1:
            first, second, *_ = values.values()
            raise InputError(f"{self.path}: lines {first} and {second} give [{section}] {key:.40} two values; keep one")
        return next(iter(values), None)

    def number(self, section: str, key: str, required: bool = False) -> int | None:
        text = self.text(section, key)
        if text is None and not required:
            return None
        if text is None:
            raise InputError(f"{self.path}: [{section}] {key} is missing or blank, and a SoC needs it")
        # Three decimals could as well be a thousands group, so only ".0" and ".00" pass.
        whole = re.fullmatch(r"([0-9]{1,15})([.,]00?)?", text)
        if not whole:
            raise self._fault(section, key, "write a whole number with no unit or separator")
        return int(whole[1])

    @property
    def npu_arch(self) -> str | None:
        text = self.text("version", "NpuArch")
        return text and text.upper().removeprefix("DAV_")

    @property
    def split_cores(self) -> bool:
        return (self.text("SoCInfo", "cube_vector_combine") or "").lower() == "split"

    def figures(self, split_cores: bool) -> dict[str, Any]:
        """The file as an entry of socs.json. It has no bandwidth: `ddr_rate` is not the memory's."""
        cores = self.number("SoCInfo", "ai_core_cnt", required=True)
        vector = self.number("SoCInfo", "vector_core_cnt", required=split_cores)
        memories = {
            name: self.number("AICoreSpec", f"{key}_size", name == "UB") for name, key in _CORE_MEMORIES.items()
        }
        for name, size in memories.items():
            if size and size % 32:
                raise self._fault("AICoreSpec", f"{_CORE_MEMORIES[name]}_size", "give bytes, a multiple of 32")
        memories |= {name: self.number("SoCInfo", f"{key}_size") for name, key in _CHIP_MEMORIES.items()}
        figures: dict[str, Any] = {
            "vector_cores": vector if split_cores else cores,
            "cube_cores": cores,
            "clock_mhz": self.number("AICoreSpec", "cube_freq") or None,
            "memories": {name: size for name, size in memories.items() if size is not None},
            "cube_shapes": self._cube_shapes(),
        }
        figures = {key: value for key, value in figures.items() if value not in (None, {})}
        figures["provenance"] = dict.fromkeys(figures, "published")
        if self.number("SoCInfo", "support_vector_engine") and vector and not split_cores:
            figures["extra_vector_cores"] = vector
        return figures | {"sparsity": bool(self.number("AICoreSpec", "sparsity"))}

    def _cube_shapes(self) -> dict[str, list[int]]:
        sizes = [self.number("AICoreSpec", f"cube_{axis}_size") or 0 for axis in "mkn"]
        shapes = {"default": sizes} if all(sizes) else {}
        for key in (key for section, key in self._values if section == "dtypemkn"):
            extents = re.split(r"[,;\s]+", self.text("DtypeMKN", key) or "")
            if len(extents) != 3 or not all(re.fullmatch("[1-9][0-9]{0,4}", extent) for extent in extents):
                raise self._fault("DtypeMKN", key, "write m,k,n")
            with contextlib.suppress(InputError):  # files also list types, such as int2, that no tensor has
                shapes[key if key == "default" else dtypes.canonical(key)] = [int(extent) for extent in extents]
        return shapes

    def _fault(self, section: str, key: str, fix: str) -> InputError:
        [(value, line)] = self._values[section.lower(), key.lower()].items()
        return InputError(f"{self.path}, line {line}: [{section}] {key!r:.40} is {value!r:.40}; {fix}")
