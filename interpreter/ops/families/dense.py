"""FULLY_CONNECTED."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.context import Execute, Op, require, require_supported
from interpreter.ops.contract.registry import F32, QUANTIZED, Trait, operator
from interpreter.ops.numerics.block_products import BlockProduct, is_block_product
from interpreter.ops.numerics.elementwise import F16
from interpreter.ops.numerics.epilogue import CURVES
from interpreter.ops.numerics.linear import Linear
from interpreter.ops.numerics.linear_kernel import Contraction, linear_kernel, once
from interpreter.ops.numerics.product import matrix_product


@dataclass(frozen=True)
class Dense:
    """A checked FULLY_CONNECTED: `batch` vectors of `depth` elements times weights of [channels, depth]."""

    linear: Linear
    batch: int
    depth: int
    shape: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        batch, depth, shape = _geometry(op)
        return cls(Linear.of(op, op.input(0), op.input(1), op.optional(2), channel_axis=0), batch, depth, shape)


def _geometry(op: Op) -> tuple[int, int, Shape]:
    x, weights = op.input(0), op.input(1)
    require(weights.rank == 2 and weights.shape[1] > 0, "its weights must be a matrix")
    channels, depth = weights.shape
    keep = op.options["keep_num_dims"]
    fits = x.shape[-1:] == (depth,) if keep else x.size % depth == 0
    require(fits, f"an input of {list(x.shape)} does not fit weights of {list(weights.shape)}")
    return x.size // depth, depth, (*x.shape[:-1], channels) if keep else (x.size // depth, channels)


@operator("FULLY_CONNECTED", dtypes=(F32, F16, *QUANTIZED), traits=Trait.PRODUCT | Trait.CLAMPS, bias=2)
def fully_connected(op: Op) -> Execute:
    if op.input(0).dtype is F32 and op.options["fused_activation_function"] in CURVES:
        return _through_curve(op)
    if is_block_product(op):
        return _in_blocks(op)
    if op.input(1).rank == 2 and op.input(1).size == 0:
        return _without_weights(op)
    dense = Dense.of(op)
    linear = dense.linear
    # LiteRT's kernel for shuffled weights declares its scratch memory as a second result, which nothing reads.
    scratch = op.declared[1:2] if op.options["weights_format"] == "SHUFFLED4x16INT8" else []
    op.returns(
        dense.shape,
        *(kind.shape for kind in scratch),
        dtype=(linear.result_type, *(kind.dtype for kind in scratch)),
        macs=dense.batch * linear.weights.size,
    )
    kernel = linear_kernel(
        linear, Contraction(_transposed, matrix_product, (dense.batch, linear.channels), dense.depth)
    )
    unused = [np.zeros((1, *kind.shape), kind.dtype.numpy) for kind in scratch]

    def execute(x: Array, weights: Array, bias: Array | None = None) -> Array | tuple[Array, ...]:
        vectors = kernel(x.reshape(len(x), dense.batch, dense.depth), weights, bias)
        result = vectors.reshape(len(vectors), *dense.shape)
        return (result, *unused) if unused else result

    return execute


def _in_blocks(op: Op) -> Execute:
    batch, depth, shape = _geometry(op)
    form = BlockProduct.of(op)
    bias = op.optional(2)
    require(bias is None or bias.size == shape[-1], f"its bias does not have {shape[-1]} elements")
    require_supported(op.options["weights_format"] == "DEFAULT", "shuffled weights in blocks")
    op.returns(shape, macs=math.prod(shape) * depth)
    packed = once(op.input(1), lambda rows: _transposed(form.weights(rows)))

    def execute(x: Array, weights: Array, bias: Array | None = None) -> Array:
        vectors = form.finish(form.activations(x.reshape(len(x), batch, depth)) @ packed(weights), bias)
        return vectors.reshape(len(vectors), *shape)

    return execute


def _through_curve(op: Op) -> Execute:
    curve = CURVES[op.options["fused_activation_function"]]
    options = op.options | {"fused_activation_function": "NONE"}
    mode = "dynamic-range" if op.weight_mode == "xnnpack" else op.weight_mode  # XNNPACK has no such activation
    plain = fully_connected(replace(op.seen_as(op.node.op, **options), weight_mode=mode))
    return lambda *arrays: curve(np.asarray(plain(*arrays)))


def _without_weights(op: Op) -> Execute:
    """LiteRT gives zeros, whatever the bias and the zero point."""
    x = op.input(0)
    channels, depth = op.input(1).shape
    require(x.shape[-1:] == (depth,), f"an input of {list(x.shape)} does not fit weights of {[channels, depth]}")
    shape = (*x.shape[:-1], channels) if op.options["keep_num_dims"] else (math.prod(x.shape[:-1]), channels)
    op.returns(shape)
    return lambda *_: np.zeros((1, *shape), x.dtype.numpy)


def _transposed(weights: Array) -> Array:
    """A view, which BLAS reads as it lies: float weights stay in the file's memory."""
    return weights.swapaxes(-1, -2)
