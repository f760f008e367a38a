"""The LSTM operators against LiteRT, in each arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run
from tests.support.recurrent import REAL_KINDS, Layers, LstmForm, generators, lay_out

clips = st.fixed_dictionaries({"cell_clip": st.sampled_from([0, 0.4, 10]), "proj_clip": st.sampled_from([0, 0.3])})
sizes = st.integers(1, 3)


@st.composite
def forms(draw, **fixed):
    cells = draw(st.sampled_from([5, 8, 19, 32]))
    flags = {name: draw(st.booleans()) for name in ("projection_bias", "coupled", "peephole", "norm")}
    return replace(LstmForm(cells, draw(st.none() | st.integers(2, cells)), **flags), **fixed)


def twice(b, form, steps, batch, time_major, cell_exponent=-12, **options):
    """The outputs of two nodes that share weights and state, and the cell state, which shows the smallest slip."""
    operands = b.lstm_operands(form, batch, 7, cell_exponent)
    options |= {} if steps is None else {"time_major": time_major}
    outputs = [b.lstm(b.signal(*lay_out(steps, batch, time_major), 7), operands, **options) for _ in range(2)]
    return *outputs, operands[18]


@pytest.mark.parametrize("kind", REAL_KINDS)
@given(generators, forms(), st.none() | sizes, sizes, st.booleans(), st.sampled_from(["TANH", "RELU", "RELU6"]), clips)
def test_float_activations(kind, rng, form, steps, batch, time_major, activation, limits):
    b = Layers(rng, kind)
    b.check(*twice(b, form, steps, batch, time_major, fused_activation_function=activation, **limits))


@pytest.mark.parametrize("kind", REAL_KINDS)
@pytest.mark.parametrize("gates", [(0, 1, 2, 3), (1,)])
def test_diagonal_recurrent_weights(kind, gates, rng):
    b = Layers(rng, kind)
    b.check(*twice(b, LstmForm(diagonal=gates), 3, 2, False, diagonal_recurrent_tensors=True))


@given(generators, forms(), st.none() | st.just(30), sizes, st.booleans(), st.integers(-15, -9), clips)
def test_integers(rng, form, steps, batch, time_major, cell_exponent, limits):
    b = Layers(rng, "integer")
    b.check(*twice(b, form, steps, batch, time_major, cell_exponent, **limits), rows=8)


@pytest.mark.parametrize("projection", [None, 20])
@pytest.mark.parametrize("time_major", [False, True])
def test_peephole_products_that_fall_on_halves(projection, time_major, rng):
    b = Layers(rng, "integer")
    operands = b.lstm_operands(LstmForm(40, projection), 2, 7)
    operands[8:11] = (b.constant(rng.integers(-8, 8, 40), "int16", scale=1 / 8) for _ in range(3))
    b.check(b.lstm(b.signal(*lay_out(20, 2, time_major), 7), operands, time_major=time_major), operands[18])


def test_a_cell_range_under_one_gives_the_reference_integers_too(rng):
    b = Layers(rng, "integer")
    b.check(*twice(b, LstmForm(cells=16), 20, 2, False, cell_exponent=-16))


@given(generators, forms(coupled=True, norm=True, projection=5, projection_bias=True, peephole=False), sizes, clips)
def test_integers_with_narrow_products(rng, form, batch, limits):
    b = Layers(rng, "integer")
    b.check(*twice(b, form, None, batch, False, cell_exponent=-15, narrow=True, **limits), rows=8)


@pytest.mark.parametrize("kind", ["float", "integer"])
@given(generators, sizes, st.integers(1, 20), st.integers(1, 40))
def test_basic_kernel(kind, rng, batch, depth, cells):
    b = Layers(rng, kind)
    output = {"dtype": "uint8", "scale": 1 / 128, "zero_point": 128} if kind == "integer" else {}
    state = {"dtype": "int16", "scale": 2.0**-11} if kind == "integer" else {}
    fed = b.input((batch, cells), **output), b.input((batch, cells), **state)
    kept = b.variable((batch, cells), **output), b.variable((batch, cells), **state)
    results = [b.basic_lstm(b.input((batch, depth), **output), *operands) for operands in (fed, kept, kept)]
    b.check(*(value for outputs in results for value in outputs), rows=8)


@pytest.mark.parametrize("kind", REAL_KINDS)
@given(generators, forms(norm=False), sizes, st.booleans(), st.booleans(), st.sampled_from([None, False, True]), clips)
def test_bidirectional(kind, rng, form, batch, time_major, merge, weighted, limits):
    if merge and not time_major:
        batch = 1  # LiteRT reads past its state for the later entries
    b = Layers(rng, kind)
    leading = lay_out(3, batch, time_major)
    x, auxiliary = b.input((*leading, 7)), None if weighted is None else b.input((*leading, 4 if weighted else 7))
    options = {"time_major": time_major, "merge_outputs": merge, **limits}
    b.check(*b.bidirectional_lstm(x, batch, [form, form], auxiliary, bool(weighted), **options))


def test_merged_outputs_are_the_two_outputs_joined():
    def build(merge):
        b = Layers(np.random.default_rng(1))
        pair = [LstmForm(), LstmForm(coupled=True)]
        return b.finish(*b.bidirectional_lstm(b.input((3, 4, 2)), 3, pair, time_major=False, merge_outputs=merge))

    inputs = random_rows(build(True), 2, np.random.default_rng(2))
    assert_same_outputs(run(build(True), inputs), [np.concatenate(litert_rows(build(False), inputs), axis=-1)])


def test_no_activation_is_the_identity(rng):
    """LiteRT skips a copy for NONE. With positive operands throughout, RELU says what is due."""
    b = Layers(rng)
    x, operands = b.input((1, 3, 2)), b.lstm_operands(LstmForm(), 1, 2)
    for value in operands[:17]:
        if value is not None:
            value.data = np.abs(value.data)
    module = b.finish(b.lstm(x, operands, fused_activation_function="RELU"))
    inputs = [np.abs(rows) for rows in random_rows(module, 2, rng)]
    want = litert_rows(module, inputs)
    module.graphs[0].outputs[0].producer.options["fused_activation_function"] = "NONE"
    assert_same_outputs(run(module, inputs), want)


def test_sixteen_bit_activations_run_in_float(rng):
    b = Layers(rng, "integer")
    x, operands = b.input((1, 5, 3), "int16", scale=2.0**-13), b.lstm_operands(LstmForm(), 1, 3)
    operands[17] = b.variable((1, 4), "int16", scale=2.0**-15)
    module = b.finish(b.lstm(x, operands))
    (codes,) = random_rows(module, 3, rng)

    real = Layers(rng)
    weights = [w and real.constant(w.type.quantization.dequantize(w.data, w.data.ndim)) for w in operands[:17]]
    twin = real.finish(real.lstm(real.input((1, 5, 3)), [*weights, real.variable((1, 4)), real.variable((1, 4))]))
    want = np.array(litert_rows(twin, [codes.astype(np.float32) * 2**-13])[0]) * 2**15
    assert np.abs(run(module, [codes])[0] - want).max() < 0.55


@pytest.mark.parametrize(
    ("position", "shape", "complaint"),
    [
        (2, (4, 6), r"must be of \[4, 5\]"),
        (5, None, "half of its weights"),
        (6, (4,), r"must be of \[4, 3\]"),
        (9, (4,), "only some of its gates have peephole"),
        (13, None, "input 13 is missing"),
        (15, (5,), r"must be of \[4\]"),
        (16, (3, 5), r"must be of \[3, 4\]"),
        (19, (2, 3), "does not hold 2 x 4"),
        (22, None, "only some of its gates are normalized"),
    ],
)
def test_operands_that_do_not_fit_are_refused(position, shape, complaint, rng):
    b = Layers(rng)
    operands = b.lstm_operands(LstmForm(projection=3, norm=True), 2, 5)
    operands[position - 1] = shape and b.floats(*shape)
    module = b.finish(b.lstm(b.input((2, 6, 5)), operands))
    with pytest.raises(ModelError, match=complaint):
        Interpreter(module, "numpy")
