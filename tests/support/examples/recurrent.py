from tests.support.examples import example
from tests.support.oracle import random_rows
from tests.support.recurrent import Layers, LstmForm


def finish(b, *outputs):
    module = b.finish(*outputs)
    return module, random_rows(module, 3, b.rng)


@example
def rnn_with_fed_weights_and_state(rng):
    b = Layers(rng, fed=True)
    operands = [*b.rnn_operands(2, 3, 4)[:3], b.input((2, 4))]
    return finish(b, b.op("RNN", b.input((2, 3)), *operands, out=b.tensor((2, 4)), fused_activation_function="TANH"))


@example
def sequence_rnn_dynamic_range(rng):
    b = Layers(rng, "symmetric")
    x, out = b.input((3, 2, 5)), b.tensor((3, 2, 4))
    return finish(b, b.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *b.rnn_operands(2, 5, 4), out=out, time_major=True))


@example
def bidirectional_rnn_with_a_backward_input(rng):
    b = Layers(rng)
    return finish(b, *b.bidirectional_rnn(b.input((2, 3, 5)), 2, (3, 4), b.input((2, 3, 5)), merge_outputs=True))


@example
def lstm_with_fed_state(rng):
    b = Layers(rng)
    operands = b.lstm_operands(LstmForm(projection=3, peephole=True, norm=True), 2, 5)
    operands[17:19] = b.input((2, 3)), b.input((2, 4))
    return finish(b, b.lstm(b.input((2, 5)), operands))


@example
def basic_lstm(rng):
    b = Layers(rng, fed=True)
    return finish(b, *b.basic_lstm(b.input((2, 3)), b.input((2, 4)), b.input((2, 4))))


@example
def sequence_lstm_int8(rng):
    b = Layers(rng, "integer")
    operands = b.lstm_operands(LstmForm(projection=3, peephole=True, norm=True), 2, 5)
    return finish(b, b.lstm(b.signal(3, 2, 5), operands, time_major=True))


@example
def bidirectional_lstm_with_an_auxiliary_input(rng):
    b = Layers(rng, "asymmetric")
    x, forms = b.input((3, 2, 5)), [LstmForm(coupled=True), LstmForm(projection=2)]
    return finish(b, *b.bidirectional_lstm(x, 2, forms, b.input((3, 2, 3)), weighted=True, merge_outputs=False))


@example
def svdf_with_fed_weights_and_state(rng):
    b = Layers(rng, fed=True)
    return finish(b, b.svdf(b.input((2, 3)), [*b.svdf_operands(2, 3, 2, 2, 3)[:3], b.input((2, 12))], rank=2))


@example
def svdf_int8(rng):
    b = Layers(rng, "integer")
    operands = b.svdf_operands(2, 3, 4, 2, 3)
    return finish(b, *(b.svdf(b.signal(2, 3), operands, rank=2) for _ in range(2)))


@example
def gru_with_fed_weights_and_state(rng):
    b = Layers(rng, fed=True)
    return finish(b, b.gru(b.input((3, 2, 5)), b.input((2, 4)), (3, 2, 4), return_sequences=True, time_major=True))
