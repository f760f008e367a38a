"""exp, logistic, tanh, log, reciprocal and inverse square root in fixed point, rounded step by step as gemmlowp does.

Numbers are int64 arrays that hold `bits`-wide signed words. A word with `integer_bits` = i, written Qi, stands for
raw / 2**(bits - 1 - i). A product of Qi and Qj is Q(i + j). These functions take dozens of passes: on 8- and 16-bit
operands, tabulate them.
"""

import math

import numpy as np
import numpy.typing as npt

from interpreter.ir.types import Array
from interpreter.ops.numerics.fixedpoint import Multiplier, rounding_shift


def bit_length(x: Array) -> Array:
    """The bit length of non-negative integers under 2**53."""
    return np.asarray(np.frexp(x.astype(np.float64))[1], np.int64)


def multiply(a: Array, b: Array | int, bits: int = 32) -> Array:
    """The high word of the doubled product, halves up."""
    product: Array = a * b
    return np.asarray(np.minimum((product + (1 << (bits - 2))) >> (bits - 1), _greatest(bits)))


def saturating_left_shift(x: Array, count: npt.ArrayLike, bits: int = 32) -> Array:
    return np.asarray(np.maximum(np.minimum(np.left_shift(x, count), _greatest(bits)), -_greatest(bits) - 1))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q0 exp(x) for x <= 0: a polynomial covers the last quarter, and each higher bit of x brings one factor."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    within_quarter = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(within_quarter << integer_bits, bits)
    whole_quarters = within_quarter - x
    for power in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**power)), bits=bits)
        result = np.where(whole_quarters & (1 << (fraction_bits + power)), multiply(result, factor, bits), result)
    if integer_bits > 5:
        result = np.where(x < -32 << fraction_bits, 0, result)
    return np.where(x == 0, _greatest(bits), result)


def logistic(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q0 1 / (1 + exp(-x))."""
    x = x.astype(np.int64)
    upper = _one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << (bits - 2), np.where(x > 0, upper, _greatest(bits) - upper))


def tanh(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """Q0 tanh(x), as 2 / (1 + exp(-2|x|)) - 1 with the sign of x."""
    x = x.astype(np.int64)
    doubled = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    return np.asarray(np.sign(x) * saturating_left_shift(doubled - (1 << (bits - 3)), 2, bits))


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """(Q0 mantissa, shift) with 1 / x = mantissa / 2**shift, for x > 0. A sum may have outgrown its 32 bits."""
    excess = bit_length(x) - 32
    fraction = ((x << np.maximum(-excess, 0)) >> np.maximum(excess, 0)) - (1 << 31)
    return _one_over_one_plus(fraction, 32), integer_bits + excess


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / sqrt(x) for whole numbers, as a multiplier for each; 0 counts as 1."""
    x = x.astype(np.int64)
    pairs = (bit_length(x) - 28) >> 1  # how many pairs of bits x is above the range [2**27, 2**29)
    normal = (x << np.maximum(-2 * pairs, 0)) >> np.maximum(2 * pairs, 0)
    half_input = rounding_shift(normal >> 1, 1)
    root = np.full_like(x, _constant(1, 3))
    for _ in range(5):  # Newton's method, in Q3
        cube = saturating_left_shift(multiply(multiply(root, root), root), 6)
        root = saturating_left_shift(multiply(root, _constant(1.5, 3)) - multiply(half_input, cube), 3)
    exponent = -11 - pairs
    mantissa = multiply(root, _constant(math.sqrt(0.5))) << np.maximum(exponent, 0)
    return Multiplier(np.where(x <= 1, _greatest(32), mantissa), np.where(x <= 1, 0, np.minimum(exponent, 0)))


def log(x: Array, integer_bits: int, result_integer_bits: int) -> Array:
    """ln(x) for x >= 1: x is split into 2**power * r with r near 2**-0.25, whose log is a rational function."""
    work_bits = result_integer_bits + 1
    root_half = _constant(math.sqrt(0.5))
    root4 = 2**0.25

    # Of two splits half a power apart, the one with the smaller r is the one that did not overflow.
    room = 31 - bit_length(x)
    other_room = 31 - bit_length(multiply(x, root_half))
    r = np.minimum(saturating_left_shift(multiply(x << room, root_half), 1), saturating_left_shift(x, other_room))
    quarters = np.maximum(4 * (integer_bits - room) - 3, 4 * (integer_bits - other_room) - 1)

    center = _constant(1 / root4)
    mean = rounding_shift(r + center, 1)
    q = 2 * (r - center)
    square = multiply(q, q)
    numerator = multiply(q, r) + multiply(multiply(q, square), _constant(11 / 240 * root4))
    factor = _constant(2 / root4 - root4) + q + multiply(square, _constant(root4 / 20))
    inverse = _one_over_one_plus(multiply(mean, factor) + multiply(q, _constant(root4 / 4)), 32)
    of_power = multiply(quarters << (29 - work_bits), _constant(math.log(2)))
    return saturating_left_shift(of_power + multiply(rounding_shift(numerator, work_bits), inverse), 1)


def _greatest(bits: int) -> int:
    return (1 << (bits - 1)) - 1


def _constant(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    """A 16-bit constant is rounded from the 32-bit one."""
    return int(rounding_shift(np.array(round(real * 2 ** (31 - integer_bits))), 32 - bits))


def _exp_near_zero(a: Array, bits: int) -> Array:
    """Q0 exp(a) on [-1/4, 0): Taylor's series around -1/8, to the fourth power."""
    at_center = _constant(math.exp(-1 / 8), bits=bits)
    x = a + (1 << (bits - 4))
    square = multiply(x, x, bits)
    high_terms = rounding_shift(multiply(square, square, bits), 2) + multiply(square, x, bits)
    series = x + rounding_shift(multiply(high_terms, _constant(1 / 3, bits=bits), bits) + square, 1)
    return np.asarray(np.minimum(at_center + multiply(series, at_center, bits), _greatest(bits)))


def _two_over_one_plus(a: Array, bits: int) -> Array:
    """Q2 2 / (1 + a) for Q0 a in [0, 1], by Newton's division. No step can overflow, so none saturates."""
    half_sum = (a + _greatest(bits) + 1) >> 1
    one = 1 << (bits - 3)
    half = 1 << (bits - 2)
    shift = bits - 1
    x = _constant(48 / 17, 2, bits) + ((half_sum * _constant(-32 / 17, 2, bits) + half) >> shift)
    for _ in range(3):
        error = one - ((half_sum * x + half) >> shift)
        x += ((x * error + half) >> shift) << 2
    return np.asarray(x)


def _one_over_one_plus(a: Array, bits: int) -> Array:
    return np.asarray(np.minimum(_two_over_one_plus(a, bits) << 1, _greatest(bits)))
