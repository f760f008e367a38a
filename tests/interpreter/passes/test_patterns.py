import numpy as np
import pytest
from scipy.special import erf

from tests.support.rewrites import leaves, rewrites

GELU_BY_TANH = """
    x: float32[2, 9]
    cube = POW(x, 3.0); small = MUL(cube, {}); inner = ADD(x, small); scaled = MUL(0.7978845608, inner)
    curve = TANH(scaled); lifted = ADD(curve, 1.0); half = MUL(x, 0.5); y = MUL(half, lifted)
    return {}
"""


def test_gelu_by_tanh():
    (node,) = rewrites(
        "recognize_gelu", GELU_BY_TANH.format(0.044715, "y"), "y = GELU(x, approximate=True)\nreturn y"
    ).graphs[0]
    assert node.origins == (7, *range(7))


def test_gelu_by_a_custom_erf():
    before = """
        x: float32[2, 9]
        scaled = DIV(x, 1.41421356); curve: float32[2, 9] = CUSTOM(scaled, code='Erf'); lifted = ADD(1.0, curve)
        twice = MUL(x, lifted); y = MUL(twice, 0.5)
        return y
    """

    def gelu(x):
        return [np.float32(x / 2 * (1 + erf(x / np.sqrt(2))))]

    rewrites("recognize_gelu", before, "y = GELU(x)\nreturn y", reference=gelu)


@pytest.mark.parametrize(("factor", "outputs"), [(0.045, "y"), (0.044715, "y, curve"), ([[[0.044715]]], "y")])
def test_what_only_resembles_gelu_stays(factor, outputs):
    leaves("recognize_gelu", GELU_BY_TANH.format(factor, outputs))


@pytest.mark.parametrize(
    "negative",
    [
        "m = NEG(x); r = RELU(m); n = MUL(alpha, r); y = ADD(p, n)",
        "m = NEG(x); r = RELU(m); n = MUL(alpha, r); y = SUB(p, n)",
        "m = MINIMUM(x, 0.0); n = MUL(m, alpha); y = ADD(n, p)",
        "a = ABS(x); d = SUB(x, a); t = MUL(d, alpha); n = MUL(t, 0.5); y = ADD(p, n)",
    ],
)
def test_prelu(negative):
    before = f"x: float32[1, 4, 4, 3]; alpha = float32[3]; p = RELU(x); {negative}; return y"
    rewrites("recognize_prelu", before, "y = PRELU(x, float32[3])\nreturn y")


def test_prelu_keeps_a_fused_activation():
    before = """
        x: float32[8, 3]; p = RELU(x); m = MINIMUM(x, 0.0); n = MUL(m, float32[3])
        y = ADD(n, p, fused_activation_function='RELU_N1_TO_1'); return y
    """
    rewrites("recognize_prelu", before, "y/prelu = PRELU(x, float32[3])\ny = RELU_N1_TO_1(y/prelu)\nreturn y")


@pytest.mark.parametrize(
    "part", ["m = MINIMUM(z, 0.0); n = MUL(m, float32[3])", "m = MINIMUM(x, 0.0); n = MUL(m, float32[2, 3])"]
)
def test_what_only_resembles_prelu_stays(part):
    leaves("recognize_prelu", f"x: float32[3]; z: float32[3]; p = RELU(x); {part}; y = ADD(p, n); return y")


MOMENTS = """
    x: float32[2, 4, 5, 3]
    mean = MEAN(x, {0}, keep_dims=True); squares = SQUARED_DIFFERENCE(x, mean)
    plain = MEAN(squares, {0}, keep_dims=True)
"""
AS_SCALE_AND_SHIFT = """
    padded = ADD({}, 0.001); inverse = RSQRT(padded); scale = MUL(inverse, float32[3])
    a = MUL(x, scale); b = MUL(mean, scale); shift = SUB(float32[3], b); y = ADD(a, shift); return y
"""
AS_QUOTIENT = """
    centered = SUB(x, mean); padded = ADD(plain, 0.001); root = SQRT(padded); y = DIV(centered, root); return y
"""
AS_KERAS_DOES = """
    centered = SUB(x, mean); residue = MEAN(centered, [1, 2], keep_dims=True); square = SQUARE(residue)
    corrected = SUB(plain, square, fused_activation_function='RELU')
""" + AS_SCALE_AND_SHIFT.format("corrected")


@pytest.mark.parametrize("rest", [AS_SCALE_AND_SHIFT.format("plain"), AS_QUOTIENT, AS_KERAS_DOES])
def test_instance_norm(rest):
    after = f"y = INSTANCE_NORM(x, float32[3], float32[3], epsilon={float(np.float32(0.001))})\nreturn y"
    rewrites("recognize_instance_norm", MOMENTS.format([1, 2]) + rest, after)


def test_a_norm_over_other_axes_is_no_instance_norm():
    leaves("recognize_instance_norm", MOMENTS.format([1, 2, 3]) + AS_QUOTIENT)


RMS = """
    x: float32[1, {}, 4]; squares = MUL(x, x); mean = MEAN(squares, [{}], keep_dims=True)
    padded = ADD(mean, 0.5); inverse = RSQRT(padded); {}
"""


@pytest.mark.parametrize("rest", ["y = MUL(inverse, x)", "gained = MUL(x, float32[4]); y = MUL(gained, inverse)"])
def test_rms_norm(rest):
    rewrites(
        "recognize_rms_norm",
        RMS.format(-1, 2, f"{rest}; return y"),
        "y = RMS_NORM(x, float32[4], epsilon=0.5)\nreturn y",
    )


@pytest.mark.parametrize(("axis", "outputs"), [(1, "y"), (2, "y, inverse")])
def test_what_only_resembles_rms_norm_stays(axis, outputs):
    leaves("recognize_rms_norm", RMS.format(4, axis, f"y = MUL(x, inverse); return {outputs}"))


ROTATED = """
    x: float32[1, 2, 3, 4]
    low = SLICE(x, [0, 0, 0, {}], [1, 2, 3, 2]); high = STRIDED_SLICE(x, [0, 0, 0, {}], [1, 2, 3, {}], [1, 1, 1, 1])
    minus = NEG(high); turned = CONCATENATION(minus, low, axis=-1)
    a = MUL(x, float32[3, 4]); b = MUL(turned, float32[3, 4]); y = ADD(a, b)
    return y
"""
ROPE = "y = ROPE(x, float32[1, 1, 3, 4], float32[1, 1, 3, 4])\nreturn y"


def test_rope():
    rewrites("recognize_rope", ROTATED.format(0, 2, 4), ROPE)


def test_rope_half_by_half():
    before = """
        x: float32[1, 2, 3, 4]; sin = float32[3, 2]; cos = float32[3, 2]
        low, high = SPLIT(-1, x, num_splits=2)
        a = MUL(low, cos); b = MUL(high, sin); c = MUL(sin, low); d = MUL(high, cos)
        first = SUB(a, b); second = ADD(d, c); y = CONCATENATION(first, second, axis=3)
        return y
    """
    rewrites("recognize_rope", before, ROPE)


def test_a_rotation_the_other_way_is_no_rope():
    leaves("recognize_rope", ROTATED.format(2, 0, 2))
