"""For an operator's `sample`: random values, slots of a cache, and ties."""

from npuplan.op_library.sampling import cache_sampler, random_slots, random_values, sample_with_ties

__all__ = ["cache_sampler", "random_slots", "random_values", "sample_with_ties"]
