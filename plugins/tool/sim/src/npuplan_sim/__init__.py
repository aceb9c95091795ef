"""A checking simulator: it runs a kernel program core by core, and compares the outputs with a golden.

It may import the core's public modules, and no other plugin: what a call means comes from its instruction record.
"""

from npuplan_sim.device import Device
from npuplan_sim.graph import Graph
from npuplan_sim.graph_run import CompiledGraph, GraphResult
from npuplan_sim.precision import Comparison, compare
from npuplan_sim.results import Finding, Result
from npuplan_sim.runner import run
from npuplan_sim.scalars import returned_scalars
from npuplan_sim.standards import TOLERANCES

__all__ = [
    "TOLERANCES",
    "Comparison",
    "CompiledGraph",
    "Device",
    "Finding",
    "Graph",
    "GraphResult",
    "Result",
    "compare",
    "returned_scalars",
    "run",
]
