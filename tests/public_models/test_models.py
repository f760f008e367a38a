"""Published models, unchanged, against the runtime of each target."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, load, save
from tests.support.isolated import in_runtime
from tests.support.micro import needs_micro
from tests.support.oracle import assert_same_outputs, litert_rows, run
from tests.support.sample_inputs import sample_rows
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
MODELS = SHARED / "models"
REJECTED_BY_LITERT = {"audio_frontend_custom_ops", "person_detect_int8", "qwen_fc_int4_blockwise"}
NETWORK_TOLERANCE = 1e-4
"""Rounding adds up over a network's layers."""


@pytest.mark.parametrize("target", ["litert", "litert-reference"])
@pytest.mark.parametrize("name", sorted({path.stem for path in MODELS.glob("*.tflite")} - REJECTED_BY_LITERT))
def test_a_tflite_model_matches_litert(name, target, rng):
    path = MODELS / f"{name}.tflite"
    interpreters = [Interpreter(path, backend, target=target) for backend in ("numpy", "native")]
    inputs = sample_rows(interpreters[0].inputs, 2, rng)
    theirs = litert_rows(path, inputs, OpResolverType.AUTO if target == "litert" else OpResolverType.BUILTIN_REF)
    assert interpreters[0].departures == []
    for interpreter in interpreters:
        assert_same_outputs(run(interpreter, inputs), theirs, NETWORK_TOLERANCE)


@needs_micro
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.tflite") if path.stat().st_size < 1e6))
def test_a_small_model_matches_tflite_micro_or_is_refused_there(name, rng):
    path = MODELS / f"{name}.tflite"
    interpreters = [Interpreter(path, backend, target="tflite-micro") for backend in ("numpy", "native")]
    inputs = sample_rows(interpreters[0].inputs, 20, rng)
    (theirs,) = in_runtime("tflite-micro", [(path.read_bytes(), inputs)])
    assert bool(interpreters[0].departures) == isinstance(theirs, str)
    for interpreter in () if isinstance(theirs, str) else interpreters:
        assert_same_outputs(run(interpreter, inputs), theirs, NETWORK_TOLERANCE)


@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.circle") if path.stem != "gru_f32"))
def test_a_circle_model_matches_litert_on_the_same_graph(name, rng, tmp_path):
    interpreter = Interpreter(MODELS / f"{name}.circle", target="litert-reference")
    inputs = sample_rows(interpreter.inputs, 2, rng)
    save(load(MODELS / f"{name}.circle"), tmp_path / "twin.tflite")
    assert_same_outputs(run(interpreter, inputs), litert_rows(tmp_path / "twin.tflite", inputs), NETWORK_TOLERANCE)


def test_a_wrong_quantized_dimension_is_harmless(rng):
    """LiteRT judges the same graph as we write it, with the axis put right."""
    module = load(MODELS / "person_detect_int8.tflite")
    interpreter = Interpreter(module, target="litert-reference")
    inputs = sample_rows(interpreter.inputs, 3, rng)
    assert_same_outputs(run(interpreter, inputs), litert_rows(module, inputs))


def test_blockwise_int4_weights_equal_their_dequantized_product(rng):
    module = load(MODELS / "qwen_fc_int4_blockwise.tflite")
    weights = next(iter(module.graphs[0])).inputs[1]
    real = weights.data * np.repeat(weights.type.quantization.scale.astype(float), 32, axis=1)
    x = rng.standard_normal((3, 1, 1, 1024), np.float32)
    assert_same_outputs(run(module, [x]), [(x @ real.T).astype(np.float32)])


@pytest.mark.parametrize("name", ["qwen_fc_int4_blockwise", "kws_hybrid"])
def test_the_mode_xnnpack_matches_the_default_kernels(name, rng):
    interpreter = Interpreter(path := MODELS / f"{name}.tflite", "native", weight_mode="xnnpack")
    inputs = sample_rows(interpreter.inputs, 2, rng)
    assert_same_outputs(run(interpreter, inputs), litert_rows(path, inputs, OpResolverType.AUTO))


def test_a_blockwise_model_is_saved_as_it_was(tmp_path, rng):
    original, copy = MODELS / "qwen_fc_int4_blockwise.tflite", tmp_path / "copy.tflite"
    save(load(original), copy)
    rows = [rng.standard_normal((1, 1, 1, 1024), np.float32)]
    assert copy.stat().st_size <= original.stat().st_size
    assert_same_outputs(*(litert_rows(path, rows, OpResolverType.AUTO) for path in (copy, original)), tolerance=0)
