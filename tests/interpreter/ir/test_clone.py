import pytest

from interpreter.formats.dialect import OPERATOR_CODES
from interpreter.ir import DType, Graph, Node, Signature, clone_module, clone_node, verify
from interpreter.ir.options import DEFAULT_OPTIONS
from tests.support.builder import Builder
from tests.support.examples import EXAMPLES
from tests.support.ir_text import parse
from tests.support.rewrites import saved

OTHER_NAMES = {
    "NONE": "RELU6",
    "SAME": "VALID",
    "SUM": "SQRTN",
    "DEFAULT": "SHUFFLED16x1FLOAT32",
    "UNKNOWN": "DENSE",
    "FULL": "BASIC",
    "REFLECT": "SYMMETRIC",
    "UNSUPPORTED": "MAXIMUM",
    "GPT_NEOX": "GPT_J",
    "": "Mine",
}
TEXTS = ("location", "signature", "name", "container", "shared_name")


def other_than(default, name, position):
    if name.endswith("subgraph"):
        return parse(f"x: float32[{position + 1}]; return x").graphs[0]
    if name in ("data", "composite_attributes", "quant_spec"):
        return b"\x00\xff"
    if default is None:
        return f"text {position}" if name in TEXTS else (position, 7)
    if isinstance(default, bool | str | DType):
        return not default if isinstance(default, bool) else OTHER_NAMES.get(default, DType.INT64)
    return default + position + (1.5 if isinstance(default, float) else 1)


def with_every_option(op):
    options = {name: other_than(default, name, at) for at, (name, default) in enumerate(DEFAULT_OPTIONS[op].items())}
    b = Builder()
    inputs, result = [b.input((1, -1)), None, b.constant([1.0])], b.tensor((1, -1))
    b.graph.insert(Node(op, inputs, [result], options, origins=[0], version=3, intermediates=[b.tensor((2,))]))
    return b.finish(result)


def described(module):
    (node,) = module.graphs[0]
    options = {name: x.inputs[0].type if isinstance(x, Graph) else x for name, x in node.options.items()}
    return node.op, options, node.version, node.origins, [value.name for value in node.intermediates], str(module)


@pytest.mark.parametrize("op", [op for op in DEFAULT_OPTIONS if op in OPERATOR_CODES])
def test_every_option_is_printed_cloned_saved_and_loaded(op):
    module = with_every_option(op)
    assert all(f"{name}=" in str(module) for name in DEFAULT_OPTIONS[op])
    assert described(clone_module(module)) == described(saved(module, ".circle")) == described(module)


def test_attention_has_no_options_and_is_carried_all_the_same(rng):
    module, _ = EXAMPLES["attention"](rng)
    assert str(saved(clone_module(module), ".circle")) == str(module)


def test_a_clone_shares_nothing_that_can_be_edited():
    body = parse("v: float32[2]; w = ADD(v, [1.0, 2.0]); return w").graphs[0]
    module = parse(
        "c: bool[1]; x: float32[2]; y: float32 = IF(c, x, then_subgraph=g, else_subgraph=g); return y", g=body
    )
    module.signatures, module.metadata = [Signature("s", module.graphs[0], {"c": 0}, {"y": 0})], {"key": b"1"}
    copy = clone_module(module)
    verify(copy)
    for original, cloned in zip(module.graphs, copy.graphs, strict=True):
        assert not {*original, *original.values(), original} & {*cloned, *cloned.values(), cloned}
    assert next(iter(copy.graphs[0])).subgraphs == [copy.graphs[1]] * 2
    assert copy.signatures[0].graph is copy.graphs[0]
    copy.metadata.clear()
    assert module.metadata == {"key": b"1"}


def test_a_cloned_node_reads_the_same_inputs_once_it_is_inserted():
    graph = parse("x: float32[2]; y = LEAKY_RELU(x, alpha=0.5); return y").graphs[0]
    (node,) = graph
    copy = clone_node(node)
    copy.options["alpha"] = 0.25
    assert (graph.inputs[0].use_count, node.options["alpha"]) == (1, 0.5)
    graph.insert(copy)
    assert graph.inputs[0].use_count == 2
