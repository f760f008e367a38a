import numpy as np
import pytest

from interpreter import load
from interpreter.formats.dialect import CIRCLE
from interpreter.formats.writer import write_module
from tests.support.one_node import coded, one_node, plain
from tests.support.oracle import assert_same_outputs, random_rows, run
from tests.support.rewrites import litert_rows_after_saving


def reloaded(op, inputs, output):
    return load(write_module(one_node(op, inputs, output), CIRCLE))


@pytest.mark.parametrize(
    ("op", "inputs", "dtype", "formula"),
    [
        ("SUM", [plain((2, 5), "bool"), [1]], "int64", lambda x: x.sum(2)),
        ("CUMSUM", [plain((2, 5), "bool"), np.int32(1)], "int64", lambda x: x.cumsum(2)),
        ("DIV", [plain((5,), "int64"), np.int64(8)], "float32", lambda x: x / 8),
        ("SIN", [plain((5,), "int32")], "float32", np.sin),
        ("CONCATENATION", [plain((2,), "int64"), plain((3,))], "float32", lambda *parts: np.concatenate(parts, 1)),
    ],
)
def test_operands_are_promoted_to_the_type_of_the_result(op, inputs, dtype, formula, rng):
    module = reloaded(op, inputs, plain((), dtype))
    rows = random_rows(module, 3, rng)
    expected = [formula(*rows).astype(dtype)]
    assert_same_outputs(run(module, rows), expected)
    assert_same_outputs(litert_rows_after_saving(module, rows), expected)


@pytest.mark.parametrize(
    ("operand", "result"),
    [(coded((5,), "uint8", 0.1), plain((5,))), (plain((5,)), plain((5,), "int32")), (plain((5,)), plain((5,)))],
    ids=["codes", "narrowing", "alike"],
)
def test_nothing_else_is_cast(operand, result):
    assert [node.op for node in reloaded("SIN", [operand], result).graphs[0]] == ["SIN"]


@pytest.mark.parametrize(("op", "expected"), [("ADD", [False, True, True, True]), ("MUL", [False, False, False, True])])
def test_arithmetic_on_masks_stays_logical(op, expected):
    module = reloaded(op, [plain((4,), "bool")] * 2, plain((4,), "bool"))
    assert run(module, [np.array([[0, 0, 1, 1]], bool), np.array([[0, 1, 0, 1]], bool)])[0].tolist() == [expected]
