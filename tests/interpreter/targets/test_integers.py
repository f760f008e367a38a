"""Each target gives the integers of its runtime, run live, unless it reports a departure."""

import numpy as np
import pytest

from interpreter import Interpreter, infer_shapes
from tests.support.builder import Builder
from tests.support.isolated import in_runtime
from tests.support.micro import micro_streams, needs_micro
from tests.support.oracle import assert_same_outputs, random_rows, run
from tests.support.random_graphs import LAYERS, chains, single_layers
from tests.support.recurrent import Layers, LstmForm
from tests.support.streaming import BACKENDS, sample_sequences, stream

each_target = pytest.mark.parametrize(
    "target", ["litert", "litert-reference", pytest.param("tflite-micro", marks=needs_micro)]
)


def count_equal(target, cases, backend, passes):
    """Asserts that all which have no departure are equal, and that the runtime refuses those that we say it does."""
    equal = 0
    for (module, rows), theirs in zip(cases, in_runtime(target, cases)):
        interpreter = Interpreter(module, backend, passes, target=target)
        if not interpreter.departures:
            assert not isinstance(theirs, str), f"{theirs}\n{module}"
            np.testing.assert_array_equal(run(interpreter, rows)[0], theirs[0], str(module))
            equal += 1
        elif any(line.endswith("; here it runs") and "no kernel" in line for line in interpreter.departures):
            assert isinstance(theirs, str), f"{interpreter.departures}\n{module}"
    return equal


@each_target
def test_single_layers(target):
    cases = single_layers(seeds=range(8))
    assert count_equal(target, cases, "numpy", "none") > len(cases) / 2


@each_target
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_chains_under_the_exact_passes(target, backend):
    cases = chains(range(60), ["int8", "uint8"] if target == "litert" else ["int8"])
    assert count_equal(target, cases, backend, "exact") > len(cases) / 3


@pytest.mark.parametrize("target", ["litert", "tflite-micro", "one"])
def test_a_target_pushes_no_node_off_the_native_backend(target, monkeypatch):
    monkeypatch.setattr("interpreter.backends.native.NativeBackend.pays_off", lambda *_: True)
    for module, rows in single_layers(seeds=[0], dtypes=["int8"]):
        on_numpy = []
        for name in (target, "litert-reference"):
            run(interpreter := Interpreter(module, "native", "none", target=name), rows)
            on_numpy.append({timing.op for timing in interpreter.timings() if timing.backend != "native"})
        assert on_numpy[0] <= on_numpy[1], module
    assert len(LAYERS) > 40


def with_sums_at_each_step(op, by_channel):
    """Zero weights, and biases on both sides of where the result steps up. These show a multiplier's last bit."""
    b = Builder()
    x_scale, weight_scale, scale = np.float32([0.0123457, 0.00071113, 43.21])
    steps = (np.arange(-120, 120, 7) + 0.5) * float(scale) / (float(x_scale) * float(weight_scale))
    bias = (steps.astype(int)[:, None] + np.arange(-40, 40)).ravel()
    is_depthwise, channels = op == "DEPTHWISE_CONV_2D", len(bias)
    scales = np.full(channels, weight_scale) if by_channel else weight_scale
    x = b.input((1, 1, 1, channels if is_depthwise else 2), "int8", scale=x_scale)
    shape = {"FULLY_CONNECTED": (channels, 2), "CONV_2D": (channels, 1, 1, 2)}.get(op, (1, 1, 1, channels))
    weights = b.constant(np.zeros(shape), "int8", scale=scales, axis=3 * (is_depthwise and by_channel))
    options = {"keep_num_dims": True} if op == "FULLY_CONNECTED" else {"stride_h": 1, "stride_w": 1}
    options |= {"depth_multiplier": 1} if is_depthwise else {}
    out = b.tensor((1, 1, 1, channels), "int8", scale=scale)
    return b.finish(
        b.op(op, x, weights, b.constant(bias, "int32", scale=x_scale * scales), out=out, version=3, **options)
    )


@each_target
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_last_bit_of_a_multiplier(target, backend, rng):
    operators = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
    modules = [with_sums_at_each_step(op, by_channel) for op in operators for by_channel in (False, True)]
    assert count_equal(target, [(module, random_rows(module, 1, rng)) for module in modules], backend, "exact") == 6


@needs_micro
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_integer_lstm_of_tflite_micro(backend):
    cases = []
    for seed in range(12):
        b = Layers(rng := np.random.default_rng(seed), "integer")
        x = b.signal(2, 9, 5)
        module = infer_shapes(
            b.finish(b.lstm(x, [*b.lstm_operands(LstmForm(), 2, 5), *[None] * 4], cell_clip=seed % 2 * 3.0))
        )
        cases.append((module, random_rows(module, 20, rng)))
    assert count_equal("tflite-micro", cases, backend, "exact") == len(cases)


@needs_micro
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_integer_svdf_of_tflite_micro_step_by_step(backend):
    for seed in range(12):
        b = Layers(rng := np.random.default_rng(seed), "integer")
        x, operands = b.signal(2, 9), b.svdf_operands(2, 9, 16, 2, 5)
        bias_scale = operands[1].type.quantization.scale * operands[3].type.quantization.scale
        operands[2] = b.constant(operands[2].data, scale=bias_scale)
        module = b.finish(b.svdf(x, operands, rank=2))
        interpreter = Interpreter(module, backend, target="tflite-micro")
        inputs = sample_sequences(interpreter.inputs, [300], rng)
        assert_same_outputs(stream(interpreter, inputs), micro_streams(module, inputs, 1))


@each_target
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shapes", [[(64, 512)] * 2, [(1, 31), (31,)], [(40, 31), (31,)]])
def test_int16_sums_in_vectors_in_the_last_elements_and_broadcast(target, backend, shapes, rng):
    """The ways of rounding part about once in 10,000 sums, unless the result's scale is fine."""
    b = Builder()
    x, y = (b.input(shape, "int16", scale=scale) for shape, scale in zip(shapes, (1.2422e-4, 3.6982e-4)))
    module = b.finish(b.op("ADD", x, y, out=b.tensor(shapes[0], "int16", scale=1.1e-7)))
    rows = [rng.integers(-6, 7, (40, *shape)).astype(np.int16) for shape in shapes]
    assert count_equal(target, [(module, rows)], backend, "none") == 1
