"""The results of nodes whose operands are constant. Weights are converted or rearranged only when they are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from interpreter.ir.deferred import LEAST_DEFERRED, Deferred, Stored, part_of, whole_of
from interpreter.ir.types import Array, DType, Quantization, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.binding import configure
from interpreter.ops.contract.context import Inferred, Op, Tensor
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.ops.families.reshaping import permutation
from interpreter.trace.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Dequantized(Deferred):
    codes: Tensor


def folded(op: Op, inferred: Inferred, operands: Sequence[Stored | None], limits: Limits) -> list[Stored]:
    if not inferred.simulated and (later := _deferred(op, inferred.shapes[0] if inferred.shapes else ())):
        return [later]
    with np.errstate(all="ignore"):
        results = Kernel(op, limits)([None if x is None else x[None] for x in map(whole_of, operands)], 1)
    return [np.asarray(rows[0] if isinstance(rows, list) else rows[0, ...], order="C") for rows in results]


def _reshaped(stored: Deferred, shape: Shape) -> Deferred:
    old = math.prod(stored.shape[1:])
    new = math.prod(shape[1:])

    def part(axis: int, span: slice) -> Array:
        if axis:
            return part_of(stored.whole.reshape(shape), axis, span)
        first, start = divmod(span.start * new, old)
        lines = stored.part(0, slice(first, -(-span.stop * new // old))).reshape(-1)
        return lines[start : start + (span.stop - span.start) * new].reshape(-1, *shape[1:])

    if shape == stored.shape:
        return stored
    if isinstance(stored, Dequantized) and (codes := _in_blocks(stored.codes, shape)):
        return Dequantized(shape, stored.dtype, (stored,), part, codes)
    return Deferred(shape, stored.dtype, (stored,), part)


def _in_blocks(codes: Tensor, shape: Shape) -> Tensor | None:
    """LiteRT's DEQUANTIZE reads no blocks, so files give each a channel of its own and reshape the result."""
    quantization = codes.quantization
    stored = codes.stored
    block = codes.shape[-1]
    if quantization is None or stored is None or quantization.block_size or quantization.per_tensor:
        return None
    if codes.rank != 2 or quantization.axis or shape[-1] % block or shape[-1] == block:
        return None
    grid = (*shape[:-1], shape[-1] // block)
    blocks = Quantization(quantization.stored_scale.reshape(grid), quantization.zero_point.reshape(grid), 0, block)
    data = _reshaped(stored, shape) if isinstance(stored, Deferred) else stored.reshape(shape)
    return replace(codes.specialized(shape, data), quantization=blocks)


def _transposed(op: Op, stored: Stored, shape: Shape) -> Deferred | None:
    tensors = (op.input(0), op.output)
    order = tuple(permutation(op))
    if tensors[0].dtype is not op.output.dtype or any(
        x.quantization and not x.quantization.per_tensor for x in tensors
    ):
        return None

    def part(axis: int, span: slice) -> Array:
        return part_of(stored, order[axis], span).transpose(order)

    return Deferred(shape, stored.dtype, (stored, order), part)


def _as_floats(op: Op, shape: Shape) -> Deferred | None:
    x = op.input(0)
    dtype = op.output.dtype.numpy
    if (x.quantization and x.quantization.block_shape) or x.dtype.numpy.hasobject:
        return None

    def part(axis: int, span: slice) -> Array:
        block = (x.quantization.block_size if x.quantization and axis == x.rank - 1 else 0) or 1
        start, stop = span.start // block * block, -(-span.stop // block) * block
        operand = x.part(axis, slice(start, stop))
        with np.errstate(all="ignore"):
            result = np.asarray(configure(replace(op, operands=[operand]))(operand.constant()[None]))[0]
        return part_of(result, axis, slice(span.start - start, span.stop - start))

    if op.node.op == "DEQUANTIZE":
        return Dequantized(shape, dtype, (x, op.node.op), part, x)
    return Deferred(shape, dtype, (x, op.node.op), part)


def _deferred(op: Op, shape: Shape) -> Deferred | None:
    if not op.outputs or (x := op.optional(0)) is None or x.stored is None or x.size < LEAST_DEFERRED:
        return None
    if op.node.op == "RESHAPE" and isinstance(x.stored, Deferred) and x.dtype is op.output.dtype:
        return _reshaped(x.stored, shape)
    if op.node.op == "TRANSPOSE":
        return _transposed(op, x.stored, shape)
    converts = has_trait(op.node, Trait.UNARY) and x.dtype is not op.output.dtype is DType.FLOAT32
    return _as_floats(op, shape) if converts else None
