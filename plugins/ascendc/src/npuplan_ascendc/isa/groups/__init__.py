"""The plugins that register the instruction records, by who uses them.

    basic           the vector calls of the paradigms
    cube            the cube calls of the paradigms
    source_cube     the cube calls that only sources and hand-written kernels use
    source_vector   the same for the vector cores

The registry loads the entry points `instructions.<label>` in alphabetical order, and only until it finds the name that
it needs. So a plan never imports the last two. A record works in any group; the group decides only when it is loaded.
"""
