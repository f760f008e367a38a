"""RESIZE_BILINEAR. For each line of the result, its two input lines are weighted once, and then their pixels."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.kernels.folding import line_lanes
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import Layout, View, held_alike, held_offset, held_type
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import walk
from interpreter.backends.native.types import FLOAT32, INT16, INT32, INT64, Type
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.context import Op
from interpreter.ops.families.resize import Neighbours, Resize

_TOTALS = {DType.FLOAT32: FLOAT32, DType.UINT8: FLOAT32, DType.INT8: INT32, DType.INT16: INT64}


@dataclass(frozen=True)
class Bilinear(Routine):
    """Arguments: the images, the result, the neighbours' positions, their weights, and scratch memory for two lines.

    Positions and weights come in pairs: those of each line of the result, then those of each column. The held offset
    follows the positions.
    """

    total: Type
    source: Layout
    result: Layout
    fraction_bits: int
    halves_up: bool

    @property
    def parts(self) -> int:
        """Floats keep their two lines apart, so that they are added in the reference's order."""
        return 2 if self.total.is_float else 1

    def emit(self, code: Code) -> None:
        source = self.source
        result = self.result
        images, height, width, channels = self.result.shape
        *operands, positions, weights, lines = code.arguments(*[source.element] * 2, INT32, self.total, self.total)
        offset = (positions + 2 * (height + width)).load().to(self.total)
        lanes = line_lanes(code.target, channels, 1)
        parts = [lines + part * source.shape[2] * channels for part in range(self.parts)]

        def neighbours(at: Expr) -> list[tuple[Expr, Expr]]:
            return [((positions + at * 2 + end).load().to(INT64), (weights + at * 2 + end).load()) for end in (0, 1)]

        rows = (source.row_stride, result.row_stride)
        image_strides = (source.strides[0], result.strides[0])
        for image, resized in walk(code, operands, [(code.rows, rows), (images, image_strides)]):
            for y in code.loop(height):
                self._weigh([(image + at * source.strides[1], weight) for at, weight in neighbours(y)], offset, parts)
                for x in code.loop(width):
                    taps = [(part + at * channels, weight) for at, weight in neighbours(x + height) for part in parts]
                    pixel = resized + y * result.strides[1] + x * channels
                    for at, count in code.pieces(channels, lanes):
                        total = reduce(Expr.__add__, ((tap + at).load(lanes) * weight for tap, weight in taps))
                        (pixel + at).store(self._rounded(total, offset), count)

    def _weigh(self, lines: list[tuple[Pointer, Expr]], offset: Expr, parts: list[Pointer]) -> None:
        code = offset.code
        for at, count in code.pieces(self.source.shape[2] * self.source.shape[3], code.target.lanes):
            above, below = (((line + at).load(count).to(self.total) + offset) * weight for line, weight in lines)
            for part, values in zip(parts, [above, below] if len(parts) == 2 else [above + below]):
                (part + at).store(values)

    def _rounded(self, total: Expr, offset: Expr) -> Expr:
        if self.result.element.is_float:
            return total
        if total.type.is_float:
            codes = (total + 0.5).to(INT32)
        else:
            nudged = total if self.halves_up else total + (total >> total.type.bits - 1)
            codes = nudged + (1 << 2 * self.fraction_bits - 1) >> 2 * self.fraction_bits
        return (codes.to(INT32) - offset.to(INT32)).to(INT16)


def _tables(sides: list[Neighbours], offset: int, total: Type) -> tuple[Array, Array]:
    positions = np.concatenate([np.stack([side.lower, side.upper], 1) for side in sides])
    weights = np.concatenate([np.stack([side.lower_weight, side.upper_weight], 1) for side in sides])
    return np.append(positions, offset).astype(np.int32), weights.astype(total.numpy)


@lowering("RESIZE_BILINEAR")
def resize_bilinear(op: Op) -> Lowered | None:
    x = op.input(0)
    output = op.output
    resize = Resize.of(op)
    if not held_alike(x, output) or held_type(x) not in (FLOAT32, INT16):
        return None
    total = INT32 if resize.is_narrow else _TOTALS[x.dtype]
    sides = list(map(resize.neighbours if total.is_float else resize.integer_neighbours, (1, 2)))

    def build(program: Program) -> None:
        source, result = program.image(x), program.result(output)
        lines = View.scratch(total, 2 * x.shape[2] * x.shape[3] + program.target.lanes)  # whole vectors are read
        tables = _tables(sides, held_offset(x), total)
        routine = Bilinear(total, source.layout, result.layout, resize.fraction_bits, resize.is_narrow)
        program.call(routine, source, result, *tables, lines)

    return Lowered(build)
