"""LiteRT's reference kernels as the judge, and the check that a batch equals its rows."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import Module

FLOAT_TOLERANCE = 1e-5
"""Relative to an output's largest magnitude."""


def litert_rows(model, inputs, resolver=OpResolverType.BUILTIN_REF):
    """For each output, a list with what a fresh LiteRT gives for each row. `inputs` are in the graph's order."""
    content = write_module(model, TFLITE) if isinstance(model, Module) else Path(model).read_bytes()
    rows = []
    for index in range(len(inputs[0]) if inputs else 1):
        lite = LiteRT(model_content=content, experimental_op_resolver_type=resolver)
        samples = [np.array(column[index]) for column in inputs]
        for detail, sample in zip(lite.get_input_details(), samples, strict=True):
            if tuple(detail["shape"]) != sample.shape:
                lite.resize_tensor_input(detail["index"], sample.shape)
        lite.allocate_tensors()
        for detail, sample in zip(lite.get_input_details(), samples):
            lite.set_tensor(detail["index"], sample)
        lite.invoke()
        rows.append([_output(lite, detail) for detail in lite.get_output_details()])
    return [list(output) for output in zip(*rows)]


def _output(lite, detail):
    """LiteRT refuses to hand out a tensor without elements."""
    if 0 in detail["shape"]:
        return np.empty(detail["shape"], detail["dtype"])
    return np.asarray(lite.get_tensor(detail["index"]))


def run(model, inputs, backend="numpy", passes="none", **options):
    """circleval's outputs, with inputs and outputs in the graph's order. By default in the reference's arithmetic."""
    options = {"target": getattr(model, "target", None) or "litert-reference", **options}
    interpreter = model if isinstance(model, Interpreter) else Interpreter(model, backend, passes, **options)
    results = interpreter.run({spec.name: rows for spec, rows in zip(interpreter.inputs, inputs, strict=True)})
    return [results[spec.name] for spec in interpreter.outputs]


def random_rows(module, count, rng):
    """Integers over their whole range (small ones for int32 and int64), and floats of unit spread."""

    def draw(kind):
        shape, dtype = (count, *kind.shape), kind.dtype.numpy
        if dtype.kind in "iu":
            low, high = kind.dtype.bounds if dtype.itemsize <= 2 else (0 if dtype.kind == "u" else -100, 100)
            return rng.integers(low, high, shape, endpoint=True).astype(dtype)
        return rng.random(shape) < 0.5 if dtype.kind == "b" else rng.standard_normal(shape).astype(dtype)

    return [draw(value.type) for value in module.graphs[0].inputs]


def assert_same_outputs(got, want, tolerance=FLOAT_TOLERANCE):
    """Floats within `tolerance`; all else exactly."""
    for position, (got_rows, want_rows) in enumerate(zip(got, want, strict=True)):
        for row, (a, b) in enumerate(zip(got_rows, want_rows, strict=True)):
            a, b, where = np.asarray(a), np.asarray(b), f"output {position}, row {row}"
            assert a.shape == b.shape, where
            if b.dtype.kind in "SO":
                assert a.tolist() == b.tolist(), where
            elif b.dtype.kind in "fc":
                allowed = tolerance * max(float(np.abs(b[np.isfinite(b)]).max(initial=0)), 1e-2)
                np.testing.assert_allclose(a, b, rtol=0, atol=allowed, err_msg=where, strict=True)
            else:
                np.testing.assert_array_equal(a, b, err_msg=where, strict=True)


def assert_matches_litert(module, inputs, tolerance=FLOAT_TOLERANCE, **options):
    assert_same_outputs(run(module, inputs, **options), litert_rows(module, inputs), tolerance)


def assert_batch_equals_rows(module, inputs, tolerance=FLOAT_TOLERANCE, **options):
    """Each row alone, in a fresh interpreter, gives what it gave in the batch."""
    alone = [run(module, [rows[at : at + 1] for rows in inputs], **options) for at in range(len(inputs[0]))]
    assert_same_outputs(run(module, inputs, **options), [[rows[0] for rows in out] for out in zip(*alone)], tolerance)
