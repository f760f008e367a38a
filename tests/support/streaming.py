"""LiteRT invoked step after step as the judge of streams, and small models with state."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import Module
from tests.support.control_flow import graph_of
from tests.support.gpu import needs_gpu
from tests.support.sample_inputs import sample_rows

BACKENDS = ["numpy", "native", pytest.param("cuda", marks=needs_gpu)]


def litert_streams(model, inputs, carry=None, resolver=OpResolverType.AUTO):
    """For each output, a list of what a fresh LiteRT gives at each step of each row.

    `inputs` are in the graph's order. `carry` has an output's position by that of an input, whose entry in `inputs`
    is then each row's first value.
    """
    content, carry = write_module(model, TFLITE) if isinstance(model, Module) else Path(model).read_bytes(), carry or {}
    rows = []
    for row in zip(*inputs):
        lite = LiteRT(model_content=content, experimental_op_resolver_type=resolver)
        lite.allocate_tensors()
        steps = []
        for step in range(min(len(x) for at, x in enumerate(row) if at not in carry)):
            given = [x[step] if at not in carry else steps[-1][carry[at]] if step else x for at, x in enumerate(row)]
            for detail, x in zip(lite.get_input_details(), given, strict=True):
                lite.set_tensor(detail["index"], np.array(x))
            lite.invoke()
            steps.append([lite.get_tensor(detail["index"]) for detail in lite.get_output_details()])
        rows.append(
            [
                np.array([of_step[at] for of_step in steps]) if steps else np.empty((0, *x["shape"]), x["dtype"])
                for at, x in enumerate(lite.get_output_details())
            ]
        )
    return [list(output) for output in zip(*rows)]


def sample_sequences(specs, lengths, rng):
    return [list(rows) for rows in zip(*(sample_rows(specs, length, rng) for length in lengths))]


def stream(interpreter, inputs, carry=None):
    """With inputs and outputs in the graph's order."""
    results = interpreter.stream({spec.name: rows for spec, rows in zip(interpreter.inputs, inputs)}, carry)
    return [results[spec.name] for spec in interpreter.outputs]


def handle(b, name="kept"):
    return b.op("VAR_HANDLE", out=b.tensor((), "resource"), container="", shared_name=name)


def read(b, shape=(), dtype="float32", name="kept", **quantization):
    return b.op("READ_VARIABLE", handle(b, name), out=b.tensor(shape, dtype, **quantization))


def assign(b, value, name="kept"):
    return b.op("ASSIGN_VARIABLE", handle(b, name), value, out=[])


def initialize(b, value, name="kept", **quantization):
    b.op("CALL_ONCE", out=[], init_subgraph=graph_of([], lambda b: assign(b, b.constant(value, **quantization), name)))
