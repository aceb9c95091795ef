"""The sums of the parts of k in the workspace, and the vector cores' phase that adds them."""

from __future__ import annotations

from dataclasses import replace

from npuplan.builder import Builder
from npuplan.expr import Num
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.tiles.epilogue import Epilogue, band_elements, each_strip
from npuplan_ascendc.tiles.matrices import Area, Matrices
from npuplan_ascendc.tiles.sums import PartialSums


class Parts:
    """Each of so many parts is laid out as the output, and they follow one another."""

    def __init__(self, k: Builder, tensors: Tensors, count: Num) -> None:
        self.k = k
        shape_class = tensors.shape_class
        self._size = tensors.output.view.buffer.elements
        self.first = replace(
            tensors.output, view=k.workspace("partial_sums", shape_class.sum_dtype, count * self._size)
        )
        elements = band_elements(k, shape_class.epilogue, PartialSums.TILES)
        self._epilogue = Epilogue(k, tensors.epilogue, elements)
        self._sums = PartialSums(k, shape_class.sum_dtype, elements)

    def at(self, part: Num) -> Matrices:
        return replace(self.first, view=self.first.view[part * self._size])

    def finish(self, area: Area, count: Num) -> None:
        """Add the parts of one tile, and give the total to the epilogue."""
        with each_strip(self.k, area) as (_, strip):
            start = self.first.part(strip).start
            self._epilogue.run(strip, self._sums.tile(start, strip.columns, self.first.pitch, count, self._size))
