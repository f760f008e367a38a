"""Chains of elementwise nodes in one loop."""

import numpy as np

from interpreter import Interpreter
from tests.support.builder import Builder
from tests.support.native import PORTABLE, assert_native_matches_numpy, formulas_of, routines_of
from tests.support.oracle import random_rows, run
from tests.support.vector_widths import each_width


def chains(module, inputs):
    return sum(len(formulas_of(routine)) > 1 for routine in routines_of(module, inputs, PORTABLE))


def gated(*, all_outputs=False):
    b = Builder()
    x = b.input((3, 20))
    steps = [b.op("MUL", x, b.constant(np.linspace(-1, 1, 20), "float32"))]
    steps += [b.op("QUANTIZE", b.op("ADD", steps[-1], steps[-1]), out=b.tensor((), "int8", scale=0.03, zero_point=4))]
    steps += [b.op("TANH", steps[-1], out=b.tensor((), "int8", scale=1 / 128))]
    steps += [b.op("DEQUANTIZE", b.op("RESHAPE", steps[-1], [3, 1, 20]), out=b.tensor(()))]
    steps += [b.op("SUB", b.op("RESHAPE", x, [3, 1, 20]), steps[-1])]
    return b.finish(*(steps if all_outputs else steps[-1:]))


@each_width
def test_a_chain_across_types_and_shapes(target, rng):
    module = gated()
    assert_native_matches_numpy(module, random_rows(module, 5, rng), target, tolerance=0)


@each_width
def test_a_sum_of_codes_in_a_loop_that_a_series_has_widened(target, rng):
    b = Builder()
    x, y = (b.input((150,), "int8", scale=scale) for scale in (0.051, 0.0313))
    total = b.op("ADD", x, y, out=b.tensor((), "int8", scale=0.0717))
    module = b.finish(b.op("TANH", b.op("DEQUANTIZE", total, out=b.tensor(()))))
    inputs = random_rows(module, 5, rng)
    assert chains(module, inputs) == 1
    assert_native_matches_numpy(module, inputs, target)


def test_no_result_changes_and_each_node_is_timed(rng):
    joined, apart = gated(), gated(all_outputs=True)
    inputs, interpreter = random_rows(joined, 5, rng), Interpreter(joined, "native", "none")
    assert chains(joined, inputs) == 1
    np.testing.assert_array_equal(run(interpreter, inputs)[-1], run(apart, inputs, "native")[-1])
    assert {timing.node for timing in interpreter.timings()} == {None, *range(len(joined.graphs[0]))}


def test_what_is_read_in_another_order_or_twice_is_stored(rng):
    b = Builder()
    x = b.input((20, 20))
    turned = b.op("ADD", b.op("TRANSPOSE", b.op("TANH", x), [1, 0]), x)
    shared = b.op("NEG", x)
    repeated = b.op("MUL", b.op("ABS", b.op("SLICE", x, [0, 0], [1, 20])), x)
    module = b.finish(turned, b.op("ABS", shared), b.op("SQUARE", shared), repeated)
    inputs = random_rows(module, 2, rng)
    assert not chains(module, inputs)
    assert_native_matches_numpy(module, inputs, PORTABLE)
