"""Several nodes on one 8-bit tensor as a single look-up."""

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native.kernels.tables import ByteLookup
from interpreter.backends.native.narrowing import Narrow, Widen
from interpreter.ir import DType
from interpreter.ops.numerics.tables import all_codes
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy, formulas_of, routines_of
from tests.support.oracle import assert_matches_litert
from tests.support.vector_widths import each_width

CODES = [all_codes(DType.INT8).reshape(4, 64)]


def codes(b, scale, zero_point=0):
    return b.tensor((), "int8", scale=scale, zero_point=zero_point)


def swish(b, x):
    gate = b.op("LOGISTIC", x, out=b.tensor((), "int8", scale=1 / 256, zero_point=-128, name="gate"))
    return b.op("MUL", x, gate, out=codes(b, 0.02, -110))


def hard_gate(b, x):
    three, sixth = b.constant(127, "int8", scale=3 / 255, zero_point=-128), b.constant([85], "int8", scale=1 / 510)
    raised = b.op("ADD", x, three, out=codes(b, 6 / 255, -128), fused_activation_function="RELU6")
    return b.op("MUL", b.op("MUL", raised, sixth, out=codes(b, 1 / 255, -128)), x, out=codes(b, 0.03, -100))


def through_floats(b, x):
    real = b.op("ELU", b.op("DEQUANTIZE", x, out=b.tensor(())))
    return b.op("QUANTIZE", b.op("MUL", real, 0.37), out=codes(b, 0.01, -90))


def model(body):
    b = Builder()
    return b.finish(body(b, b.input((64,), "int8", scale=0.05, zero_point=7)))


@each_width
@pytest.mark.parametrize("body", [swish, hard_gate, through_floats])
def test_every_code_takes_one_look_up(body, target):
    assert_native_matches_numpy(model(body), CODES, target)
    formulas = [link for routine in routines_of(model(body), CODES, target) for link in formulas_of(routine)]
    assert formulas == [Widen, ByteLookup, Narrow]


@pytest.mark.parametrize("body", [swish, hard_gate])
def test_the_look_up_gives_what_litert_gives_node_by_node(body):
    assert_matches_litert(model(body), CODES, backend="native")


def test_a_result_in_between_can_be_captured():
    native, plain = (Interpreter(model(swish), backend, capture=["gate"]) for backend in ("native", "numpy"))
    feed = {native.inputs[0].name: CODES[0]}
    np.testing.assert_equal(native.run(feed), plain.run(feed))


@pytest.mark.parametrize("other", ["input", "vector", "broadcast"])
def test_what_is_no_function_of_one_code_is_computed(other, rng):
    b = Builder()
    x = b.input((64,), "int8", scale=0.05)
    y = {
        "input": lambda: b.input((64,), "int8", scale=0.1),
        "vector": lambda: b.constant(np.arange(64), "int8", scale=0.1),
        "broadcast": lambda: b.constant([[9]], "int8", scale=0.1),
    }[other]()
    module = b.finish(b.op("MUL", swish(b, x), y, out=codes(b, 0.1)))
    assert_native_matches_numpy(module, [*CODES, rng.permutation(CODES[0])][: len(b.graph.inputs)], PORTABLE)
