import numpy as np
import pytest

from interpreter import RowError, optimize
from interpreter.ir import Signature
from tests.support.builder import Builder
from tests.support.ir_text import outline, parse
from tests.support.oracle import run
from tests.support.rewrites import leaves, rewrites

DEAD_GATHER = "x: int32[1]; dead: float32 = GATHER(float32[4], x); y = ADD(x, x); return y"


def test_dead_nodes_go_but_inputs_and_unused_results_keep_their_places():
    rewrites(
        "remove_dead_nodes",
        """
        x: float32[4]; unused: float32[4]
        a = EXP(unused); b = ADD(a, x)
        left, right = SPLIT(0, x, num_splits=2)
        return right
        """,
        "left, right = SPLIT(0, x, num_splits=2)\nreturn right",
    )


@pytest.mark.parametrize(
    "text",
    [
        DEAD_GATHER,
        "x: int32[2]; dead = DIV(x, x); return x",
        "x: float32[2]; dead = FLOOR_DIV(x, x); return x",
        "x: float32[-1]; y: float32[-1]; dead = ADD(x, y); return x",
        "x: float32[4]; at: int32[1]; dead = SLICE(x, at, [2]); return x",
        "x: float32[2]; dead = CUSTOM(x, code='Log'); return x",
    ],
)
def test_a_dead_node_that_may_fail_a_row_is_not_removed_exactly(text):
    leaves("remove_dead_nodes", text)


def test_the_same_rows_fail_after_exact_passes():
    with pytest.raises(RowError) as failure:
        run(parse(DEAD_GATHER), [np.int32([[1], [9]])], passes="exact")
    assert failure.value.rows == [1]


def test_dead_checks_go_when_asked():
    rewrites("remove_dead_checks", DEAD_GATHER, "y = ADD(x, x)\nreturn y", rows=[np.int32([[1], [3]])])


@pytest.mark.parametrize("rule", ["remove_dead_nodes", "remove_dead_checks", "share_subexpressions", "all"])
def test_effects_on_variables_count_as_uses(rule):
    b = Builder()
    x, handle = b.input((2,)), b.op("VAR_HANDLE", out=b.tensor((), "resource"), shared_name="v")
    reads = []
    for stored in x, b.op("NEG", x):
        b.op("ASSIGN_VARIABLE", handle, stored, out=[])
        reads.append(b.op("READ_VARIABLE", handle, out=b.tensor((2,))))
    module = b.finish(b.op("SUB", *reads))
    assert str(optimize(module, rule)) == str(module)


def test_subgraphs_that_no_entry_point_reaches_go():
    called, named, orphan = (parse(f"x: float32[2]; y = {op}(x); return y").graphs[0] for op in ("NEG", "ABS", "EXP"))
    module = parse(
        "c: bool[1]; x: float32[2]; y: float32 = IF(c, x, then_subgraph=g, else_subgraph=g); return y", g=called
    )
    module.graphs += [orphan, named]
    module.signatures = [Signature("other", named, {"x": 0}, {"y": 0})]
    result = optimize(module, "remove_unused_subgraphs")
    assert [outline(graph) for graph in result.graphs[1:]] == ["y = NEG(x)\nreturn y", "y = ABS(x)\nreturn y"]
    assert result.signatures[0].graph is result.graphs[2]
    assert str(optimize(result, "remove_unused_subgraphs")) == str(result)


def test_equal_constants_become_one():
    before = "x: float32[2]; a = ADD(x, [1.0, 2.0]); y = MUL(a, [1.0, 2.0]); return y"
    add, mul = rewrites("share_constants", before, "a = ADD(x, float32[2])\ny = MUL(a, float32[2])\nreturn y").graphs[0]
    assert add.inputs[1] is mul.inputs[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [("[0.0]", "[-0.0]"), ("[1.0]", "1.0"), ("[0.0] * 40", "[0.0] * 39 + [1.0]")],
)
def test_constants_that_differ_in_a_bit_or_in_shape_stay(first, second):
    leaves("share_constants", f"x: float32[40]; a = ADD(x, {first}); y = MUL(a, {second}); return y")


def test_equal_codes_of_other_scales_stay():
    module = parse("x: int8[2](0.1); a = ADD(x, int8[2](0.1)); y = MUL(a, int8[2](0.2)); return y")
    add, mul = module.graphs[0]
    mul.inputs[1].data = add.inputs[1].data
    assert str(optimize(module, "share_constants")) == str(module)


def test_equal_chains_become_one():
    result = rewrites(
        "share_subexpressions",
        "x: float32[2]; a = NEG(x); b = NEG(x); c = EXP(a); d = EXP(b); y = ADD(c, d); return y",
        "a = NEG(x)\nc = EXP(a)\ny = ADD(c, c)\nreturn y",
    )
    assert [node.origins for node in result.graphs[0]] == [(0, 1), (2, 3), (4,)]


@pytest.mark.parametrize(
    "text",
    [
        "x: float32[2]; a = NEG(x); b = NEG(x); return a, b",
        "x: float32[2]; a = LEAKY_RELU(x, alpha=0.1); b = LEAKY_RELU(x, alpha=0.2); y = ADD(a, b); return y",
        "x: float32[2]; a: int8(0.1) = QUANTIZE(x); b: int8(0.2) = QUANTIZE(x); y = ADD(a, b); return y",
        "a: float32[2] = RANDOM_UNIFORM(s); b: float32[2] = RANDOM_UNIFORM(s); y = ADD(a, b); return y",
    ],
)
def test_nodes_that_only_look_alike_stay(text):
    leaves("share_subexpressions", f"s = [2]; {text}")


def test_constant_nodes_are_computed():
    rewrites(
        "fold_constants",
        """
        x: float32[3, 2]
        real: float32 = DEQUANTIZE(int8[2, 3](0.1, 2))
        turned = TRANSPOSE(real, [1, 0])
        y = ADD(x, turned)
        return y
        """,
        "y = ADD(x, float32[3, 2])\nreturn y",
    )


@pytest.mark.parametrize(
    "constant",
    [
        "BROADCAST_TO([1.0], [1000, 1000])",
        "DEQUANTIZE(float16[300, 300])",
        "RANDOM_UNIFORM([1])",
    ],
)
def test_what_would_grow_or_vary_is_not_folded(constant):
    leaves("fold_constants", f"x: float32[1]; c: float32[1] = {constant}; y = ADD(x, c); return y")


def test_a_fixed_shape_is_folded():
    before = "x: float32[2, 3]; z: float32[6]; a = EXP(x); s: int32 = SHAPE(a); y = RESHAPE(z, s); return y"
    rewrites("fold_shapes", before, "y = RESHAPE(z, [2, 3])\nreturn y")


def test_a_free_dimension_is_not_folded():
    leaves("fold_shapes", "x: float32[-1, 3]; s: int32 = SHAPE(x); return s")


def test_a_stated_shape_is_not_trusted():
    module = parse("x: float32[2, 3]; a = EXP(x); s: int32 = SHAPE(a); return s")
    a = next(iter(module.graphs[0])).outputs[0]
    a.type = a.type.with_shape((1, 1))
    assert outline(optimize(module).graphs[0]) == "return [2, 3]"


def test_a_shape_that_the_data_decides_is_not_folded():
    leaves("fold_shapes", "x: bool[4]; found: int64[4, 1] = WHERE(x); s: int32 = SHAPE(found); return s")
