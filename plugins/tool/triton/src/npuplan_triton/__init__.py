"""Whether a Triton kernel fits a chip's memories, as Triton-Ascend's own compiler answers it.

`checking` and `pruning` are the two ways in. Each makes a `request`, which `session` hands to a child process: only
the package `child` imports Triton or the user's file. `output` reads what the compiler wrote, and `report` holds the
answer. It may import the core only.
"""

from npuplan_triton.checking import fit, fit_words
from npuplan_triton.pruning import Pruner, pruner
from npuplan_triton.report import ConfigFit, KernelFit

__all__ = ["ConfigFit", "KernelFit", "Pruner", "fit", "fit_words", "pruner"]
