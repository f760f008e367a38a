"""Models of one operator, and strategies for their shapes and quantization."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from interpreter.ir import DType
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, random_rows, run

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])


def broadcast_shapes(count=2):
    return mutually_broadcastable_shapes(num_shapes=count, max_dims=4, max_side=4)


def plain(shape, dtype="float32"):
    return {"shape": shape, "dtype": dtype}


def coded(shape, dtype, scale, zero_point=0, axis=0):
    return {"shape": shape, "dtype": dtype, "scale": scale, "zero_point": zero_point, "axis": axis}


def random_coded(rng, shape, dtype, spans=(1, 30)):
    """Codes that cover a real range of about `spans`. One scale in four is a power of two, which makes for ties."""
    least, greatest = DType(dtype).bounds
    exponent = rng.uniform(*np.log2(spans)) - np.log2(greatest - least + 1)
    zero_point = 0 if dtype == "int16" else rng.integers(least, greatest, endpoint=True)
    return coded(shape, dtype, 2.0 ** (round(exponent) if rng.random() < 0.25 else exponent), zero_point)


def every_code(dtype):
    least, greatest = DType(dtype).bounds
    return np.arange(least, greatest + 1).astype(dtype)


def one_node(op, inputs, output, **options):
    """A dict among `inputs` describes a graph input, or a constant if it has `data`; an array is a constant."""
    b = Builder()

    def operand(described):
        if not isinstance(described, dict):
            return described
        if "data" in described:
            return b.constant(**{key: value for key, value in described.items() if key != "shape"})
        return b.input(**described)

    return b.finish(b.op(op, *map(operand, inputs), out=b.tensor(**output), **options))


def check(rng, op, inputs, output, rows=None, **options):
    """Compare with LiteRT, on random rows unless some are given."""
    module = one_node(op, inputs, output, **options)
    assert_matches_litert(module, random_rows(module, 2, rng) if rows is None else rows)


def result(op, inputs, output, rows, **options):
    return run(one_node(op, inputs, output, **options), rows)[0]


def real(described, codes):
    return (codes.astype(np.float64) - described["zero_point"]) * np.float32(described["scale"])


def assert_nearest_codes(codes, described, expected, steps=0.51):
    """`codes` are within `steps` of the real numbers `expected`, as far as their type reaches."""
    exact = expected / np.float32(described["scale"]) + described["zero_point"]
    np.testing.assert_allclose(codes, np.clip(exact, *DType(described["dtype"]).bounds), rtol=0, atol=steps)
