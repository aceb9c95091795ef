"""A table of records whose plugins are loaded only as far as a look-up needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

Record = TypeVar("Record")


class LazyPool(Mapping[str, Record]):
    """Records by name. Each of `steps` gives the records of the step before it, and those of one more plugin.

    A look-up takes steps until it finds its name. Listing the table, or looking for a name that it lacks, takes all.
    """

    def __init__(self, steps: Sequence[Callable[[], Mapping[str, Record]]]) -> None:
        self._steps = steps
        self._loaded: Mapping[str, Record] = {}

    def __getitem__(self, name: str) -> Record:
        try:
            return self._loaded[name]
        except KeyError:
            pass
        for step in self._steps:
            records = step()
            if name in records:
                self._loaded = records
                return records[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps[-1]())

    def __len__(self) -> int:
        return len(self._steps[-1]())
