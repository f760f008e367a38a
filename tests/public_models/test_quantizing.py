"""Every scheme on every float model and conformance case, in LiteRT. `make test-quantizer` runs it all."""

import os

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, load
from pipeline import JobRefused
from tests.support.oracle import run
from tests.support.quantizing import SCHEMES, assert_litert_agrees, decibels, quantized
from tests.support.shared import SHARED, needs_shared

pytestmark = [
    needs_shared,
    pytest.mark.skipif(not os.environ.get("CIRCLEVAL_TEST_QUANTIZER"), reason="`make test-quantizer` runs these"),
]


def float_models(*folders):
    def is_float(path):
        try:
            kinds = [value.type for graph in load(path).graphs for value in graph.values()]
        except ModelError:
            return False
        return any(x.dtype.value == "float32" for x in kinds) and not any(x.is_quantized for x in kinds)

    if not os.environ.get("CIRCLEVAL_TEST_QUANTIZER"):
        return []
    files = (
        path for folder in folders for suffix in ("tflite", "circle") for path in SHARED.glob(f"{folder}/*.{suffix}")
    )
    return [pytest.param(path, id=path.name) for path in sorted(files) if is_float(path)]


def check_every_scheme(model, inputs, folder):
    before = Interpreter(model, "numpy")
    for scheme, rows in [*((each, inputs) for each in SCHEMES), ("w8", None), ("w4", None)]:
        print(scheme)
        file, _ = quantized(model, rows, folder, scheme)
        after, few = Interpreter(file, "numpy"), [own[:3] for own in inputs]
        for ends in ("inputs", "outputs"):
            assert [(x.name, x.dtype) for x in getattr(after, ends)] == [
                (x.name, x.dtype) for x in getattr(before, ends)
            ]
        if not before.departures:
            assert not after.departures
            assert_litert_agrees(file, few)
        for spec, exact, near in zip(before.outputs, run(before, few), run(after, few)):
            if scheme in ("w8a16", "fp16") and spec.dtype.kind == "f" and all(np.isfinite(x).all() for x in exact):
                assert decibels(exact, near) > 15 or not any(map(np.any, exact))


@pytest.mark.parametrize("model", float_models("conformance", "conformance_circle"))
def test_conformance_cases(model, tmp_path):
    with np.load(model.with_suffix(".npz")) as case:
        inputs = [case[f"in{at}"] for at in range(sum(name.startswith("in") for name in case))]
    try:
        check_every_scheme(model, inputs, tmp_path)
    except JobRefused as refusal:
        assert model.suffix == ".circle" and ".tflite cannot express" in str(refusal)


@pytest.mark.parametrize("model", float_models("models"))
def test_published_models(model, tmp_path):
    rng = np.random.default_rng(0)

    def rows(spec):
        shape = (6, *(20 if dim < 0 and at else abs(dim) for at, dim in enumerate(spec.shape_signature)))
        return (
            (rng.random(shape) * {"f": 1, "b": 1.5}.get(spec.dtype.kind, 10))
            .astype("f" if spec.dtype.kind == "f" else "i")
            .astype(spec.dtype)
        )

    check_every_scheme(model, [rows(spec) for spec in Interpreter(model, "numpy").inputs], tmp_path)
