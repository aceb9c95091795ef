"""Chips as data: architectures, their facts, SoCs and perf configs, and the loaders of their JSON files.

These names are public. The package may import `ir` and the modules below it.
"""

from npuplan.hardware.chips import Arch, Soc, arch_hooks, load_socs
from npuplan.hardware.coverage import KernelSize, merged
from npuplan.hardware.facts import ArchFacts, SimtLimits
from npuplan.hardware.links import CollectiveCosts, Link
from npuplan.hardware.perf import Layer, Params, read_layers
from npuplan.hardware.sync import FETCH, PIPES, QueueLimit, SyncRules, event_fault

__all__ = [
    "FETCH",
    "PIPES",
    "Arch",
    "ArchFacts",
    "CollectiveCosts",
    "KernelSize",
    "Layer",
    "Link",
    "Params",
    "QueueLimit",
    "SimtLimits",
    "Soc",
    "SyncRules",
    "arch_hooks",
    "event_fault",
    "load_socs",
    "merged",
    "read_layers",
]
