"""Products with up to four filters, as in a model's last layer.

With a lane for each filter, most lanes would be idle. So here the lanes take neighbouring inputs, and are added up at
the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.epilogue import SumOfProducts
from interpreter.backends.native.kernels.filters import FEW_CHANNELS, Filters, in_dot_groups, packed_fields
from interpreter.backends.native.kernels.schedule import Problem
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT32, INT64

_COST_OF_ADDING_UP = 6
"""The cost of adding up one sum's lanes, counted in dot products."""


@dataclass(frozen=True)
class FewChannels(SumOfProducts):
    """Arguments: the pixel table, the input, the result, the weights, the fields."""

    channels: int
    sums: int
    """The number of sums in a tile. They end as the lanes of one vector, pixel after pixel."""
    run: int
    taps: tuple[Axis, ...]
    row_pixels: int

    @classmethod
    def if_suited(cls, problem: Problem) -> Self | None:
        """None unless it is faster than a tile whose vectors go across the channels."""
        target = problem.target
        if problem.channels > FEW_CHANNELS or problem.groups > 1 or problem.element == INT8:
            return None
        steps = -(-problem.run // simd.dot_depth(target, problem.element))
        if problem.channels * (problem.runs * -(-steps // target.lanes) + _COST_OF_ADDING_UP) >= problem.runs * steps:
            return None
        sums = min(target.lanes, 8)
        return cls(problem.filters.epilogue, problem.channels, sums, problem.run, problem.taps, problem.pixels)

    @property
    def pixels(self) -> int:
        """The number of pixels in a tile."""
        return self.sums // self.channels

    def pack(self, target: Target, filters: Filters) -> tuple[View, View]:
        """The weights as [tap, vector, channel, input], and the fields."""
        vectors = in_dot_groups(filters.gained().reshape(self.channels, -1, self.run), self._width(target))
        fields = packed_fields(filters.fields, np.arange(self.sums) % self.channels, self.sums)
        return View.of_constant(np.moveaxis(vectors, 0, 2)), View.of_constant(fields)

    def emit_loops(self, code: Code) -> None:
        epilogue = self.epilogue
        element = self.epilogue.element
        channels = self.channels
        table, x, y, weights, constants = code.arguments(INT64, element, epilogue.result, element, INT32)
        fields = epilogue.fields(constants, self.sums, 1)
        for first in code.loop(code.rows * code.passed(self.row_pixels), self.pixels):
            entries = [table + (first + pixel) * 2 for pixel in range(self.pixels)]
            totals = self._accumulate([x + entry.load() for entry in entries], weights)
            results = epilogue.finish([simd.across_each(totals) + epilogue.start(fields[0])], fields)
            for pixel, entry in enumerate(entries):
                (y + (entry + 1).load()).store(results.shuffle(range(pixel * channels, (pixel + 1) * channels)))

    def _accumulate(self, sources: Sequence[Pointer], weights: Pointer) -> list[Expr]:
        code = weights.code
        width = self._width(weights.code.target)
        channels = self.channels
        sums = [code.variable(code.constant(self.epilogue.total.times(code.target.lanes), 0)) for _ in range(self.sums)]
        used = code.variable(code.index(0))
        for pixels in walk(code, sources, [(size, strides * len(sources)) for size, strides in self.taps]):
            for at, count in code.pieces(self.run, width):
                factors = [(weights + used.get() + channel * width).load(width) for channel in range(channels)]
                for pixel, source in enumerate(pixels):
                    inputs = (source + at).load(width, count)
                    for total, factor in zip(sums[pixel * channels :], factors):
                        total.set(simd.dot(total.get(), inputs, factor))
                used.set(used.get() + channels * width)
        return [total.get() for total in sums]

    def _width(self, target: Target) -> int:
        return target.lanes * simd.dot_depth(target, self.epilogue.element)
