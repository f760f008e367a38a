import cProfile
import pstats
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.passes import long_chain
from interpreter import Interpreter, ModelError, optimize
from interpreter.ir import verify
from interpreter.limits import DEFAULT_LIMITS
from interpreter.passes.catalog import RULES
from interpreter.passes.driver import rewrite
from interpreter.passes.rule import rule
from tests.support.builder import Builder
from tests.support.examples import EXAMPLES
from tests.support.ir_text import outline, parse
from tests.support.oracle import assert_same_outputs, random_rows, run
from tests.support.rewrites import UNIT_STRIDES, assert_same_bits

BLOCK = """
    x: float32[1, 2, 5, 5]; gamma = float32[3, 1, 1]
    nhwc = TRANSPOSE(x, [0, 2, 3, 1]); padded = PAD(nhwc, [[0, 0], [1, 1], [1, 1], [0, 0]])
    conv = CONV_2D(padded, float32[3, 3, 3, 2], float32[3], padding='VALID', **S)
    nchw = TRANSPOSE(conv, [0, 3, 1, 2]); squared = SQUARE(gamma)
    scaled = MUL(nchw, squared); shifted = ADD(scaled, float32[3, 1, 1]); relu = RELU(shifted)
    y = MEAN(relu, [2, 3])
    return y
"""
INNER = ["nhwc", "padded", "conv", "nchw", "gamma", "squared", "scaled", "shifted", "relu"]


def block():
    return parse(BLOCK, S=UNIT_STRIDES)


def test_all_passes_reach_a_fixed_point_and_leave_the_original_alone():
    module, fired = block(), {}
    before = str(module)
    result = optimize(module, "all", fired=fired)
    assert [node.op for node in result.graphs[0]] == ["TRANSPOSE", "CONV_2D", "MEAN"]
    assert list(result.graphs[0])[1].origins == (2, 1, 5, 6, 7)
    assert fired["fuse_scale"] == fired["fuse_shift"] == fired["fuse_padding"] == 1
    assert str(optimize(result, "all")) == str(result)
    assert str(module) == str(optimize(module, "none")) == before


@pytest.mark.parametrize("passes", ["exact", "all"])
@pytest.mark.parametrize("names", [*([name] for name in INNER), INNER])
def test_capturing_gives_the_tensors_and_changes_no_output(passes, names, rng):
    module = block()
    inputs = {"x": random_rows(module, 2, rng)[0]}
    plain = Interpreter(module, "numpy", passes).run(inputs)
    captured = Interpreter(module, "numpy", passes, capture=names).run(inputs)
    unoptimized = Interpreter(module, "numpy", "none", capture=names).run(inputs)
    assert_same_bits([captured["y"]], [plain["y"]])
    assert_same_outputs([captured[name] for name in names], [unoptimized[name] for name in names])


def test_a_kept_tensor_survives_though_dead_or_renamed_to_an_output():
    module = parse("x: float32[2]; a = NEG(x); dead = EXP(a); y = RESHAPE(a, [2]); return y")
    result = optimize(module, keep=["a", "dead"])
    assert outline(result.graphs[0]) == "y = NEG(x)\na = NEG(x)\ndead = EXP(a)\nreturn y"
    with pytest.raises(ModelError, match="no tensor 'b' to keep"):
        optimize(module, keep=["b"])


def test_passes_are_chosen_by_name():
    fired = {}
    optimize(block(), " fuse_padding, fold_constants", fired=fired)
    assert fired == {"fuse_padding": 1, "fold_constants": 1}
    assert str(optimize(block(), ["exact", "fuse_scale"])) == str(optimize(block(), "exact,fuse_scale"))
    assert str(optimize(block(), [])) == str(block())
    with pytest.raises(ValueError, match="no pass 'fuse_pad'; the nearest is 'fuse_padding'"):
        optimize(block(), "fuse_pad")


def loop_of(condition, body):
    def graph(text):
        return parse(f"i: int32[1]; v: float32[1, 2]; {text}").graphs[0]

    b = Builder()
    results = [b.tensor((1,), "int32"), b.tensor((1, 2), name="y")]
    b.op("WHILE", [0], b.input((1, 2)), out=results, cond_subgraph=graph(condition), body_subgraph=graph(body))
    return b.finish(results[1])


COUNTED = "go: bool = LESS(i, [3]); return go"
LAYER = "j = ADD(i, 1); a = FULLY_CONNECTED(v, float32[2, 2]); b = MUL(a, 0.5); w = RELU(b); return j, w"


def test_rules_run_inside_a_loop(rng):
    module = loop_of(COUNTED, LAYER)
    result = optimize(module, "all")
    assert [node.op for node in result.graphs[2]] == ["ADD", "FULLY_CONNECTED"]
    rows = random_rows(module, 3, rng)
    assert_same_outputs(run(result, rows), run(module, rows))


def test_floats_that_decide_a_trip_count_keep_their_rounding():
    module = loop_of("total = SUM(v, [1]); go: bool = GREATER(total, 0.1); return go", LAYER)
    assert [node.op for node in optimize(module, "all").graphs[2]] == ["ADD", "FULLY_CONNECTED", "MUL"]


def test_a_shape_that_grows_in_a_loop_is_not_folded():
    growing = "s: int32 = SHAPE(v); j = SLICE(s, [0], [1]); w = CONCATENATION(v, v); return j, w"
    module = loop_of(COUNTED, growing)
    assert run(module, [np.ones((1, 1, 2), np.float32)], passes="all")[0][0].shape == (8, 2)


def test_a_graph_that_is_called_with_two_shapes_folds_neither():
    callee = parse("v: float32[2]; s: int32 = SHAPE(v); return s").graphs[0]
    calls = "a: int32 = CALL(x, subgraph=g); b: int32 = CALL(z, subgraph=g)"
    module = parse(f"x: float32[2]; z: float32[5]; {calls}; return a, b", g=callee)
    rows = [np.ones((1, size), np.float32) for size in (2, 5)]
    assert [out.tolist() for out in run(module, rows, passes="all")] == [[[2]], [[5]]]


def test_rules_that_undo_each_other_are_stopped():
    @rule("NEG", "ABS", exact=True)
    def flip(node, edit):
        return bool(edit.replace(node, "ABS" if node.op == "NEG" else "NEG", node.inputs))

    with pytest.raises(ModelError, match=r"in a circle on this model \(flip\)"):
        rewrite(parse("x: float32[2]; y = NEG(x); return y"), [flip], DEFAULT_LIMITS)


def test_the_work_grows_in_proportion_to_the_graph():
    """Counted in calls of Python functions, which no busy machine changes."""

    def calls(nodes):
        module = long_chain(nodes)
        with cProfile.Profile() as profile:
            optimize(module, "all")
        return pstats.Stats(profile).total_calls

    assert calls(480) < 4.3 * calls(120)


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_pass_changes_what_an_operator_gives(name, rng):
    module, rows = EXAMPLES[name](rng)
    verify(result := optimize(module, "all"))
    assert_same_outputs(run(result, rows), run(module, rows, target=result.target))


def random_graph(rng):
    """Moves and elementwise operators on a few tensors, wired at random."""
    b = Builder()
    pool = [b.input((2, 1, 3, 2)), b.input((2, 2, 1, 3))]
    for _ in range(30):
        x = pool[-1] if rng.random() < 0.7 else pool[rng.integers(len(pool))]
        shape, order = (
            x.type.shape,
            rng.permutation(4) if rng.random() < 0.3 else rng.choice([[0, 2, 3, 1], [0, 3, 1, 2]]),
        )
        turned = [shape[axis] for axis in order]
        peer = rng.choice([value for value in pool if value.type.shape == shape])
        match rng.integers(9):
            case 0 | 1 | 2:
                pool.append(b.op("TRANSPOSE", x, order.tolist(), out=b.tensor(turned)))
            case 3:
                pool.append(b.op("RESHAPE", x, turned, out=b.tensor(turned)))
            case 4:
                pool.append(b.op(rng.choice(["ADD", "SUB", "MAXIMUM"]).item(), x, peer))
            case 5:
                pool.append(b.op("MUL", x, rng.standard_normal(shape[rng.integers(5) :]).astype(np.float32)))
            case 6:
                pool.append(b.op("SOFTMAX", x, beta=1.0))
            case _:
                pool.append(b.op(rng.choice(["RELU", "RELU6", "TANH", "NEG"]).item(), x))
    return b.finish(pool[-1], *rng.choice(pool, 3))


@pytest.mark.parametrize("seed", range(40))
def test_exact_passes_keep_every_bit_of_a_random_graph(seed):
    rng = np.random.default_rng(seed)
    module = random_graph(rng)
    rows = random_rows(module, 2, rng)
    verify(result := optimize(module))
    assert result.entry_point().output_names == module.entry_point().output_names
    assert_same_bits(run(result, rows), run(module, rows))


def test_the_docs_list_every_rule_with_its_exactness():
    page = (Path(__file__).parents[3] / "docs" / "passes.md").read_text()
    listed = dict(re.findall(r"^\| `(\w+)` \| (yes|no) \|", page, re.MULTILINE))
    assert listed == {name: "yes" if found.exact else "no" for name, found in RULES.items()}
