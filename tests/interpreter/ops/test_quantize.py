"""QUANTIZE, DEQUANTIZE, FAKE_QUANT and the casts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from interpreter.ir import DType, Quantization, Value
from interpreter.ops.numerics.minifloat import microscaled
from tests.support.builder import Builder
from tests.support.one_node import check, coded, every_code, generators, one_node, plain, random_coded, result
from tests.support.oracle import run

QUANTIZED = ["int8", "uint8", "int16"]


@pytest.mark.parametrize("dtype", QUANTIZED)
@given(generators)
def test_to_and_from_float(dtype, rng):
    kind = random_coded(rng, (2000,), dtype)
    near_ties = (rng.integers(-600, 600, (2, 2000)) / 2 * kind["scale"]).astype(np.float32)
    check(rng, "QUANTIZE", [plain((2000,))], kind, [near_ties])
    check(rng, "DEQUANTIZE", [kind], plain((2000,)))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("axis", range(3))
def test_scales_for_each_channel(rng, dtype, axis):
    kind = coded((4, 4, 4), dtype, rng.uniform(0.005, 0.05, 4), rng.integers(0, 100, 4), axis)
    check(rng, "QUANTIZE", [plain((4, 4, 4))], kind)
    check(rng, "DEQUANTIZE", [kind], plain((4, 4, 4)))


@pytest.mark.parametrize(
    ("source", "target"),
    [(a, b) for a in QUANTIZED for b in QUANTIZED if (a, b) != ("int16", "uint8")],
)
@given(generators)
def test_from_codes_to_codes(source, target, rng):
    codes = every_code(source)
    x, out = random_coded(rng, codes.shape, source), random_coded(rng, codes.shape, target)
    check(rng, "QUANTIZE", [x], out, [codes[None]])


@pytest.mark.parametrize(
    ("x", "out"),
    [
        (coded((999,), "uint8", 0.1, 131), coded((999,), "int8", 0.1, 3)),
        (coded((999,), "int8", 0.1, -128), coded((999,), "uint8", 0.1, 0)),
        (coded((999,), "int16", 0.1), coded((999,), "int32", 0.003)),
        (coded((999,), "int32", 0.1), coded((999,), "int8", 0.07, 4)),
    ],
)
def test_equal_scales_and_wide_codes(rng, x, out):
    check(rng, "QUANTIZE", [x], out)


def test_numbers_out_of_range_saturate():
    rows = np.float32([[np.inf, -np.inf, 1e20, -1e20]])
    assert result("QUANTIZE", [plain((4,))], coded((4,), "int8", 0.1, 3), [rows]).tolist() == [[127, -128, 127, -128]]


def test_float16_and_int4_are_widened(rng):
    check(rng, "DEQUANTIZE", [plain((9,), "float16")], plain((9,)))
    check(rng, "DEQUANTIZE", [{**coded((), "int4", 0.3, 1), "data": np.arange(-8, 7)}], plain((15,)), rows=[])


def test_blocks_have_their_own_scales():
    b = Builder()
    blocks = Quantization([[1, 10], [100, 1000]], 8, block_size=2)
    weights = Value.constant("w", [[9, 7, 9, 6], [8, 9, 10, 0]], DType.UINT4, blocks)
    (got,) = run(b.finish(b.op("DEQUANTIZE", weights, out=b.tensor((2, 4)))), [])
    assert got.tolist() == [[[1, -1, 10, -20], [0, 100, 2000, -8000]]]


@pytest.mark.parametrize(
    ("dtype", "codes", "numbers"),
    [
        ("float8_e4m3fn", [0x01, 0x08, 0x38, 0xC4, 0x7E, 0x7F], [2**-9, 2**-6, 1, -3, 448, np.nan]),
        ("float8_e5m2", range(256), (np.arange(256, dtype=np.uint16) << 8).view(np.float16)),
    ],
)
def test_float8(dtype, codes, numbers):
    shape = (len(codes),)
    got = result("DEQUANTIZE", [plain(shape, dtype)], plain(shape), [np.array([codes], np.uint8)])
    np.testing.assert_array_equal(got[0], numbers)


@pytest.mark.parametrize(
    ("dtype", "top_power", "grid"),
    [(DType.MXINT8, 0, np.arange(128) / 64), (DType.MXFP4, 2, np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6]))],
)
def test_microscaling_picks_the_nearest_point_of_each_blocks_grid(rng, dtype, top_power, grid):
    x = (rng.integers(-300, 300, (3, 70)) * 2.0 ** rng.integers(-9, -5, (3, 70))).astype(np.float32)
    expected = np.empty_like(x)
    for row in range(3):
        for start in range(0, 70, 32):
            block = x[row, start : start + 32]
            points = grid[::-1] * 2.0 ** (np.floor(np.log2(np.abs(block).max())) - top_power)
            nearest = np.abs(np.abs(block)[:, None] - points).argmin(axis=1)
            expected[row, start : start + 32] = np.sign(block) * points[nearest]
    b = Builder()
    held = b.op("QUANTIZE", b.input((70,)), out=b.tensor((70,), dtype))
    np.testing.assert_array_equal(run(b.finish(b.op("DEQUANTIZE", held, out=b.tensor((70,)))), [x])[0], expected)
    np.testing.assert_array_equal(microscaled(x.T, dtype, axis=0), expected.T)


@given(generators, st.integers(2, 16))
def test_fake_quant(rng, bits):
    bounds = {"min": -rng.uniform(0, 2), "max": rng.uniform(0.1, 2)}
    check(rng, "FAKE_QUANT", [plain((999,))], plain((999,)), num_bits=bits, **bounds)


def test_fake_quant_with_a_narrow_range():
    rows = np.float32([[-9, -0.6, 0.4, 9]])
    got = result("FAKE_QUANT", [plain((4,))], plain((4,)), [rows], min=-1.0, max=1.0, num_bits=2, narrow_range=True)
    assert got.tolist() == [[-1, -1, 0, 1]]


CASTABLE = ["bool", *QUANTIZED, "uint16", "int32", "uint32", "int64", "float16", "float32", "float64", "complex64"]


@pytest.mark.parametrize("source", CASTABLE)
def test_cast(rng, source):
    for target in CASTABLE:
        numbers = np.append(rng.uniform(0 if "uint" in source + target else -100, 100, 20), [0, 0.5])
        check(rng, "CAST", [plain((22,), source)], plain((22,), target), [numbers.astype(source)[None]])


def test_integers_wrap_and_floats_saturate_when_cast(rng):
    check(rng, "CAST", [plain((3,), "int32")], plain((3,), "uint8"), [np.int32([[-1, 256, 1000]])])
    rows = [np.float32([[np.inf, -1e30, 3e9, np.nan]])]
    assert result("CAST", [plain((4,))], plain((4,), "int32"), rows).tolist() == [[2**31 - 1, -(2**31), 2**31 - 1, 0]]


def test_a_cast_to_bfloat16_rounds_to_even(rng):
    b = Builder()
    narrow = b.op("CAST", b.input((3,)), out=b.tensor((3,), "bfloat16"))
    module = b.finish(b.op("CAST", narrow, out=b.tensor((3,))))
    assert run(module, [np.float32([[257, 259, -257.1]])])[0].tolist() == [[256, 260, -258]]


@pytest.mark.parametrize(
    ("x", "out"),
    [
        (plain((2, 3)), plain((2, 3), "uint32")),
        (plain((), "int32"), plain((4,), "uint8")),
        (plain((3, 4), "int16"), plain((3,), "int64")),
    ],
)
def test_bitcast(rng, x, out):
    check(rng, "BITCAST", [x], out)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_bucketize(rng, dtype):
    rows = [np.arange(-3, 6, 0.5).astype(dtype)[None]]
    check(rng, "BUCKETIZE", [plain((18,), dtype)], plain((18,), "int32"), rows, boundaries=(-1.0, 0.5, 0.5, 4.0))


@pytest.mark.parametrize(
    ("op", "x", "out", "options", "problem"),
    [
        ("QUANTIZE", plain((3,)), plain((3,), "int8"), {}, "has no scale"),
        ("DEQUANTIZE", plain((3,), "int32"), plain((3,)), {}, "has no scale"),
        ("DEQUANTIZE", coded((3,), "int8", [1, 2]), plain((3,)), {}, "2 scales"),
        ("BITCAST", plain((3,), "int8"), plain((), "int32"), {}, "must hold 4"),
        ("BUCKETIZE", plain((3,)), plain((3,), "int32"), {"boundaries": (2.0, 1.0)}, "not sorted"),
        ("FAKE_QUANT", plain((3,)), plain((3,)), {"num_bits": 8}, "below its max"),
    ],
)
def test_malformed_nodes_are_refused(op, x, out, options, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, [x], out, **options), "numpy", "none")
