"""Seeded layers of awkward shapes, for comparing a backend with the numpy kernels."""

import numpy as np

from tests.support.builder import Builder
from tests.support.oracle import random_rows

CHANNELS = [1, 3, 8, 17, 24, 40, 70]
DTYPES = ["float32", "dynamic-range", "int8", "uint8", "int16"]
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


class Layers:
    """Draws layers whose results spread over the codes, unless they are `extreme`."""

    def __init__(self, seed, dtype, extreme=False):
        self.rng, self.extreme, self.b = np.random.default_rng(seed), extreme, Builder()
        self.dtype, self.dynamic_range = dtype.replace("dynamic-range", "float32"), dtype == "dynamic-range"

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def coded(self):
        if self.dtype == "float32":
            return {}
        if self.dtype == "int16":
            return {"scale": self.rng.uniform(1, 2) / 8192}
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        zero_point = self.pick([low, high, *self.rng.integers(low, high, 2)])
        return {"scale": self.pick([1 / 32, self.rng.uniform(1, 2) / 32]), "zero_point": zero_point}

    def input(self, *shape):
        return self.b.input(shape, self.dtype, **self.coded())

    def result(self):
        return self.b.tensor((), self.dtype, **self.coded())

    def parameters(self, x, shape, axis):
        rng, channels = self.rng, shape[axis]
        spread = (np.prod(shape) / channels) ** -0.5
        if self.dtype == "float32":
            weights = self.b.constant(rng.standard_normal(shape) * spread, "float32")
            if self.dynamic_range:
                scale = spread / 128 * rng.uniform(0.5, 2, self.pick([1, channels]))
                weights = self.b.constant(rng.integers(-127, 128, shape), "int8", scale=scale, axis=axis)
            return weights, self.pick([self.b.constant(rng.standard_normal(channels), "float32"), None])
        count = 1 if self.dtype == "uint8" else channels
        scale = self.pick([2.0 ** np.round(np.log2(spread / 128)), spread / 128 * rng.uniform(0.5, 2, count)])
        bias = rng.standard_normal(channels) / (scale * x.type.quantization.scale)
        if self.extreme:
            scale = scale * 2.0 ** rng.integers(-32, self.pick([1, 22]), count)
            bias = bias * 2.0 ** rng.integers(0, self.pick([8, 24]), channels)
        if self.dtype == "uint8":
            zero_point = self.pick([0, 255] if self.extreme else [120, 128])
            weights = self.b.constant(rng.integers(0, 256, shape), "uint8", scale=scale, zero_point=zero_point)
        else:
            weights = self.b.constant(rng.integers(-128, 128, shape), "int8", scale=scale, axis=axis)
        if self.dtype == "int16":
            return weights, self.b.constant(bias, "int64")
        return weights, self.b.constant(bias.clip(-(2**31), 2**31 - 1), "int32")

    def op(self, name, x, shape, axis, **options):
        out, parameters = self.result(), self.parameters(x, shape, axis)
        return self.b.op(name, x, *parameters, out=out, fused_activation_function=self.pick(ACTIVATIONS), **options)

    def convolution(self, x, shape, *, depthwise=False, stride=(1, 1), dilation=(1, 1), padding="SAME"):
        steps = {"stride_h": stride[0], "stride_w": stride[1]}
        steps |= {"dilation_h_factor": dilation[0], "dilation_w_factor": dilation[1]}
        name, axis = ("DEPTHWISE_CONV_2D", 3) if depthwise else ("CONV_2D", 0)
        return self.op(name, x, shape, axis, padding=padding, **steps)

    def window(self):
        """An image size, a kernel size and the options that go with them."""
        kernel, stride, dilation = (
            [self.pick(sizes) for _ in "hw"] for sizes in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2])
        )
        padding = self.pick(["SAME", "VALID"])
        size = [self.pick([1, 4, 7, 12]) + (k - 1) * d * (padding == "VALID") for k, d in zip(kernel, dilation)]
        return size, kernel, {"stride": stride, "dilation": dilation, "padding": padding}

    def finish(self, *outputs):
        """The module and a few rows for it. On codes, the first row holds only the least and the greatest."""
        module = self.b.finish(*outputs)
        inputs = random_rows(module, self.pick([2, 7]), self.rng)
        if self.dtype != "float32":
            inputs[0][0] = self.rng.choice([np.iinfo(self.dtype).min, np.iinfo(self.dtype).max], inputs[0].shape[1:])
        return module, inputs


def direct(layers):
    (size, kernel, options), groups, depth = layers.window(), layers.pick([1, 1, 3]), layers.pick(CHANNELS[:4])
    x = layers.input(layers.pick([1, 2]), *size, groups * depth)
    return layers.convolution(x, (groups * layers.pick(CHANNELS), *kernel, depth), **options)


def three_by_three(layers):
    depth = layers.pick(CHANNELS[2:5])
    x = layers.input(layers.pick([1, 2]), layers.pick([6, 7]), layers.pick([6, 9, 12]), depth)
    return layers.convolution(x, (layers.pick(CHANNELS), 3, 3, depth), padding=layers.pick(["SAME", "VALID"]))


def depthwise(layers):
    (size, kernel, options), channels = layers.window(), layers.pick(CHANNELS)
    x = layers.input(layers.pick([1, 2]), *size, channels)
    return layers.convolution(x, (1, *kernel, channels * layers.pick([1, 1, 1, 2, 3])), depthwise=True, **options)


def dense(layers):
    depth = layers.pick([*CHANNELS, 131])
    x = layers.input(layers.pick([1, 5]), depth)
    return layers.op(
        "FULLY_CONNECTED", x, (layers.pick(CHANNELS), depth), 0, asymmetric_quantize_inputs=layers.pick([False, True])
    )


def transposed(layers):
    stride, depth, channels = [layers.pick([1, 2, 3]) for _ in "hw"], layers.pick(CHANNELS[:4]), layers.pick(CHANNELS)
    kernel, size = [s + layers.pick([0, 1, 3]) for s in stride], [layers.pick([1, 2, 5]) for _ in "hw"]
    padding, x = layers.pick(["SAME", "VALID"]), layers.input(2, *size, depth)
    result = [n * s + (k - s) * (padding == "VALID") for n, s, k in zip(size, stride, kernel)]
    weights, bias = layers.parameters(x, (channels, *kernel, depth), 0)
    options = {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
    return layers.b.op("TRANSPOSE_CONV", [2, *result, channels], weights, x, bias, out=layers.result(), **options)


def matmul(layers, constant=False):
    """For float32, int8 and int16."""
    height, depth, width = (layers.pick(CHANNELS) for _ in range(3))
    adj_x, adj_y = layers.pick([False, True]), layers.pick([False, True])
    x = layers.input(2, 1, *((depth, height) if adj_x else (height, depth)))
    shape = (layers.pick([1, 3]), *((width, depth) if adj_y else (depth, width)))
    coded = {"scale": 0.001, "zero_point": layers.pick([-128, 0, 5])} if layers.dtype == "int8" else {}
    coded, reach = ({"scale": 2e-6}, 2**15) if layers.dtype == "int16" else (coded, 128)
    if constant:
        y = layers.b.constant(layers.rng.integers(-reach, reach, shape), layers.dtype, **coded)
    else:
        y = layers.b.input(shape, layers.dtype, **coded)
    return layers.b.op("BATCH_MATMUL", x, y, out=layers.result(), adj_x=adj_x, adj_y=adj_y)


KINDS = [direct, three_by_three, depthwise, dense, transposed]


def seed_of(*case):
    """Each case draws other shapes, which covers more of them in the same time."""
    return list(repr(case).encode())
