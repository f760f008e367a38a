"""Every scheme on every float model and conformance case, on each target's runtime. See `make test-quantizer`."""

import importlib.util
import os

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, load
from pipeline import JobError, JobRefused
from tests.support.oracle import run
from tests.support.quantizing import (
    SCHEMES,
    assert_litert_agrees,
    assert_runtime_agrees,
    decibels,
    quantized,
    write_rows,
)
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


OTHER_TARGETS = {
    "tflite-micro": ("tflite_micro", ".tflite", ("w8a8", "w8a16", "w4a8")),
    "one": ("onert", ".circle", ("w8a8", "w8")),  # onert has no int16 kernels; those are luci-interpreter's alone
}

ONERT_FAULTS = {
    "expand_dims_runtime_axis_f32.tflite": "onert cannot dequantize a tensor whose shape it learns as it runs",
    "reshape_to_scalar_f32.tflite": "onert crashes when it dequantizes a scalar",
}


def check_every_scheme(model, inputs, folder, target):
    if target != "litert":
        return check_on_other_target(model, inputs, folder, target)
    before = Interpreter(model, "numpy", target=target)
    few = [rows[:3] for rows in inputs]
    for scheme, rows in [*((scheme, inputs) for scheme in SCHEMES), ("w8", None), ("w4", None)]:
        print(scheme)
        try:
            file, _ = quantized(model, rows, folder, scheme, stream=False)
        except JobRefused as refusal:
            assert before.departures and ("runs rightly on" in str(refusal) or "cannot express" in str(refusal))
            return None
        after = Interpreter(file, "numpy")
        for ends in ("inputs", "outputs"):
            assert [(x.name, x.dtype) for x in getattr(after, ends)] == [
                (x.name, x.dtype) for x in getattr(before, ends)
            ]
        assert not after.departures
        assert_litert_agrees(file, few)
        for spec, exact, near in zip(before.outputs, run(before, few), run(after, few)):
            if scheme in ("w8a16", "fp16") and spec.dtype.kind == "f" and all(np.isfinite(x).all() for x in exact):
                assert decibels(exact, near) > 15 or not any(map(np.any, exact))
    return None


def check_on_other_target(model, inputs, folder, target):
    """For the models whose float file the real runtime runs rightly."""
    package, suffix, schemes = OTHER_TARGETS[target]
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    if Interpreter(model, "numpy", target=target).departures:
        return
    if target == "one" and model.name in ONERT_FAULTS:
        pytest.skip(ONERT_FAULTS[model.name])
    write_rows(folder / "rows.parquet", inputs)
    try:
        assert_runtime_agrees(model, target, folder)
    except (JobError, AssertionError):
        return
    for scheme in schemes:
        print(scheme)
        file, _ = quantized(model, inputs, folder, scheme, suffix, target=target, stream=False)
        assert_runtime_agrees(file, target, folder)


@pytest.mark.parametrize("target", ["litert", *OTHER_TARGETS])
@pytest.mark.parametrize("model", float_models("conformance", "conformance_circle"))
def test_conformance_cases(model, target, tmp_path):
    with np.load(model.with_suffix(".npz")) as case:
        inputs = [case[f"in{at}"] for at in range(sum(name.startswith("in") for name in case))]
    check_every_scheme(model, inputs, tmp_path, target)


@pytest.mark.parametrize("target", ["litert", *OTHER_TARGETS])
@pytest.mark.parametrize("model", float_models("models"))
def test_published_models(model, target, tmp_path):
    rng = np.random.default_rng(0)

    def rows(spec):
        shape = (6, *(20 if dim < 0 and at else abs(dim) for at, dim in enumerate(spec.shape_signature)))
        return (
            (rng.random(shape) * {"f": 1, "b": 1.5}.get(spec.dtype.kind, 10))
            .astype("f" if spec.dtype.kind == "f" else "i")
            .astype(spec.dtype)
        )

    check_every_scheme(model, [rows(spec) for spec in Interpreter(model, "numpy").inputs], tmp_path, target)
