"""The kernels of one shape class, each built when it is first needed.

A stock plan stops at the first schedule that the vendor's kernel follows, so most of the later ones are never built.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator

from npuplan.ir.kernel import Kernel


class Schedules:
    """What `build` yields. Every iteration, in any thread, gives the same objects."""

    def __init__(self, build: Callable[[], Iterator[Kernel]]) -> None:
        self._build: Callable[[], Iterator[Kernel]] | None = build  # None once every kernel is built
        self._built: list[Kernel] = []
        self._rest: Iterator[Kernel] | None = None
        self._lock = threading.RLock()

    def __iter__(self) -> Iterator[Kernel]:
        place = 0
        while place < len(self._built) or self._reaches(place):
            yield self._built[place]
            place += 1

    def _reaches(self, place: int) -> bool:
        """Whether there is a kernel at `place`, which is at most one past the last that is built."""
        with self._lock:
            if self._build and place == len(self._built):
                # After an exception a generator seems finished, so it is kept only once it has given a kernel.
                rest = self._rest or itertools.islice(self._build(), place, None)
                self._rest = None
                kernel = next(rest, None)
                if kernel is None:
                    self._build = None
                else:
                    self._built.append(kernel)
                    self._rest = rest
            return place < len(self._built)
