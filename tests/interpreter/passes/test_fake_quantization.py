import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.ir import DType
from interpreter.ir.module import Signature
from interpreter.ir.verifier import verify
from interpreter.passes.fake_quantization import fake_quantized
from tests.support.builder import Builder
from tests.support.examples import EXAMPLES
from tests.support.oracle import assert_matches_litert, run


def operators(graph):
    return [node.op for node in graph]


def rounded(real, scale, zero_point, dtype):
    return np.clip(np.floor(real / scale + 0.5) + zero_point, *DType(dtype).bounds)


def dense_then_sine(rng, dtype, zero_point):
    """Weights with a scale and a zero point for each channel, as ONE writes them. Returns the exact result too."""
    b = Builder()
    codes, scales = rng.integers(0, 100, (4, 6)), np.float32([0.011, 0.023, 0.0052, 0.017])
    zero_points, bias = np.array([50, 40, 60, 45]), np.array([300, -200, 0, 77])
    x = b.input((1, 6), dtype, scale=0.013, zero_point=zero_point, name="x")
    weights = b.constant(codes, dtype, scale=scales, zero_point=zero_points)
    hidden = b.tensor((1, 4), dtype, scale=0.037, zero_point=zero_point, name="hidden")
    offsets = b.constant(bias, "int32", scale=scales * 0.013)
    b.op("FULLY_CONNECTED", x, weights, offsets, out=hidden, fused_activation_function="RELU")
    module = b.finish(b.op("SIN", hidden, out=b.tensor((1, 4), dtype, scale=0.009, zero_point=zero_point, name="y")))

    rows = (rng.integers(-100, 100, (20, 1, 6)) + zero_point).astype(dtype)
    sums = ((rows.astype(int) - zero_point) @ (codes.T - zero_points) + bias) * 0.013 * scales
    steps = rounded(np.maximum(sums, 0), 0.037, zero_point, dtype) - zero_point
    return module, rows, rounded(np.sin(steps * 0.037), 0.009, zero_point, dtype)


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 120), ("int8", -9), ("int16", 0)])
def test_operators_run_in_float_and_their_results_are_rounded(rng, dtype, zero_point):
    module, rows, expected = dense_then_sine(rng, dtype, zero_point)
    fake = fake_quantized(module)
    assert operators(fake.graphs[0]) == ["DEQUANTIZE", "FULLY_CONNECTED", "QUANTIZE", "DEQUANTIZE", "SIN", "QUANTIZE"]
    np.testing.assert_array_equal(run(fake, [rows])[0], expected)
    assert_matches_litert(fake, [rows])


def test_the_interface_the_names_and_the_origins_stay(rng):
    module, _, _ = dense_then_sine(rng, "uint8", 120)
    module.signatures.append(Signature("serve", module.graphs[0], {"pixels": 0}, {"scores": 0}))
    before = str(module)
    fake = fake_quantized(module)
    assert str(module) == before
    ours, theirs = (Interpreter(model, "numpy", "none", signature="serve") for model in (fake, module))
    assert (ours.inputs, ours.outputs) == (theirs.inputs, theirs.outputs)
    quantizers = [(node.name, node.origins) for node in fake.graphs[0] if node.op == "QUANTIZE"]
    assert quantizers == [("hidden", (0,)), ("y", (1,))]


def test_nothing_is_rounded_after_an_operator_that_only_moves_numbers():
    b = Builder()
    fine, other = b.input((1,), "uint8", scale=0.01), b.input((1,), "uint8", scale=1)
    joined = b.op("CONCATENATION", fine, other, out=b.tensor((2,), "uint8", scale=1, name="joined"))
    result = b.op("RELU", joined, out=b.tensor((2,), "uint8", scale=0.02))
    rows = [np.uint8([[40]]), np.uint8([[3]])]
    inner = fake_quantized(b.finish(result))
    assert run(inner, rows)[0].tolist() == [[20, 150]]
    assert [node.name for node in inner.graphs[0] if node.op == "CONCATENATION"] == ["joined"]
    assert [out.tolist() for out in run(fake_quantized(b.finish(result, joined)), rows)] == [[[20, 150]], [[0, 3]]]


def test_an_existing_quantize_reads_real_numbers():
    b = Builder()
    wide = b.op("QUANTIZE", b.input((2,), "uint8", scale=0.5), out=b.tensor((2,), "int16", scale=0.125))
    fake = fake_quantized(b.finish(b.op("DEQUANTIZE", wide, out=b.tensor((2,)))))
    assert operators(fake.graphs[0]) == ["DEQUANTIZE", "QUANTIZE", "DEQUANTIZE"]
    assert run(fake, [np.uint8([[3, 255]])])[0].tolist() == [[1.5, 127.5]]


def test_called_graphs_are_converted_behind_their_quantized_ports():
    def branch(op):
        b = Builder(op)
        x = b.input((2,), "int8", scale=0.1)
        return b.subgraph(b.op(op, x, x))

    b = Builder()
    condition, x = b.input((1,), "bool"), b.input((2,), "int8", scale=0.1)
    out = b.tensor((2,), "int8", scale=0.1)
    fake = fake_quantized(
        b.finish(b.op("IF", condition, x, out=out, then_subgraph=branch("ADD"), else_subgraph=branch("MUL")))
    )
    assert [operators(graph) for graph in fake.graphs] == [
        ["IF"],
        *(["DEQUANTIZE", op, "QUANTIZE"] for op in ("ADD", "MUL")),
    ]
    assert run(fake, [np.array([[True], [False]]), np.int8([[10, -30]] * 2)])[0].tolist() == [[20, -60], [10, 90]]


def test_a_bias_without_a_scale_keeps_its_node_on_integers():
    b = Builder()
    x, weights = b.input((1, 2), "int8", scale=0.1), b.constant([[1, 2], [3, 4]], "int8", scale=0.1)
    fake = fake_quantized(b.finish(b.op("FULLY_CONNECTED", x, weights, [100, -100])))
    assert operators(fake.graphs[0]) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_operator_still_runs(rng, name):
    module, inputs = EXAMPLES[name](rng)
    fake = fake_quantized(module)
    verify(fake)
    assert str(fake) == str(module) or any(v.type.is_quantized for graph in module.graphs for v in graph.values())
    for got, want in zip(run(fake, inputs), run(module, inputs), strict=True):
        assert [(row.dtype, row.shape) for row in got] == [(row.dtype, row.shape) for row in want]
