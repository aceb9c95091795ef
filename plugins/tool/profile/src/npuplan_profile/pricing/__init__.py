"""A profile's kernels as calls that can be planned, and their stock plans on any chip. Start at `workload`.

`runs` reads the call in a row, and `lengths` fills in what the row lacks. `demand` counts its bytes and operations,
`dataflow` gives its state of L2, and `limits` its least time.
"""
