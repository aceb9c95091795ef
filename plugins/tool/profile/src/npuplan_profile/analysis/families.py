"""The SoCs that the chip's name in a profile can mean."""

from __future__ import annotations

from collections.abc import Iterable

from npuplan.hardware import Soc

_SOC_VERSIONS = {"ASCEND910A": "ASCEND910"}  # where msprof's name of a generation is not its `soc_version`


def named_socs(name: str | None, socs: Iterable[Soc]) -> list[Soc]:
    """Those of `socs` that a profile's `soc` can mean; all of them if it is None, or fits none.

    msprof records a generation of chips (CHIP_TABLE in its db_constant.h). So its Ascend910B is Atlas A2 and A3,
    and not the older SoC that has this name.
    """
    socs = list(socs)
    if not name:
        return socs
    wanted = name.upper()
    version = _SOC_VERSIONS.get(wanted, wanted)
    generations = {soc.npu_arch for soc in socs if (soc.soc_version or "").upper() == version}
    family = [soc for soc in socs if soc.npu_arch in generations]
    return family or [soc for soc in socs if (soc.name or "").upper() == wanted] or socs
