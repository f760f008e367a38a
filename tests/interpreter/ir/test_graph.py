import numpy as np
import pytest

from interpreter import ModelError
from interpreter.ir import DType, Node, Quantization, Signature, TensorType, Use, Value, verify
from tests.support.ir_text import outline, parse


@pytest.fixture
def module():
    return parse("x: float32[2]; a = NEG(x); b = EXP(a); y = ADD(a, b); return y")


def fresh(name="new"):
    return Value(name, TensorType(DType.FLOAT32, (2,)))


def test_inserting_behind_a_value_and_taking_over_its_readers(module):
    graph = module.graphs[0]
    neg, exp, add = graph
    (a,) = neg.outputs
    relu = graph.insert(Node("RELU", [a], [fresh()]), before=exp)
    graph.replace_uses(a, relu.outputs[0])
    verify(module)
    assert outline(graph) == "a = NEG(x)\nnew = RELU(a)\nb = EXP(new)\ny = ADD(new, b)\nreturn y"
    assert a.uses == (Use(relu, 0),)
    assert relu.outputs[0].uses == (Use(exp, 0), Use(add, 0))


def test_an_output_is_replaced_only_when_asked(module):
    graph = module.graphs[0]
    _, exp, add = graph
    graph.replace_uses(add.outputs[0], exp.outputs[0])
    with pytest.raises(ValueError, match="still needed by the graph's outputs"):
        graph.erase(add)
    graph.replace_uses(add.outputs[0], exp.outputs[0], outputs=True)
    graph.erase(add)
    assert outline(graph) == "a = NEG(x)\nb = EXP(a)\nreturn b"
    assert (exp.outputs[0].use_count, add.graph, len(graph)) == (0, None, 2)


def test_replacing_a_node_keeps_its_results(module):
    graph = module.graphs[0]
    _, exp, _ = graph
    new = graph.replace_node(exp, Node("ABS", graph.inputs, exp.outputs))
    verify(module)
    assert outline(graph) == "a = NEG(x)\nb = ABS(x)\ny = ADD(a, b)\nreturn y"
    assert new.outputs[0].producer is new


def test_a_graph_may_be_edited_while_it_is_walked():
    graph = parse("x: float32[2]; a = NEG(x); b = ABS(x); c = EXP(x); d = SIN(x); return d").graphs[0]
    second, seen = list(graph)[1], []
    for node in graph:
        seen.append(node.op)
        if node.op == "NEG":
            graph.erase(node)
            graph.erase(second)
    assert seen == ["NEG", "EXP", "SIN"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda graph, neg, exp: graph.erase(neg), "still needed by operator 1 EXP"),
        (lambda graph, neg, exp: exp.set_input(0, fresh()), "'new' is not an input"),
        (lambda graph, neg, exp: exp.set_input(0, exp.outputs[0]), "its own result"),
        (lambda graph, neg, exp: graph.insert(Node("ABS", [fresh()], [fresh("z")])), "'new' is not an input"),
        (lambda graph, neg, exp: graph.insert(Node("ABS", neg.inputs, neg.outputs)), "already defined"),
        (lambda graph, neg, exp: graph.insert(neg), "already stands"),
        (lambda graph, neg, exp: graph.replace_uses(neg.outputs[0], fresh()), "'new' is not an input"),
        (lambda graph, neg, exp: graph.replace_node(neg, Node("ABS", neg.inputs, [fresh()])), "have the results"),
        (lambda graph, neg, exp: Node("ADD", [], [], {"axis": 1}), "ADD has no option 'axis'"),
    ],
)
def test_a_refused_edit_changes_nothing(module, edit, message):
    graph, before = module.graphs[0], str(module)
    with pytest.raises(ValueError, match=message):
        edit(graph, *list(graph)[:2])
    verify(module)
    assert str(module) == before


def retype(**fields):
    return lambda module, neg, exp: setattr(neg.outputs[0], "type", TensorType(**fields))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda module, neg, exp: neg.set_input(0, exp.outputs[0]), "reads 'b' before anything defines it"),
        (lambda module, neg, exp: module.graphs[0].outputs.append(fresh()), "list of outputs reads 'new'"),
        (lambda module, neg, exp: setattr(neg.outputs[0], "data", np.zeros(2, np.float32)), "second definition"),
        (lambda module, neg, exp: module.signatures.append(Signature("s", neg.graph, {"x": 1}, {})), "signature 's'"),
        (lambda module, neg, exp: neg.graph.insert(Node("CALL", [], [], {"subgraph": neg.graph})), "calls itself"),
        (lambda module, neg, exp: neg.graph.insert(Node("CALL", [], [])), "has no subgraph"),
        (retype(dtype=DType.FLOAT32, shape=(-2,)), "impossible shape"),
        (retype(dtype=DType.INT8, shape=(2,), quantization=Quantization([1, 2, 3])), "does not fit its quantization"),
        (retype(dtype=DType.INT8, shape=(2,), quantization=Quantization(-1)), "finite and positive"),
    ],
)
def test_the_verifier_names_the_fault(module, damage, message):
    damage(module, *list(module.graphs[0])[:2])
    with pytest.raises(ModelError, match=message):
        verify(module)


def test_the_printer():
    module = parse(
        "x: int8[-1, 9](0.5, 3); y = FULLY_CONNECTED(x, int8[2, 9](0.25), None, keep_num_dims=True); return y"
    )
    graph = module.graphs[0]
    graph.inputs[0].name, graph.outputs[0].name = "t 1", "t 1"
    module.signatures = [Signature("serve", graph, {"in": 0}, {"out": 0})]
    assert str(module).splitlines() == [
        "signature serve @0 (in) -> (out)",
        'graph @0(%"t 1": int8[?,9]{scale=0.5 zero=3}) {',
        "  %t1: int8[2,9]{scale=0.25 zero=0} = constant",
        '  %"t 1"#1: int8[?,2]{scale=0.5 zero=3} = FULLY_CONNECTED(%"t 1", %t1, _, keep_num_dims=True)',
        '  return %"t 1"#1',
        "}",
    ]
