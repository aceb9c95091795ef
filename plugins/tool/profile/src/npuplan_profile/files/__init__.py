"""Reading users' files. `reader` reads a profile, and `table` a table of calls.

`folders` finds the file. `rows` reads a `sheet`, which is CSV or part of a `workbook`, and skips its `summaries`.
`database` reads the profiler's export through `sqlite_file`.
"""
