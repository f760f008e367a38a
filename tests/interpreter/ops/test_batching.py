"""For every registered operator, a batch equals its rows run alone, with per-row and with constant operands."""

import numpy as np
import pytest

from interpreter.ir import clone_module
from interpreter.ops.contract.registry import registered_operators
from tests.support.examples import EXAMPLES
from tests.support.oracle import assert_batch_equals_rows, assert_same_outputs, run


def with_constants(module, inputs, positions):
    """The model with its inputs at `positions` fixed to their first rows, and the inputs that remain."""
    copy = clone_module(module)
    graph = copy.graphs[0]
    for position in positions:
        value = graph.inputs[position]
        value.data = np.array(inputs[position][0], value.type.dtype.numpy)
        value.type = value.type.with_shape(value.data.shape)
    graph.inputs = [value for position, value in enumerate(graph.inputs) if position not in positions]
    return copy, [rows for position, rows in enumerate(inputs) if position not in positions]


def test_every_operator_has_an_example(rng):
    modules = [build(rng)[0] for build in EXAMPLES.values()]
    shown = {node.label for module in modules for graph in module.graphs for node in graph}
    ours = {entry.name for entry in registered_operators() if entry.configure.__module__.startswith("interpreter.ops")}
    assert ours - shown == set()


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_batch_equals_its_rows(name, rng):
    assert_batch_equals_rows(*EXAMPLES[name](rng))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_constant_operand_equals_one_that_every_row_repeats(name, rng):
    module, inputs = EXAMPLES[name](rng)
    everything = set(range(len(inputs)))
    mixes = {frozenset(mix) for one in everything for mix in ({one}, everything - {one})} | {frozenset(everything)}
    for constants in mixes - {frozenset()}:
        fixed, varying = with_constants(module, inputs, constants)
        count = len(inputs[0]) if varying else 1
        repeated = [[rows[0]] * count if at in constants else rows[:count] for at, rows in enumerate(inputs)]
        assert_same_outputs(run(fixed, varying), run(module, repeated))
