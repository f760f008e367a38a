"""One-operator models with random weights, in each scheme of arithmetic."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

from interpreter.ir import DType, Quantization, clone_module
from tests.support.builder import Builder
from tests.support.oracle import random_rows

seeds = st.integers(0, 2**32 - 1)
activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
paddings = st.sampled_from(["SAME", "VALID"])


@dataclass(frozen=True)
class Scheme:
    x: str
    weights: str
    bias: str | None
    per_channel: bool = False
    result: str | None = None

    def __str__(self):
        parts = self.x, self.weights, self.bias, self.per_channel and "channel", self.result
        return "-".join(filter(None, parts))


FLOAT = Scheme("float32", "float32", "float32")
INT8 = Scheme("int8", "int8", "int32", per_channel=True)
UINT8 = Scheme("uint8", "uint8", "int32")
INT16X8 = Scheme("int16", "int8", "int64", per_channel=True)
INT16X16 = Scheme("int16", "int16", "int64", per_channel=True)
DYNAMIC = Scheme("float32", "int8", "float32", per_channel=True)
DYNAMIC_PER_TENSOR = Scheme("float32", "int8", "float32")


def activation_quantization(rng, dtype, reach=4.0):
    """Keywords for a tensor that spans about `reach` on either side of zero."""
    if dtype == "float32":
        return {}
    least, greatest = DType(dtype).bounds
    zero_point = 0 if dtype == "int16" else rng.choice([least, greatest, *rng.integers(least, greatest, 4)])
    return {"scale": rng.uniform(1, 3) * reach / (greatest - least), "zero_point": zero_point}


def layer(op, scheme, rng, x_shape, weights_shape, channel_axis, *, result_shape=None, **options):
    """Weights are sized so that most results fall inside the output's range. Transposed layers give `result_shape`."""
    b, channels = Builder(), weights_shape[channel_axis]
    x = b.input(x_shape, scheme.x, **activation_quantization(rng, scheme.x))
    reach, bias = 1 / np.sqrt(np.prod(weights_shape) / channels), rng.standard_normal(channels)
    if scheme.weights.startswith("float"):
        weights = b.constant(rng.uniform(-reach, reach, weights_shape), scheme.weights)
    else:
        least, greatest = DType(scheme.weights).bounds
        count = channels if scheme.per_channel else ()
        scale = (rng.uniform(1, 3, count) * reach / (greatest - least)).astype(np.float32)
        zero_point = rng.integers(greatest // 3, greatest * 2 // 3, count) if least == 0 else 0
        codes = rng.integers(max(least, -greatest), greatest, weights_shape, endpoint=True)
        axis = channel_axis % len(weights_shape)
        weights = b.constant(codes, scheme.weights, scale=scale, zero_point=zero_point, axis=axis)
    if scheme.bias == "float32":
        bias = b.constant(bias, "float32")
    elif scheme.bias:
        bias_scale = scale * x.type.quantization.scale
        bias = b.constant(np.round(bias / bias_scale), scheme.bias, scale=bias_scale)
    operands = [x, weights] if result_shape is None else [list(result_shape), weights, x]
    result = scheme.result or scheme.x
    out = b.tensor((), result, **activation_quantization(rng, result))
    return b.finish(b.op(op, *operands, *([bias] if scheme.bias else []), out=out, **options))


def blockwise_dense(rng, x_shape, channels, block, **options):
    """int4 weights, whose float16 scales span several powers of two."""
    depth, scheme = x_shape[-1], Scheme("float32", "int4", "float32")
    module = layer("FULLY_CONNECTED", scheme, rng, x_shape, (channels, depth), 0, **options)
    weights, scales = only_node(module).inputs[1], 2 ** rng.uniform(-9, -4, (channels, depth // block))
    weights.data = rng.integers(-8, 8, (channels, depth), np.int8)
    weights.type = replace(weights.type, quantization=Quantization(scales.astype(np.float16), block_size=block))
    return module


def only_node(module):
    (node,) = module.graphs[0]
    return node


def unlike_rows(module, rng):
    """Three rows. Floats of +-0.01 lie beside floats of +-100, which a shared range would flatten."""
    (x,) = random_rows(module, 3, rng)
    return [np.stack([x[0] / 100, x[1] * 100, x[2]]) if x.dtype == np.float32 else x]


def in_float(module):
    """The same layer with every tensor dequantized, by the formula alone."""
    copy = clone_module(module)
    for value in copy.graphs[0].values():
        if value.data is not None and (value.type.is_quantized or value.type.dtype is DType.FLOAT16):
            value.data = real_values(value.data, value.type.quantization).astype(np.float32)
        elif not value.type.is_quantized:
            continue
        value.type = Builder().tensor(value.type.shape).type
    return copy


def real_values(codes, quantization):
    quantization = quantization or Quantization(1.0)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(codes.ndim)]
    return (codes.astype(np.float64) - quantization.zero_point.reshape(shape)) * quantization.scale.reshape(shape)


def assert_within_a_step(codes, real, kind):
    """`codes` of type `kind` against the real numbers that they should stand for."""
    ideal = np.clip(np.asarray(real) / kind.quantization.scale + kind.quantization.zero_point, *kind.dtype.bounds)
    # 16-bit results go through a 15-bit multiplier, whose error adds up to another step at full scale.
    assert np.abs(codes - ideal).max() <= (1.6 if kind.dtype is DType.INT16 else 1)
