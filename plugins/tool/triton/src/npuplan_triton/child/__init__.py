"""What runs in the child process. Only this package imports Triton, changes it, or sets environment variables.

`serving` has the main loop. `toolchain` stands in for CANN and the device. `loading` imports the user's file, or has
`definitions` run a part of it. `kernels` finds the configurations and binds the arguments, `compiling` compiles one,
and `diagnostics` finds the user's line of an error.
"""
