"""For the goldens of attention operators: their parts in plain numpy."""

from npuplan.op_library.attention_golden import (
    attend,
    attend_backward,
    from_bsnd,
    key_heads,
    key_lengths,
    packed,
    packed_sequences,
    paged_sequences,
    to_bsnd,
    unpacked,
    visible,
)

__all__ = [
    "attend",
    "attend_backward",
    "from_bsnd",
    "key_heads",
    "key_lengths",
    "packed",
    "packed_sequences",
    "paged_sequences",
    "to_bsnd",
    "unpacked",
    "visible",
]
