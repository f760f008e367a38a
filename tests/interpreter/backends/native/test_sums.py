"""Quantized ADD and SUB."""

import numpy as np
import pytest

from interpreter.backends.native.kernels.sums import Plane, StepByStep
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy, each_target, formulas_of, routines_of
from tests.support.oracle import random_rows


def every_pair(name, dtype, scales, activation="NONE"):
    """A column of all codes against a line of all codes."""
    b, least = Builder(), np.iinfo(dtype).min
    x = b.input((256, 1), dtype, scale=scales[0], zero_point=least)
    y = b.input((256,), dtype, scale=scales[1], zero_point=least + 200)
    out = b.tensor((), dtype, scale=scales[2], zero_point=least + 100)
    codes = np.arange(least, least + 256).astype(dtype)
    return b.finish(b.op(name, x, y, out=out, fused_activation_function=activation)), [
        codes[None, :, None],
        codes[None],
    ]


@each_target
@pytest.mark.parametrize(
    "case",
    [
        ("ADD", "int8", (0.0394, 0.1042, 0.0509), "RELU"),
        ("SUB", "uint8", (0.2758, 0.4015, 0.4322)),
        ("ADD", "int8", (0.5, 0.5, 1)),
        ("SUB", "int8", (1e-6, 3, 0.01)),
    ],
)
def test_every_pair_of_codes(case, target):
    assert_native_matches_numpy(*every_pair(*case), target)


@pytest.mark.parametrize(("scales", "formula"), [((0.0394, 0.1042, 0.0509), Plane), ((0.5, 0.5, 1), StepByStep)])
def test_a_plane_is_used_unless_ties_bend_it(scales, formula):
    routines = routines_of(*every_pair("ADD", "int8", scales), PORTABLE)
    assert formula in [link for routine in routines for link in formulas_of(routine)]


@each_target
def test_int16_with_a_constant(target, rng):
    b = Builder()
    x, y = b.input((3, 17), "int16", scale=0.003), b.constant(rng.integers(-32768, 32768, 17), "int16", scale=0.001)
    module = b.finish(b.op("SUB", y, x, out=b.tensor((), "int16", scale=0.002)))
    assert_native_matches_numpy(module, random_rows(module, 50, rng), target)
