"""What runs in the child process. Only this package imports Triton, changes it, or sets environment variables.

`serving` follows a request, and `pool` runs its compiles. `environment` and `toolchain` stand in for CANN and the
device. `loading` imports the user's file, or has `definitions` run the part of it that `names` finds to be needed.
`kernels` finds the configurations, `values` reads the arguments, `compiling` compiles one configuration, and
`diagnostics` finds the user's line of an error.
"""
