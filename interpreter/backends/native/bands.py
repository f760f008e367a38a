"""Takes neighbouring layers through a large image together, a band of lines at a time.

A depthwise layer does little work on each value, so it waits for memory if its input or its result is larger than the
cache. In bands, the layer before it writes a few lines into a small buffer, and it reads them from there at once. Its
own result passes to the next layer likewise. The lines that two bands share are moved up, and not computed again.

Every pixel is computed by the same routine as before, so no result changes, and each node keeps its own time.
"""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from interpreter.backends.native.code import Routine
from interpreter.backends.native.memory import NO_BORDER, Block, View
from interpreter.backends.native.program import NO_CONSTANTS, Launch, Nothing, Table
from interpreter.backends.native.strided import ClearBorder, Copy, Elementwise

_LEAST_BYTES = 256 << 10
"""A smaller tensor gains too little to make up for taking one row at a time."""
_CACHE_BYTES = 768 << 10
"""The most for the buffers and the weights of the layers that go together."""
_FEWEST_LINES = 2
"""The least that a routine can compute at once."""


class LineWise(Routine, ABC):
    """A routine that can compute some lines of its result alone, if it is given one row at a time."""

    is_depthwise = False

    @abstractmethod
    def images(self, arguments: Sequence[View | Table]) -> Sequence[int]:
        """The positions of the arguments whose axis 1 is the result's lines, or none if it has no such axis.

        The first is the input, as the patches that each pixel reads. The last is the result.
        """

    @abstractmethod
    def on_lines(self, count: int, arguments: Sequence[View | Table]) -> tuple[Self, Sequence[View | Table]]:
        """The routine and its arguments for that many lines. The `images` among the arguments are cut already."""


@dataclass(frozen=True)
class _Layer:
    at: int
    """Its position among the steps."""
    step: Launch
    routine: LineWise
    images: dict[int, View]

    @classmethod
    def of(cls, at: int, step: Launch) -> Self | None:
        if not isinstance(step.routine, LineWise) or not (positions := step.routine.images(step.arguments)):
            return None
        images = {position: view for position in positions if isinstance(view := step.arguments[position], View)}
        is_plain = all(view.shape[0] == 1 and min(view.strides) >= 0 for view in images.values())
        return cls(at, step, step.routine, images) if is_plain else None

    @property
    def source(self) -> View:
        return next(iter(self.images.values()))

    @property
    def result(self) -> View:
        return next(reversed(self.images.values()))

    @property
    def weight_bytes(self) -> int:
        return sum(view.block.data.nbytes for view in self.step.views if view.block.data is not None)

    def on_lines(self, lines: range, *buffers: "_Buffer") -> Launch:
        arguments = list(self.step.arguments)
        for position, view in self.images.items():
            cut = view.sliced(1, lines.start, lines.stop)
            arguments[position] = next((buffer.view(cut) for buffer in buffers if buffer.whole is view.block), cut)
        return Launch(*self.routine.on_lines(len(lines), arguments), self.step.meter)


@dataclass(frozen=True)
class _Link:
    """A tensor that only passes from one layer to the next. Lines are counted in its block, border included."""

    writer: _Layer
    reader: _Layer
    clearing: ClearBorder | None

    @property
    def block(self) -> Block:
        return self.writer.result.block

    @property
    def line_size(self) -> int:
        return self.writer.result.strides[1]

    @property
    def image_lines(self) -> range:
        top = self.writer.result.offset // self.line_size
        return range(top, top + self.writer.result.shape[1])

    @property
    def has_whole_lines(self) -> bool:
        """Whether the writer's lines are those of the block, as they are unless it also reshapes or transposes."""
        if not self.line_size or len(self._span(self.writer.result.sliced(1, 0, 1))) > 1:
            return False
        if self.clearing is None:
            return len(self.image_lines) * self.line_size == self.block.size
        layout = self.clearing.layout
        return (layout.shape[:2], layout.strides[1]) == ((1, len(self.image_lines)), self.line_size)

    def read_for(self, reader_lines: range) -> range:
        return self._span(self.reader.source.sliced(1, reader_lines.start, reader_lines.stop))

    def _span(self, view: View) -> range:
        last = view.offset + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides))
        return range(view.offset // self.line_size, last // self.line_size + 1)


@dataclass(frozen=True)
class _Band:
    """The part of a link that the reader needs for one of its bands."""

    lines: range
    new: range
    """Those that the band before it did not have."""
    writer_lines: range
    """The new lines without the border, as the writer counts them."""


@dataclass(frozen=True)
class _Buffer:
    """Scratch memory that holds the elements of a link's block from `start` on."""

    whole: Block
    block: Block
    start: int

    def view(self, of_whole: View) -> View:
        return View(self.block, of_whole.shape, of_whole.strides, of_whole.offset - self.start)


@dataclass(frozen=True)
class _Plan:
    links: Sequence[_Link]
    bands: Sequence[Sequence[_Band]]
    """For each link, its bands."""
    last_lines: Sequence[range]
    """The last layer's lines in each band."""

    @classmethod
    def of(cls, links: Sequence[_Link]) -> Self | None:
        """The plan with the fewest bands that fits the cache, if there is one."""
        weight_bytes = sum(link.writer.weight_bytes for link in links) + links[-1].reader.weight_bytes
        if (room := _CACHE_BYTES - weight_bytes) <= 0:
            return None
        least = -(-sum(link.block.bytes_for(1) for link in links) // room)
        pairs = links[-1].reader.result.shape[1] // _FEWEST_LINES
        for most_pairs in range(-(-pairs // least), 0, -1):
            plan = cls._with_bands(links, -(-pairs // most_pairs))
            if plan and sum(buffer.bytes_for(1) for buffer in plan.buffers()) <= room:
                return plan
        return None

    @classmethod
    def _with_bands(cls, links: Sequence[_Link], count: int) -> Self | None:
        height = links[-1].reader.result.shape[1]
        starts = [height // _FEWEST_LINES * band // count * _FEWEST_LINES for band in range(count)]
        last_lines = list(itertools.starmap(range, itertools.pairwise([*starts, height])))
        reader_lines = last_lines
        by_link = list[list[_Band]]()
        for link in reversed(links):
            image = link.image_lines
            bands = list[_Band]()
            for lines in map(link.read_for, reader_lines):
                new = range(max(lines.start, bands[-1].lines.stop if bands else 0), lines.stop)
                written = range(max(new.start, image.start) - image.start, min(new.stop, image.stop) - image.start)
                # The kept lines are moved up by one copy, so they must not overlap their new place.
                if len(written) < _FEWEST_LINES or (
                    bands and new.start - lines.start > lines.start - bands[-1].lines.start
                ):
                    return None
                bands.append(_Band(lines, new, written))
            by_link.insert(0, bands)
            reader_lines = [band.writer_lines for band in bands]
        return cls(links, by_link, last_lines)

    def buffers(self) -> list[Block]:
        return [
            Block(link.block.element, max(len(band.lines) for band in bands) * link.line_size, shared=True)
            for link, bands in zip(self.links, self.bands)
        ]

    def steps(self) -> Iterator[Launch]:
        blocks = self.buffers()
        for number, last_lines in enumerate(self.last_lines):
            buffers = list[_Buffer]()
            for link, bands, block in zip(self.links, self.bands, blocks):
                band = bands[number]
                buffers.append(_Buffer(link.block, block, band.lines.start * link.line_size))
                if kept := band.new.start - band.lines.start:
                    yield _moving_up(link, block, band.lines.start - bands[number - 1].lines.start, kept)
                if link.clearing:
                    yield _clearing(link, link.clearing, band, buffers[-1])
                yield link.writer.on_lines(band.writer_lines, *buffers)
            yield self.links[-1].reader.on_lines(last_lines, *buffers)


def _moving_up(link: _Link, buffer: Block, distance: int, lines: int) -> Launch:
    source, destination = (View(buffer, (lines * link.line_size,), (1,), at * link.line_size) for at in (distance, 0))
    routine = Elementwise.of(Copy(), [source.layout, destination.layout])
    return Launch(routine, [View.of_constant(NO_CONSTANTS), source, destination], link.reader.step.meter)


def _clearing(link: _Link, whole: ClearBorder, band: _Band, buffer: _Buffer) -> Launch:
    """Clears the border among the band's new lines."""
    image = link.image_lines
    border = whole.border._replace(top=max(image.start - band.new.start, 0), bottom=max(band.new.stop - image.stop, 0))
    if border == NO_BORDER:
        return Launch(Nothing(), (), link.writer.step.meter)
    layout = whole.layout.with_lines(len(band.writer_lines))
    offset = (image.start + band.writer_lines.start) * link.line_size + border.left * layout.strides[2]
    view = buffer.view(View(link.block, layout.shape, layout.strides, offset))
    return Launch(ClearBorder(view.layout, border, whole.zero), [view], link.writer.step.meter)


def in_bands(steps: Sequence[Launch]) -> list[Launch]:
    """Replaces each chain of layers around a large depthwise layer with the steps of its bands."""
    replacements = dict[int, list[Launch]]()
    clearings = {step.views[0].block: at for at, step in enumerate(steps) if isinstance(step.routine, ClearBorder)}
    for plan in _plans(_links(steps, clearings)):
        group = plan.links[-1].reader.at
        replacements[group] = [replace(step, group=group) for step in plan.steps()]
        for link in plan.links:
            replacements[link.writer.at] = []
            if link.clearing:
                replacements[clearings[link.block]] = []
    return [new for at, step in enumerate(steps) for new in replacements.get(at, [step])]


def _links(steps: Sequence[Launch], clearings: dict[Block, int]) -> Iterator[_Link]:
    working = [(at, step) for at, step in enumerate(steps) if not isinstance(step.routine, Nothing | ClearBorder)]
    uses = Counter(view.block for _, step in working for view in step.views)
    for writer, reader in itertools.pairwise(itertools.starmap(_Layer.of, working)):
        if not (writer and reader and (writer.routine.is_depthwise or reader.routine.is_depthwise)):
            continue
        block = writer.result.block
        if reader.source.block is block and uses[block] == 2 and block.bytes_for(1) >= _LEAST_BYTES:
            clearing = steps[clearings[block]].routine if block in clearings else None
            assert clearing is None or isinstance(clearing, ClearBorder)
            if (link := _Link(writer, reader, clearing)).has_whole_lines:
                yield link


def _plans(links: Iterator[_Link]) -> list[_Plan]:
    """Each chain grows for as long as it fits the cache. No layer is in two chains."""
    plans = list[_Plan]()
    for link in links:
        if not plans or plans[-1].links[-1].reader.at != link.writer.at:
            plans += filter(None, [_Plan.of([link])])
        elif longer := _Plan.of([*plans[-1].links, link]):
            plans[-1] = longer
    return plans
