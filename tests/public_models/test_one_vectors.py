"""The numbers in ONE's own kernel tests."""

import json
import zipfile

import numpy as np
import pytest

from interpreter import Interpreter, load
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, run
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
ARCHIVE = SHARED / "models" / "onert_micro_op_cases.zip"
DISPUTED = "fully_connected__s16_fully_connected"
LUCI_CASES = json.loads((SHARED / "vectors" / "circle_ops.json").read_text())["cases"] if SHARED.is_dir() else []
MICRO_CASES = json.loads(zipfile.Path(ARCHIVE, "cases.json").read_text()) if SHARED.is_dir() else {}


def quantization_of(tensor):
    axis = tensor.get("quantized_dimension", 0)
    return {"scale": tensor["scale"], "zero_point": tensor["zero_point"], "axis": axis} if "scale" in tensor else {}


@pytest.mark.parametrize("case", LUCI_CASES, ids=lambda case: case["name"])
def test_luci_interpreter(case):
    b, rows, operands, expected = Builder(), [], [], case["expected"]
    for tensor in case["inputs"]:
        data = tensor and np.reshape(tensor["data"], tensor["shape"]).astype(tensor["dtype"])
        if tensor and tensor["name"] == "x":
            rows.append(data[None])
            operands.append(b.input(data.shape, data.dtype, **quantization_of(tensor)))
        else:
            operands.append(tensor and b.constant(data, **quantization_of(tensor)))
    result = b.tensor(expected["shape"], expected["dtype"], **quantization_of(expected))
    interpreter = Interpreter(b.finish(b.op(case["op"], *operands, out=result, **case["options"])))
    got = interpreter.outputs[0].dequantize(run(interpreter, rows)[0])[0]
    want = np.reshape(expected.get("real", expected.get("data")), expected["shape"])
    np.testing.assert_allclose(got, want, rtol=0, atol=case["atol"])


def micro_vectors(name, kind):
    """A case's inputs or outputs. The int32 twins of two int64 cases have theirs filed there, under `_32`."""
    case_vectors = MICRO_CASES[name]["vectors"]
    vectors = case_vectors or MICRO_CASES[f"{name}_b"]["vectors"]
    return [
        v for key, v in sorted(vectors.items()) if key.startswith(kind) and key.endswith("_32") != bool(case_vectors)
    ]


def test_onert_micros_int16_dense_vector_is_one_that_litert_does_not_give_either():
    module = load(zipfile.Path(ARCHIVE, f"{DISPUTED}.circle").read_bytes())
    rows = [np.int16(micro_vectors(DISPUTED, "input")[0]["values"]).reshape(1, 1, 64)]
    assert_matches_litert(module, rows)
    assert run(module, rows)[0].ravel().tolist() != micro_vectors(DISPUTED, "reference")[0]["values"]


@pytest.mark.parametrize("name", [name for name in MICRO_CASES if name != DISPUTED])
def test_onert_micro(name):
    """Samsung printed floats to few digits, and allows its integer kernels one step."""
    interpreter = Interpreter(load(zipfile.Path(ARCHIVE, f"{name}.circle").read_bytes()))
    rows = []
    for spec, vector in zip(interpreter.inputs, micro_vectors(name, "input")):
        values = np.reshape(vector["values"], (1, *spec.shape))
        real = spec.quantization and vector["ctype"] == "float"
        rows.append(spec.quantize(values)[0] if real else values.astype(spec.dtype))
    outputs = zip(interpreter.outputs, run(interpreter, rows), micro_vectors(name, "reference"), strict=True)
    for spec, got, want in outputs:
        step = float(spec.quantization.scale) if spec.quantization and want["ctype"] == "float" else 1
        got = spec.dequantize(got) if want["ctype"] == "float" else got
        allowed = step if spec.quantization else 1e-3 if spec.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.ravel(got).astype(float), np.array(want["values"], float), rtol=0, atol=allowed)
