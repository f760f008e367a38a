"""Elementwise operators on codes: tables, products and conversions."""

import numpy as np
import pytest

from interpreter.ir import DType
from interpreter.ops.numerics.tables import all_codes
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy
from tests.support.oracle import random_rows
from tests.support.vector_widths import each_width, plainest_and_best


def coded(b, dtype, scale, above_least=0):
    zero_point = 0 if dtype == "int16" else np.iinfo(dtype).min + above_least
    return b.tensor((), dtype, scale=scale, zero_point=zero_point)


@each_width
@pytest.mark.parametrize(("dtype", "zero_point", "size"), [("int8", 127, 256), ("uint8", 77, 5), ("int16", 0, 37)])
def test_tables_on_every_code(dtype, zero_point, size, target):
    b = Builder()
    x = b.input((size,), dtype, scale=8 / np.iinfo(dtype).max, zero_point=zero_point)
    leaky = b.op("LEAKY_RELU", x, out=coded(b, dtype, 5 / np.iinfo(dtype).max, 200), alpha=0.7)
    wide, real = b.op("QUANTIZE", x, out=b.tensor((), "int32", scale=1e-6)), b.op("DEQUANTIZE", x, out=b.tensor(()))
    codes = all_codes(DType(dtype))
    rows = np.resize(codes, (len(codes) // size + 1, size))
    assert_native_matches_numpy(b.finish(leaky, wide, real), [rows], target, tolerance=0)


def test_a_change_of_sign_bit(rng):
    b = Builder()
    x = b.input((256,), "uint8", scale=0.1, zero_point=3)
    module = b.finish(b.op("QUANTIZE", x, out=coded(b, "int8", 0.1, 3)))
    assert_native_matches_numpy(module, [all_codes(DType.UINT8)[None]], PORTABLE)


def test_a_root_that_can_fail_is_left_to_numpy():
    b = Builder()
    module = b.finish(b.op("RSQRT", b.input((4,), "int8", scale=0.1)))
    assert_native_matches_numpy(module, [np.int8([[1, 2, 3, 4]])], PORTABLE, unclaimed=["RSQRT"])


@plainest_and_best
def test_every_pair_of_codes(target):
    b = Builder()
    x, y = b.input((256, 1), "int8", scale=0.5, zero_point=-128), b.input((256,), "int8", scale=0.031, zero_point=50)
    square = b.op("BROADCAST_TO", x, [256, 256])
    module = b.finish(
        b.op("MUL", x, y, out=coded(b, "int8", 2, 130)),
        b.op("MUL", x, y, out=coded(b, "int8", 1e-7, 255)),  # the left shift wraps
        b.op("MUL", x, y, out=coded(b, "int8", 0.031, 10), fused_activation_function="RELU6"),
        b.op("PRELU", b.op("BROADCAST_TO", y, [256, 256]), square, out=coded(b, "int8", 0.7, 240)),
        b.op("SQUARED_DIFFERENCE", x, y, out=coded(b, "int8", 70)),
        b.op("LESS", x, y, out=b.tensor((), "bool")),
        b.op("MAXIMUM", x, b.op("TRANSPOSE", x, [1, 0])),
    )
    codes = all_codes(DType.INT8)
    assert_native_matches_numpy(module, [codes[None, :, None], codes[None]], target)


@each_width
def test_products_of_int16(target, rng):
    b = Builder()
    x, y = b.input((3, 17), "int16", scale=2**-12), b.input((17,), "int16", scale=2**-15)
    module = b.finish(b.op("MUL", x, y, out=coded(b, "int16", 2**-13)))
    assert_native_matches_numpy(module, random_rows(module, 400, rng), target)


@plainest_and_best
def test_quantizing_ties_and_what_is_out_of_range(target):
    halves = np.arange(-600, 600, dtype=np.float32) * np.float32(0.05)
    rows = np.concatenate([halves, np.nextafter(halves, 0), np.float32([np.nan, np.inf, -np.inf, 1e30])])[None]
    b = Builder()
    x = b.input(rows.shape[1:])
    outputs = [coded(b, "int8", 0.1, 30), coded(b, "uint8", 0.1, 255), b.tensor((), "int16", scale=5e-4, zero_point=9)]
    assert_native_matches_numpy(b.finish(*(b.op("QUANTIZE", x, out=out) for out in outputs)), [rows], target)


@pytest.mark.parametrize(
    ("dtype", "quantization"), [("float32", {}), ("int64", {}), ("uint8", {}), ("int8", {"scale": 1, "zero_point": 9})]
)
def test_casts(dtype, quantization):
    numbers = np.array([0, 1, -1, 200, -129, 70_000, 2**31, -(2**40)]).astype(dtype)
    if dtype == "float32":
        numbers = np.append(numbers - np.float32(0.7), np.float32([0, np.nan, np.inf, -1e30]))
    b = Builder()
    x = b.input(numbers.shape, dtype, **quantization)
    outputs = [*(b.tensor((), target) for target in ("float32", "int32", "int8", "bool")), coded(b, "uint8", 1, 7)]
    assert_native_matches_numpy(b.finish(*(b.op("CAST", x, out=out) for out in outputs)), [numbers[None]], PORTABLE)
