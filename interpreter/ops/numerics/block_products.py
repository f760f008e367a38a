"""LiteRT's products in which a scale changes along the sum, which is therefore taken in float64.

Either the weights have a `block_shape`, or a `quant_spec` has the activations quantized in blocks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from interpreter.errors import UnsupportedError
from interpreter.ir.types import Array, DType, round_half_away
from interpreter.ops.contract.context import NoIntegerKernel, Op, Tensor, require, require_supported
from interpreter.ops.contract.custom_options import flex_map, typed_option
from interpreter.ops.contract.registry import F32, I8, I32, I64
from interpreter.ops.numerics.dynamic_range import QuantizedVectors, Quantizer
from interpreter.ops.numerics.epilogue import Clamp

_BLOCK = 32
_WEIGHT_CENTERS = {"cint2_fp32_int4_e8m0_drq": 0.5, "int2_fp32_int4_e8m0_drq": 0.0}


def is_block_product(op: Op) -> bool:
    quantization = op.input(1).quantization
    in_blocks = quantization is not None and quantization.block_shape is not None
    return op.node.op in ("FULLY_CONNECTED", "BATCH_MATMUL") and bool(in_blocks or op.options.get("quant_spec"))


@dataclass(frozen=True)
class BlockProduct:
    """`finish(activations(x) @ weights(w), bias)`; every array has a row axis."""

    op: Op
    center: float
    """What is added to each code of the weights."""
    activations: Callable[[Array], Array]

    @classmethod
    def of(cls, op: Op) -> Self:
        """Part of a shape rule."""
        x = op.input(0)
        bias = op.optional(2)
        dynamic = op.weight_mode != "weight-only"
        Clamp.of(op)
        if op.options.get("quant_spec"):
            center, reach = _checked_spec(op)
            return cls(op, center, (lambda rows: _in_four_bits(rows, reach)) if dynamic else _widened)
        if x.dtype in (F32, DType.FLOAT16):
            asymmetric = op.options["asymmetric_quantize_inputs"]
            on_the_fly = dynamic and op.node.op == "FULLY_CONNECTED"
            return cls(op, 0, (lambda rows: _in_eight_bits(rows, asymmetric)) if on_the_fly else _widened)
        whole_bias = bias is None or (bias.is_quantized and bias.dtype in (I32, I64))
        if not (x.dtype is op.output.dtype is I8 and x.is_quantized and op.output.is_quantized and whole_bias):
            raise NoIntegerKernel
        zero_point = x.zero_point
        _ = op.output.scale
        return cls(op, 0, lambda rows: _widened(rows) - zero_point)

    def weights(self, rows: Array) -> Array:
        return _real(self.op.input(1), rows, self.center)

    def finish(self, sums: Array, bias: Array | None) -> Array:
        """`sums` are [rows, vectors, channels] if there is a bias."""
        x = self.op.input(0)
        output = self.op.output
        addend = 0 if bias is None else _real(self.op.input(2), bias).reshape(len(bias), 1, -1)
        if x.dtype is not I8:
            return Clamp.of(self.op)((sums + addend).astype(np.float32)).astype(x.dtype.numpy, copy=False)
        steps = sums * (float(x.scale) / float(output.scale)) + addend / float(output.scale)
        return Clamp.of(self.op)(round_half_away(steps) + output.zero_point).astype(np.int8)


def _widened(rows: Array) -> Array:
    return rows.astype(np.float64)


def _real(tensor: Tensor, rows: Array, center: float = 0) -> Array:
    if (quantization := tensor.quantization) is None:
        return _widened(rows)
    return quantization.scaled(_widened(quantization.centered(rows, tensor.rank)) + center, tensor.rank)


def _in_eight_bits(rows: Array, asymmetric: bool) -> Array:
    vectors = QuantizedVectors.of(rows.astype(np.float32, copy=False), Quantizer.of_reference(asymmetric))
    return np.asarray(_widened(vectors.codes) * vectors.scales)


def _in_four_bits(rows: Array, reach: np.float32) -> Array:
    """Each block's scale is the power of two at which its peak is at most `reach` steps. Halves go to even."""
    blocks = rows.reshape(*rows.shape[:-1], rows.shape[-1] // _BLOCK, _BLOCK)
    step = np.abs(blocks).max(axis=-1, keepdims=True) / reach
    # The logarithm is rounded to float32 first, so a step just above a power of two does not go up.
    scales = np.exp2(np.ceil(np.log2(_widened(np.where(step > 0, step, 1))).astype(np.float32)))
    return np.asarray(_widened(np.rint(blocks / scales).clip(-8, 7)) * scales).reshape(rows.shape)


def _checked_spec(op: Op) -> tuple[float, np.float32]:
    """The weights' centre, and how many steps a block's peak may take."""
    spec = flex_map(op.options["quant_spec"], "its quant_spec")
    x = op.input(0)
    weights = op.input(1)
    name = typed_option(spec, "spec", str)
    quantization = weights.quantization
    require_supported(name in _WEIGHT_CENTERS, f"the quant_spec {name!r}")
    for key in spec.keys() - {"spec", "act_dilation"}:
        raise UnsupportedError(f"the quant_spec's entry {key!r}")
    dilation = typed_option(spec, "act_dilation", float)
    require(0 <= dilation < math.inf, "its quant_spec's act_dilation must be finite and not negative")
    by_channel = quantization and not (quantization.block_size or quantization.axis or quantization.zero_point.any())
    fits = x.dtype is F32 and weights.dtype is DType.INT2 and by_channel and weights.shape[-1] % _BLOCK == 0
    require(fits, f"its quant_spec needs float32 inputs, and symmetric int2 weights of a depth that {_BLOCK} divides")
    return _WEIGHT_CENTERS[name], np.float32(dilation) + np.float32(7)
