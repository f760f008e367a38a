"""Each way from sums to codes, on the constants that call for it."""

from dataclasses import replace

import numpy as np
import pytest

from interpreter.backends.native import simd
from interpreter.backends.native.kernels.epilogue import (
    DoubleProduct,
    HighProduct,
    RoundOnce,
    RoundTwice,
    SingleProduct,
    integer_ending,
)
from interpreter.backends.native.kernels.float_rounding import FusedProduct, SplitProduct
from interpreter.ir import DType
from interpreter.ops.numerics.epilogue import Clamp, Requantizer, Rounding
from tests.support.builder import Builder
from tests.support.native import RUNNABLE, assert_native_matches_numpy, each_target, routines_of

# Multipliers with few bits put many sums exactly on the halves of both roundings.
TIES = np.outer([1, 0.75], 0.5 ** np.arange(1, 9)).ravel()
BIG = 2**31 - 1

CASES = {
    "ties": ("CONV_2D", "int8", TIES, 0, HighProduct),
    "pruned channels": ("CONV_2D", "int8", [0.5, 1e-9, 3e-8, 1e-12], [0, 2e9, -2e9, 2e9], HighProduct),
    "multipliers over 1 that wrap": ("CONV_2D", "int8", [*TIES, 1, 3, 2**25 + 2**12], 0, RoundTwice),
    "sums that wrap": ("CONV_2D", "int8", [4e-8, 4e-8], [BIG, -BIG], RoundTwice),
    "ties in float64": ("FULLY_CONNECTED", "int8", TIES, 0, RoundOnce),
    "float64 multipliers over 1": ("FULLY_CONNECTED", "int8", [*TIES, 1.5], 0, DoubleProduct),
    "ties of short multipliers": ("CONV_2D", "int16", TIES, 0, DoubleProduct),
    "a bias beyond 32 bits": ("CONV_2D", "int16", [1e-6, 3e-7], [2**34 + 12345, -(2**35)], DoubleProduct),
}


def epilogues_of(module, inputs, target):
    return [type(getattr(routine, "epilogue", None)) for routine in routines_of(module, inputs, target)]


@each_target
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize("case", CASES)
def test_every_code_through_one_weight(case, activation, target):
    (name, dtype, scales, bias, expected), b = CASES[case], Builder()
    codes = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, 1 if dtype == "int8" else 63).astype(dtype)
    lead, options = ((1, 1), {"padding": "SAME", "stride_h": 1, "stride_w": 1}) if name == "CONV_2D" else ((), {})
    x = b.input((*lead, len(codes), 1), dtype, scale=1)
    weights = b.constant(np.ones((len(scales), *lead, 1)), "int8", scale=scales)
    biases = b.constant(np.broadcast_to(bias, len(scales)), "int32" if dtype == "int8" else "int64")
    out = b.tensor((), dtype, scale=1, zero_point=3 if dtype == "int8" else 0)
    module = b.finish(b.op(name, x, weights, biases, out=out, fused_activation_function=activation, **options))
    inputs = [codes.reshape(1, *x.type.shape)]
    in_floats = simd.can_round_down(target) and expected in (HighProduct, RoundOnce)
    assert (SplitProduct if in_floats else expected) in epilogues_of(module, inputs, target)
    assert_native_matches_numpy(module, inputs, target)


@pytest.mark.skipif(not simd.can_round_down(RUNNABLE[0]), reason="no target here rounds a multiply-add down")
@pytest.mark.parametrize(
    ("name", "zero_point", "activation", "least_scale", "expected"),
    [
        ("CONV_2D", -128, "RELU", 2**-15, SplitProduct),
        ("CONV_2D", 127, "NONE", 2**-15, SplitProduct),
        ("FULLY_CONNECTED", 3, "NONE", 2**-11, SplitProduct),
        ("CONV_2D", -128, "RELU", 0.99 * 2**-15, HighProduct),
    ],
)
def test_rounding_in_floats_steps_at_the_same_sums(name, zero_point, activation, least_scale, expected, rng):
    """Each channel's sums pass one step, which only all 31 bits place. In two more rows they are far beyond 2**23."""
    b, channels, depth = Builder(), 320, 1100
    lead, options = ((1, 1), {"padding": "SAME", "stride_h": 1, "stride_w": 1}) if name == "CONV_2D" else ((), {})
    x = b.input((*lead, 8, depth), "int8", scale=0.7)  # a float32 scale alone would have 24 bits
    scales = (least_scale / 0.7 * np.append(1.001, rng.uniform(1, 8, channels - 1))).astype(np.float32)
    steps = rng.integers(-128, 127, channels) - zero_point + 0.5
    codes = np.full((channels, *lead, depth), 127)
    codes[..., 0] = 1
    weights, biases = b.constant(codes, "int8", scale=scales), b.constant(np.rint(steps / scales / 0.7), "int32")
    out = b.tensor((), "int8", scale=1, zero_point=zero_point)
    module = b.finish(b.op(name, x, weights, biases, out=out, fused_activation_function=activation, **options))
    rows = np.zeros((3, *x.type.shape), np.int8)
    rows[0, ..., 0], rows[1], rows[2] = np.arange(-4, 4), 127, -128
    assert expected in epilogues_of(module, [rows], RUNNABLE[0])
    assert_native_matches_numpy(module, [rows], RUNNABLE[0])


@pytest.mark.skipif("fma" not in RUNNABLE[0].features, reason="no target here fuses a multiply-add")
@pytest.mark.parametrize(("reach", "expected"), [(2**23 - 1, FusedProduct), (2**23 + 2**21, SingleProduct)])
def test_sums_that_spell_their_own_float_round_as_converted_ones_do(reach, expected, rng):
    """Each channel's sums pass one step. The last two channels have the greatest and the least sum."""
    b, channels = Builder(), 322
    scales = np.float32(rng.uniform(1, 1.1, channels) * 200 / 2**23)
    bias = np.append(np.rint((rng.integers(0, 190, channels - 2) + 0.5) / scales[:-2]), [reach - 128, 128 - reach])
    x = b.input((256, 1), "int8", scale=1)
    parameters = b.constant(np.ones((channels, 1)), "int8", scale=scales), b.constant(bias, "int32", scale=scales)
    module = b.finish(b.op("FULLY_CONNECTED", x, *parameters, out=b.tensor((), "int8", scale=1, zero_point=-128)))
    rows = np.arange(-128, 128, dtype=np.int8).reshape(1, 256, 1)
    assert expected in epilogues_of(replace(module, target="litert"), [rows], RUNNABLE[0])
    assert_native_matches_numpy(module, [rows], RUNNABLE[0])


def ending_for(reals):
    requantizer = Requantizer(Rounding.FLOAT64, reals, -20, Clamp(-128, 127), DType.INT8)
    span = np.outer([-(2**28), 2**28], np.ones(len(reals), np.int64))
    return requantizer, integer_ending(requantizer, np.zeros(len(reals), np.int64), span, may_gain=True)


def test_one_rounding_in_integers_steps_where_float64_does(rng):
    reals = rng.uniform(2e-4, 4e-4, 400)
    requantizer, (epilogue, (*_, mantissa, shift, half)) = ending_for(reals)
    steps = np.rint((np.arange(-140, 160)[:, None] + 0.5) / reals).astype(np.int64)
    sums = np.concatenate([steps - 1, steps, steps + 1])
    assert isinstance(epilogue, RoundOnce)
    np.testing.assert_array_equal(
        (((4 * sums * mantissa >> 32) + half >> shift) - 20).clip(-128, 127), requantizer(sums)
    )
    assert set(mantissa - np.floor(np.ldexp(np.frexp(reals)[0], 31))) == {0, 1}, "both mantissas are needed"


def test_a_multiplier_that_no_mantissa_fits_stays_in_float64():
    """Its steps are a million sums apart, where 31 bits cannot place them."""
    assert isinstance(ending_for(np.array([0.01, np.pi * 1e-7]))[1].epilogue, DoubleProduct)
