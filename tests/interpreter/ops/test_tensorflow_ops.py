"""TensorFlow's leftover custom operators. LiteRT has none of them, so numpy and plain loops judge."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import ModelError
from tests.support.examples.custom import custom
from tests.support.oracle import assert_same_outputs, litert_rows, run
from tests.support.tensors import ROWS, Fed, fed, generators, one_node, shapes


def run_custom(code, *operands, out=None, **options):
    return run(*one_node("CUSTOM", *operands, out=out, **custom(code, **options)))


@pytest.mark.parametrize(("dtype", "details"), [("float32", {}), ("int64", {}), ("uint8", {"scale": 0.1})])
def test_add_v2_is_add(dtype, details, rng):
    operands = fed(rng, (2, 3), dtype, **details), fed(rng, (3,), dtype, **details)
    assert_same_outputs(run_custom("AddV2", *operands), litert_rows(*one_node("ADD", *operands)))


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize(
    ("code", "names", "shape"),
    [("MatMul", ("transpose_a", "transpose_b"), (3, 3)), ("BatchMatMulV2", ("adj_x", "adj_y"), (2, 3, 3))],
)
def test_products(code, names, shape, flags, rng):
    operands = fed(rng, shape), fed(rng, shape)
    a, b = (x.rows.swapaxes(-1, -2) if flag else x.rows for x, flag in zip(operands, flags))
    assert_same_outputs(run_custom(code, *operands, **dict(zip(names, flags))), [a @ b])


def test_split_v_and_broadcast_to(rng):
    x = fed(rng, (1, 5))
    pieces = run_custom("SplitV", x, np.int64([2, -1]), 1, out=["float32"] * 2)
    assert_same_outputs(pieces, np.split(x.rows, [2], -1))
    assert_same_outputs(run_custom("BroadcastTo", x, [4, 5]), [x.rows.repeat(4, 1)])


@given(generators(), shapes(4, 4, min_size=3, max_size=4), st.sampled_from(["SAME", "VALID"]), st.booleans())
def test_max_pool_with_argmax_finds_the_first_maximum(rng, shape, padding, across_batch):
    x = rng.choice(np.float32([-np.inf, -2, -1]), (ROWS, *shape))
    window, strides = rng.integers(1, 4, (2, 2)).tolist()
    options = {"ksize": [1, *window, 1], "strides": [1, *strides, 1], "include_batch_in_index": across_batch}
    best, indices = run_custom("MaxPoolWithArgmax", Fed(x), out=["float32", "int64"], padding=padding, **options)
    spans = []
    for dim, size, stride in zip(shape[1:3], window, strides):
        starts = range(0, dim if padding == "SAME" else dim - size + 1, stride)
        lead = max(starts[-1] + size - dim, 0) // 2
        spans.append([slice(max(start - lead, 0), start - lead + size) for start in starts])
    assert best.shape == indices.shape == (ROWS, shape[0], *map(len, spans), shape[3])
    flat = np.arange(np.prod(shape)).reshape(shape) % np.prod(shape[0 if across_batch else 1 :])
    for row, image, down, across, channel in np.ndindex(best.shape):
        cells, place = (image, spans[0][down], spans[1][across], channel), (row, image, down, across, channel)
        assert (best[place], indices[place]) == (x[row][cells].max(), flat[cells].flat[x[row][cells].argmax()])


@pytest.mark.parametrize(
    ("changes", "problem"),
    [({"ksize": [2, 2]}, "four integers"), ({"ksize": [1, 1, 1, 2]}, "across the batch"), ({"padding": "X"}, "'X'")],
)
def test_a_bad_pool_is_refused(changes, problem, rng):
    options = {"ksize": [1] * 4, "strides": [1] * 4, "padding": "SAME"} | changes
    with pytest.raises(ModelError, match=problem):
        run_custom("MaxPoolWithArgmax", fed(rng, (1, 2, 2, 2)), out=["float32", "int32"], **options)
