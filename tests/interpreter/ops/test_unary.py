"""Functions of one number, the activations among them. Quantized ones are compared on every code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr

from interpreter import RowError
from interpreter.ops.numerics import fixedmath
from interpreter.ops.numerics.tables import look_up
from tests.support.builder import Builder
from tests.support.one_node import (
    assert_nearest_codes,
    check,
    coded,
    every_code,
    generators,
    one_node,
    plain,
    random_coded,
    real,
    result,
)
from tests.support.oracle import assert_matches_litert, random_rows


def check_codes(rng, op, x, out, codes=None, **options):
    codes = every_code(x["dtype"]) if codes is None else codes
    check(rng, op, [{**x, "shape": codes.shape}], {**out, "shape": codes.shape}, [codes[None]], **options)


def each(**dtypes):
    return pytest.mark.parametrize(("op", "dtype"), [(op, one) for op, some in dtypes.items() for one in some.split()])


ON_FLOATS = """ABS NEG SIGN SQUARE EXP LOG SIN COS SQRT RSQRT FLOOR CEIL ROUND ZEROS_LIKE
RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 ELU GELU HARD_SWISH LOGISTIC TANH"""


@pytest.mark.parametrize("op", ON_FLOATS.split())
@pytest.mark.parametrize("shape", [(), (2, 0), (3, 81)])
def test_floats(rng, op, shape):
    rows = np.resize(np.concatenate([np.arange(-8, 8.5, 0.5), rng.normal(0, 3, 99)]), (2, *shape))
    check(rng, op, [plain(shape)], plain(shape), [rows.astype(np.float32)])


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH", "ELU", "HARD_SWISH", "RELU6", "GELU"])
def test_floats_far_from_zero(rng, op):
    for value in -1e30, -200, 200, 1e30:
        check(rng, op, [plain((1,))], plain((1,)), [np.float32([[value]])])


@pytest.mark.parametrize(("op", "options"), [("GELU", {"approximate": True}), ("LEAKY_RELU", {"alpha": -1.5})])
def test_float_options(rng, op, options):
    check(rng, op, [plain((99,))], plain((99,)), **options)


@each(ABS="int16 int32", NEG="int32 int64", SIGN="int32 float64", LOGICAL_NOT="bool", ZEROS_LIKE="int64")
def test_other_types(rng, op, dtype):
    check(rng, op, [plain((2, 9), dtype)], plain((2, 9), dtype))


@pytest.mark.parametrize("op", ["SIN", "COS", "FLOOR", "ROUND", "NEG", "LOGISTIC", "TANH", "GELU"])
def test_float16(rng, op):
    module = one_node(op, [plain((99,), "float16")], plain((99,), "float16"))
    assert_matches_litert(module, random_rows(module, 2, rng), tolerance=2**-9)


@pytest.mark.parametrize("op", ["FLOOR", "ROUND", "LOGISTIC", "TANH"])
def test_bfloat16(rng, op):
    b = Builder()
    narrow = b.op("CAST", b.input((99,)), out=b.tensor((99,), "bfloat16"))
    module = b.finish(b.op("CAST", b.op(op, narrow), out=b.tensor((99,))))
    assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("op", ["REAL", "IMAG", "COMPLEX_ABS"])
@pytest.mark.parametrize(("dtype", "part"), [("complex64", "float32"), ("complex128", "float64")])
def test_complex_parts(rng, op, dtype, part):
    check(rng, op, [plain((5,), dtype)], plain((5,), part), [rng.standard_normal((2, 10)).astype(part).view(dtype)])


def test_gelu_is_as_precise_as_float32_allows():
    x = np.linspace(-12, 12, 20001, dtype=np.float32)
    exact = x * ndtr(x.astype(np.float64))
    error = np.abs(result("GELU", [plain(x.shape)], plain(x.shape), [x[None]])[0] - exact)
    assert (error <= np.abs(exact) * 2.0**-24 * (8 + x * x)).all()  # rounding x alone costs x * x in the tail


@each(
    RELU="int8 uint8 int16",
    RELU6="int8 uint8 int16",
    RELU_N1_TO_1="int8 uint8",
    RELU_0_TO_1="int8 uint8",
    ABS="int8 int16",
    EXP="int8 int16",
    LOG="int8 int16",
    ELU="int8",
    HARD_SWISH="int8 uint8",
    TANH="int8 uint8",
)
@given(generators)
def test_codes(op, dtype, rng):
    check_codes(rng, op, random_coded(rng, (), dtype, (1, 20)), random_coded(rng, (), dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@given(generators, st.booleans())
def test_quantized_gelu(dtype, rng, approximate):
    check_codes(rng, "GELU", random_coded(rng, (), dtype), random_coded(rng, (), dtype), approximate=approximate)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@given(generators, st.sampled_from([0.0, 0.01, 0.2, 0.5, 1.7, -0.25, -0.3]))
def test_quantized_leaky_relu(dtype, rng, alpha):
    check_codes(rng, "LEAKY_RELU", random_coded(rng, (), dtype), random_coded(rng, (), dtype), alpha=alpha)


@each(LOGISTIC="int8 uint8 int16", TANH="int16")
@given(generators)
def test_sigmoids_at_their_fixed_output_scales(op, dtype, rng):
    out = coded((), dtype, 2**-15) if dtype == "int16" else coded((), dtype, 2**-8, every_code(dtype)[0])
    check_codes(rng, op, random_coded(rng, (), dtype, (0.5, 200)), out)


@pytest.mark.parametrize("op", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-11, 1.0005 * 2**-12, 1.0005 * 2**-11])
def test_int16_sigmoids_near_powers_of_two(rng, op, scale):
    check_codes(rng, op, coded((), "int16", scale), coded((), "int16", 2**-15))


@each(SQRT="int8 int16", RSQRT="int8 int16")
@given(generators)
def test_quantized_roots(op, dtype, rng):
    x, codes = random_coded(rng, (), dtype), every_code(dtype)
    check_codes(rng, op, x, random_coded(rng, (), dtype), codes[codes >= x["zero_point"]])


@pytest.mark.parametrize("op", ["SQRT", "RSQRT"])
def test_the_root_of_a_negative_code_fails_its_row(op):
    kind = coded((2,), "int8", 0.1, -5)
    with pytest.raises(RowError, match="no square root") as failure:
        result(op, [kind], kind, [np.int8([[-5, 9], [3, 4], [7, -6]])])
    assert failure.value.rows == [2]


@pytest.mark.parametrize(
    ("op", "formula", "x", "out"),
    [
        ("NEG", np.negative, coded((256,), "int8", 0.02, 30), coded((256,), "int8", 0.02, -31)),
        ("SIN", np.sin, coded((256,), "uint8", 0.02, 99), coded((256,), "uint8", 0.008, 128)),
        ("LOGISTIC", expit, coded((256,), "uint8", 0.05, 99), coded((256,), "uint8", 0.0035)),
        ("LOGISTIC", expit, coded((65536,), "int16", 1e-4), coded((65536,), "int16", 2.9e-5)),
        ("TANH", np.tanh, coded((65536,), "int16", 1.2e-4), coded((65536,), "int16", 0.9994 / 32767)),
        ("SQRT", np.sqrt, coded((256,), "uint8", 0.05), coded((256,), "uint8", 0.015)),
    ],
)
def test_codes_that_litert_has_no_sound_kernel_for(op, formula, x, out):
    codes = every_code(x["dtype"])[None]
    assert_nearest_codes(result(op, [x], out, [codes]), out, formula(real(x, codes)))


@pytest.mark.parametrize(("dtype", "slope"), [("int8", "int8"), ("uint8", "uint8"), ("int16", "int8")])
@given(generators, st.sampled_from([(16,), (1, 1, 16), (30, 30, 1), (1, 30, 30, 16)]))
def test_quantized_prelu(dtype, slope, rng, shape):
    x, out = (random_coded(rng, (1, 30, 30, 16), dtype) for _ in range(2))
    check(rng, "PRELU", [x, random_coded(rng, shape, slope, (0.2, 3))], out)


def test_float_prelu(rng):
    check(rng, "PRELU", [plain((2, 3, 4)), plain((3, 1))], plain((2, 3, 4)))


@pytest.mark.parametrize(
    ("x", "codes", "zero_points", "steps"),
    [
        (coded((50, 3), "int16", 1e-3), [1, -1, 1], 0, 1),
        (coded((50, 3), "uint8", 0.1, 128), [1, 0, 1], [0, 1, 0], 0.51),
    ],
)
def test_prelu_with_its_slopes_in_the_scales(rng, x, codes, zero_points, steps):
    alpha = {**coded((3,), x["dtype"], [0.3, 0.11, 0], zero_points), "data": codes}
    (rows,) = random_rows(one_node("PRELU", [x, alpha], x), 2, rng)
    expected = real(x, rows) * np.where(real(x, rows) < 0, [0.3, -0.11, 0], 1)
    assert_nearest_codes(result("PRELU", [x, alpha], x, [rows]), x, expected, steps)


@pytest.mark.parametrize("integer_bits", range(7))
@pytest.mark.parametrize(("function", "formula"), [(fixedmath.logistic, expit), (fixedmath.tanh, np.tanh)])
def test_fixed_point_sigmoids_follow_the_real_ones(function, formula, integer_bits):
    words = every_code("int16").astype(np.int64)
    exact = formula(words / 2 ** (15 - integer_bits))
    np.testing.assert_allclose(function(words, integer_bits, bits=16) / 2**15, exact, rtol=0, atol=2**-11)
    np.testing.assert_allclose(function(words << 16, integer_bits) / 2**31, exact, rtol=0, atol=2**-21)


@given(generators, st.permutations(range(3)), st.sampled_from([1, -1, 2]), st.sampled_from(["int8", "int32"]))
def test_a_look_up_takes_any_strides(rng, order, step, dtype):
    table = rng.integers(-128, 128, 256, dtype)
    indices = rng.integers(0, 256, (40, 50, 60), np.uint8).transpose(order)[:, ::step]
    for view in indices, np.broadcast_to(indices[:1], indices.shape):
        np.testing.assert_array_equal(look_up(table, view), table[view])
