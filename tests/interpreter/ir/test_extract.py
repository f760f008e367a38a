import numpy as np
import pytest

from interpreter import ModelError
from interpreter.ir import Signature, extract, verify
from tests.support.builder import Builder
from tests.support.oracle import run


def chain():
    b = Builder()
    x, y = b.input((2,), name="x"), b.input((2,), name="y")
    first = b.op("ADD", x, [1.0, 2.0], out=b.tensor((2,), name="first"))
    second = b.op("SUB", first, [10.0, 20.0], out=b.tensor((2,), name="second"))
    return b.finish(b.op("ADD", second, y, out=b.tensor((2,), name="third")))


def test_the_part_between_two_tensors_runs_alone_and_keeps_its_origins():
    module = chain()
    before = str(module)
    part = extract(module, inputs=["first"], outputs=["second"])
    verify(part)
    assert [node.origins for node in part.graphs[0]] == [(1,)]
    assert run(part, [np.float32([[1, 2]])])[0].tolist() == [[-9, -18]]
    assert str(module) == before


def test_signature_names_and_values_name_tensors_too():
    module = chain()
    graph = module.graphs[0]
    module.signatures = [Signature("serve", graph, {"a": 0, "b": 1}, {"result": 0})]
    part = extract(module, ["b", graph.inputs[0]], ["result"]).graphs[0]
    assert ([value.name for value in part.inputs], len(part)) == (["y", "x"], 3)


def test_one_result_of_a_needed_node_can_be_fed():
    b = Builder()
    halves = b.op("SPLIT", 0, b.input((2,), name="x"), out=[b.tensor((1,), name=n) for n in "lr"], num_splits=2)
    graph = extract(b.finish(b.op("ADD", *halves, out=b.tensor((1,), name="y"))), ["x", "r"], ["y"]).graphs[0]
    split, add = graph
    assert add.inputs == (split.outputs[0], graph.inputs[1])


def test_a_read_of_state_brings_the_earlier_writes():
    b = Builder()
    handle = b.op("VAR_HANDLE", out=b.tensor((), "resource"), shared_name="v")
    b.op("ASSIGN_VARIABLE", handle, b.input((2,), name="x"), out=[])
    read = b.op("READ_VARIABLE", handle, out=b.tensor((2,), name="read"))
    b.op("ASSIGN_VARIABLE", handle, b.input((2,), name="later"), out=[])
    part = extract(b.finish(read), ["x"], ["read"])
    assert run(part, [np.float32([[3, 4]])])[0].tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["first"], ["third"], "also depend on 'y'"),
        (["x"], ["fourth"], "no tensor 'fourth'"),
        (["x", "x"], ["first"], "listed twice"),
    ],
)
def test_refusals(inputs, outputs, message):
    with pytest.raises(ModelError, match=message):
        extract(chain(), inputs, outputs)


def test_a_shared_name_is_refused():
    module = chain()
    module.graphs[0].inputs[1].name = "x"
    with pytest.raises(ModelError, match="2 tensors are named 'x'"):
        extract(module, ["x"], ["first"])
