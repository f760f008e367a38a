"""Elementwise operators, reductions and normalizations."""

from functools import partial

import numpy as np

from tests.support.builder import Builder
from tests.support.examples import example
from tests.support.oracle import random_rows

_PARAMETERS = {"int8": (0.05, -7), "uint8": (0.04, 121), "int16": (0.0003, 0)}


def _typed(dtype, scale=None, zero_point=None):
    """Narrow integers are quantized, by default with the parameters above."""
    if dtype not in _PARAMETERS:
        return {"dtype": dtype}
    usual_scale, usual_zero_point = _PARAMETERS[dtype]
    zero_point = usual_zero_point if zero_point is None else zero_point
    return {"dtype": dtype, "scale": scale or usual_scale, "zero_point": zero_point}


def _one_node(rng, *, op, shapes, dtype, result=None, out=None, adjust=None, **options):
    b = Builder()
    inputs = [b.input(shape, **_typed(dtype)) for shape in shapes]
    output = b.tensor(np.broadcast_shapes(*shapes) if result is None else result, **(out or _typed(dtype)))
    module = b.finish(b.op(op, *inputs, out=output, **options))
    rows = random_rows(module, 4, rng)
    return module, [adjust(column) for column in rows] if adjust else rows


def _register(ops, dtypes, *shapes, **details):
    for op in ops.split():
        for dtype in dtypes.split():
            example(partial(_one_node, op=op, shapes=shapes, dtype=dtype, **details), f"{op.lower()}_{dtype}")


def _small_positive(rows):
    return np.abs(rows % 5) + 1


_ALL, _PAIR, _ONE = "float32 int8 uint8 int16", ((2, 1, 3), (4, 1)), (2, 5)
_register("ADD SUB MUL", f"{_ALL} int32", *_PAIR, fused_activation_function="RELU6")
_register("MAXIMUM MINIMUM SQUARED_DIFFERENCE", "float32 int8", *_PAIR)
_register("DIV", "float32 int32 int8", *_PAIR, adjust=_small_positive)
_register("FLOOR_DIV FLOOR_MOD POW", "float32 int32", *_PAIR, adjust=_small_positive)
_register("ATAN2", "float32", *_PAIR)
_register("ADD_N", "float32", _ONE, _ONE, _ONE)
_register("PRELU", _ALL, (2, 4, 3), (1, 3))
_register("BITWISE_XOR RIGHT_SHIFT", "int32", *_PAIR)
_register("LOGICAL_AND LOGICAL_OR", "bool", *_PAIR)
_register("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", "float32 int8", *_PAIR, out=_typed("bool"))

_register("ABS NEG EXP RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU GELU HARD_SWISH", "float32 int8", _ONE)
_register("LOG SQRT RSQRT", "float32 int8 int16", _ONE, adjust=_small_positive)
_register("SIGN SIN COS SQUARE FLOOR CEIL ROUND ZEROS_LIKE", "float32", _ONE)
_register("LEAKY_RELU", "float32 int8", _ONE, alpha=0.2)
_register("LOGICAL_NOT", "bool", _ONE)
_register("LOGISTIC TANH LOG_SOFTMAX L2_NORMALIZATION", "float32", _ONE)
_register("LOGISTIC", "int8", _ONE, out=_typed("int8", 1 / 256, -128))
_register("TANH L2_NORMALIZATION", "int8", _ONE, out=_typed("int8", 1 / 128, 0))
_register("LOGISTIC TANH", "int16", _ONE, out=_typed("int16", 2**-15))
_register("SOFTMAX", "float32", _ONE, beta=1.0)
_register("SOFTMAX", "int8", _ONE, out=_typed("int8", 1 / 256, -128), beta=1.0)
_register("SOFTMAX", "int16", _ONE, out=_typed("int16", 2**-15), beta=1.0)
_register("LOG_SOFTMAX", "int8", _ONE, out=_typed("int8", 1 / 16, 127))

_register("QUANTIZE", "float32 uint8 int16", _ONE, out=_typed("int8"))
_register("DEQUANTIZE", "int8 float16", _ONE, out=_typed("float32"))
_register("FAKE_QUANT", "float32", _ONE, min=-1.0, max=2.0, num_bits=4)
_register("CAST", "float32 bool", _ONE, out=_typed("int32"))
_register("BITCAST", "int32", _ONE, result=(2, 5, 2), out=_typed("uint16"))
_register("BUCKETIZE", "float32", _ONE, out=_typed("int32"), boundaries=(-1.0, 0.0, 0.5))
_register("REAL IMAG COMPLEX_ABS", "complex64", _ONE, out=_typed("float32"), adjust=lambda rows: rows + 1j * rows[::-1])

_register("LOCAL_RESPONSE_NORMALIZATION", "float32", (1, 2, 2, 5), radius=5, bias=1.0, alpha=0.5, beta=0.75)
_register("INSTANCE_NORM", "float32", (2, 3, 2, 4), (4,), (4,), epsilon=1e-5)
_register("RMS_NORM", "float32", (1, 3, 4), (4,), epsilon=1e-6)
_register("ROPE", "float32", (1, 2, 3, 4), (1, 1, 3, 4), (1, 1, 3, 4))


def _selection(rng, *, op, mask):
    b = Builder()
    module = b.finish(b.op(op, b.input(mask, "bool"), b.input((2, 3)), b.input((2, 3)), out=b.tensor((2, 3))))
    return module, random_rows(module, 4, rng)


example(partial(_selection, op="SELECT", mask=(2,)), "select")
example(partial(_selection, op="SELECT_V2", mask=(3,)), "select_v2")


def _along_an_axis(rng, *, op, dtype, result=(-1, -1), out=None, **options):
    b = Builder()
    x, axis = b.input((2, 3, 4), **_typed(dtype)), b.input((1,), "int32")
    module = b.finish(b.op(op, x, axis, out=b.tensor(result, **_typed(out or dtype)), **options))
    return module, [random_rows(module, 4, rng)[0], np.array([[1], [-1], [0], [1]], np.int32)]


for _ops, _dtypes, _details in [
    ("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN", "float32 int8 int32", {}),
    ("REDUCE_ANY REDUCE_ALL", "bool", {}),
    ("ARG_MAX ARG_MIN", "float32", {"out": "int32"}),
    ("CUMSUM", "float32", {"result": (2, 3, 4), "exclusive": True, "reverse": True}),
]:
    for _op in _ops.split():
        for _dtype in _dtypes.split():
            example(partial(_along_an_axis, op=_op, dtype=_dtype, **_details), f"{_op.lower()}_{_dtype}")
