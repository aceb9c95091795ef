"""The torch form: one `.asc` file that launches its kernels directly, as a PyTorch operator or as a program.

`files` is the place to start. `signature` gives the operator's schema, `meta` its output shapes in SymInts, `cases`
what the program and the tests check, and `row` what the program prints for `calibrate`.
"""
