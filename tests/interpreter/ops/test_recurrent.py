"""RNN, SVDF and GRU, and how every recurrent operator's state lives."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, load
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, random_rows, run
from tests.support.recurrent import REAL_KINDS, Layers, LstmForm, generators, lay_out
from tests.support.shared import SHARED, needs_shared

activations = st.sampled_from(["NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH", "SIGN_BIT"])
sizes, widths = st.integers(1, 3), st.integers(1, 20)


@pytest.mark.parametrize("kind", REAL_KINDS)
@given(generators, st.none() | sizes, sizes, widths, widths, st.booleans(), activations)
def test_rnn_twice_on_one_state(kind, rng, steps, batch, depth, units, time_major, activation):
    b = Layers(rng, kind)
    leading, operands = lay_out(steps, batch, time_major), b.rnn_operands(batch, depth, units)
    name, options = ("RNN", {}) if steps is None else ("UNIDIRECTIONAL_SEQUENCE_RNN", {"time_major": time_major})
    options |= {"fused_activation_function": activation, **b.hybrid}
    inputs = [b.input((*leading, depth)) for _ in range(2)]
    b.check(*(b.op(name, x, *operands, out=b.tensor((*leading, units)), **options) for x in inputs))


@pytest.mark.parametrize("kind", REAL_KINDS)
@given(generators, sizes, widths, st.booleans(), st.booleans(), st.sampled_from([None, False, True]))
def test_bidirectional_rnn(kind, rng, batch, units, time_major, merge, weighted):
    # Batch first, LiteRT ignores the backward input; time first, it takes the auxiliary input to be as deep.
    # With integer weights and time first, it runs the whole sequence once for each step.
    time_major = kind == "float" and (time_major or weighted is False)
    assume(time_major or weighted is not False)
    b = Layers(rng, kind)
    leading = lay_out(4, batch, time_major)
    x, auxiliary = b.input((*leading, 6)), None if weighted is None else b.input((*leading, 6))
    options = {"time_major": time_major, "merge_outputs": merge}
    b.check(*b.bidirectional_rnn(x, batch, (units, units), auxiliary, bool(weighted), **options))


@pytest.mark.parametrize(("weighted", "sound_in_litert"), [(False, True), (True, False)])
def test_bidirectional_rnn_means_the_same_in_both_layouts(weighted, sound_in_litert, rng):
    def build(time_major):
        b, leading = Layers(np.random.default_rng(1)), lay_out(4, 2, time_major)
        x, auxiliary = b.input((*leading, 6)), b.input((*leading, 3 if weighted else 6))
        return b.finish(
            *b.bidirectional_rnn(x, 2, (3, 5), auxiliary, weighted, time_major=time_major, merge_outputs=True)
        )

    inputs = random_rows(build(sound_in_litert), 2, rng)
    (got,) = run(build(not sound_in_litert), [rows.swapaxes(1, 2) for rows in inputs])
    assert_same_outputs([got.swapaxes(1, 2)], litert_rows(build(sound_in_litert), inputs))


@pytest.mark.parametrize("kind", [*REAL_KINDS, "integer"])
@given(generators, sizes, widths, widths, sizes, st.integers(1, 4), st.booleans(), activations)
def test_svdf_until_its_memory_overflows(kind, rng, batch, depth, units, rank, memory, bias, activation):
    b = Layers(rng, kind)
    operands = b.svdf_operands(batch, depth, units, rank, memory, bias)
    activation = "RELU" if kind == "integer" else activation
    outputs = [b.svdf(b.signal(batch, depth), operands, rank, activation) for _ in range(memory + 1)]
    b.check(*outputs, operands[3], rows=16 if kind == "integer" else 3)


def gru_formula(x, weights, bias, recurrent, recurrent_bias, hidden, activation):
    """Every step's state, in float64, for `x` of [steps, batch, depth]."""
    states = []
    for step in x.astype(float):
        xz, xr, xn = np.split(step @ weights.T + bias, 3, axis=1)
        hz, hr, hn = np.split(hidden @ recurrent.T + recurrent_bias, 3, axis=1)
        z, r = 1 / (1 + np.exp(-xz - hz)), 1 / (1 + np.exp(-xr - hr))
        hidden = z * hidden + (1 - z) * activation(xn + r * hn)
        states.append(hidden)
    return np.array(states, np.float32)


@given(generators, sizes, widths, st.booleans(), st.booleans(), st.sampled_from(["NONE", "TANH", "RELU"]))
@pytest.mark.parametrize(("time_first", "time_major"), [(True, True), (True, False), (False, False)])
def test_gru(time_first, time_major, rng, batch, units, sequences, biases, activation):
    b = Layers(rng)
    x, state = b.input((*lay_out(4, batch, time_first), 5)), b.input((batch, units))
    options = {"return_sequences": sequences, "time_major": time_major, "fused_activation_function": activation}
    out = b.gru(x, state, (*lay_out(4 if sequences else 1, batch, time_first), units), biases, **options)
    module = b.finish(out)
    inputs = random_rows(module, 2, rng)
    constants = [value.data if value else 0 for value in out.producer.inputs[1:5]]
    squash = (lambda v: np.maximum(v, 0)) if activation == "RELU" else np.tanh
    order = (0, 1, 2) if time_first else (1, 0, 2)
    every = [gru_formula(row.transpose(order), *constants, first, squash) for row, first in zip(*inputs)]
    want = [(states if sequences else states[-1:]).transpose(order) for states in every]
    assert_same_outputs(run(module, inputs), [want])


@pytest.mark.parametrize("kind", [*REAL_KINDS, "integer"])
def test_rows_a_b_a_and_later_calls_start_afresh(kind, rng):
    b = Layers(rng, kind)
    module = b.finish(b.lstm(b.signal(1, 6, 5), b.lstm_operands(LstmForm(), 1, 5)))
    inputs = [rows[[0, 1, 0]] for rows in random_rows(module, 2, rng)]
    interpreter, want = Interpreter(module, "numpy"), litert_rows(module, inputs)
    for _ in range(2):
        assert_same_outputs(run(interpreter, inputs), want)


def test_a_sequence_longer_than_one_block_in_both_directions(rng):
    b = Layers(rng)
    b.check(*b.bidirectional_rnn(b.input((2, 150, 3)), 2, (30, 20), merge_outputs=False))


@pytest.mark.parametrize("kind", ["symmetric", "asymmetric"])
def test_dynamic_ranges_stay_within_a_row(kind, rng):
    b = Layers(rng, kind)
    module = b.finish(b.lstm(b.input((1, 3, 8)), b.lstm_operands(LstmForm(), 1, 8)))
    (rows,) = random_rows(module, 3, rng)
    assert_matches_litert(module, [rows * np.float32([0.01, 100, 0]).reshape(3, 1, 1, 1)])


def test_weight_only_mode_dequantizes_the_weights(rng):
    b = Layers(rng, "symmetric")
    operands = b.lstm_operands(LstmForm(projection=3, peephole=True), 2, 5)
    module = b.finish(b.lstm(b.input((2, 4, 5)), operands))
    inputs = random_rows(module, 3, rng)
    got = run(module.with_weight_mode("weight-only"), inputs)
    for value in (value for value in operands if value and value.type.is_quantized):
        value.data = value.type.quantization.dequantize(value.data, value.data.ndim)
        value.type = b.tensor(value.data.shape).type
    assert_same_outputs(got, litert_rows(module, inputs))


def test_state_lasts_across_the_iterations_of_a_loop(rng):
    """Each row loops as often as it asks, and so must end where the sequence form is after as many steps."""
    condition, body, b, whole = Builder("condition"), Layers(rng, name="body"), Builder(), Layers(rng)
    carried = [((), "int32"), ((1, 5), "float32"), ((1, 4), "float32")]
    (left, *_), (count, x, _) = ([graph.input(*kind) for kind in carried] for graph in (condition, body))
    operands = body.lstm_operands(LstmForm(), 1, 5)
    subgraphs = {
        "cond_subgraph": condition.subgraph(condition.op("GREATER", left, 0, out=condition.tensor((), "bool"))),
        "body_subgraph": body.subgraph(body.op("ADD", count, -1), x, body.lstm(x, operands)),
    }
    out = b.op("WHILE", *(b.input(*kind) for kind in carried), out=[b.tensor(*kind) for kind in carried], **subgraphs)
    module = b.finish(out[2])
    trips, (_, rows, unused) = np.int32([3, 1, 4, 2]), random_rows(module, 4, rng)

    copies = [v and (whole.variable(v.type.shape) if v.is_variable else whole.constant(v.data)) for v in operands]
    unrolled = whole.finish(whole.lstm(whole.input((1, 4, 5)), copies))
    (sequences,) = litert_rows(unrolled, [np.repeat(rows[:, :, None], 4, axis=2)])
    want = [sequence[:, count - 1] for sequence, count in zip(sequences, trips)]
    assert_same_outputs(run(module, [trips, rows, unused]), [want])


@pytest.mark.parametrize("kind", ["float", "asymmetric", "integer"])
@pytest.mark.parametrize("leading", [(0, 3), (3, 0)])
def test_no_steps_or_no_batch(kind, leading, rng):
    b = Layers(rng, kind)
    operands = b.lstm_operands(LstmForm(peephole=True, norm=True), leading[1], 5)
    module = b.finish(b.lstm(b.signal(*leading, 5), operands, time_major=True))
    assert run(module, random_rows(module, 2, rng))[0].shape == (2, *leading, 4)


def test_an_empty_sequence_leaves_the_state_alone(rng):
    b = Layers(rng)
    state = b.input((2, 3))
    module = b.finish(b.gru(b.input((0, 2, 5)), state, (1, 2, 3), time_major=True))
    inputs = random_rows(module, 3, rng)
    assert_same_outputs(run(module, inputs), [inputs[0][:, None]])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda b: b.op("RNN", b.input((2, 1, 3)), *b.rnn_operands(2, 3, 3)), "must have rank 2"),
        (lambda b: b.op("RNN", b.input((2, 3)), *b.rnn_operands(1, 3, 3)), "does not hold 2 x 3"),
        (lambda b: b.svdf(b.input((2, 3)), b.svdf_operands(2, 3, 2, 2, 3), rank=3), "4 filters .* rank 3"),
        (lambda b: b.svdf(b.input((2, 4)), b.svdf_operands(2, 3, 2, 2, 3), rank=2), r"must be of \[4, 4\]"),
        (lambda b: b.gru(b.input((4, 2, 5)), b.input((3, 3)), (1, 2, 3)), "does not hold"),
        (
            lambda b: b.bidirectional_rnn(b.input((2, 3, 4)), 2, (3, 3), b.input((2, 5, 4)), merge_outputs=True)[0],
            "other steps or another batch",
        ),
    ],
)
def test_operands_that_do_not_fit_are_refused(build, complaint, rng):
    b = Layers(rng)
    module = b.finish(build(b))
    with pytest.raises(ModelError, match=complaint):
        Interpreter(module, "numpy")


@needs_shared
@pytest.mark.parametrize("name", ["mnist_lstm_f32", "mnist_lstm_int8", "keyword_svdf_int8"])
def test_real_models(name, rng):
    path = SHARED / "models" / f"{name}.tflite"
    inputs = [rows[[0, 1, 2, 3, 0]] for rows in random_rows(load(path), 4, rng)]
    assert_same_outputs(run(path, inputs), litert_rows(path, inputs))
