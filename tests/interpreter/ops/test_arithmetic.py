"""Operators on two broadcast operands."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, RowError
from tests.support.one_node import (
    activations,
    assert_nearest_codes,
    broadcast_shapes,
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
from tests.support.oracle import litert_rows, random_rows, run

SQUARE = (256, 256)
QUANTIZED = ["int8", "uint8", "int16"]
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


def many_pairs(rng, dtype):
    """Every pair of 8-bit codes, or as many random pairs of int16 ones."""
    if dtype == "int16":
        return list(rng.integers(-32768, 32768, (2, 1, *SQUARE), np.int16))
    return [grid[None] for grid in np.meshgrid(every_code(dtype), every_code(dtype))]


def nonzero(rows):
    return np.where(rows == 0, 3, rows).astype(rows.dtype)


@pytest.mark.parametrize("dtype", QUANTIZED)
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
@given(generators, activations)
def test_quantized_arithmetic(op, dtype, rng, activation):
    a, b, out = (random_coded(rng, SQUARE, dtype) for _ in range(3))
    general = {} if op == "MUL" else {"pot_scale_int16": False}
    check(rng, op, [a, b], out, many_pairs(rng, dtype), fused_activation_function=activation, **general)


@given(generators, broadcast_shapes(), st.sampled_from(["ADD", "SUB", "MUL"]), st.sampled_from(QUANTIZED))
def test_quantized_operands_broadcast(rng, shapes, op, dtype):
    a, b, out = (random_coded(rng, shape, dtype) for shape in (*shapes.input_shapes, shapes.result_shape))
    check(rng, op, [a, b], out, **({} if op == "MUL" else {"pot_scale_int16": False}))


@given(generators, st.sampled_from(["ADD", "SUB"]), st.integers(0, 6), st.booleans(), activations)
def test_int16_sums_with_scales_that_are_powers_of_two(rng, op, shift, swap, activation):
    out, finer = coded(SQUARE, "int16", 2.0**-11), coded(SQUARE, "int16", 2.0 ** (-11 - shift))
    inputs = [finer, out] if swap else [out, finer]
    check(rng, op, inputs, out, many_pairs(rng, "int16"), fused_activation_function=activation)


def test_powers_of_two_that_litert_refuses_take_the_general_path(rng):
    inputs, out = [coded(SQUARE, "int16", 2.0**-10), coded(SQUARE, "int16", 2.0**-12)], coded(SQUARE, "int16", 2.0**-9)
    rows = many_pairs(rng, "int16")
    general = litert_rows(one_node("ADD", inputs, out, pot_scale_int16=False), rows)[0]
    np.testing.assert_array_equal(result("ADD", inputs, out, rows), general)


@pytest.mark.parametrize("out", [coded(SQUARE, "int8", 2**-7), coded(SQUARE, "uint8", 2**-7, 128)])
def test_a_product_of_int16_narrows_to_8_bits(rng, out):
    check(rng, "MUL", [coded(SQUARE, "int16", 2**-15)] * 2, out, many_pairs(rng, "int16"))


@given(generators)
def test_quantized_squared_difference(rng):
    a, b, out = (random_coded(rng, SQUARE, "int8", spans) for spans in [(1, 8), (1, 8), (2, 60)])
    check(rng, "SQUARED_DIFFERENCE", [a, b], out, many_pairs(rng, "int8"))


@pytest.mark.parametrize("dtype", QUANTIZED)
@given(generators, activations)
def test_quantized_div(dtype, rng, activation):
    a, b, out = (random_coded(rng, SQUARE, dtype) for _ in range(3))
    x, y = many_pairs(rng, dtype)
    y[y == b["zero_point"]] ^= 1
    module = one_node("DIV", [a, b], out, fused_activation_function=activation)
    got, want = run(module, [x, y])[0], np.array(litert_rows(module, [x, y])[0])
    steps = np.abs(real(a, x) / real(b, y) / out["scale"])
    defined = (steps >= 1) & (steps < 2**27)  # elsewhere the reference may shift an int32 by over 31, or under 0
    np.testing.assert_array_equal(got[defined], want[defined])
    if activation == "NONE":
        assert_nearest_codes(got, out, real(a, x) / real(b, y))


PLAIN = {
    "ADD": ["float32", "float16", "int16", "int32", "int64"],
    "SUB": ["float32", "int32", "int64"],
    "MUL": ["float32", "float16", "int16", "int32", "int64"],
    "DIV": ["float32", "int32"],
    "SQUARED_DIFFERENCE": ["float32", "int32"],
    "MAXIMUM": ["float32", "int8", "int64"],
    "MINIMUM": ["float32", "uint8", "int32"],
    "FLOOR_DIV": ["float32", "int8", "int16", "int32"],
    "FLOOR_MOD": ["float32", "int8", "int16", "int32", "int64"],
    "BITWISE_XOR": ["int8", "uint16", "uint32"],
    "RIGHT_SHIFT": ["int8", "uint8", "int16", "int32", "uint32"],
    "LOGICAL_AND": ["bool"],
    "LOGICAL_OR": ["bool"],
}


@pytest.mark.parametrize("op", PLAIN)
@given(generators, broadcast_shapes(), activations, st.data())
def test_plain_numbers(op, rng, shapes, activation, data):
    dtype = data.draw(st.sampled_from(PLAIN[op]))
    inputs, out = [plain(shape, dtype) for shape in shapes.input_shapes], plain(shapes.result_shape, dtype)
    options = {"fused_activation_function": activation} if op in ("ADD", "SUB", "MUL", "DIV") else {}
    x, y = random_rows(one_node(op, inputs, out), 2, rng)
    if dtype == "int16":
        x, y = x // 256, y // 256
    check(rng, op, inputs, out, [x, nonzero(y) if "DIV" in op or "MOD" in op else y], **options)


@pytest.mark.parametrize(
    ("op", "count", "dtype"),
    [("ATAN2", 2, "float32"), ("ATAN2", 2, "float64"), ("ADD_N", 4, "float32"), ("ADD_N", 3, "int32")],
)
def test_operands_of_one_shape(rng, op, count, dtype):
    check(rng, op, [plain((3, 7), dtype)] * count, plain((3, 7), dtype))


def test_complex_products(rng):
    rows = [rng.standard_normal((2, *shape, 2), np.float32).view(np.complex64)[..., 0] for shape in [(3, 4), (4,)]]
    check(rng, "MUL", [plain((3, 4), "complex64"), plain((4,), "complex64")], plain((3, 4), "complex64"), rows)


def test_pow(rng):
    bases = rng.uniform(0, 3, (2, 3, 4)).astype(np.float32)
    check(rng, "POW", [plain((3, 4)), plain((4,))], plain((3, 4)), [bases, bases[:, 0] - 1])
    for exponent in 2.0, 3.0, 0.5:
        check(rng, "POW", [plain((3, 4)), [exponent]], plain((3, 4)), [bases - 1])
    whole = [rng.integers(-9, 9, (2, 30), np.int32), rng.integers(0, 9, (2, 30), np.int32)]
    check(rng, "POW", [plain((30,), "int32")] * 2, plain((30,), "int32"), whole)


@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE"])
def test_infinities(rng, op):
    rows = [np.float32([[np.inf, -np.inf, 1, 0]]), np.float32([[1, 1, 0, 0]])]
    check(rng, op, [plain((4,))] * 2, plain((4,)), rows)


@pytest.mark.parametrize("op", COMPARISONS)
@given(generators, broadcast_shapes(), st.sampled_from(["float32", "int32", "int64"]))
def test_comparisons(op, rng, shapes, dtype):
    rows = [rng.integers(-2, 3, (2, *shape)).astype(dtype) for shape in shapes.input_shapes]
    check(rng, op, [plain(shape, dtype) for shape in shapes.input_shapes], plain(shapes.result_shape, "bool"), rows)


@pytest.mark.parametrize("dtype", QUANTIZED)
@given(generators, st.sampled_from(COMPARISONS))
def test_quantized_comparisons(dtype, rng, op):
    inputs = [random_coded(rng, SQUARE, dtype, (0.2, 100)) for _ in range(2)]
    if dtype == "int16" and op not in ("EQUAL", "NOT_EQUAL"):
        inputs[1] = inputs[0]
    check(rng, op, inputs, plain(SQUARE, "bool"), many_pairs(rng, dtype))


def test_int16_is_ordered_by_the_numbers_that_it_stands_for():
    inputs, rows = [coded((2,), "int16", 1e-5), coded((2,), "int16", 3e-5)], [np.int16([[2, 4]]), np.int16([[1, 1]])]
    assert result("LESS", inputs, plain((2,), "bool"), rows).tolist() == [[True, False]]


def test_an_operand_without_a_scale_counts_as_zero(rng):
    x, zeros = coded((99,), "int16", 1e-3), np.zeros(99, np.int16)
    check(rng, "MUL", [x, zeros], coded((99,), "int16", 3.6e-43))
    check(rng, "MAXIMUM", [x, zeros], x)
    (rows,) = random_rows(one_node("SUB", [zeros, x], x), 2, rng)
    np.testing.assert_array_equal(result("SUB", [zeros, x], x, [rows]), -rows)


def test_strings_are_compared_whole():
    rows = [np.array([[b"a", b"ab", b""]], object), np.array([[b"a"]], object)]
    inputs, out = [plain((3,), "string"), plain((1,), "string")], plain((3,), "bool")
    assert result("EQUAL", inputs, out, rows).tolist() == [[True, False, False]]
    assert result("NOT_EQUAL", inputs, out, rows).tolist() == [[False, True, True]]


@given(generators, broadcast_shapes(3), st.sampled_from(["float32", "int8", "int64", "bool"]))
def test_select_v2(rng, shapes, dtype):
    mask, *others = shapes.input_shapes
    inputs = [plain(mask, "bool"), *(plain(shape, dtype) for shape in others)]
    check(rng, "SELECT_V2", inputs, plain(shapes.result_shape, dtype))


@pytest.mark.parametrize(("mask", "shape", "out"), [((), (3, 3), (3, 3)), ((3,), (3, 3), (3, 3)), ((1,), (1,), ())])
def test_select_aligns_a_short_condition_with_the_first_axis(rng, mask, shape, out):
    check(rng, "SELECT", [plain(mask, "bool"), plain(shape), plain(shape)], plain(out))


@pytest.mark.parametrize(
    ("op", "formula", "a", "b"),
    [
        ("MAXIMUM", np.maximum, coded((99,), "uint8", 0.02, 100), coded((99,), "uint8", 0.03, 140)),
        ("ADD", np.add, coded((99,), "int16", 1e-4, 500), coded((99,), "int16", 2e-4, -70)),
        ("MUL", np.multiply, coded((99,), "int16", 1e-4), coded((99,), "uint8", 0.01, 128)),
        ("SQUARED_DIFFERENCE", lambda x, y: (x - y) ** 2, coded((99,), "uint8", 0.02, 9), coded((99,), "uint8", 0.02)),
    ],
)
def test_what_has_no_integer_form_keeps_its_meaning(rng, op, formula, a, b):
    out = {**a, "scale": 2 * a["scale"]}
    x, y = random_rows(one_node(op, [a, b], out), 3, rng)
    assert_nearest_codes(result(op, [a, b], out, [x, y]), out, formula(real(a, x), real(b, y)))


@pytest.mark.parametrize(
    ("op", "kind", "bad", "reason"),
    [
        ("DIV", plain((2,), "int32"), 0, "division by zero"),
        ("DIV", coded((2,), "int8", 0.1, 5), 5, "division by zero"),
        ("FLOOR_DIV", plain((2,)), 0, "division by zero"),
        ("FLOOR_MOD", plain((2,), "int64"), 0, "division by zero"),
        ("POW", plain((2,), "int32"), -1, "negative power"),
    ],
)
def test_a_bad_operand_fails_its_own_row(op, kind, bad, reason):
    y = np.array([[1, 2], [3, bad], [2, 2]], kind["dtype"])
    with pytest.raises(RowError, match=reason) as failure:
        result(op, [kind, kind], kind, [np.ones_like(y), y])
    assert failure.value.rows == [1]


@pytest.mark.parametrize(
    ("op", "inputs", "problem"),
    [
        ("ADD", [plain((2, 3)), plain((2,))], "do not broadcast"),
        ("MUL", [plain((2, 3)), plain((3,), "int32")], "float32 and int32"),
        ("SUB", [plain((2, 3))], "1 inputs, not 2"),
        ("ADD_N", [plain((2, 3)), plain((3,))], "differ in shape"),
        ("SELECT", [plain((3,), "bool"), plain((2, 3)), plain((2, 3))], "does not fit"),
        ("SELECT_V2", [plain((2, 3))] * 3, "not bool"),
    ],
)
def test_malformed_nodes_are_refused(op, inputs, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, inputs, plain((2, 3))), "numpy", "none")
