"""NpuArch 2201: Atlas A2 and A3 (Ascend 910B and 910_93)."""

from npuplan.hardware import arch_hooks

npuplan_register_platforms, npuplan_register_soc_perf_configs = arch_hooks(__file__)
