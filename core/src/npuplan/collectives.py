"""The time of communication between devices."""

from npuplan.target.collectives import KINDS, CollectivePrice, max_ranks, price, time_on_links, time_us

__all__ = ["KINDS", "CollectivePrice", "max_ranks", "price", "time_on_links", "time_us"]
