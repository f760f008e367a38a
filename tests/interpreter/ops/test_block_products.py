"""Weights with a `block_shape`, and activations under a `quant_spec`."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interpreter import Interpreter, ModelError
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from interpreter.ir import DType, Quantization, Value
from interpreter.ir.clone import clone_value
from tests.support.ir_text import parse
from tests.support.mutation import mutated, survives
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run
from tests.support.rewrites import litert_rows_after_saving, saved

CENTERED, PLAIN = "cint2_fp32_int4_e8m0_drq", "int2_fp32_int4_e8m0_drq"
SPEC = "x: float32[3, 64]; y = FULLY_CONNECTED(x, int2[5, 64](K), float32[5], **O); return y"


def in_blocks(rng, dtype, shape, blocks, zero_point):
    """A `zero_point` of None differs from block to block."""
    dtype, grid = DType(dtype), [-(-size // block) for size, block in zip(shape, blocks)]
    zero_point = rng.integers(0, 2, grid) if zero_point is None else zero_point
    quantization = Quantization.in_blocks(rng.uniform(0.1, 0.3, grid) / dtype.bounds[1], zero_point, blocks)
    return Value.constant("w", rng.integers(*dtype.bounds, shape, endpoint=True), dtype, quantization)


def check(module, rows):
    expected = litert_rows(module, rows)
    for options in ({}, {"backend": "native", "passes": "all"}):
        assert_same_outputs(run(saved(module, ".tflite"), rows, **options), expected)
    assert_same_outputs(litert_rows_after_saving(module, rows), expected)


WEIGHTS = pytest.mark.parametrize(
    ("dtype", "blocks", "zero_point"),
    [("int2", (1, 10), -0.5), ("int4", (1, 4), None), ("uint4", (2, 5), 8), ("uint8", (5, 1), 0), ("int16", (3, 3), 0)],
)


@WEIGHTS
@pytest.mark.parametrize(
    "text",
    [
        "x: float32[2, 10]; y = FULLY_CONNECTED(x, w, float32[5], fused_activation_function='RELU')",
        "x: float32[2, 2, 10]; y = FULLY_CONNECTED(x, w, None, asymmetric_quantize_inputs=True, keep_num_dims=True)",
        "x: float16[2, 10]; y = FULLY_CONNECTED(x, w, None)",
        "x: int8[40, 10](0.03, 5); y: int8(0.02, -9) = FULLY_CONNECTED(x, w, int32[5](0.001))",
        "x: int8[40, 10](0.03, 5); y: int8(0.02, -9) = BATCH_MATMUL(x, w, adj_y=True)",
        "x: int8[2, 40, 5](0.03, 5); y: int8(0.02, -9) = BATCH_MATMUL(x, w)",
        "x: float32[5, 10]; v: float32 = DEQUANTIZE(w); y = ADD(x, v)",
    ],
)
def test_weights_in_blocks(text, dtype, blocks, zero_point, rng):
    module = parse(f"{text}; return y", w=in_blocks(rng, dtype, (5, 10), blocks, zero_point))
    check(module, random_rows(module, 3, rng))


@WEIGHTS
def test_a_table_in_blocks(dtype, blocks, zero_point, rng):
    table = in_blocks(rng, dtype, (5, 10), blocks, zero_point)
    rows = [np.int32([[4, 0, 2], [1, 3, 3]])]
    check(module := parse("x: int32[3]; y: float32 = EMBEDDING_LOOKUP(x, w); return y", w=table), rows)
    real = run(module, [np.int32([[0, 1, 2], [3, 4, 4]])])[0].reshape(6, 10)[:5]
    columns = parse("x: int32[3]; y: float32 = GATHER(w, x, axis=1); return y", w=clone_value(table))
    np.testing.assert_array_equal(run(columns, rows)[0][0], real[:, [4, 0, 2]])


def with_spec(spec, **options):
    module = parse(SPEC, K=[0.1, 0.2, 0.3, 0.4, 0.5], O=options)
    (node,) = module.graphs[0]
    node.options["quant_spec"] = spec if isinstance(spec, bytes) else bytes(flexbuffers.Dumps(spec))
    return module


@pytest.mark.parametrize(
    "spec", [{"spec": name, "act_dilation": dilation} for name in (CENTERED, PLAIN) for dilation in (0.0, 1.5)]
)
@pytest.mark.parametrize("activation", ["NONE", "RELU6", "TANH"])
def test_quant_spec(spec, activation, rng):
    module = with_spec(spec, fused_activation_function=activation)
    (rows,) = random_rows(module, 4, rng)
    rows[0, 0], rows[1] = 0, rng.integers(-14, 15, (3, 64)) / 2
    check(module, [rows])


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"spec": "a3w3", "act_dilation": 1.0}, "the quant_spec 'a3w3'"),
        ({"spec": CENTERED}, "'act_dilation' is missing"),
        ({"spec": CENTERED, "act_dilation": -1.0}, "act_dilation must be finite"),
        (b"\xff\xff\xff", "its quant_spec cannot be read"),
    ],
)
def test_a_quant_spec_that_litert_refuses_is_named(spec, named, rng):
    module = with_spec(spec)
    with pytest.raises(ModelError, match=named):
        Interpreter(module)
    with pytest.raises(RuntimeError):
        litert_rows(module, random_rows(module, 1, rng))


@pytest.mark.parametrize("form", ["quant_spec", "block_shape"])
def test_damage_runs_or_gives_a_model_error(form, rng):
    if form == "quant_spec":
        module = with_spec({"spec": CENTERED, "act_dilation": 1.5})
    else:
        text = "x: int8[2, 10](0.03); a = FULLY_CONNECTED(x, w, None); y: float32 = EMBEDDING_LOOKUP([1], w)"
        module = parse(f"{text}; return a, y", w=in_blocks(rng, "int4", (5, 10), (2, 4), -0.5))
    content = write_module(module, TFLITE)
    assert 0.1 < np.mean([survives(mutated(content, rng), "numpy") for _ in range(400)]) < 0.9


def test_weights_that_are_meant_alone_leave_the_activations_in_float(rng):
    weights = in_blocks(rng, "int4", (5, 10), (2, 4), -0.5)
    module = parse("x: float32[2, 10]; y = FULLY_CONNECTED(x, w, None); return y", w=weights)
    module, (rows,) = module.with_weight_mode("weight-only"), random_rows(module, 2, rng)
    real = (weights.data + 0.5) * weights.type.quantization.scale.repeat(2, 0).repeat(4, 1)[:5, :10]
    for results in run(module, [rows]), litert_rows_after_saving(module, [rows]):
        assert_same_outputs(results, [np.float32(rows @ real.T)])
