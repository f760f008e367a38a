import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from tests.support.builder import Builder
from tests.support.layers import activation_quantization, assert_within_a_step, in_float, real_values, seeds
from tests.support.oracle import assert_matches_litert, litert_rows, random_rows, run

OPERATORS = ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]


def resize(op, dtype, rng, shape, size, rescale=False, **options):
    b = Builder()
    x = b.input(shape, dtype, **activation_quantization(rng, dtype))
    out = b.tensor((), dtype, **activation_quantization(rng, dtype, reach=2)) if rescale else None
    return b.finish(b.op(op, x, list(size), out=out, **options))


def pairs(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
@pytest.mark.parametrize("op", OPERATORS)
@given(seed=seeds, source=pairs(14), target=pairs(29), corners=st.booleans(), centers=st.booleans())
def test_resize_gives_the_same_bits(op, dtype, seed, source, target, corners, centers):
    rng, corners = np.random.default_rng(seed), corners and not (centers and op == "RESIZE_BILINEAR")
    shape = (1 + seed % 2, *source, 1 + seed % 5)
    module = resize(op, dtype, rng, shape, target, align_corners=corners, half_pixel_centers=centers)
    assert_matches_litert(module, random_rows(module, 2, rng), tolerance=0)


@pytest.mark.parametrize("op", OPERATORS)
def test_a_resize_that_rescales_runs_in_float(op, rng):
    module = resize(op, "uint8", rng, (1, 3, 4, 2), (7, 5), rescale=True)
    (x,), graph = random_rows(module, 2, rng), module.graphs[0]
    real = real_values(x, graph.inputs[0].type.quantization).astype(np.float32)
    assert_within_a_step(run(module, [x])[0], litert_rows(in_float(module), [real])[0], graph.outputs[0].type)


@pytest.mark.parametrize(
    ("shape", "size", "options", "message"),
    [
        ((3, 3, 1), (2, 2), {}, "rank 4"),
        ((1, 3, 3, 1), (0, 2), {}, "positive height and width"),
        ((1, 3, 3, 1), (2, 2, 2), {}, "positive height and width"),
        ((1, 3, 3, 1), (2, 2), {"align_corners": True, "half_pixel_centers": True}, "both corners and"),
    ],
)
def test_refusals(shape, size, options, message, rng):
    with pytest.raises(ModelError, match=message):
        Interpreter(resize("RESIZE_BILINEAR", "float32", rng, shape, size, **options), "numpy")
