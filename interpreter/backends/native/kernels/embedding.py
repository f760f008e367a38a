"""GATHER and EMBEDDING_LOOKUP of a constant table's first axis, at indices that are data.

A table is read where it lies, which may be the model's file. One that has to be unpacked first goes through the cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from interpreter.backends.native.code import Code, Expr, Pointer, Routine
from interpreter.backends.native.constants import part
from interpreter.backends.native.kernels.weights import Weights
from interpreter.backends.native.lowering import Lowered, lowering
from interpreter.backends.native.memory import View, as_held, held_type, is_byte_coded
from interpreter.backends.native.program import Program
from interpreter.backends.native.strided import Formula, walk
from interpreter.backends.native.types import FLOAT32, INT32, Type
from interpreter.ir.deferred import LEAST_DEFERRED
from interpreter.ir.types import Array, DType
from interpreter.ops.contract.binding import configure
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.families.gathering import Gather
from interpreter.trace.folding import Dequantized


@dataclass(frozen=True)
class Embed(Routine):
    """Arguments: the dense indices, the dense result, the table, the program's alarm."""

    index: Type
    element: Type
    indices: int
    row_stride: int
    entries: int
    length: int

    def emit(self, code: Code) -> None:
        *operands, table, alarm = code.arguments(self.index, self.element, self.element, INT32)
        lanes = code.target.lanes * 64 // self.element.bits
        faulty = code.variable(alarm.load())
        axes = (code.rows, (self.row_stride, self.indices * self.length)), (self.indices, (1, self.length))
        for source, result in walk(code, operands, axes):
            wanted = source.load().to(code.rows.type)
            index = wanted.at_least(0).at_most(self.entries - 1)
            faulty.set(index.equals(wanted).select(faulty.get(), 1))
            for at, count in code.pieces(self.length, lanes):
                (result + at).store((table + index * self.length + at).load(count))
        alarm.store(faulty.get())


@dataclass(frozen=True)
class Decode(Formula):
    """Operands: bytes, of which it takes so many bits from `shift` on; the scale; and the zero point as a float."""

    shift: int
    bits: int
    signed: bool

    def prepare(self, constants: Pointer) -> Callable[..., Expr]:
        def compute(fields: Expr, scale: Expr, zero_point: Expr) -> Expr:
            codes = fields.to(INT32) << 32 - self.shift - self.bits >> 32 - self.bits
            return ((codes if self.signed else codes & (1 << self.bits) - 1).to(FLOAT32) - zero_point) * scale

        return compute


def _embed(program: Program, indices: Tensor, table: Array, result: View | None = None) -> View:
    """`table` is a matrix, and `result` is dense."""
    source = program.dense(indices)
    entries, length = table.shape
    result = result or program.temporary(Type.of(table.dtype), (indices.size, length))
    routine = Embed(source.element, result.element, indices.size, source.block.row_stride, entries, length)
    program.call(routine, source, result, View.over(table), program.alarm)
    return result


def _kept(table: Tensor, layout: object, dtype: np.dtype[np.generic], of_entries: Callable[[Tensor], Array]) -> Array:
    """A matrix with a line for each of the table's entries."""
    weights = Weights(table.shape, lambda span: of_entries(part(table, 0, span)), table)

    def make() -> Iterator[Array]:
        return map(weights.read, weights.slabs())

    return weights.kept(layout, make).view(dtype).reshape(table.shape[0], -1)


def _lying(table: Tensor) -> Array | None:
    stored = table.stored
    usable = isinstance(stored, np.ndarray) and stored.flags.c_contiguous and not stored.flags.writeable
    return table.constant().reshape(table.shape[0], -1) if usable else None


def _operands(op: Op) -> tuple[Tensor, Tensor] | None:
    table, indices = op.inputs if op.node.op == "GATHER" else reversed(op.inputs)
    if not table.is_constant or indices.is_constant or indices.dtype not in (DType.INT32, DType.INT64):
        return None
    if not table.size or (op.node.op == "GATHER" and Gather.of(op).axis):
        return None
    return None if table.quantization and table.quantization.block_shape else (table, indices)


@lowering("GATHER", "EMBEDDING_LOOKUP")
def of_codes(op: Op) -> Lowered | None:
    """A large quantized table stays narrow, and only the entries that are wanted become floats."""
    if (operands := _operands(op)) is None or op.output.dtype is not DType.FLOAT32:
        return None
    table, indices = operands
    codes = table.stored.codes if isinstance(table.stored, Dequantized) else table
    if (quantization := codes.quantization) is None or codes.dtype.numpy.itemsize > 1 or codes.size < LEAST_DEFERRED:
        return None
    block = quantization.block_size
    length = codes.size // codes.shape[0]
    mislabelled = codes.dtype is DType.UINT8 and op.node.op != "GATHER" and not quantization.zero_point.any()
    if (
        mislabelled
        or quantization.offset is not None
        or not (block or quantization.per_tensor or quantization.axis == 0)
    ):
        return None
    signed = codes.dtype.numpy.kind == "i"
    low, high = codes.dtype.bounds
    lying = _lying(codes)
    halves = 2 if lying is None and high - low < 16 and length % (2 * (block or 1)) == 0 else 1
    block = block or length // halves

    def packed(entries: Tensor) -> Array:
        fields = entries.constant().reshape(entries.shape[0], halves, -1).view(np.uint8)
        return np.asarray(fields[:, 0] & 15 | fields[:, 1] << 4 if halves == 2 else fields)

    def parameters(entries: Tensor) -> Array:
        assert entries.quantization is not None
        both = np.stack([entries.quantization.scale, entries.quantization.zero_point], -1, dtype=np.float32)
        lines = both.reshape(1 if entries.quantization.per_tensor else entries.shape[0], -1, 2)
        return np.broadcast_to(lines, (entries.shape[0], length // block, 2))

    def build(program: Program) -> None:
        count = indices.size
        blocks = length // block // halves
        found = _embed(program, indices, _kept(codes, halves, np.dtype(np.uint8), packed) if lying is None else lying)
        pairs = _embed(program, indices, _kept(codes, ("scales", block), np.dtype(np.float32), parameters))
        result = program.result(op.output, dense=True).reshaped((count, halves, blocks, block))
        for half in range(halves):
            of_half = pairs.reshaped((count, halves, blocks, 2)).sliced(1, half, half + 1)
            fields = found.reshaped((count, 1, blocks, block))
            formula = Decode(4 * half, 8 // halves, signed)
            program.map(
                formula, [fields, of_half.sliced(3, 0, 1), of_half.sliced(3, 1, 2)], result.sliced(1, half, half + 1)
            )

    return Lowered(build)


@lowering("GATHER", "EMBEDDING_LOOKUP")
def of_results(op: Op) -> Lowered | None:
    if (operands := _operands(op)) is None:
        return None
    table, indices = operands
    output = op.output

    def results(entries: Tensor) -> Array:
        """Gets the results from the numpy kernel, which knows how a quantized table is decoded."""
        every_index = np.arange(entries.shape[0], dtype=indices.dtype.numpy)
        given = [entries if x is table else x.specialized(every_index.shape, every_index) for x in op.inputs]
        return as_held(
            output, np.asarray(configure(replace(op, operands=given))(*(x.constant()[None] for x in given))[0])
        )

    def build(program: Program) -> None:
        lying = _lying(table) if table.dtype is output.dtype and not is_byte_coded(output) else None
        layout = op.node.op, output.dtype, output.quantization
        matrix = _kept(table, layout, held_type(output).numpy, results) if lying is None else lying
        _embed(program, indices, matrix, program.result(output, dense=True))

    return Lowered(build)
