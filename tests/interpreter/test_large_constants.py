"""Large constants stay in their file, as narrow as it has them, and are read only as far as they are needed."""

import pickle
import tracemalloc

import numpy as np
import pytest

from interpreter import Interpreter, load, optimize, save
from interpreter.formats import mapping
from interpreter.formats.dialect import CIRCLE, TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import DType, Quantization, Value
from interpreter.ir.deferred import Deferred
from interpreter.runtime import planner
from tests.support.builder import Builder
from tests.support.native import left_to_numpy
from tests.support.oracle import assert_same_outputs, run

ENTRIES, WIDTH = 8200, 256


def table_of(kind, b, rng, shape=(ENTRIES, WIDTH)):
    """Weights as a converter may store them."""
    if kind in ("float32", "transposed"):
        weights = b.constant(rng.standard_normal(shape[:: -1 if kind == "transposed" else 1], np.float32))
        return b.op("TRANSPOSE", weights, [1, 0], out=b.tensor(shape)) if kind == "transposed" else weights
    if kind == "float16":
        return b.op("DEQUANTIZE", b.constant(rng.standard_normal(shape), "float16"), out=b.tensor(shape))
    dtype = DType(kind.removeprefix("dequantized "))
    block = 0 if dtype is DType.INT8 else 32
    scales = rng.uniform(0.01, 0.02, (shape[0], shape[1] // block) if block else shape[0]).astype(np.float16)
    low, high, zero_point = (0, 15, 8) if dtype is DType.GGML_Q4_0 else (*dtype.bounds, 0)
    codes = Value.constant(
        "codes", rng.integers(low, high + 1, shape), dtype, Quantization(scales, zero_point, 0, block)
    )
    return b.op("DEQUANTIZE", codes, out=b.tensor(shape)) if kind.startswith("dequantized") else codes


def tied_model(kind, rng):
    b = Builder()
    table, ids = table_of(kind, b, rng), b.input((3,), "int32")
    found = b.op("EMBEDDING_LOOKUP", ids, table, out=b.tensor((3, WIDTH)))
    return b.finish(found, b.op("FULLY_CONNECTED", found, table, None, out=b.tensor((3, ENTRIES))))


def write(module, path, kind):
    path.write_bytes(write_module(module, CIRCLE if "ggml" in kind else TFLITE))


@pytest.fixture(autouse=True)
def _map_small_files_too(monkeypatch):
    monkeypatch.setattr(planner, "_keep_freed_memory", lambda: None)  # a block that is never touched
    monkeypatch.setattr(mapping, "LEAST_MAPPED_BYTES", 1)


@pytest.fixture
def traced():
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


KINDS = ["float32", "transposed", "float16", "int8", "dequantized int8", "int4", "dequantized int4", "ggml_q4_0"]


@pytest.mark.parametrize("kind", KINDS)
def test_neither_reading_the_specs_nor_running_natively_copies_the_weights(kind, tmp_path, rng, request):
    module, path = tied_model(kind, rng).with_weight_mode("weight-only"), tmp_path / "model.tflite"
    ids = [np.int32([[0, ENTRIES - 1, 77], [5, 5, 4099]])]
    if kind == "dequantized int4":
        save(module, path)  # as channels that are reshaped to blocks
    else:
        write(module, path, kind)
    wanted = run(load(path), ids)
    run(load(path), ids, "native")  # packs the weights, and imports what is left
    memory = request.getfixturevalue("traced")
    assert Interpreter(load(path), "numpy").activation_bytes() > 0
    assert memory()[1] < ENTRIES * WIDTH // 4
    got = run(interpreter := Interpreter(load(path), "native"), ids)
    assert memory()[1] < ENTRIES * WIDTH // 2 + sum(output.nbytes for output in got)
    assert not left_to_numpy(interpreter)
    assert_same_outputs(got[:1], wanted[:1], 0)
    assert_same_outputs(got, wanted)


@pytest.mark.parametrize("kind", ["int4", "ggml_q4_0"])
def test_any_part_of_a_packed_constant_is_that_of_the_whole(kind, tmp_path, rng):
    b = Builder()
    codes = table_of(kind, b, rng, (130, 256))
    write(b.finish(b.op("FULLY_CONNECTED", b.input((1, 256)), codes, None)), path := tmp_path / "model", kind)
    read = next(value for value in load(path).graphs[0].values() if value.name == "codes")
    assert isinstance(read.stored, Deferred)
    np.testing.assert_array_equal(read.stored.part(0, slice(3, 9)), codes.data[3:9])
    np.testing.assert_array_equal(read.stored.part(1, slice(31, 66)), codes.data[:, 31:66])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(read.stored)), codes.data)
    assert read.data is read.data and read.type.quantization.scale.dtype == np.float32


def test_a_mapped_model_outlives_its_file_and_keeps_its_attachments(tmp_path, rng):
    module, path, ids = tied_model("float32", rng), tmp_path / "model.tflite", [np.int32([[1, 2, 3]])]
    module.metadata["TFLITE_METADATA"], module.attachments = b"....M001", {"labels.txt": b"cat"}
    save(module, path)
    mapped = load(path)
    save(tied_model("int8", rng), path)
    path.unlink()
    assert mapped.attachments == module.attachments
    assert_same_outputs(run(mapped, ids), run(module, ids), 0)


def test_large_constants_are_shared_only_if_equal_to_the_end(rng):
    b, weights = Builder(), rng.standard_normal((300, 128), np.float32)
    x, other = b.input((1, 128)), weights.copy()
    other[-1, -1] += 1
    module = b.finish(
        *(b.op("FULLY_CONNECTED", x, b.constant(constant), None) for constant in (weights, other, weights))
    )
    optimize(module, "share_constants", fired=(fired := {}))
    assert fired == {"share_constants": 1}


def test_the_estimate_of_the_activations_covers_a_run(traced, rng):
    b = Builder()
    module = b.finish(b.op("SOFTMAX", b.op("TANH", b.input((-1, 1000))), beta=1.0))
    interpreter, rows = Interpreter(module, "numpy"), np.zeros((3, 5000, 1000), np.float32)
    estimate = interpreter.activation_bytes(3, [(5000, 1000)])
    run(interpreter, [rows])
    assert interpreter.activation_bytes(3) < traced()[1] < estimate < 3 * traced()[1]
