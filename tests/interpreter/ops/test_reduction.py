"""Reductions, positions of extremes and running sums."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from interpreter.ir import DType
from tests.support.one_node import (
    assert_nearest_codes,
    check,
    coded,
    generators,
    one_node,
    plain,
    random_coded,
    real,
    result,
)
from tests.support.oracle import random_rows


@st.composite
def reductions(draw, longest=5):
    """The input's shape, axes that may repeat or be negative, keep_dims, and the result's shape."""
    shape = tuple(draw(st.lists(st.integers(1, longest), max_size=4)))
    axes = draw(st.lists(st.integers(-len(shape), len(shape) - 1), max_size=3)) if shape else [0]
    keep = draw(st.booleans())
    folded = tuple({axis % len(shape) for axis in axes}) if shape else ()
    return shape, np.array(axes, np.int32), keep, np.zeros(shape).sum(folded, keepdims=keep).shape


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
@given(generators, reductions(), st.sampled_from(["float32", "int32", "int64"]))
def test_plain_numbers(op, rng, reduction, dtype):
    shape, axes, keep, out = reduction
    check(rng, op, [plain(shape, dtype), axes], plain(out, dtype), keep_dims=keep)


@given(generators, reductions(longest=2), st.sampled_from(["REDUCE_ANY", "REDUCE_ALL", "REDUCE_MAX"]))
def test_truth_values(rng, reduction, op):
    shape, axes, keep, out = reduction
    check(rng, op, [plain(shape, "bool"), axes], plain(out, "bool"), keep_dims=keep)


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_empty_axis(rng, op, dtype):
    check(rng, op, [plain((2, 0), dtype), [1]], plain((2,), dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("op", ["MEAN", "SUM"])
@given(generators, st.integers(1, 14), st.integers(1, 14), st.booleans())
def test_quantized_totals_over_pixels(op, dtype, rng, height, width, keep):
    x = random_coded(rng, (1, height, width, 500), dtype, (4, 8))
    out = random_coded(rng, (1, 1, 1, 500) if keep else (1, 500), dtype, (2, 10) if op == "MEAN" else (30, 300))
    check(rng, op, [x, [1, 2]], x | {"shape": out["shape"]} if rng.random() < 0.3 else out, keep_dims=keep)


@pytest.mark.parametrize("op", ["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"])
@given(generators, reductions(), st.sampled_from(["int8", "int16"]))
def test_quantized_on_any_axes(op, rng, reduction, dtype):
    shape, axes, keep, folded = reduction
    x = random_coded(rng, shape, dtype, (1, 2))
    out = x | {"shape": folded} if op in ("REDUCE_MAX", "REDUCE_MIN") else random_coded(rng, folded, dtype, (1, 4))
    check(rng, op, [x, axes], out, keep_dims=keep)


@given(generators, st.integers(1, 5), st.sampled_from(["int8", "int16"]))
def test_quantized_products(rng, count, dtype):
    x, out = random_coded(rng, (count, 2000), dtype, (1, 3)), random_coded(rng, (2000,), dtype, (1, 6))
    check(rng, "REDUCE_PROD", [x, [0]], out)


def test_a_maximum_with_a_scale_of_its_own_keeps_its_meaning(rng):
    x, out = coded((50, 3), "uint8", 0.1, 128), coded((50,), "uint8", 0.07, 60)
    (rows,) = random_rows(one_node("REDUCE_MAX", [x, [1]], out), 2, rng)
    assert_nearest_codes(result("REDUCE_MAX", [x, [1]], out, [rows]), out, real(x, rows).max(axis=-1))


@given(
    generators,
    st.sampled_from(["ARG_MAX", "ARG_MIN"]),
    st.integers(-3, 2),
    st.sampled_from(["float32", "int8", "uint8", "int32", "bool"]),
    st.sampled_from(["int32", "int64"]),
)
def test_positions_of_extremes_with_ties(rng, op, axis, dtype, index):
    rows = [rng.integers(0, 3, (2, 4, 5, 6)).astype(dtype)]
    out = plain(np.delete([4, 5, 6], axis), index)
    check(rng, op, [plain((4, 5, 6), dtype), [axis]], out, rows, output_type=DType(index))


@given(generators, st.integers(-3, 2), st.sampled_from(["float32", "int32", "int64"]), st.booleans(), st.booleans())
def test_cumsum(rng, axis, dtype, exclusive, reverse):
    kind = plain((3, 1, 5), dtype)
    check(rng, "CUMSUM", [kind, axis], kind, exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(
    ("op", "shape", "axes", "problem"),
    [
        ("SUM", (2, 3), [2], "axis 2 is out of range"),
        ("MEAN", (2, 3), [1.0], "must hold integers"),
        ("ARG_MAX", (2, 3), [0, 1], "one axis"),
        ("ARG_MIN", (2, 0), [1], "is empty"),
        ("CUMSUM", (2, 3), -3, "axis -3 is out of range"),
    ],
)
def test_malformed_nodes_are_refused(op, shape, axes, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, [plain(shape, "int32"), axes], plain((2,), "int32")), "numpy", "none")
