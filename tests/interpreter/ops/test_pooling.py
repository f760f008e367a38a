import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from tests.support.builder import Builder
from tests.support.layers import (
    activation_quantization,
    activations,
    assert_within_a_step,
    in_float,
    paddings,
    real_values,
    seeds,
)
from tests.support.oracle import assert_matches_litert, litert_rows, random_rows, run

DTYPES = ["float32", "int8", "uint8", "int16"]
POOLS = [*((op, dtype) for op in ("AVERAGE_POOL_2D", "MAX_POOL_2D") for dtype in DTYPES), ("L2_POOL_2D", "float32")]


def pool(op, dtype, rng, shape, kernel, strides=(1, 1), rescale=False, **options):
    b = Builder()
    x = b.input(shape, dtype, **activation_quantization(rng, dtype))
    out = b.tensor((), dtype, **activation_quantization(rng, dtype, reach=2)) if rescale else None
    options |= dict(zip(("filter_height", "filter_width", "stride_h", "stride_w"), (*kernel, *strides)))
    return b.finish(b.op(op, x, out=out, **options))


def pairs(most):
    return st.tuples(st.integers(1, most), st.integers(1, most))


@pytest.mark.parametrize(("op", "dtype"), POOLS)
@given(seed=seeds, size=pairs(9), kernel=pairs(12), strides=pairs(4), padding=paddings, activation=activations)
def test_pool(op, dtype, seed, size, kernel, strides, padding, activation):
    rng, kernel = np.random.default_rng(seed), tuple(map(min, size, kernel)) if padding == "VALID" else kernel
    shape = (1 + seed % 2, *size, 1 + seed % 5)
    module = pool(op, dtype, rng, shape, kernel, strides, padding=padding, fused_activation_function=activation)
    assert_matches_litert(module, random_rows(module, 2, rng))


def test_a_huge_window_needs_no_huge_padding(rng):
    module = pool("AVERAGE_POOL_2D", "int8", rng, (1, 5, 4, 64), (30_000, 30_000))
    assert_matches_litert(module, random_rows(module, 2, rng))


def test_max_pool_passes_over_nan(rng):
    module = pool("MAX_POOL_2D", "float32", rng, (1, 2, 4, 1), (2, 2), (2, 2))
    x = np.array([[np.nan, 1, -np.inf, -np.inf], [2, np.nan, -np.inf, -np.inf]], np.float32)
    assert_matches_litert(module, [x.reshape(1, 1, 2, 4, 1)], tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"])
def test_a_pool_that_rescales_runs_in_float_and_says_so(op, dtype, rng):
    module = pool(op, dtype, rng, (1, 7, 6, 3), (3, 2), (2, 1), rescale=True)
    interpreter, (x,), graph = Interpreter(module, "numpy"), random_rows(module, 2, rng), module.graphs[0]
    real = real_values(x, graph.inputs[0].type.quantization).astype(np.float32)
    assert_within_a_step(run(interpreter, [x])[0], litert_rows(in_float(module), [real])[0], graph.outputs[0].type)
    assert len(interpreter.simulated) == 1


@pytest.mark.parametrize(
    ("shape", "kernel", "message"),
    [((4, 4, 1), (2, 2), "rank 4"), ((1, 4, 4, 1), (0, 2), "positive"), ((1, 4, 4, 1), (6, 2), "larger than")],
)
def test_refusals(shape, kernel, message, rng):
    with pytest.raises(ModelError, match=message):
        Interpreter(pool("MAX_POOL_2D", "float32", rng, shape, kernel, padding="VALID"), "numpy")
