"""The result of `npuplan analyze`. Start at `analyze`.

`chips` and `families` identify the chip. `comparison` sets each kernel beside its plans, and `projection` and `scaling`
carry it to other chips. `findings` holds the result, and `text` prints it.
"""
