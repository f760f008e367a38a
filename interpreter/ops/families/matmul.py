"""BATCH_MATMUL."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.batching import broadcast_shape, with_rank
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, require
from interpreter.ops.contract.registry import F32, I8, I16, I32, Trait, operator
from interpreter.ops.families.padding import zero_of
from interpreter.ops.numerics.block_products import BlockProduct, is_block_product
from interpreter.ops.numerics.linear import Linear
from interpreter.ops.numerics.linear_kernel import Contraction, linear_kernel, once
from interpreter.ops.numerics.product import holding_type, matrix_product


@dataclass(frozen=True)
class MatrixProduct:
    """A checked BATCH_MATMUL: [..., height, depth] times [..., depth, width], once the adjoints are undone."""

    depth: int
    shape: Shape
    adjoints: tuple[bool, bool]

    @classmethod
    def of(cls, op: Op) -> Self:
        x = op.input(0)
        y = op.input(1)
        adjoints = (op.options["adj_x"], op.options["adj_y"])
        require(min(x.rank, y.rank) >= 2, "its inputs must have rank 2 or more")
        height, depth = x.shape[:-3:-1] if adjoints[0] else x.shape[-2:]
        y_depth, width = y.shape[:-3:-1] if adjoints[1] else y.shape[-2:]
        require(depth == y_depth, f"matrices of {list(x.shape)} and {list(y.shape)} cannot be multiplied")
        return cls(depth, (*broadcast_shape(x.shape[:-2], y.shape[:-2]), height, width), adjoints)

    def linear(self, op: Op) -> Linear:
        """The second input in the role of weights."""
        y = op.input(1)
        return Linear.of(op, op.input(0), y, None, channel_axis=y.rank - (2 if self.adjoints[1] else 1))

    def oriented(self, position: int, rows: Array) -> Array:
        return with_rank(rows.swapaxes(-1, -2) if self.adjoints[position] else rows, len(self.shape))


@operator("BATCH_MATMUL", dtypes=(F32, I8, I16), traits=Trait.PRODUCT)
def batch_matmul(op: Op) -> Execute:
    form = MatrixProduct.of(op)
    x, y = op.inputs
    macs = math.prod(form.shape) * form.depth
    if x.dtype is y.dtype is F32:
        op.returns(form.shape, macs=macs)
        # BLAS has another routine for a matrix times its own transpose, which rounds otherwise.
        return lambda a, b: matrix_product(
            form.oriented(0, np.ascontiguousarray(a)), form.oriented(1, b.copy() if a is b else np.ascontiguousarray(b))
        )
    if is_block_product(op):
        blocks = BlockProduct.of(op)
        op.returns(form.shape, macs=macs)
        packed = once(y, lambda b: form.oriented(1, blocks.weights(b)))
        return lambda a, b: blocks.finish(form.oriented(0, blocks.activations(a)) @ packed(b), None)
    if x.dtype is y.dtype is I8 and op.output.dtype is I32:
        op.returns(form.shape, dtype=I32, macs=macs)
        return _of_raw_codes(form)
    if not y.size:
        op.returns(form.shape, dtype=op.output.dtype)
        zero = zero_of(op.output)
        return lambda *_: np.broadcast_to(zero, (1, *form.shape))
    if x.quantization and not x.quantization.per_tensor:
        raise NoIntegerKernel
    linear = form.linear(op)
    op.returns(form.shape, dtype=linear.result_type, macs=macs)
    kernel = linear_kernel(linear, Contraction(lambda b: form.oriented(1, b), matrix_product, form.shape, form.depth))
    return lambda a, b: kernel(form.oriented(0, a), b, None)


def _of_raw_codes(form: MatrixProduct) -> Execute:
    """With an int32 result, LiteRT applies neither zero points nor scales."""
    exact = holding_type(form.depth * 128 * 128)

    def execute(a: Array, b: Array) -> Array:
        return matrix_product(form.oriented(0, a.astype(exact)), form.oriented(1, b.astype(exact))).astype(np.int32)

    return execute
