"""Small models from the real converters, against the outputs that LiteRT and PyTorch gave for them."""

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, load
from interpreter.ir import DType
from tests.support.conformance import assert_conforms
from tests.support.gpu import needs_gpu
from tests.support.isolated import in_runtime
from tests.support.micro import needs_micro
from tests.support.oracle import run
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
FOLDERS = ("conformance", "conformance_circle")
MODELS = [
    path
    for folder in FOLDERS
    for path in sorted((SHARED / folder).glob("*.*"))
    if path.suffix in (".tflite", ".circle")
]
SHARDS, GPU_SHARDS = 4, 32


def faults(models, **options):
    assert models
    found = {}
    for model in models:
        try:
            assert_conforms(model, **options)
        except (AssertionError, ModelError) as fault:
            found[model.name] = str(fault)
    return found


@pytest.mark.parametrize("passes", ["none", "exact", "all"])
def test_on_numpy(passes):
    assert faults(MODELS, backend="numpy", passes=passes) == {}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_on_native(shard):
    assert faults(MODELS[shard::SHARDS], backend="native", passes="exact") == {}


@needs_gpu
@pytest.mark.parametrize("shard", range(GPU_SHARDS))
def test_on_cuda(shard):
    assert faults(MODELS[shard::GPU_SHARDS], backend="cuda", passes="exact") == {}


@pytest.mark.parametrize("runtime", ["litert", pytest.param("tflite-micro", marks=needs_micro), "onert"])
def test_the_integer_cases_on_each_runtime(runtime):
    """Those that it runs, and whose floats, if any, are only converted at the ends."""
    target, cases = {"onert": "one"}.get(runtime, runtime), []
    for path in MODELS:
        module = load(path)
        results = [
            value for graph in module.graphs for node in graph if node.op != "DEQUANTIZE" for value in node.outputs
        ]
        is_integer = all(value.type.dtype.numpy.kind != "f" for value in results)
        if is_integer and (agrees_in_both_of_one(module) if runtime == "onert" else path.suffix == ".tflite"):
            interpreter = Interpreter(module, "numpy", target=target)
            with np.load(path.with_suffix(".npz")) as case:
                inputs = [case[f"in{at}"] for at in range(len(interpreter.inputs))]
            if not interpreter.departures and (
                runtime == "litert" or all(-1 not in x.shape_signature for x in interpreter.inputs)
            ):
                cases.append((path, interpreter, inputs))
    answers = in_runtime(runtime, [(path.read_bytes(), inputs) for path, _, inputs in cases])
    differing, refused = [], []
    for (path, interpreter, inputs), theirs in zip(cases, answers):
        if isinstance(theirs, str):
            refused.append(path.name)
        elif not all(map(same_elements, run(interpreter, inputs), theirs)):
            differing.append(path.name)
    assert differing == []
    assert refused == [] or runtime == "onert"  # the rest of the target `one` is luci-interpreter's
    assert len(cases) - len(refused) > 20


def agrees_in_both_of_one(module):
    """The target follows luci-interpreter, and docs/arithmetic.md lists where onert computes something else."""
    return not any(
        node.op in ("MEAN", "RESIZE_BILINEAR", "SPLIT_V")
        or ("CONV_2D" in node.op and node.outputs[0].type.dtype is DType.INT8)
        for graph in module.graphs
        for node in graph
    )


def same_elements(ours, theirs):
    return all(np.array_equal(np.ravel(a), np.ravel(b)) for a, b in zip(ours, theirs, strict=True))
