"""Elementwise operators on floats, plain integers and truth values."""

import numpy as np
import pytest

from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy, on_target
from tests.support.oracle import random_rows, run
from tests.support.vector_widths import each_width, plainest_and_best

SPECIAL = np.float32([0, -0.0, 0.5, -1.5, 2.5, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan])
SMOOTH = ["EXP", "LOG", "LOGISTIC", "TANH", "ELU", "GELU"]
EXACT = ["ABS", "NEG", "SQUARE", "SQRT", "FLOOR", "CEIL", "ROUND", "RELU6", "RELU_0_TO_1", "RSQRT", "HARD_SWISH"]
ARITHMETIC = ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM"]
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@plainest_and_best
def test_smooth_functions_keep_their_relative_precision(target):
    magnitudes = np.geomspace(1e-30, 100, 2000, dtype=np.float32)
    rows = np.concatenate([SPECIAL, magnitudes, -magnitudes])[None]
    b = Builder()
    x = b.input(rows.shape[1:])
    module = b.finish(*(b.op(name, x) for name in SMOOTH))
    with on_target(target):
        results = run(module, [rows], "native")
    for name, got, wanted in zip(SMOOTH, results, run(module, [rows])):
        np.testing.assert_allclose(got, wanted, rtol=2e-6, atol=1e-37, err_msg=name)


@plainest_and_best
def test_exactly_rounded_functions_match_to_the_last_bit(target, rng):
    b = Builder()
    x = b.input((len(SPECIAL),))
    module = b.finish(*(b.op(name, x) for name in EXACT), b.op("LEAKY_RELU", x, alpha=-0.2))
    assert_native_matches_numpy(module, [np.vstack([SPECIAL, *random_rows(module, 9, rng)])], target, tolerance=0)


def test_cubic_functions(rng):
    b = Builder()
    x = b.input((len(SPECIAL),))
    module = b.finish(b.op("GELU", x, approximate=True), b.op("POW", x, 3.0))
    assert_native_matches_numpy(module, [np.vstack([SPECIAL, *random_rows(module, 3, rng)])], PORTABLE)


@plainest_and_best
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_pair_of_special_numbers(dtype, target):
    numbers = SPECIAL if dtype == "float32" else np.array([0, 1, -7, 2**40, 2**63 - 1, -(2**63)])
    b = Builder()
    x, y = b.input((len(numbers), 1), dtype), b.input((len(numbers),), dtype)
    sums = [b.op(name, x, y) for name in ARITHMETIC + ["DIV"] * (dtype == "float32")]
    module = b.finish(*sums, *(b.op(name, x, y, out=b.tensor((), "bool")) for name in COMPARISONS))
    assert_native_matches_numpy(module, [numbers[None, :, None], numbers[None]], target, tolerance=0)


@each_width
def test_short_constants_are_broadcast(target, rng):
    b = Builder()
    x = b.input((2, 9, 5, 3))
    scaled = b.op("MUL", x, [1.0, -2.0, 3.0], fused_activation_function="RELU_N1_TO_1")
    module = b.finish(b.op("PRELU", x, b.constant(rng.standard_normal((5, 1)), "float32")), b.op("ADD_N", scaled, x, x))
    assert_native_matches_numpy(module, random_rows(module, 3, rng), target)


def test_truth_values_choose(rng):
    b = Builder()
    p, q, x, y = b.input((3,), "bool"), b.input((3,), "bool"), b.input((3, 3), "int32"), b.input((3, 3), "int32")
    condition = b.op("LOGICAL_OR", b.op("LOGICAL_AND", p, q), b.op("LOGICAL_NOT", p))
    chosen = [b.op(name, condition, x, b.op("ABS", y), out=b.tensor((), "int32")) for name in ("SELECT", "SELECT_V2")]
    module = b.finish(*chosen)
    assert_native_matches_numpy(module, random_rows(module, 9, rng), PORTABLE)


def test_rotary_embedding(rng):
    b = Builder()
    x, sin, cos = b.input((1, 2, 3, 10)), b.input((3, 10)), b.constant(rng.standard_normal(10), "float32")
    module = b.finish(b.op("ROPE", x, sin, cos, mode="GPT_NEOX"))
    assert_native_matches_numpy(module, random_rows(module, 3, rng), PORTABLE, tolerance=0)


@plainest_and_best
def test_sine_and_cosine_of_every_magnitude(target):
    magnitudes = np.concatenate([np.geomspace(1e-30, 3e38, 3000), np.arange(2000) * np.pi / 2]).astype(np.float32)
    rows, b = np.concatenate([SPECIAL, magnitudes, -magnitudes])[None], Builder()
    x = b.input(rows.shape[1:])
    module = b.finish(b.op("SIN", x), b.op("COS", x))
    assert_native_matches_numpy(module, [rows], target)
    with on_target(target), np.errstate(invalid="ignore"):
        for got, function in zip(run(module, [rows], "native"), (np.sin, np.cos)):
            np.testing.assert_allclose(got, function(rows.astype(float)), rtol=1e-6, atol=1e-37)
