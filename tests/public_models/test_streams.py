"""Published models with state, against their runtimes invoked step after step."""

import numpy as np
import pytest

from interpreter import Interpreter, load
from tests.support.micro import micro_streams, needs_micro
from tests.support.oracle import assert_same_outputs
from tests.support.shared import SHARED, needs_shared
from tests.support.streaming import BACKENDS, litert_streams, sample_sequences, stream

pytestmark = needs_shared
MODELS = SHARED / "models"
FRONT_END = MODELS / "audio_frontend_custom_ops.tflite"
NETWORK_TOLERANCE = 1e-4
"""Rounding adds up over a network's layers."""
LONGEST = {
    "wakeword_okay_nabu_int8": 70,
    "lyragan_streaming": 24,
    "keyword_svdf_int8": 40,
    "mnist_lstm_f32": 5,
    "mnist_lstm_int8": 5,
}
"""More steps than each model's buffers hold."""


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", LONGEST)
def test_sequences_of_mixed_lengths_match_litert_in_batches_of_any_size(name, backend, rng):
    """A saturated result would hide a fault, so the last dense layer's is compared too."""
    module = load(MODELS / f"{name}.tflite")
    graph = module.graphs[0]
    graph.outputs += [node.outputs[0] for node in graph if node.op == "FULLY_CONNECTED"][-1:]
    interpreter = Interpreter(module, backend)
    (rows,) = sample_sequences(interpreter.inputs, [3, 0, LONGEST[name], 1, 4, 2, 3, 2], rng)
    expected = litert_streams(module, [rows])
    assert interpreter.has_state
    for batch in (slice(None), slice(0, 1), slice(3, 6)):
        got = stream(interpreter, [rows[batch]])
        assert_same_outputs(got, [output[batch] for output in expected], NETWORK_TOLERANCE)


def frames_of(signal):
    return np.lib.stride_tricks.sliding_window_view(np.int16(signal.clip(-32768, 32767)), 480)[::320, None]


@needs_micro
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_front_end_matches_tflite_micro(backend, rng):
    time = np.arange(16_000) / 16_000
    sweep, bursts = np.sin(2 * np.pi * 3500 * time**2), rng.standard_normal(len(time)) * np.sin(9 * time) ** 8
    signals = 9000 * sweep, 30 * sweep[:5000], 900 * bursts, 60_000 * bursts[:9000], 0 * time[:900]
    inputs = [list(map(frames_of, signals))]
    assert_same_outputs(stream(Interpreter(FRONT_END, backend), inputs), micro_streams(FRONT_END, inputs, 1))


def test_the_front_end_finds_a_tone_and_gets_used_to_it():
    interpreter, time = Interpreter(FRONT_END), np.arange(48_000) / 16_000
    (rows,) = stream(interpreter, [[frames_of(8000 * np.sin(2 * np.pi * hertz * time)) for hertz in (500, 1500, 4000)]])
    corners = np.linspace(*np.log1p(np.array([125, 7500]) / 700), 42)  # evenly spaced in mels
    for features, hertz in zip(rows, (500, 1500, 4000)):
        channel = np.abs(corners[1:-1] - np.log1p(hertz / 700)).argmin()
        assert abs(features[0].argmax() - channel) <= 1
        assert features[-1, channel] < features[0, channel] - 50
    assert (interpreter.target, interpreter.departures) == ("tflite-micro", [])
