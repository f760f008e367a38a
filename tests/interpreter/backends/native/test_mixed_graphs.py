"""Seeded graphs in which views, borders, chains and products meet one another."""

import re

import pytest

from interpreter.backends.native import compiler
from interpreter.backends.native.targets import TARGETS
from tests.support.native import assert_native_matches_numpy, routines_of
from tests.support.random_layers import Layers, seed_of
from tests.support.vector_widths import each_width


class Graphs(Layers):
    """Each of `STEPS` takes images of a known shape, and returns more images with their shape."""

    def transposed(self, x, shape):
        order = self.rng.permutation(4).tolist()
        return self.b.op("TRANSPOSE", x, order), [shape[axis] for axis in order]

    def reshaped(self, x, shape):
        shape = self.rng.permutation(shape).tolist()
        return self.b.op("RESHAPE", x, shape), shape

    def sliced(self, x, shape):
        steps = [self.pick([1, 1, 1, 2, -1]) for _ in shape]
        starts = [size - 1 if step < 0 else self.pick([0, size // 3]) for size, step in zip(shape, steps)]
        result = self.b.op("STRIDED_SLICE", x, starts, [0] * 4, steps, end_mask=15)
        return result, [len(range(size)[start::step]) for size, start, step in zip(shape, starts, steps)]

    def padded(self, x, shape):
        amounts = self.rng.integers(0, 2, (4, 2)) * self.pick([1, [[0], [1], [1], [0]]])
        return self.b.op("PAD", x, amounts.tolist()), (amounts.sum(axis=1) + shape).tolist()

    def joined(self, x, shape):
        axis = self.pick(range(4))
        result = self.b.op("CONCATENATION", x, self.b.op("RELU", x), axis=axis)
        return result, [size * (1 + (at == axis)) for at, size in enumerate(shape)]

    def convolved(self, x, shape):
        side, channels = self.pick([1, 3]), self.pick([3, 8, 17])
        return self.convolution(x, (channels, side, side, shape[3])), [*shape[:3], channels]

    def filtered(self, x, shape):
        return self.convolution(x, (1, 3, 2, shape[3]), depthwise=True), shape

    def pooled(self, x, shape):
        window = {"filter_height": 3, "filter_width": 2, "stride_h": 1, "stride_w": 1, "padding": "SAME"}
        return self.b.op(self.pick(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), x, **window), shape

    def resized(self, x, shape):
        return self.b.op(self.pick(["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]), x, [5, 9]), [
            shape[0],
            5,
            9,
            shape[3],
        ]

    def centered(self, x, shape):
        mean = self.b.op("MEAN", x, [self.pick(range(4))], out=self.result(), keep_dims=True)
        return self.b.op("ADD", x, mean, out=self.result()), shape

    def gated(self, x, shape):
        return self.b.op("MUL", self.b.op("LEAKY_RELU", x, out=self.result(), alpha=0.3), x, out=self.result()), shape

    def scaled(self, x, shape):
        sizes = [self.pick([1, size]) for size in shape]
        factors = self.b.constant(self.rng.integers(1, 100, sizes) / (50 if self.dtype == "float32" else 1), self.dtype)
        factors.type = self.result().type.with_shape(tuple(sizes))
        return self.b.op("MUL", x, factors, out=self.result()), shape

    STEPS = (
        transposed,
        reshaped,
        sliced,
        padded,
        joined,
        convolved,
        filtered,
        pooled,
        resized,
        centered,
        gated,
        scaled,
    )


def random_graph(seed, dtype):
    graphs = Graphs(seed, dtype)
    shape = [graphs.pick([1, 2]), graphs.pick([1, 4, 9]), graphs.pick([3, 8]), graphs.pick([1, 3, 17])]
    made = [(graphs.input(*shape), shape)]
    for _ in range(8):
        made.append(graphs.pick(Graphs.STEPS)(graphs, *graphs.pick([made[-1], made[-1], graphs.pick(made)])))
    read = {operand for node in graphs.b.graph for operand in node.inputs}
    return graphs.finish(*(value for value, _ in made if value not in read))


@each_width
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_random_graphs(dtype, target):
    assert_native_matches_numpy(*random_graph(seed_of(dtype, target.name), dtype), target)


@pytest.mark.parametrize("name", ["avx512-vnni", "neon"])
def test_intrinsics_become_instructions_on_other_targets(name):
    """A call would be to a library that need not be in the process."""
    graphs = Graphs(0, "int8")
    b, x = graphs.b, graphs.gated(graphs.input(1, 3, 9, 16), None)[0]
    shares = b.op("SOFTMAX", x, out=b.tensor((), "int8", scale=1 / 256, zero_point=-128), beta=1.0)
    real = b.op("ROUND", b.op("DEQUANTIZE", b.op("TRANSPOSE", shares, [0, 1, 3, 2]), out=b.tensor(())))
    peaks = b.op("CAST", b.op("REDUCE_MAX", b.op("LOG", real), [1]), out=b.tensor((), "int64"))
    routines = routines_of(*graphs.finish(peaks), TARGETS[name])
    text = "".join(compiler.assembly(routine, TARGETS[name]) for routine in routines)
    assert {"ByteSoftmax", "Fold", "Transposing"} <= {type(routine).__name__ for routine in routines}
    assert not re.search(r"\t(callq?|blr?)\t", text)
