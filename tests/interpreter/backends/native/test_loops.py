"""Loop bodies: what all rows share stays out of the generated code, which would compute it for each."""

import numpy as np
import pytest

from interpreter import Interpreter
from tests.support.builder import Builder
from tests.support.control_flow import less, loop
from tests.support.oracle import run


def scan(first_step):
    """Adds up the tanh of a sequence's steps. `first_step` is a number, or None for an input."""
    b = Builder()
    sequence, start = b.input((6, 20)), b.input((), "int32") if first_step is None else b.constant(first_step)

    def body(b, at, total, sequence):
        following = b.op("ADD", at, 1)
        step = b.op("RESHAPE", b.op("SLICE", sequence, b.op("PACK", at, 0, values_count=2), [1, 20]), [20])
        return following, b.op("ADD", b.op("TANH", total), step), sequence

    state = [start, b.constant(np.zeros(20, np.float32)), sequence]
    return b.finish(loop(b, state, lambda b, at, *_: less(b, at, 6), body)[1])


@pytest.mark.parametrize(("first_step", "counter_on"), [(1, "numpy"), (None, "native")])
def test_a_counter_is_native_only_if_it_differs_between_rows(first_step, counter_on, rng):
    module = scan(first_step)
    inputs = [rng.standard_normal((4, 6, 20), np.float32), np.int32([0, 5, 2, 6])][: 1 + (first_step is None)]
    interpreter = Interpreter(module, "native", "none")
    np.testing.assert_allclose(run(interpreter, inputs), run(module, inputs), atol=1e-5)
    backends = {(timing.op, timing.node): timing.backend for timing in interpreter.timings()}
    assert (backends["ADD", 0], backends["TANH", 4]) == (counter_on, "native")
