"""NpuArch 3002: Atlas 200I/500 A2 (Ascend 310B)."""

from npuplan.hardware import arch_hooks

npuplan_register_platforms, npuplan_register_soc_perf_configs = arch_hooks(__file__)
