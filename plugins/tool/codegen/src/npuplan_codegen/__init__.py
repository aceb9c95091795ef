"""Writes an operator package in the vendor's layout, from the kernel program that is priced and simulated."""

from npuplan_codegen.package import Package, emit

__all__ = ["Package", "emit"]
