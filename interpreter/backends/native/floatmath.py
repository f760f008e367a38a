"""Elementary functions of float32 vectors, good to a few units in the last place. NaN gives NaN."""

import math
from collections.abc import Sequence
from functools import reduce

from interpreter.backends.native import simd
from interpreter.backends.native.code import Expr, concatenated
from interpreter.backends.native.types import FLOAT32, FLOAT64, INT32
from interpreter.ops.numerics.epilogue import NO_FRACTIONS

_LN2_HIGH = 0.693359375
_EXPM1_SERIES = (0.00139261761, 0.00836317307, 0.0416665547, 0.16666577, 0.5, 1)
"""expm1(r) / r for |r| up to ln(2) / 2, fitted at Chebyshev's points to within 3e-8."""
_SINE_SERIES = tuple((-1) ** (power // 2) / math.factorial(power) for power in range(13, 1, -2))
_INVERSE_TURN = tuple(
    math.ldexp(0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10 >> 176 - bits & (1 << 29) - 1, -bits)
    for bits in range(29, 176, 29)
)
"""1 / (2 pi) in parts of 29 bits, whose products with a float32 are exact in float64."""


def exp(x: Expr) -> Expr:
    power, rest = _reduced(x.at_least(-104).at_most(89))
    # Neither half of the power leaves the normal floats, so the product alone overflows or vanishes.
    return (rest + 1) * _two_to(power >> 1) * _two_to(power - (power >> 1))


def exp_of_negative(x: Expr) -> Expr:
    """Faster than `exp`. It gives 0 for results under 1e-38."""
    power, rest = _reduced(x.at_least(-88))
    scale = _two_to(power)
    return rest.intrinsic("fmuladd", scale, scale)


def expm1(x: Expr) -> Expr:
    """exp(x) - 1, for x up to 80."""
    power, rest = _reduced(x.at_least(-20))
    scale = _two_to(power)
    return rest.intrinsic("fmuladd", scale, scale - 1)


def log(x: Expr) -> Expr:
    """x is 2**power * m with m near 1, and log m is 2 atanh((m - 1) / (m + 1))."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).reinterpreted(INT32)
    power = bits - x.like(math.sqrt(0.5)).reinterpreted(INT32) >> 23
    mantissa = (bits - (power << 23)).reinterpreted(FLOAT32)
    ratio = (mantissa - 1) / (mantissa + 1)
    of_mantissa = polynomial(ratio * ratio, [2 / odd for odd in (9, 7, 5, 3, 1)]) * ratio
    finite = subnormal.select(power - 23, power).to(FLOAT32).intrinsic("fmuladd", math.log(2), of_mantissa)
    not_positive = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(finite, x), not_positive)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Highest power first."""
    lanes = x.code.target.lanes
    parts = [x.shuffle(range(at, at + lanes)) for at in range(0, x.lanes, lanes)] if x.lanes > lanes else [x]
    results = [part.like(coefficients[0]) for part in parts]
    for coefficient in coefficients[1:]:
        results = [result.intrinsic("fmuladd", part, coefficient) for result, part in zip(results, parts)]
        if len(parts) > 1:  # they advance together; LLVM would finish one long chain before it starts the next
            results = list(map(simd.pinned, results))
    return concatenated(results)


def logistic(x: Expr) -> Expr:
    small = exp_of_negative(-x.intrinsic("fabs"))
    return (x < 0).select(small, 1) / (small + 1)


def tanh(x: Expr) -> Expr:
    less_one = expm1(x.intrinsic("fabs").at_most(10) * 2)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def sine(x: Expr, quarters: int = 0) -> Expr:
    """The sine of x plus so many quarter turns. The whole turns are taken off exactly, however large x is."""
    wide = x.to(FLOAT64)
    turns = _less_nearest(reduce(Expr.__add__, (_less_nearest(wide * part) for part in _INVERSE_TURN)) + quarters / 4)
    mirrored = wide.like(0.5).intrinsic("copysign", turns) - turns
    angle = ((turns.intrinsic("fabs") > 0.25).select(mirrored, turns) * (2 * math.pi)).to(FLOAT32)
    square = angle * angle
    return (polynomial(square, _SINE_SERIES) * square).intrinsic("fmuladd", angle, angle)


def _less_nearest(x: Expr) -> Expr:
    return x - x.intrinsic("rint")


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """n and r such that exp(x) = 2**n * (1 + r)."""
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), NO_FRACTIONS)
    whole = shifted - NO_FRACTIONS
    small = whole.intrinsic("fmuladd", _LN2_HIGH - math.log(2), whole.intrinsic("fmuladd", -_LN2_HIGH, x))
    series = polynomial(small, _EXPM1_SERIES)
    return shifted.reinterpreted(INT32) - x.like(NO_FRACTIONS).reinterpreted(INT32), series * small


def _two_to(power: Expr) -> Expr:
    """0 for a power of -127."""
    return (power + 127 << 23).reinterpreted(FLOAT32)
