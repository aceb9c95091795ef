"""What a profile records, in any format.

`calls` holds the calls as they were read. `grouping` gathers them into each `kernel`, with its `counters` and without
its `outliers`. `timeline` gives their order and the wall time.
"""
