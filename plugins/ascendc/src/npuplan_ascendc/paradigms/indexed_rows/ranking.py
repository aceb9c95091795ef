"""Finds each key's place after a stable ascending sort, on all cores.

The cores sort runs of the keys into a workspace. A key's place is the number of entries that come before it, and a
binary search of each run counts them, for a vector of keys at once. So no core merges runs while the others wait.
"""

from npuplan import UnsupportedError
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, minimum
from npuplan.program import View
from npuplan_ascendc.isa.sorting import ENTRY_WORDS
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, dense
from npuplan_ascendc.tiles.sorting import WORD_BYTES, Sorter

_ENTRY_BYTES = ENTRY_WORDS * WORD_BYTES  # a score, and then its position
_SEARCH_STEPS = 11
_RUN_ENTRIES = 2**_SEARCH_STEPS  # what Sort32 and three merges sort
_RUN_KEYS = _RUN_ENTRIES - 8  # a search never passes the last entry, so a block of them is always padding
_MOST_KEYS = 2**24  # float32 holds every whole number up to here
_PADDING_SCORE = -2.0 * _MOST_KEYS  # below every key's
_SEARCHED_KEYS = 512  # at once; our choice, enough to hide the fixed cost of a call
_BLOCK_KEYS = 8  # of 32 bits


def rank(k: Builder, keys: View, places: View, count: Num) -> None:
    """Write the `places` of `count` keys. When it ends, every core can read all of them."""
    arch = k.target.arch
    if not (arch.supports("Sort32", "float32") and arch.facts.sync.sync_all):
        raise UnsupportedError(f"sorting indices needs Sort32 and SyncAll; architecture {arch.npu_arch} lacks one")
    k.require(count <= _MOST_KEYS, f"at most {_MOST_KEYS:,} indices to sort")
    ranking = _Ranking(k, keys, count)
    with k.stage("sort_runs"), dense(k, [Axis("run", count, _RUN_KEYS)], "run") as (run,):
        ranking.sort(run)
    k.SyncAll()
    share = minimum(align_up(ceil_div(count, k.block_dim), _BLOCK_KEYS), _SEARCHED_KEYS)
    with k.stage("find_places"), dense(k, [Axis("key", count, share)], "search") as (piece,):
        ranking.find_places(piece, places)
    k.SyncAll()


class _Ranking:
    def __init__(self, k: Builder, keys: View, count: Num) -> None:
        self.k = k
        self.keys = keys
        self.run_count = ceil_div(count, _RUN_KEYS)
        self.run_words = _RUN_ENTRIES * ENTRY_WORDS
        self.runs = k.workspace("sorted_runs", "float32", self.run_count * self.run_words)
        self.key_stream = InStream(k, "keys", keys.dtype, _RUN_ENTRIES)
        self.sorter = Sorter(k, "run", _RUN_ENTRIES)
        self.scores = self.sorter.keys
        self.positions = self.sorter.positions.reinterpret("float32")  # as floats, the search need not convert them

    def _load_scores(self, piece: Piece) -> None:
        """The vector unit sorts in descending order, so a score is the negated key."""
        k = self.k
        with self.key_stream.reading(Strided(self.keys[piece.start], piece.count)) as keys:
            k.Cast(self.scores, keys, "RINT", piece.count)
        k.Muls(self.scores, self.scores, -1, piece.count)

    def sort(self, run: Piece) -> None:
        k = self.k
        sorted_stream = OutStream(k, "sorted", "float32", self.run_words)
        k.Duplicate(self.scores, _PADDING_SCORE, _RUN_ENTRIES)
        self._load_scores(run)
        k.CreateVecIndex(self.positions, run.start, _RUN_ENTRIES)
        destination = Strided(self.runs[run.start // _RUN_KEYS * self.run_words], self.run_words)
        entries = self.sorter.sort(lines=1, pitch=_RUN_ENTRIES, kept=_RUN_ENTRIES, longest=_RUN_ENTRIES)
        with sorted_stream.writing(destination) as result:
            k.DataCopy(result, entries, self.run_words)

    def find_places(self, piece: Piece, places: View) -> None:
        k = self.k
        run_stream = InStream(k, "run", "float32", self.run_words)
        place_stream = OutStream(k, "places", "int32", _SEARCHED_KEYS)
        totals = k.buf("entries_before", "float32", _SEARCHED_KEYS)
        self._load_scores(piece)
        k.CreateVecIndex(self.positions, piece.start, piece.count)
        k.Duplicate(totals, 0, piece.count)
        with (
            k.loop("searched_run", self.run_count) as run,
            run_stream.reading(Strided(self.runs[run * self.run_words], self.run_words)) as entries,
        ):
            k.Axpy(totals, self._bytes_before(entries, piece.count), 1 / _ENTRY_BYTES, piece.count)
        with place_stream.writing(Strided(places[piece.start], piece.count)) as tile:
            k.Cast(tile, totals, "RINT", piece.count)

    def _bytes_before(self, entries: View, count: Num) -> View:
        """For each key, the bytes of those entries of a sorted run that come before it."""
        k = self.k
        names = ("passed", "stride", "is_before", "score_gap")
        passed, stride, is_before, score_gap = (k.buf(name, "float32", _SEARCHED_KEYS) for name in names)
        offsets = k.buf("offsets", "int32", _SEARCHED_KEYS)
        k.Duplicate(passed, 0, count)
        k.Duplicate(stride, _RUN_ENTRIES // 2 * _ENTRY_BYTES, count)
        with k.loop("step", _SEARCH_STEPS):
            k.comment("Look at the last entry of the next stride.")
            k.Add(is_before, passed, stride, count)
            k.Cast(offsets, is_before, "RINT", count)
            k.Adds(offsets, offsets, -_ENTRY_BYTES, count)
            k.Gather(score_gap, entries, offsets.reinterpret("uint32"), 0, count)
            k.Gather(is_before, entries, offsets.reinterpret("uint32"), WORD_BYTES, count)
            k.comment("It comes first if its score is higher, or is equal and its position is lower.")
            k.Sub(score_gap, score_gap, self.scores, count)
            k.Sub(is_before, self.positions, is_before, count)
            k.Axpy(is_before, score_gap, _MOST_KEYS, count)
            k.Relu(is_before, is_before, count)
            k.Mins(is_before, is_before, 1, count)
            k.MulAddDst(passed, is_before, stride, count)
            k.Muls(stride, stride, 0.5, count)
        return passed
