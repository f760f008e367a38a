"""BATCH_MATMUL. One constant matrix makes it a dense layer; any other is packed at run time."""

import math
from dataclasses import dataclass

import numpy as np

from interpreter.backends.native.code import Code, Pointer
from interpreter.backends.native.kernels.epilogue import Ending, FloatEpilogue, SumOfProducts, integer_ending
from interpreter.backends.native.kernels.filters import packed_fields
from interpreter.backends.native.kernels.linear import on_vectors
from interpreter.backends.native.kernels.tile import Tiling
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Layout, View, can_hold, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Axis, gather, walk
from interpreter.backends.native.types import INT32
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.families.matmul import MatrixProduct
from interpreter.ops.numerics.epilogue import Clamp
from interpreter.ops.numerics.linear_kernel import code_range

_TILES_IN_A_CHUNK = 2


@dataclass(frozen=True)
class MatMul(SumOfProducts):
    """Arguments: the left matrices, the right ones, the result, the fields, and room to pack one of the right."""

    tiling: Tiling
    layouts: tuple[Layout, ...]

    def emit_loops(self, code: Code) -> None:
        tiling, epilogue, (left, right, result) = self.tiling, self.epilogue, self.layouts
        *matrices, constants, packed = code.arguments(*(x.element for x in self.layouts), INT32, tiling.element)
        *batch, height, _ = result.shape
        rows, chunk = (
            (code.rows, tuple(layout.row_stride for layout in self.layouts)),
            _TILES_IN_A_CHUNK * tiling.pixels,
        )
        for a, b, c in walk(code, matrices, [rows, *map(Axis, batch, zip(*(x.strides for x in self.layouts)))]):
            for channel, count, vectors in tiling.panels(code):
                self._pack(b + channel * right.strides[-1], packed + channel * tiling.depth, count, vectors)
            for start in code.loop(height, chunk):
                for channel, count, vectors in tiling.panels(code):
                    fields = epilogue.fields(constants + channel * epilogue.words, tiling.lanes, vectors)
                    for first in code.loop((start + chunk).at_most(height), tiling.pixels, start):
                        # The last tile is filled up with the last line.
                        lines = [(first + line).at_most(height - 1) for line in range(tiling.pixels)]
                        sources, starts = [a + line * left.strides[-2] for line in lines], map(epilogue.start, fields)
                        sums = tiling.accumulate(list(starts), sources, packed + channel * tiling.depth)
                        epilogue.store(sums, fields, (c + channel + line * result.strides[-2] for line in lines), count)

    def _pack(self, source: Pointer, panel: Pointer, count: int, vectors: int) -> None:
        code, tiling, (down, across) = source.code, self.tiling, self.layouts[1].strides[-2:]
        width = vectors * tiling.lanes
        order = tiling.lane_channels(code.target, vectors).tolist()
        for at, present in code.pieces(tiling.run, tiling.dot_depth):
            first, *second = (gather(source + (at + line) * down, across, width, count) for line in range(present))
            words = first.shuffle((lane + width * line for lane in order for line in range(tiling.dot_depth)), *second)
            (panel + at * width).store(words if self.epilogue.gain == 1 else words * self.epilogue.gain)


def _ending(op: Op, form: MatrixProduct) -> Ending | None:
    tensors, channels = (*op.inputs, op.output), form.shape[-1]
    if all(tensor.dtype is DType.FLOAT32 for tensor in tensors):
        return Ending(FloatEpilogue(Clamp.of(op)), [np.zeros(channels, np.float32)])
    if not all(can_hold(tensor) and is_byte_coded(tensor) for tensor in tensors):
        return None
    reach = form.depth * math.prod(max(map(abs, code_range(tensor))) for tensor in op.inputs)
    span = np.outer([-reach, reach], np.ones(channels, np.int64))
    return integer_ending(form.linear(op).requantizer(), np.zeros(channels, np.int64), span, may_gain=True)


@lowering("BATCH_MATMUL")
def batch_matmul(op: Op) -> Lowered | None:
    form, right = MatrixProduct.of(op), op.input(1)
    if op.output.dtype is DType.INT32:
        return None

    def oriented(program: Program, position: int) -> View:
        view = program.view(op.input(position))
        *batch, lines, columns = range(len(view.shape))
        return view.transposed(*batch, columns, lines) if form.adjoints[position] else view

    if right.is_constant and math.prod(right.shape[:-2]) == 1:
        shape = op.input(0).size // form.depth, form.depth
        return on_vectors(form.linear(op), lambda program: program.compact(oriented(program, 0)).reshaped(shape))
    if (ending := _ending(op, form)) is None:
        return None

    def build(program: Program) -> None:
        a, b = oriented(program, 0), oriented(program, 1)
        a = a if a.strides[-1] == 1 else program.compact(a)
        views = [*(x.broadcast_to(form.shape[:-2] + x.shape[-2:]) for x in (a, b)), program.result(op.output)]
        tiling = Tiling.of(program.target, a.element, form.shape[-1], form.depth, pixels=form.shape[-2])
        fields = packed_fields(ending.fields, tiling.lane_channels(program.target), tiling.lanes)
        packed = View.scratch(a.element, tiling.depth * tiling.padded_channels)
        program.call(MatMul(ending.epilogue, tiling, tuple(view.layout for view in views)), *views, fields, packed)

    return Lowered(build)
