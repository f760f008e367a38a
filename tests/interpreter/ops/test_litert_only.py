"""StableHLO, random numbers and LiteRT's custom operators, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType

from interpreter import Interpreter, UnsupportedError, infer_shapes
from interpreter.formats.dialect import OPERATOR_CODES, TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import Node
from interpreter.ops.contract.registry import find_operator
from interpreter.trace.tracer import CONTROL_FLOW
from tests.support.builder import Builder
from tests.support.control_flow import less, loop
from tests.support.examples import EXAMPLES
from tests.support.examples.litert_only import body, transposed_with_bias
from tests.support.examples.movement import single
from tests.support.ir_text import parse
from tests.support.oracle import assert_matches_litert, assert_same_outputs, litert_rows, run

PREFIXES = ("stablehlo_", "random_", "multinomial", "skip_gram", "spectrogram", "mfcc", "numeric_verify")


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name.startswith(PREFIXES)])
def test_an_example_equals_litert(name, rng):
    module, rows = EXAMPLES[name](rng)
    assert_matches_litert(infer_shapes(module), rows)
    assert Interpreter(module).departures == []


def test_the_hadamard_rotation_equals_litert_s_default_kernel(rng):
    module, rows = EXAMPLES["hadamard"](rng)
    expected = litert_rows(module, rows, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    assert_same_outputs(run(module, rows), expected, tolerance=0)


@pytest.mark.parametrize(
    "make",
    [
        EXAMPLES["mediapipe_transposed_convolution"],
        EXAMPLES["mediapipe_pool_and_unpool"],
        lambda rng: transposed_with_bias(rng, kernel=(3, 4), strides=(2, 3), size=(8, 9)),
        lambda rng: transposed_with_bias(rng, kernel=(3, 3), size=(7, 5)),
        lambda rng: transposed_with_bias(rng, padding=2, kernel=(3, 4), strides=(2, 1), size=(9, 6)),
    ],
)
def test_mediapipes_operators_equal_xnnpacks(make, rng):
    module, rows = make(rng)
    assert_same_outputs(run(module, rows, target="litert"), litert_rows(module, rows, OpResolverType.AUTO))
    assert Interpreter(module, target="litert").departures == []


@pytest.mark.parametrize("seed", range(12))
def test_padding_and_windows_of_any_geometry(seed):
    rng = np.random.default_rng(seed)

    def sizes(low, high, count=2):
        return tuple(rng.integers(low, high, count, endpoint=True).tolist())

    rows = [rng.integers(-9, 9, (2, 7, 8), np.int32), [3, -1]]
    ends = {"edge_padding_low": sizes(-3, 3), "edge_padding_high": sizes(-3, 3), "interior_padding": sizes(0, 2)}
    assert_matches_litert(*single("STABLEHLO_PAD", rows, ["int32"], **ends))
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    options = {name: sizes(1, 2) for name in names} | {
        "padding": sizes(-1, 2, 4),
        "body_subgraph": body("ADD", "int32"),
    }
    assert_matches_litert(*single("STABLEHLO_REDUCE_WINDOW", rows, ["int32"], **options))


def test_draws_without_seeds_repeat_from_run_to_run_and_are_reported():
    module = parse("x: float32[9]; a: float32 = RANDOM_UNIFORM([9]); b: float32 = RANDOM_UNIFORM([9]); return a, b")
    interpreter, rows = Interpreter(module), [np.zeros((1, 9), np.float32)]
    first, second = run(interpreter, rows)
    assert (first != second).all()
    assert_same_outputs(run(module, rows), [first, second], tolerance=0)
    assert "other numbers" in interpreter.departures[0]


def test_draws_in_a_loop_are_refused_by_name():
    def draw(b, x):
        return b.op("ADD", x, b.op("RANDOM_UNIFORM", [1], out=b.tensor((1,)), seed=1))

    b = Builder()
    with pytest.raises(UnsupportedError, match="random numbers inside IF or WHILE"):
        Interpreter(b.finish(*loop(b, [b.input((1,))], lambda b, x: less(b, x, 3.0), draw)))


def test_litert_s_reference_has_no_operator_that_is_missing_here():
    unknown = [op for op, code in OPERATOR_CODES.items() if code >= 0 and not find_operator(Node(op, [], []))]
    missing = set(unknown) - {*CONTROL_FLOW, "CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}
    assert missing
    for op in missing:
        b = Builder()
        content = write_module(b.finish(b.op(op, b.input((1,)))), TFLITE)
        with pytest.raises(ValueError, match="Didn't find op for builtin opcode"):
            LiteRT(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
