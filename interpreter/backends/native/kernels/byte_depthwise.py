"""Depthwise convolutions of up to 3x3 on 8-bit codes, where the CPU multiplies bytes.

One instruction multiplies a whole column of the window. Its operand holds four lines of the image, so it serves two
lines of the result, and it stays in registers while the window moves on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interpreter.backends.native import simd
from interpreter.backends.native.code import Code, Expr, Pointer
from interpreter.backends.native.kernels.depthwise import DepthwiseRoutine, folded, possible_folds
from interpreter.backends.native.kernels.epilogue import Fields, IntegerEpilogue
from interpreter.backends.native.kernels.filters import Filters, in_lanes, packed_fields
from interpreter.backends.native.kernels.float_rounding import rounded_in_floats
from interpreter.backends.native.memory import View, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, walk
from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import INT8, INT16, INT32
from interpreter.ops.families.convolution import Convolution

_LARGEST_SIDE = 3
_DEPTH = 4
"""The lines in an operand. A block of channels is as many vectors of sums, since it fills one vector of bytes."""
_LEAST_FILLED = 0.7
"""With a smaller share of its lanes in use, this kernel is slower than the one on int16."""
_COST_OF_A_BLOCK = 7
"""The cost of a block's products and rounding, counted in columns that are made into operands."""


def suits(target: Target, conv: Convolution, filters: Filters) -> bool:
    window = conv.window
    channels = conv.linear.channels
    if target.byte_dot is None or not isinstance(filters.epilogue, IntegerEpilogue):
        return False
    if not (is_byte_coded(conv.linear.x) and is_byte_coded(conv.linear.op.output)):
        return False
    if channels != conv.groups or max(window.kernel) > _LARGEST_SIDE:
        return False
    least, greatest = filters.weights.bounds
    if least < 2 * -128 or greatest > 2 * 127:  # a weight is at most two signed bytes
        return False
    block = _DEPTH * target.lanes
    folds = possible_folds(window.output[1], block) if window.stride[1] == 1 else [1]
    return any(fold * channels >= _LEAST_FILLED * -(-fold * channels // block) * block for fold in folds)


class _Block(NamedTuple):
    """The constants of one block of channels."""

    channels: int
    weights: Pointer
    fields: Sequence[Fields]
    has_excess: Expr
    zero: Expr


@dataclass(frozen=True)
class ByteDepthwise(DepthwiseRoutine):
    """Arguments: the patches, the weights, the fields, a flag for each block, the result's zero, and the result.

    Weights with a zero point may not fit a signed byte. Their excess is then multiplied too, in the flagged blocks.
    """

    lines: int
    """The lines of the result that one operand serves."""
    parts: int
    """2 if some weights have an excess, and else 1."""
    adds_zero: bool

    def emit_loops(self, code: Code) -> None:
        patches = self.patches
        result = self.result
        first, weights, fields, flags, zero, results = code.arguments(INT8, INT8, INT32, INT8, INT16, INT8)
        images, height, _, channels = result.shape
        size = _DEPTH * code.target.lanes
        channel_bytes = self.parts * self.lines * patches.shape[4] * _DEPTH
        rows = code.rows, (patches.row_stride, result.row_stride)
        for image in walk(code, [first, results], [rows, Axis(images, (patches.strides[0], result.strides[0]))]):
            for start in code.loop(height, self.lines):
                y = start.at_most(code.passed(height - self.lines))  # an odd last line is done with the one before it
                source, destination = (
                    corner + y * code.size(layout.strides[1]) for corner, layout in zip(image, (patches, result))
                )
                for channel, count in code.pieces(channels, size):
                    block = _Block(
                        count,
                        weights + channel * channel_bytes,
                        self.epilogue.fields(fields + channel * self.epilogue.words, code.target.lanes, _DEPTH),
                        (flags + channel / size).load() > 0,
                        zero.load(),
                    )
                    self._along_line(block, source + channel, destination + channel)

    def _along_line(self, block: _Block, source: Pointer, destination: Pointer) -> None:
        code = source.code
        _, _, width, height, span, _ = self.patches.shape
        _, _, pixel, down, across, _ = self.patches.strides
        size = _DEPTH * code.target.lanes
        line_offsets = [code.size(line * down) for line in range(height + self.lines - 1)]

        def operands(corner: Pointer, offset: int) -> list[Expr]:
            lines = [(corner + line + offset).load(size, block.channels) for line in line_offsets]
            return simd.byte_operands([*lines, *[lines[-1]] * (_DEPTH - len(lines))])  # the spare ones meet zeros

        offsets = [column * across for column in range(span)]
        kept = {at: list(map(code.variable, operands(source, at))) for at in offsets if at + pixel in offsets}
        starts = list(map(self.epilogue.start, block.fields))
        next_line = code.size(self.result.strides[1])
        for corner, place in walk(code, [source, destination], [Axis(width, (pixel, self.result.strides[2]))]):
            columns = {at: [x.get() for x in kept[at]] if at in kept else operands(corner, at) for at in offsets}
            # No store comes between the lines, so they share the loads of the fields.
            results = [self._bytes(block, sums) for sums in self._sums(block, starts, list(columns.values()))]
            for line, result in enumerate(results):
                (place + next_line * line).store(result, block.channels)
            for at, variables in kept.items():
                for variable, operand in zip(variables, columns[at + pixel]):
                    variable.set(operand)

    def _sums(self, block: _Block, starts: Sequence[Expr], columns: Sequence[Sequence[Expr]]) -> list[list[Expr]]:
        code = block.weights.code
        size = _DEPTH * code.target.lanes
        sums = [list(map(code.variable, starts)) for _ in range(self.lines)]
        terms = [(total, x) for column in columns for totals in sums for total, x in zip(totals, column)]

        def add(part: int) -> None:
            for at, (total, x) in enumerate(terms, part * len(terms)):
                total.set(simd.dot(total.get(), x, (block.weights + at * size).load(size)))

        add(0)
        if self.parts > 1:
            with code.when(block.has_excess):
                add(1)
        return [[total.get() for total in totals] for totals in sums]

    def _bytes(self, block: _Block, sums: Sequence[Expr]) -> Expr:
        gained = [total * self.epilogue.gain for total in sums]
        halves = (self.epilogue.finish(gained[at : at + 2], block.fields[at : at + 2]) for at in (0, 2))
        return simd.packed_bytes(*(half + block.zero if self.adds_zero else half for half in halves))


def convolve(program: Program, filters: Filters, patches: View, result: View, result_zero: int) -> None:
    """Both views are of bytes. `result_zero` is the byte that stands for 0 in the result."""
    size = _DEPTH * program.target.lanes
    fold = _best_fold(patches, size)
    filters = rounded_in_floats(program.target, filters).picked(np.arange(fold * result.shape[3]) % result.shape[3])
    patches = folded(patches, fold)
    _, height, _, *kernel, channels = patches.shape
    lines = 2 if height > 1 and patches.strides[1] == patches.strides[3] else 1
    blocks = -(-channels // size)
    order = np.add.outer(np.arange(blocks) * size, simd.byte_order(program.target.lanes)).ravel()

    whole = in_lanes(filters.weights.values().reshape(channels, *kernel), order).reshape(blocks, size, *kernel)
    excess = whole - whole.clip(-128, 127)
    has_excess = excess.any(axis=(1, 2, 3))
    parts = [whole - excess, excess] if has_excess.any() else [whole]
    weights = np.zeros((blocks, len(parts), kernel[1], lines, size, _DEPTH), np.int8)
    for line in range(lines):
        weights[:, :, :, line, :, line : line + kernel[0]] = np.stack(parts, 1).transpose(0, 1, 4, 2, 3)

    routine = ByteDepthwise(
        filters.epilogue, patches.layout, folded(result, fold).layout, lines, len(parts), result_zero != 0
    )
    fields = packed_fields(filters.fields_for_bytes(), order, program.target.lanes)
    program.call(routine, patches, weights, fields, has_excess, np.array([result_zero], np.int16), result)


def _best_fold(patches: View, block: int) -> int:
    _, _, width, _, span, channels = patches.shape
    if patches.strides[2] != channels:
        return 1
    return min(
        possible_folds(width, block),
        key=lambda fold: -(-fold * channels // block) * (width // fold) * (_COST_OF_A_BLOCK + min(fold, span)),
    )
