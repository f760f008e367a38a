"""Elementary functions of float32 vectors, good to a few units in the last place. NaN gives NaN."""

import math

from interpreter.backends.native.values import FLOAT32, INT32, Value

_ROUNDER = 1.5 * 2**23
"""Adding it rounds a small number to a whole one, which the sum's low bits then hold."""
_LN2_HIGH = 0.693359375
_DEGREE = 7


def exp(x: Value) -> Value:
    power, rest = _reduced(x.at_least(-104).at_most(89))
    # Neither half of the power leaves the normal floats, so the product alone overflows or vanishes.
    return (rest + 1) * _two_to(power >> 1) * _two_to(power - (power >> 1))


def logistic(x: Value) -> Value:
    return x.like(1) / (exp(-x) + 1)


def tanh(x: Value) -> Value:
    power, rest = _reduced(x.intrinsic("fabs").at_most(10) * 2)
    scale = _two_to(power)
    less_one = rest.intrinsic("fmuladd", scale, scale - 1)
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and r such that exp(x) = 2**n * (1 + r)."""
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    small = whole.intrinsic("fmuladd", _LN2_HIGH - math.log(2), whole.intrinsic("fmuladd", -_LN2_HIGH, x))
    series = x.like(1 / math.factorial(_DEGREE))
    for degree in range(_DEGREE - 1, 0, -1):
        series = series.intrinsic("fmuladd", small, 1 / math.factorial(degree))
    return shifted.reinterpreted(INT32) - x.like(_ROUNDER).reinterpreted(INT32), series * small


def _two_to(power: Value) -> Value:
    return (power + 127 << 23).reinterpreted(FLOAT32)
