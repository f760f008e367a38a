"""Seeded quantized graphs. Scales, shapes and activations vary widely, as they decide a runtime's kernel."""

import numpy as np

from interpreter.ir import DType
from tests.support.builder import Builder
from tests.support.oracle import random_rows

LAYERS = {}
"""By operator, the method of `RandomGraph` that appends one to a value of rank 4."""


def layer(*operators):
    def register(method):
        LAYERS.update(dict.fromkeys(operators, method))
        return method

    return register


def random_graph(seed, dtype, operators):
    """A chain of those operators."""
    graph = RandomGraph(seed, dtype)
    x = graph.new_input(graph.shape())
    for operator in operators:
        x = LAYERS[operator](graph, operator, x)
    return graph.b.finish(x)


def single_layers(seeds, dtypes=("int8", "uint8", "int16")):
    """Modules of each layer alone, with rows for them."""
    return [_with_rows(seed, dtype, [operator]) for dtype in dtypes for operator in LAYERS for seed in seeds]


def chains(seeds, dtypes):
    return [
        _with_rows(seed, dtype, np.random.default_rng(seed).choice(list(LAYERS), 4).tolist())
        for dtype in dtypes
        for seed in seeds
    ]


def _with_rows(seed, dtype, operators):
    module = random_graph(seed, dtype, operators)
    return module, random_rows(module, 3, np.random.default_rng(seed))


def scale_of(value):
    return float(value.type.quantization.scale)


def quantization_of(value):
    return {"scale": scale_of(value), "zero_point": int(value.type.quantization.zero_point)}


class RandomGraph:
    def __init__(self, seed, dtype):
        self.rng = np.random.default_rng(seed)
        self.b = Builder()
        self.dtype = dtype
        self.style = self.pick("ordinary", "ordinary", "round", "extreme")
        """Round scales are powers of two, which put many results on a tie."""
        self.steps = 256 if dtype == "int16" else 1

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, most):
        return int(self.rng.integers(1, most + 1))

    def shape(self):
        return self.pick(1, 1, 2), self.size(9), self.size(9), self.pick(1, 3, 4, 8, 16, 21, 35)

    def near(self, scale):
        spread = 9 if self.style == "extreme" else 1.5
        scale = scale * 2 ** self.rng.uniform(-spread, spread)
        return 2.0 ** round(np.log2(scale)) if self.style == "round" else scale

    def codes(self, shape, dtype):
        limits = np.iinfo(dtype)
        return self.rng.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)

    def quantization(self, scale, dtype=None):
        dtype = dtype or self.dtype
        middle = 128 * (dtype == "uint8")
        zero_point = 0 if dtype == "int16" else middle + self.pick(0, -128, int(self.rng.integers(-100, 100)))
        return {"scale": self.near(scale), "zero_point": zero_point}

    def new_input(self, shape):
        return self.b.input(shape, self.dtype, **self.quantization(0.04 / self.steps))

    def operand(self, shape):
        if self.pick(True, False):
            return self.new_input(shape)
        return self.b.constant(self.codes(shape, self.dtype), **self.quantization(0.04 / self.steps))

    def result(self, shape, scale):
        return self.b.tensor(shape, self.dtype, **self.quantization(scale))

    def alike(self, x, shape=None):
        return self.b.tensor(shape or x.type.shape, self.dtype, **quantization_of(x))

    def rescaled(self, x, shape=None):
        """Converters often keep the input's scale."""
        return self.pick(self.alike(x, shape), *[self.result(shape or x.type.shape, scale_of(x))] * 2)

    def activation(self):
        return {"fused_activation_function": self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def weights(self, x, shape, axis, *, by_channel=True):
        """With their bias, and a scale that suits their sums."""
        channels = shape[axis]
        if self.dtype == "uint8":
            scales = self.near(0.01)
            weights = self.b.constant(self.codes(shape, "uint8"), scale=scales, zero_point=self.pick(128, 97, 150))
        else:
            scales = [self.near(0.01) for _ in range(channels)] if by_channel and channels > 1 else self.near(0.01)
            codes = self.codes(shape, "int8").clip(-127)
            weights = self.b.constant(codes, scale=scales, axis=axis if np.ndim(scales) else 0)
        sums = self.rng.integers(-5000, 5000, channels) * self.steps
        bias_type = self.pick("int64", "int32") if self.dtype == "int16" else "int32"
        bias = self.b.constant(sums.astype(bias_type), scale=np.float32(scales) * np.float32(scale_of(x)))
        return weights, bias, scale_of(x) * float(np.median(scales)) * 100 * (np.prod(shape) / channels) ** 0.5

    def window(self, x, dilates):
        """The kernel's size, the result's size, and the options."""
        padding, strides = self.pick("SAME", "VALID"), [self.pick(1, 1, 2, 3) for _ in "hw"]
        dilation = self.pick(1, 1, 1, 2) if dilates else 1
        room = [(side - 1) // dilation + 1 if padding == "VALID" else 5 for side in x.type.shape[1:3]]
        kernel = [min(self.pick(1, 2, 3, 3, 5), most) for most in room]
        reach = [(size - 1) * dilation if padding == "VALID" else 0 for size in kernel]
        sides = [-(-(side - lost) // stride) for side, lost, stride in zip(x.type.shape[1:3], reach, strides)]
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
        return (
            kernel,
            sides,
            options | ({"dilation_h_factor": dilation, "dilation_w_factor": dilation} if dilates else {}),
        )

    def bias_option(self, bias):
        return {"quantized_bias_type": DType.INT32} if (self.dtype, str(bias.type.dtype)) == ("int16", "int32") else {}

    @layer("CONV_2D")
    def convolution(self, op, x):
        kernel, sides, options = self.window(x, dilates=True)
        channels = self.pick(1, 3, 4, 8, 17, 32)
        shape = channels, *kernel, x.type.shape[3]
        weights, bias, scale = self.weights(x, shape, 0, by_channel=self.pick(True, True, False))
        out = self.result((x.type.shape[0], *sides, channels), scale)
        return self.b.op(
            op, x, weights, bias, out=out, version=3, **options, **self.activation(), **self.bias_option(bias)
        )

    @layer("DEPTHWISE_CONV_2D")
    def depthwise(self, op, x):
        kernel, sides, options = self.window(x, dilates=True)
        options["depth_multiplier"] = self.pick(1, 1, 1, 2)
        channels = x.type.shape[3] * options["depth_multiplier"]
        weights, bias, scale = self.weights(x, (1, *kernel, channels), 3, by_channel=self.pick(True, True, False))
        if self.dtype == "int16":
            bias = self.b.constant(bias.data.astype(np.int64), scale=bias.type.quantization.scale)
        out = self.result((x.type.shape[0], *sides, channels), scale)
        return self.b.op(op, x, weights, bias, out=out, version=3, **options, **self.activation())

    @layer("TRANSPOSE_CONV")
    def transposed(self, op, x):
        stride, size, channels = self.pick(1, 2), self.pick(2, 3), self.pick(1, 4, 9)
        padding = self.pick("SAME", "VALID")
        sides = [side * stride + (size - stride) * (padding == "VALID") for side in x.type.shape[1:3]]
        weights, bias, scale = self.weights(x, (channels, size, size, x.type.shape[3]), 0)
        shape = x.type.shape[0], *sides, channels
        options = {"padding": padding, "stride_h": stride, "stride_w": stride, **self.bias_option(bias)}
        operands = [list(shape), weights, x, *self.pick([bias], [bias], [])]
        return self.b.op(
            op, *operands, out=self.result(shape, scale / stride), version=4, **options, **self.activation()
        )

    @layer("FULLY_CONNECTED")
    def dense(self, op, x):
        channels = self.pick(1, 3, 8, 17, 32)
        weights, bias, scale = self.weights(x, (channels, x.type.shape[3]), 0, by_channel=self.pick(True, False))
        out = self.result((*x.type.shape[:3], channels), scale)
        options = {"keep_num_dims": True, **self.activation(), **self.bias_option(bias)}
        return self.b.op(op, x, weights, self.pick(bias, bias, None), out=out, version=5, **options)

    @layer("BATCH_MATMUL")
    def matmul(self, op, x):
        columns, depth, flipped = self.pick(1, 3, 8, 17), x.type.shape[3], self.pick(True, False)
        y = self.operand((*self.pick((), x.type.shape[:2]), *((columns, depth) if flipped else (depth, columns))))
        out = self.result((*x.type.shape[:3], columns), scale_of(x) * scale_of(y) * 100 * self.steps * depth**0.5)
        return self.b.op(op, x, y, out=out, version=2, adj_y=flipped)

    @layer("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU")
    def binary(self, op, x):
        shape = x.type.shape
        shapes = [shape[3:], (1, 1, shape[3]), (1,)] + ([] if op == "PRELU" else [shape, shape, (*shape[:3], 1), ()])
        y = self.operand(self.pick(*shapes))
        scale = scale_of(x) + scale_of(y) if op in ("ADD", "SUB") else scale_of(x) * scale_of(y) * 100 * self.steps
        options = self.activation() if op in ("ADD", "SUB", "MUL") else {}
        options |= {"pot_scale_int16": False} if op in ("ADD", "SUB") else {}
        operands = (x, y) if op == "PRELU" else self.pick((x, y), (x, y), (y, x))
        return self.b.op(op, *operands, out=self.result(shape, scale), **options)

    @layer("MAXIMUM", "MINIMUM")
    def extremum(self, op, x):
        return self.b.op(op, x, self.b.input(x.type.shape[3:], self.dtype, **quantization_of(x)), out=self.alike(x))

    @layer("RELU", "RELU6", "RELU_N1_TO_1", "ELU", "GELU", "HARD_SWISH", "ABS", "EXP", "LEAKY_RELU", "QUANTIZE")
    def unary(self, op, x):
        options = {"alpha": self.pick(0.1, 0.2, 0.01, 0.25, 1.5)} if op == "LEAKY_RELU" else {}
        options |= {"approximate": self.pick(True, False)} if op == "GELU" else {}
        return self.b.op(op, x, out=self.rescaled(x), **options)

    @layer("SQRT", "RSQRT", "LOG")
    def of_positive(self, op, x):
        least = {"int8": -128, "uint8": 0, "int16": 0}[self.dtype]
        positive = self.b.tensor(x.type.shape, self.dtype, scale=scale_of(x), zero_point=least)
        return self.b.op(op, self.b.op("RELU", x, out=positive), out=self.result(x.type.shape, 0.03 / self.steps))

    @layer("LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
    def with_fixed_range(self, op, x):
        scale, zero_point = {"LOGISTIC": (1, -128), "SOFTMAX": (1, -128), "LOG_SOFTMAX": (16, 127)}.get(op, (2, 0))
        scale, zero_point = (2**-15, 0) if self.dtype == "int16" else (scale / 256, zero_point)
        out = self.b.tensor(
            x.type.shape, self.dtype, scale=scale, zero_point=zero_point + 128 * (self.dtype == "uint8")
        )
        return self.b.op(op, x, out=out, **({"beta": self.pick(1.0, 1.0, 0.5)} if op == "SOFTMAX" else {}))

    @layer("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
    def reduction(self, op, x):
        axes = self.pick([1, 2], [1, 2], [3], [1], [2, 3], [0, 1, 2, 3], [-1, 1])
        shape = tuple(1 if axis in axes or axis - 4 in axes else size for axis, size in enumerate(x.type.shape))
        growth = np.prod(x.type.shape) / np.prod(shape) if op == "SUM" else 1
        out = self.alike(x, shape) if op.startswith("REDUCE") else self.rescaled(x, shape)
        out = self.pick(out, self.result(shape, scale_of(x) * growth)) if op == "SUM" else out
        return self.b.op(op, x, axes, out=out, keep_dims=True)

    @layer("AVERAGE_POOL_2D", "MAX_POOL_2D")
    def pool(self, op, x):
        (height, width), sides, options = self.window(x, dilates=False)
        out = self.alike(x, (x.type.shape[0], *sides, x.type.shape[3]))
        return self.b.op(op, x, out=out, filter_height=height, filter_width=width, **options, **self.activation())

    @layer("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
    def resize(self, op, x):
        factor = self.pick(2, 8, None, None)
        sides = [side * factor if factor else self.size(14) for side in x.type.shape[1:3]]
        options = self.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
        out = self.alike(x, (x.type.shape[0], *sides, x.type.shape[3]))
        return self.b.op(op, x, sides, out=out, version=3, **options)

    @layer("CONCATENATION")
    def concatenation(self, op, x):
        scaled_alike = self.dtype != "uint8" or self.pick(True, False)
        y = self.b.input(x.type.shape, self.dtype, **quantization_of(x)) if scaled_alike else self.operand(x.type.shape)
        return self.b.op(op, x, y, out=self.alike(x, (*x.type.shape[:3], 2 * x.type.shape[3])), axis=3)

    @layer("PAD")
    def pad(self, op, x):
        widths = [[0, 0], [1, self.size(2)], [0, 1], [0, self.pick(0, 0, 2)]]
        return self.b.op(op, x, widths, out=self.alike(x, tuple(np.add(x.type.shape, np.sum(widths, axis=1)))))

    @layer("DEQUANTIZE")
    def through_floats(self, op, x):
        return self.b.op("QUANTIZE", self.b.op(op, x, out=self.b.tensor(x.type.shape)), out=self.rescaled(x))

    @layer("QUANTIZE twice")
    def through_another_type(self, op, x):
        dtype = self.pick(*(name for name in ("int8", "uint8", "int16") if name != self.dtype))
        scale = scale_of(x) * self.steps / (256 if dtype == "int16" else 1)
        other = self.b.tensor(x.type.shape, dtype, **self.quantization(scale, dtype))
        return self.b.op("QUANTIZE", self.b.op("QUANTIZE", x, out=other), out=self.rescaled(x))
