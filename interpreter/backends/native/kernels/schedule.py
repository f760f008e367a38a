"""The description of a product with constant filters: how it is cut into tiles, and how a tile's sums are made.

`product.py` has the one loop nest that follows such a description. A new way to multiply is a new `Method`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple, TypeAlias

from interpreter.backends.native.code import Expr, Pointer
from interpreter.backends.native.kernels.epilogue import Epilogue, Fields
from interpreter.backends.native.kernels.expansion import Expansion
from interpreter.backends.native.kernels.filters import Filters
from interpreter.backends.native.kernels.tile import Prefetcher, Tiling
from interpreter.backends.native.memory import View
from interpreter.backends.native.strided import Axis
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import Type


class Fetch(Flag):
    """What the tiles bring into the cache while they work, however few pixels there are."""

    NOTHING = 0
    WEIGHTS = auto()
    """The next panel."""
    RESULTS = auto()
    """The results, and the output stage's other operands."""


@dataclass(frozen=True)
class Schedule:
    """The pixels go in chunks. Each chunk passes all the panels of weights, a tile at a time."""

    tiling: Tiling
    method: "Method"
    chunk: int
    """The most pixels in a chunk."""
    fetches: Fetch
    expansion: Expansion | None
    """How a panel is widened before use, if the weights are stored in fewer bits."""

    @property
    def channel_bytes(self) -> int:
        """The bytes of one channel's weights as they are stored."""
        if self.expansion:
            return self.expansion.channel_bytes
        return self.tiling.depth * self.tiling.element.bytes


class Chunk(NamedTuple):
    """What a method has to work with while the code for a chunk is written."""

    schedule: Schedule
    epilogue: Epilogue
    arguments: Mapping[str, Pointer]
    pixels: Expr
    """Their number, in whole tiles."""
    inputs_of: Callable[[Expr, Expr], Pointer]
    """A pixel's inputs, from its tile's place in the chunk and its own place in that tile."""


class Tile(NamedTuple):
    first: Expr
    """Its first pixel's place in the chunk."""
    sources: Sequence[Pointer]
    """Each pixel's inputs."""
    fields: Sequence[Fields]
    panel: Pointer
    ahead: Prefetcher | None


Sums: TypeAlias = Callable[[Tile], list[list[Expr]]]
"""Writes the code for a tile, and returns each pixel's vectors of sums."""


@dataclass(frozen=True)
class Method(ABC):
    """One way to make a tile's sums. It is part of a routine, so its fields must decide its code."""

    def argument_types(self) -> dict[str, Type]:
        """The arguments that it needs: its `scratch`, and the constants of its `Choice`."""
        return {}

    def scratch(self, schedule: Schedule) -> dict[str, View]:
        return {}

    def around_all_chunks(self, pixels: Expr) -> AbstractContextManager[None]:
        return nullcontext()

    @abstractmethod
    def begin_chunk(self, chunk: Chunk) -> Sums:
        """Writes whatever is done once for the chunk's pixels."""


@dataclass(frozen=True)
class Direct(Method):
    """Each input times each weight, in vector registers."""

    def begin_chunk(self, chunk: Chunk) -> Sums:
        def sums(tile: Tile) -> list[list[Expr]]:
            starts = [list(map(chunk.epilogue.start, tile.fields))] * len(tile.sources)
            return chunk.schedule.tiling.accumulate(starts, tile.sources, tile.panel, tile.ahead)

        return sums


@dataclass(frozen=True)
class Problem:
    """A product for which a method is to be chosen."""

    target: Target
    filters: Filters
    element: Type
    """The type of the inputs."""
    pixels: int
    """The number of pixels in a row."""
    groups: int
    run: int
    taps: tuple[Axis, ...]
    """These two are as in `Tiling`."""

    @property
    def channels(self) -> int:
        """The filters in each group."""
        return self.filters.weights.channels // self.groups

    @property
    def runs(self) -> int:
        return math.prod(axis.size for axis in self.taps)

    @property
    def depth(self) -> int:
        """The products in one sum."""
        return self.run * self.runs


@dataclass(frozen=True)
class Choice:
    """A method that suits a `Problem`, with the filters in the form that it needs."""

    method: Method
    tiling: Tiling
    filters: Filters
    constants: Mapping[str, View] = field(default_factory=dict)
    chunk: int | None = None
    """None leaves it to the sizes of the caches."""
