import pytest

from interpreter import ModelError, infer_shapes, summarize
from tests.support.ir_text import parse
from tests.support.rewrites import UNIT_STRIDES


def result_types(module):
    return [str(value.type) for node in module.graphs[0] for value in node.outputs]


CONV = "c = CONV_2D(x, float32[4, 3, 3, 2], float32[4], padding='VALID', **S); m = MEAN(c, [1, 2]); return m"


def test_free_dimensions_are_followed():
    assert result_types(parse(f"x: float32[1, -1, 8, 2]; {CONV}", S=UNIT_STRIDES)) == [
        "float32[1,?,6,4]",
        "float32[1,4]",
    ]


def test_an_edited_input_is_followed_in_a_copy():
    module = parse(f"x: float32[-1, 8, 8, 2]; {CONV}", S=UNIT_STRIDES)
    (x,) = module.graphs[0].inputs
    x.type = x.type.with_shape((3, 5, 5, 2))
    assert result_types(infer_shapes(module)) == ["float32[3,3,3,4]", "float32[3,4]"]
    assert result_types(module) == ["float32[?,6,6,4]", "float32[?,4]"]


def test_dimensions_that_the_data_decides_are_free():
    module = parse("x: bool[3, 4]; at: int64 = WHERE(x); y = TRANSPOSE(at, [1, 0]); return y")
    assert result_types(module) == ["int64[?,2]", "int64[2,?]"]


@pytest.mark.parametrize("op", ["BCQ_GATHER", "BCQ_FULLY_CONNECTED", "RUN_MODEL"])
def test_an_operator_without_a_kernel_gives_what_it_states(op):
    module = parse(f"x: float32[2]; a: float32[3, 5] = {op}(x); y = SUM(a, [0]); return y")
    assert result_types(module) == ["float32[3,5]", "float32[5]"]


@pytest.mark.parametrize(
    ("node", "message"),
    [("y = ADD(x, float32[3])", "ADD 'y': shapes .* do not broadcast"), ("y = LESS(x, x)", "gives bool here")],
)
def test_a_node_that_does_not_fit_is_named(node, message):
    with pytest.raises(ModelError, match=message):
        parse(f"x: float32[2]; {node}; return y")


def test_a_summary_counts_on_behind_what_cannot_run():
    text = """
        x: float32[1, 4]; a = FULLY_CONNECTED(x, float32[3, 4], float32[3]); b: float32[6] = CUSTOM(a, code='Mine')
        c = RESHAPE(b, [2, 3]); y = FULLY_CONNECTED(c, int8[5, 3](0.1)); return y
    """
    summary = summarize(parse(text))
    assert (summary.parameters, summary.operators) == (30, {"FULLY_CONNECTED": 2, "Mine": 1, "RESHAPE": 1})
    (entry,) = summary.entries
    assert (entry.macs, entry.macs_complete, entry.unsupported) == (12 + 30, False, ["custom Mine"])
