"""BATCH_MATMUL. One constant matrix makes it a dense layer; any other is packed at run time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native.code import Code, Expr, Pointer, Routine, concatenated
from interpreter.backends.native.kernels.epilogue import (
    Ending,
    Epilogue,
    Fields,
    FloatEpilogue,
    SumOfProducts,
    integer_ending,
)
from interpreter.backends.native.kernels.filters import is_centered, packed_fields
from interpreter.backends.native.kernels.linear import on_vectors
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Layout, View, can_hold, is_byte_coded
from interpreter.backends.native.output_stage import OutputStage, Place
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, Formula, gather, walk
from interpreter.backends.native.transposing import turned
from interpreter.backends.native.types import FLOAT64, INT16, INT32, INT64, Type
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.numerics import Rounding
from interpreter.ops.families.matmul import MatrixProduct
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear_kernel import code_range

_TILES_IN_A_CHUNK = 4
_MANY_LINES = 32
"""From this many lines on, the tile has a fixed height, so that sequences of many lengths share their code."""


@dataclass(frozen=True)
class MatMul(SumOfProducts):
    """Arguments: the left matrices, the right ones, the fields, room to pack a right one, then the output stage's."""

    tiling: Tiling
    output_stage: OutputStage
    layouts: tuple[Layout, ...]
    """The layouts of the two operands and of the output stage's views."""

    @property
    def chunk(self) -> int:
        """The lines that pass all the panels before the next ones start."""
        return _TILES_IN_A_CHUNK * self.tiling.pixels

    def emit_loops(self, code: Code) -> None:
        a, b, constants, packed = self.declare_extra_arguments(code)
        output_stage = self.output_stage.open(code)
        for left, right, *results in each_matrix(code, [a, b, *output_stage.pointers], self.layouts):
            self.pack(right, packed)
            for start, count in self.chunks(code):
                corner = output_stage.at(results).moved(start * line for line in self.lines(code)[2:])
                self.multiply(left + start * self.lines(code)[0], packed, constants, corner, count)

    def declare_extra_arguments(self, code: Code) -> list[Pointer]:
        return code.arguments(self.tiling.element, self.tiling.element, INT32, self.tiling.element)

    def lines(self, code: Code) -> list[Expr]:
        """The distance from one line to the next, in each of the layouts."""
        return [code.size(layout.strides[-2]) for layout in self.layouts]

    def chunks(self, code: Code) -> Iterator[tuple[Expr, Expr]]:
        height = code.passed(self.layouts[-1].shape[-2])
        for start in code.loop(height, self.chunk):
            yield start, (height - start).at_most(self.chunk)

    def multiply(self, left: Pointer, packed: Pointer, constants: Pointer, corner: Place, height: Expr) -> None:
        code = left.code
        tiling = self.tiling
        epilogue = self.epilogue
        for channel, count, vectors, panel in self._panels(packed):
            fields = epilogue.fields(constants, tiling.lanes, vectors)
            for first in code.loop(height, tiling.pixels):
                # The last tile is filled up with the last line.
                lines = [(first + line).at_most(height - 1) for line in range(tiling.pixels)]
                down, _, *others = self.lines(code)
                starts = list(map(epilogue.start, fields))
                sums = tiling.accumulate([starts] * len(lines), [left + line * down for line in lines], panel)
                places = ((corner + channel).moved(line * stride for stride in others) for line in lines)
                epilogue.store(sums, fields, places, count)

    def pack(self, right: Pointer, packed: Pointer) -> None:
        code = right.code
        tiling = self.tiling
        down, across = self.layouts[1].strides[-2:]
        squares = down == 1 and tiling.run % tiling.dot_depth == 0 and tiling.run >= tiling.lanes * tiling.dot_depth
        for channel, count, vectors, panel in self._panels(packed):
            source = right + channel * code.size(across)
            (self._pack_columns if squares else self._pack_lines)(source, panel, count, vectors)

    def _panels(self, packed: Pointer) -> Iterator[tuple[Expr, int, int, Pointer]]:
        """Like `Tiling.panels`, with each panel's address too.

        All channels have the same fields, so the last panel may overlap.
        """
        code = packed.code
        tiling = self.tiling
        for channel, count, again in code.overlapping(tiling.channels, tiling.vectors * tiling.lanes, tiling.lanes):
            panel = packed + (channel if again is None else channel + again) * code.size(tiling.depth)
            yield channel, count, -(-count // tiling.lanes), panel

    def _pack_lines(self, source: Pointer, panel: Pointer, count: int, vectors: int) -> None:
        code = source.code
        tiling = self.tiling
        down, across = self.layouts[1].strides[-2:]
        width = vectors * tiling.lanes
        order = tiling.lane_channels(code.target, vectors).tolist()
        for at, present in code.pieces(tiling.run, tiling.dot_depth):
            lines = (source + (at + line) * code.size(down) for line in range(present))
            first, *second = (gather(line, across, width, count) for line in lines)
            words = first.shuffle((lane + width * line for lane in order for line in range(tiling.dot_depth)), *second)
            (panel + at * width).store(self._gained(words))

    def _pack_columns(self, source: Pointer, panel: Pointer, count: int, vectors: int) -> None:
        """Where each channel's weights are neighbours, squares of them are turned in registers."""
        code = source.code
        tiling = self.tiling
        lanes = self.tiling.lanes
        element = self.tiling.element
        word = Type(element.bits * tiling.dot_depth)
        side = lanes * tiling.dot_depth
        order = tiling.lane_channels(code.target, vectors).clip(max=count - 1).reshape(vectors, lanes).tolist()
        for start in code.loop(tiling.run, side):
            at = start.at_most(code.size(tiling.run - side))
            across = code.size(self.layouts[1].strides[-1])
            for vector, channels in enumerate(order):
                columns = [(source + at + across * channel).cast(word).load(lanes) for channel in channels]
                for step, words in enumerate(turned(columns)):
                    place = panel + at * (vectors * lanes) + (step * vectors + vector) * side
                    place.store(self._gained(words.reinterpreted(element)))

    def _gained(self, weights: Expr) -> Expr:
        return weights if self.epilogue.gain == 1 else weights * self.epilogue.gain


def each_matrix(code: Code, pointers: Sequence[Pointer], layouts: Sequence[Layout]) -> Iterator[list[Pointer]]:
    rows = code.rows, tuple(layout.row_stride for layout in layouts)
    return walk(code, pointers, [rows, *map(Axis, layouts[-1].shape[:-2], zip(*(x.strides for x in layouts)))])


@dataclass(frozen=True)
class WideSums(Epilogue):
    """Sums of products of int16, which float64 holds exactly and 32 bits do not.

    Its one field is the starting value.
    """

    element = FLOAT64
    total = FLOAT64
    result = FLOAT64
    words = 2

    def finish(self, sums: Sequence[Expr], fields: Sequence[Fields]) -> Expr:
        return concatenated(sums)


@dataclass(frozen=True)
class ToFloat64(Formula):
    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        return lambda x: x.to(INT32).to(FLOAT64)


@dataclass(frozen=True)
class RoundShort(Formula):
    """`Multiplier.round_short`. Constants, as int64: the mantissa, the shift, the least and the greatest result."""

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        mantissa, shift, low, high = constants.scalars(INT64, 4)

        def compute(total: Expr) -> Expr:
            scaled = (total.to(INT64) * mantissa >> shift - 1) + 1 >> 1
            return scaled.to(INT32).at_least(low.to(INT32)).at_most(high.to(INT32)).to(INT16)

        return compute


def _multiply(program: Program, ending: Ending, a: View, b: View, result: View) -> None:
    target = program.target
    *batch, height, width = result.shape
    depth = a.shape[-1]
    a = a if a.strides[-1] == 1 else program.compact(a)
    operands = [x.broadcast_to((*batch, *x.shape[-2:])) for x in (a, b)]
    tiling = Tiling.of(target, a.element, width, depth, pixels=height * (height < _MANY_LINES))
    tiling = replace(tiling, most_unrolled=2) if depth >= _MANY_LINES else tiling
    fields = View.of_constant(packed_fields(ending.fields, tiling.lane_channels(target), tiling.lanes))
    packed = View.scratch(a.element, tiling.depth * tiling.padded_channels)

    def through(output_stage: OutputStage, views: Sequence[View]) -> tuple[Routine, Sequence[View]]:
        layouts = tuple(view.layout for view in (*operands, *views))
        return MatMul(ending.epilogue, tiling, output_stage, layouts), [*operands, fields, packed]

    program.call_with_output_stage(through, result)


def _ending(op: Op, form: MatrixProduct) -> Ending | None:
    tensors = (*op.inputs, op.output)
    channels = form.shape[-1]
    if all(tensor.dtype is DType.FLOAT32 for tensor in tensors):
        return Ending(FloatEpilogue(Clamp.of(op)), [np.zeros(channels, np.float32)])
    if not all(can_hold(tensor) and is_byte_coded(tensor) for tensor in tensors):
        return None
    reach = form.depth * math.prod(max(map(abs, code_range(tensor))) for tensor in op.inputs)
    span = np.outer([-reach, reach], np.ones(channels, np.int64))
    return integer_ending(form.linear(op).requantizer(), np.zeros(channels, np.int64), span, may_gain=True)


def _oriented(form: MatrixProduct, position: int, view: View) -> View:
    *batch, lines, columns = range(len(view.shape))
    return view.transposed(*batch, columns, lines) if form.adjoints[position] else view


@lowering("BATCH_MATMUL")
def by_one_constant(op: Op) -> Lowered | None:
    form = MatrixProduct.of(op)
    right = op.input(1)
    if op.output.dtype is DType.INT32 or not right.is_constant or math.prod(right.shape[:-2]) > 1:
        return None
    return on_vectors(form.linear(op), (op.input(0).size // form.depth, form.depth), lambda x: _oriented(form, 0, x))


@lowering("BATCH_MATMUL")
def of_floats_or_bytes(op: Op) -> Lowered | None:
    form = MatrixProduct.of(op)
    if op.output.dtype is DType.INT32 or (ending := _ending(op, form)) is None:
        return None

    def build(program: Program) -> None:
        a, b = (_oriented(form, position, program.view(x)) for position, x in enumerate(op.inputs))
        _multiply(program, ending, a, b, program.result(op.output))

    return Lowered(build)


@lowering("BATCH_MATMUL")
def of_words(op: Op) -> Lowered | None:
    form = MatrixProduct.of(op)
    tensors = (*op.inputs, op.output)
    if op.output.dtype is not DType.INT16 or not all(can_hold(x) and is_centered(x) for x in tensors):
        return None
    requantizer = form.linear(op).requantizer()
    mantissa = requantizer.multiplier.short_mantissa.flat[0]
    shift = 15 - requantizer.multiplier.exponent.flat[0]
    if requantizer.rounding is not Rounding.SHORT or not 0 < shift < 64 or form.depth >= 1 << 17:
        return None

    def build(program: Program) -> None:
        a, b = (program.temporary(FLOAT64, x.shape) for x in op.inputs)
        for x, wide in zip(op.inputs, (a, b)):
            program.map(ToFloat64(), [program.view(x)], wide)
        ending = Ending(WideSums(), [np.zeros(form.shape[-1])])
        sums = program.temporary(FLOAT64, form.shape)
        _multiply(program, ending, _oriented(form, 0, a), _oriented(form, 1, b), sums)
        constants = np.array([mantissa, shift, requantizer.clamp.low, requantizer.clamp.high], np.int64)
        program.map(RoundShort(), [sums], program.result(op.output), constants)

    return Lowered(build)
