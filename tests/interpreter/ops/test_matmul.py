from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from interpreter import Interpreter, ModelError
from tests.support.builder import Builder
from tests.support.layers import (
    DYNAMIC,
    activation_quantization,
    assert_within_a_step,
    layer,
    real_values,
    seeds,
    unlike_rows,
)
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run

INTEGER = [("int8", "int8", "int8"), ("int16", "int16", "int16"), ("int16", "int8", "int16")]


def product(rng, dtypes, x_shape, y_shape, **options):
    b = Builder()
    x = b.input(x_shape, dtypes[0], **activation_quantization(rng, dtypes[0]))
    centered = {"zero_point": 0} if dtypes[0] == "int16" else {}
    y = b.input(y_shape, dtypes[1], **activation_quantization(rng, dtypes[1], reach=0.3) | centered)
    out = b.tensor((), dtypes[2], **({} if dtypes[2] == "int32" else activation_quantization(rng, dtypes[2])))
    return b.finish(b.op("BATCH_MATMUL", x, y, out=out, **options))


@pytest.mark.parametrize("dtypes", [("float32",) * 3, ("int8", "int8", "int32"), *INTEGER], ids="-".join)
@given(
    seed=seeds,
    batches=mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3),
    sizes=st.tuples(*[st.integers(1, 9)] * 3),
    adj_x=st.booleans(),
    adj_y=st.booleans(),
)
def test_batch_matmul(dtypes, seed, batches, sizes, adj_x, adj_y):
    rng, (height, depth, width) = np.random.default_rng(seed), sizes
    x_shape = (*batches.input_shapes[0], *((depth, height) if adj_x else (height, depth)))
    y_shape = (*batches.input_shapes[1], *((width, depth) if adj_y else (depth, width)))
    module = product(rng, dtypes, x_shape, y_shape, adj_x=adj_x, adj_y=adj_y)
    assert_matches_litert(module, random_rows(module, 2, rng))


@pytest.mark.parametrize("dtypes", INTEGER, ids="-".join)
def test_rounding_on_a_hundred_thousand_results(dtypes, rng):
    module = product(rng, dtypes, (2, 160, 8), (2, 8, 160))
    assert_matches_litert(module, random_rows(module, 2, rng))


@given(seed=seeds, flags=st.tuples(*[st.booleans()] * 4), batch=st.sampled_from([(), (1,), (3,)]))
def test_dynamic_range_gives_the_same_floats(seed, flags, batch):
    rng, (adj_x, adj_y, asymmetric, per_channel) = np.random.default_rng(seed), flags
    shapes = (3, *((6, 4) if adj_x else (4, 6))), (*batch, *((5, 6) if adj_y else (6, 5)))
    options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": asymmetric}
    scheme = replace(DYNAMIC, bias=None, per_channel=per_channel)
    module = layer("BATCH_MATMUL", scheme, rng, *shapes, -2 if adj_y else -1, **options)
    assert_matches_litert(module, unlike_rows(module, rng), tolerance=0)


def test_dynamic_range_with_two_batch_axes_equals_one_of_their_product():
    """LiteRT's own kernel picks the wrong vectors' scales here."""
    scheme = replace(DYNAMIC, bias=None)
    two, one = (
        layer("BATCH_MATMUL", scheme, np.random.default_rng(0), (*batch, 4, 6), (6, 5), 1) for batch in [(2, 3), (6,)]
    )
    (x,) = unlike_rows(two, np.random.default_rng(1))
    want = np.reshape(litert_rows(one, [x.reshape(3, 6, 4, 6)]), (1, 3, 2, 3, 4, 5))
    assert_same_outputs(run(two, [x]), want, tolerance=0)


def test_uint8_runs_in_float_and_says_so(rng):
    module = product(rng, ("uint8",) * 3, (2, 4, 6), (2, 6, 5))
    interpreter, inputs, graph = Interpreter(module, "numpy"), random_rows(module, 2, rng), module.graphs[0]
    x, y = (real_values(rows, value.type.quantization) for rows, value in zip(inputs, graph.inputs))
    assert_within_a_step(run(interpreter, inputs)[0], x @ y, graph.outputs[0].type)
    assert len(interpreter.simulated) == 1


@pytest.mark.parametrize(
    ("x_shape", "y_shape", "message"),
    [((4,), (4, 2), "rank 2 or more"), ((2, 3), (4, 2), "cannot be multiplied"), ((2, 1, 1), (3, 1, 1), "broadcast")],
)
def test_refusals(x_shape, y_shape, message, rng):
    with pytest.raises(ModelError, match=message):
        Interpreter(product(rng, ("float32",) * 3, x_shape, y_shape), "numpy")
