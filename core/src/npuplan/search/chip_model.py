"""The interface of a chip model, which turns a kernel program into cycles. The core has no model of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from npuplan.ir.expr import Num
from npuplan.ir.kernel import Kernel
from npuplan.search.l2 import Carried
from npuplan.search.pricing import Estimate
from npuplan.target.resolve import Target


@runtime_checkable
class ChipModel(Protocol):
    """How a chip overlaps its pipes, shares its memory between cores, and launches a kernel.

    This is the closed form that the search needs: one expression for all sizes and tilings. Timing one known tiling
    call by call is a different ability. It is a second protocol, `CallTimer`, which a model may lack.
    """

    @property
    def name(self) -> str:
        """What a perf config gives as its `chip_model`. The entry point is `chip.<name>`."""

    def overheads(self, target: Target, scopes: tuple[str, ...]) -> Mapping[str, Num]:
        """What the vendor's stock kernel adds to ours. `scopes` are the kernel's keys in `target.params.stock`."""

    def estimate(self, kernel: Kernel, target: Target, warm: bool | Carried, overheads: Mapping[str, Num]) -> Estimate:
        """The cost of `kernel`. `warm` says that its inputs may be in L2. `overheads` is empty for our own kernel.

        In a sequence, `warm` is a `Carried` of variables. A model that does not use them may take it as true.
        The calibrator passes variables as `overheads` and in `target.params`, so compute with `npuplan.expr`.
        """
