"""Ascend C for npuplan: instruction records, cost functions, lowering and paradigms."""
