"""Quantizes a model on arrays through `pipeline.quantize`, and lets LiteRT judge the file."""

import json
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ai_edge_litert.interpreter import OpResolverType

import pipeline
from interpreter import Interpreter, load, save
from interpreter.ir import Module
from tests.support.builder import Builder
from tests.support.oracle import litert_rows, run

SCHEMES = ("w8a8", "w8a16", "w4a8", "w8", "w4", "fp16")


def write_rows(path, inputs):
    """A column `inN` for each input."""

    def column(rows):
        return pa.array(rows) if rows.ndim == 1 else pa.array(rows.tolist(), _nested(rows))

    def _nested(rows):
        kind = pa.from_numpy_dtype(rows.dtype)
        for size in reversed(rows.shape[1:]):
            kind = pa.list_(kind, size)
        return kind

    pq.write_table(pa.table({f"in{at}": column(rows) for at, rows in enumerate(inputs)}), path)
    return path


def quantized(model, inputs, folder, scheme, suffix=".tflite", is_timed=False, **keys):
    """The file and the summary. Unless the keys say otherwise, all rows calibrate, and there is no proof."""
    folder.mkdir(exist_ok=True)
    if isinstance(model, Module):
        save(model, model := folder / "float.tflite")
    job = {"model": model, "output": folder / f"quantized{suffix}", "scheme": scheme, "workers": 0, "backend": "numpy"}
    if inputs is not None:
        names = load(model).entry_point(keys.get("signature")).input_names
        job |= {"data": write_rows(folder / "rows.parquet", inputs), "calibration_rows": len(inputs[0])}
        job |= {"input": {name: f"in{at}" for at, name in enumerate(names)}}
    # Timing starts the real runtime in a child process, which takes longer than quantizing a small model.
    with mock.patch("pipeline.quantization.run.TIMING_SECONDS", 0.02 * is_timed):
        summary = pipeline.quantize(job | keys)
    json.dumps(summary, allow_nan=False)
    return job["output"], summary


def decibels(exact, near):
    exact, near = (np.concatenate([np.ravel(row) for row in rows]).astype(float) for rows in (exact, near))
    return 10 * np.log10((exact**2).sum() / max(((exact - near) ** 2).sum(), 1e-100) + 1e-100)


def rounds_computed_floats(module):
    """Whether floats that runtimes may round differently turn into codes, which can then differ by a step."""
    for node in (node for graph in module.graphs for node in graph):
        operands = [value for value in node.inputs if value]
        floats = [value for value in operands if value.type.dtype.numpy.kind == "f" and not value.is_constant]
        makes_codes = node.op == "QUANTIZE" or any(value.type.is_quantized for value in operands)
        if makes_codes and any(value.producer or node.graph is not module.graphs[0] for value in floats):
            return True
    return False


def assert_litert_agrees(file, inputs):
    """LiteRT, as it comes, runs the file and gives our integers."""
    module, ours = load(file), Interpreter(file, "numpy", "none", target="litert")
    assert not ours.simulated
    is_exact = not rounds_computed_floats(module)
    results, theirs = run(ours, inputs), litert_rows(file, inputs, OpResolverType.AUTO)
    for value, got, want in zip(module.graphs[0].outputs, results, theirs, strict=True):
        from_codes = value.producer and value.producer.op == "DEQUANTIZE"
        for a, b in zip(got, want, strict=True):
            assert np.shape(a) == np.shape(b)
            if is_exact and (from_codes or value.type.dtype.numpy.kind != "f"):
                np.testing.assert_array_equal(a, b)
        if value.type.dtype.numpy.kind == "f" and any(np.any(row) for row in want):
            want, got = ([np.nan_to_num(row, posinf=0, neginf=0) for row in rows] for rows in (want, got))
            assert decibels(want, got) > (80 if is_exact else 25)


def assert_runtime_agrees(file, target, folder):
    """The target's real runtime runs the file on the rows that `quantized` wrote, and gives our outputs."""
    module = load(file)
    names = module.entry_point(None).input_names
    job = {"model": file, "data": folder / "rows.parquet", "out": folder / "against", "overwrite": True, "limit": 3}
    job |= {"input": {name: f"in{at}" for at, name in enumerate(names)}, "stream": False, "task": "raw"}
    job |= {"target": target, "against": {"one": "onert"}.get(target, target), "workers": 0, "backend": "numpy"}
    with mock.patch("pipeline.profiling.job_times.BRIEF_SECONDS", 0):
        summary = pipeline.compare(job)
    for comparison in summary["comparisons"]:
        if comparison["verdict"] not in ("identical", "equivalent"):
            # onert rounds otherwise than luci-interpreter, whose integers are the target's
            assert target != "tflite-micro" or rounds_computed_floats(module)
            assert comparison["metrics"]["sqnr_db"] > 25 or comparison["metrics"]["max_abs"] <= 1 / 256  # one code


def normal(*shape):
    """Weights that keep a signal's size, and the same for the same shape."""
    return (np.random.default_rng(shape).normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype("f4")


def pictures(count, seed):
    """Smooth, as real ones are."""
    noise = np.random.default_rng(seed).normal(size=(count, 1, 8, 8, 3))
    return (noise.cumsum(axis=2).cumsum(axis=3) / 5 + 0.5).astype("f4")


def network():
    """A residual block, a join of unlike branches, and a classifier."""
    b, plain = Builder(), {"stride_h": 1, "stride_w": 1}

    def layer(op, x, weights, name, activation="RELU", **options):
        out, options = b.tensor((1, 8, 8, 16), name=name), options | plain
        return b.op(op, x, weights, normal(16) / 4, out=out, fused_activation_function=activation, **options)

    first = layer("CONV_2D", b.input((1, 8, 8, 3), name="picture"), normal(16, 3, 3, 3), "first")
    x = layer(
        "DEPTHWISE_CONV_2D",
        layer("CONV_2D", first, normal(16, 3, 3, 16), "second"),
        normal(1, 3, 3, 16) * 4,
        "depthwise",
        depth_multiplier=1,
    )
    x = b.op("ADD", first, layer("CONV_2D", x, normal(16, 3, 3, 16)[::-1].copy(), "third", "NONE"))
    window = {"filter_height": 4, "filter_width": 4, "stride_h": 4, "stride_w": 4}
    pooled = [b.op("MAX_POOL_2D", x, out=b.tensor((1, 2, 2, 16)), **window)]
    pooled += [b.op("AVERAGE_POOL_2D", x, out=b.tensor((1, 2, 2, 16)), **window)]
    x = b.op("CONCATENATION", *pooled, out=b.tensor((1, 2, 2, 32)), axis=3)
    x = b.op("FULLY_CONNECTED", x, normal(10, 128), normal(10), out=b.tensor((1, 10), name="logits"))
    return b.finish(b.op("SOFTMAX", x, out=b.tensor((1, 10), name="scores"), beta=1.0))
