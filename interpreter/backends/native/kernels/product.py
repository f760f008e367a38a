"""Multiplies pixels by constant filters: dense layers, and convolutions that are computed directly.

A tile looks up its pixels' addresses in a table, so it can span several lines and rows. The last tile is filled up with
copies of the last pixel.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from interpreter.backends.native.bands import LineWise
from interpreter.backends.native.code import CACHE_LINE, Code, Expr, Pointer, Routine
from interpreter.backends.native.kernels.epilogue import Epilogue, SumOfProducts
from interpreter.backends.native.kernels.pixel_table import PixelTable
from interpreter.backends.native.kernels.schedule import Chunk, Fetch, Schedule, Tile
from interpreter.backends.native.kernels.tile import Prefetcher
from interpreter.backends.native.memory import View
from interpreter.backends.native.output_stage import OutputStage, Place
from interpreter.backends.native.program import Program, Table
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.types import INT8, INT32, INT64, Type

Repeat: TypeAlias = Callable[[View, View], None]
"""Appends a product for these inputs and this result, without packing the filters again."""
_STREAMED_BYTES = 768 << 10
"""A row whose inputs or results take more bytes than this comes from beyond the second-level cache."""
_MOVED_BY_GROUP = ("inputs", "weights", "fields")


@dataclass(frozen=True)
class Product(SumOfProducts, LineWise):
    """Arguments: those of `argument_types`, and then the output stage's."""

    schedule: Schedule
    output_stage: OutputStage
    columns: tuple[int, ...]
    """The pixel table's column for each of the output stage's views. It is 0 where all pixels have the same."""
    groups: Axis
    """The axis of the groups, with its strides in the input and in the output stage's views."""
    pixels: int
    """The number of pixels in a row."""

    def argument_types(self) -> dict[str, Type]:
        element = self.schedule.tiling.element
        return {
            "table": INT64,  # it goes on for a chunk and two tiles past a slice's last pixel, since tiles look ahead
            "last_tile": INT64,  # scratch for that tile's entries
            "inputs": element,
            "weights": INT8,
            "fields": INT32,
            "expanded_panel": element,
            **self.schedule.method.argument_types(),
        }

    @property
    def entry_size(self) -> int:
        return 1 + max(self.columns)

    @property
    def fetches_inputs(self) -> bool:
        """Whether the tiles fetch the next chunk's inputs. With large weights, a chunk is long enough to do without."""
        tiling = self.schedule.tiling
        row_bytes = self.pixels * self.groups.size * tiling.run * tiling.element.bytes
        return row_bytes > _STREAMED_BYTES and Fetch.RESULTS not in self.schedule.fetches

    @property
    def fetches_results(self) -> bool:
        stage = self.output_stage
        moving = (element for element, step, column in zip(stage.elements, stage.steps, self.columns) if step * column)
        values = self.pixels * self.groups.size * self.schedule.tiling.channels
        is_streamed = values * sum(element.bytes for element in moving) > _STREAMED_BYTES
        return is_streamed or Fetch.RESULTS in self.schedule.fetches

    def images(self, arguments: Sequence[View | Table]) -> Sequence[int]:
        table = arguments[0]
        assert isinstance(table, PixelTable)
        views = range(len(arguments) - len(self.columns), len(arguments))
        return [list(self.argument_types()).index("inputs"), *views] if len(table.spans) == 3 else []

    def on_lines(self, count: int, arguments: Sequence[View | Table]) -> tuple[Self, Sequence[View | Table]]:
        table, *others = arguments
        assert isinstance(table, PixelTable)
        table = replace(table, layouts=tuple(layout.with_lines(count) for layout in table.layouts))
        return replace(self, pixels=math.prod(table.layouts[0].shape[:3])), [table, *others]

    def emit_loops(self, code: Code) -> None:
        arguments = code.named_arguments(self.argument_types())
        output_stage = self.output_stage.open(code)
        total = code.rows * code.passed(self.pixels)
        with self.schedule.method.around_all_chunks(total):
            self._emit_chunks(arguments, output_stage, total)

    def _emit_chunks(self, arguments: Mapping[str, Pointer], output_stage: Place, total: Expr) -> None:
        code = total.code
        tiling = self.schedule.tiling
        size = self.entry_size
        table = arguments["table"]
        last_tile = (total - 1) / tiling.pixels * tiling.pixels
        for pixel in code.loop(tiling.pixels):
            entry = table + (last_tile + pixel).at_most(total - 1) * size
            (arguments["last_tile"] + pixel * size).store(entry.load(size))

        def entries_of(first: Expr) -> Pointer:
            return (table + first * size).unless(first >= last_tile, arguments["last_tile"])

        input_stride, *result_strides = self.groups.strides
        filter_strides = (tiling.padded_channels * size for size in (self.schedule.channel_bytes, self.epilogue.words))
        groups = Axis(self.groups.size, (input_stride, *filter_strides, *result_strides))
        most = code.size(self.schedule.chunk)
        chunks = (total + most - 1) / most
        chunk = ((total - 1) / tiling.block + chunks) / chunks * tiling.block  # all alike, so none is a mere remnant
        for start in code.loop(total, chunk):
            stop = (start + chunk).at_most(last_tile + tiling.pixels)
            for moved in walk(code, [*(arguments[name] for name in _MOVED_BY_GROUP), *output_stage.pointers], [groups]):
                of_group = {**arguments, **dict(zip(_MOVED_BY_GROUP, moved))}
                self._emit_chunk(of_group, output_stage.at(moved[len(_MOVED_BY_GROUP) :]), entries_of, start, stop)

    def _emit_chunk(
        self,
        arguments: Mapping[str, Pointer],
        output_stage: Place,
        entries_of: Callable[[Expr], Pointer],
        start: Expr,
        stop: Expr,
    ) -> None:
        code = start.code
        schedule = self.schedule
        tiling = schedule.tiling
        epilogue = self.epilogue
        size = self.entry_size
        table = arguments["table"]
        inputs = arguments["inputs"]

        def tile_from(first: Pointer) -> list[Pointer]:
            return [first + pixel * size for pixel in range(tiling.pixels)]

        def place(corner: Place, entry: Pointer) -> Place:
            return corner.moved((entry + column).load() if column else 0 for column in self.columns)

        def inputs_of(first: Expr, pixel: Expr) -> Pointer:
            return inputs + (entries_of(start + first) + pixel * size).load()

        sums_of = schedule.method.begin_chunk(Chunk(schedule, epilogue, arguments, stop - start, inputs_of))
        tiles = (stop - start) / tiling.pixels
        for channel, channels, vectors in tiling.panels(code):
            fields = epilogue.fields(arguments["fields"] + channel * epilogue.words, tiling.lanes, vectors)
            stored = arguments["weights"] + channel * schedule.channel_bytes
            length = vectors * tiling.lanes * schedule.channel_bytes
            ahead = Prefetcher(stored + length, length, tiles, tiling) if Fetch.WEIGHTS in schedule.fetches else None
            panel = arguments["expanded_panel"] if schedule.expansion else stored.cast(tiling.element)
            corner = output_stage + channel
            if schedule.expansion:
                schedule.expansion.expand(stored, panel, vectors * tiling.lanes * tiling.dot_depth)
            for first in code.loop(stop, tiling.pixels, start):
                if self.fetches_results:
                    for entry in tile_from(table + (first + tiling.pixels) * size):
                        place(corner, entry).prefetch(channels, map(bool, self.columns))
                if self.fetches_inputs:
                    self._prefetch_inputs(inputs, tile_from(table + (first + stop - start) * size), channel)
                entries = tile_from(entries_of(first))
                sums = sums_of(Tile(first - start, [inputs + entry.load() for entry in entries], fields, panel, ahead))
                if tiling.element == INT8:  # such weights have no room for the gain
                    sums = [[total * epilogue.gain for total in totals] for totals in sums]
                epilogue.store(sums, fields, (place(corner, entry) for entry in entries), channels)

    def _prefetch_inputs(self, x: Pointer, entries: Sequence[Pointer], channel: Expr) -> None:
        """A panel's share of each pixel's last run. The pixels ahead of it have read the others."""
        tiling = self.schedule.tiling
        width = tiling.vectors * tiling.lanes
        share = -(-tiling.run // -(-tiling.channels // width))
        last = x + x.code.size(sum((axis.size - 1) * axis.strides[0] for axis in tiling.taps)) + channel / width * share
        for entry, at in itertools.product(entries, range(0, share, CACHE_LINE // tiling.element.bytes)):
            (last + entry.load() + at).prefetch()


def appending(program: Program, epilogue: Epilogue, schedule: Schedule, constants: Mapping[str, View]) -> Repeat:
    """Returns a function that appends this product to the program.

    `constants` has the weights, the fields and the method's constants. The function takes inputs of the shape [*pixel,
    group, *input], and a result of the shape [*pixel, group, channel].
    """
    tiling = schedule.tiling
    expanded = schedule.expansion.expanded_size if schedule.expansion else 1
    scratch = schedule.method.scratch(schedule)
    scratch["expanded_panel"] = View.scratch(tiling.element, expanded * tiling.vectors * tiling.lanes)

    def append(patches: View, result: View) -> None:
        *pixels, groups, _ = result.shape

        def through(output_stage: OutputStage, views: Sequence[View]) -> tuple[Routine, Sequence[View | Table]]:
            table, columns = PixelTable.of(patches, views, (1,) * len(pixels), schedule.chunk + 2 * tiling.pixels)
            group_axis = Axis(groups, tuple(view.strides[len(pixels)] * (groups > 1) for view in (patches, *views)))
            routine = Product(epilogue, schedule, output_stage, columns, group_axis, math.prod(pixels))
            arguments: dict[str, View | Table] = {"table": table, "inputs": patches, **constants, **scratch}
            arguments["last_tile"] = View.scratch(INT64, tiling.pixels * routine.entry_size)
            return routine, [arguments[name] for name in routine.argument_types()]

        program.call_with_output_stage(through, result)

    return append
