"""The softmaxes, the normalizations and ROPE."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from ai_edge_litert.interpreter import Interpreter as LiteRT
from ai_edge_litert.interpreter import OpResolverType
from hypothesis import given
from hypothesis import strategies as st

from interpreter import Interpreter, ModelError, save
from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module
from tests.support.one_node import (
    assert_nearest_codes,
    check,
    coded,
    every_code,
    generators,
    one_node,
    plain,
    random_coded,
    real,
    result,
)
from tests.support.oracle import assert_matches_litert, assert_same_outputs, random_rows, run

vectors = st.sampled_from([1, 2, 3, 10, 37, 300]).map(lambda depth: (6000 // depth, depth))


@pytest.mark.parametrize("shape", [(7,), (2, 1), (2, 3, 4, 50)])
@pytest.mark.parametrize(
    ("op", "options"),
    [("SOFTMAX", {"beta": 1.0}), ("SOFTMAX", {"beta": 0.3}), ("LOG_SOFTMAX", {}), ("L2_NORMALIZATION", {})],
)
def test_floats(rng, op, options, shape):
    rows = (rng.standard_normal((4, *shape)).T * [0, 1e-8, 1, 300]).T.astype(np.float32)
    check(rng, op, [plain(shape)], plain(shape), [rows], **options)


def test_float16_softmax(rng):
    module = one_node("SOFTMAX", [plain((3, 9), "float16")], plain((3, 9), "float16"), beta=1.0)
    assert_matches_litert(module, random_rows(module, 2, rng), tolerance=2**-9)


@pytest.mark.parametrize(
    ("dtype", "out"),
    [
        ("int8", ("int8", 2**-8, -128)),
        ("uint8", ("uint8", 2**-8, 0)),
        ("int8", ("int16", 2**-16, -32768)),
        ("int8", ("int16", 1 / 65535, -32768)),
        ("uint8", ("int16", 2**-16, -32768)),
        ("int16", ("int16", 2**-15, 0)),
    ],
)
@given(generators, vectors, st.sampled_from([1.0, 0.37, 2.0]))
def test_quantized_softmax(dtype, out, rng, shape, beta):
    check(
        rng,
        "SOFTMAX",
        [random_coded(rng, shape, dtype, (0.5, 9000 if dtype != "int16" else 200))],
        coded(shape, *out),
        beta=beta,
    )


@pytest.mark.parametrize("depth", [600, 5000])
def test_a_softmax_whose_sum_outgrows_litert(depth):
    rows, out = np.zeros((1, depth), np.int8), coded((depth,), "int16", 2**-16, -32768)
    got = result("SOFTMAX", [coded((depth,), "int8", 0.1)], out, [rows], beta=1.0)
    assert_nearest_codes(got, out, np.full((1, depth), 1 / depth))


@pytest.mark.parametrize(
    ("x", "out"),
    [
        (coded((99, 5), "uint8", 0.05, 100), coded((99, 5), "uint8", 1 / 255)),
        (coded((99, 5), "int16", 2e-4), coded((99, 5), "int16", 1 / 32767)),
    ],
)
def test_softmax_honors_the_output_scales_of_one(rng, x, out):
    (rows,) = random_rows(one_node("SOFTMAX", [x], out), 2, rng)
    expected = scipy.special.softmax(real(x, rows), axis=-1)
    assert_nearest_codes(result("SOFTMAX", [x], out, [rows], beta=1.0), out, expected, 0.52)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@given(generators, vectors)
def test_quantized_log_softmax(dtype, rng, shape):
    x = random_coded(rng, shape, dtype, (0.5, 2000))
    check(rng, "LOG_SOFTMAX", [x], coded(shape, dtype, 1 / 16, every_code(dtype)[-1]))


@pytest.mark.parametrize(("dtype", "middle"), [("int8", 0), ("uint8", 128)])
@given(generators, vectors, st.sampled_from([1, 4, 255]))
def test_quantized_l2_normalization(dtype, middle, rng, shape, spread):
    x, codes = random_coded(rng, shape, dtype), every_code(dtype)
    rows = rng.choice(codes[np.abs(codes.astype(int) - x["zero_point"]) <= spread], (1, *shape))
    check(rng, "L2_NORMALIZATION", [x], coded(shape, dtype, 1 / 128, middle), [rows])


@given(generators, st.integers(0, 9), st.sampled_from([0.5, 0.75, 1.0]))
def test_local_response_normalization(rng, radius, beta):
    """Against LiteRT's optimized kernel: the window of its reference kernel lacks the last channel."""
    kind = plain((1, 2, 3, 7))
    module = one_node("LOCAL_RESPONSE_NORMALIZATION", [kind], kind, radius=radius, bias=1.5, alpha=0.4, beta=beta)
    (rows,) = random_rows(module, 1, rng)
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    lite = LiteRT(model_content=write_module(module, TFLITE), experimental_op_resolver_type=resolver)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], rows[0])
    lite.invoke()
    assert_same_outputs(run(module, [rows]), [[lite.get_tensor(lite.get_output_details()[0]["index"])]])


@pytest.mark.parametrize(("shape", "axes", "spread"), [((2, 3, 5, 4), (2, 3), (-1,)), ((2, 4, 6), (3,), (-1, 1))])
@pytest.mark.parametrize("length", [1, 4])
def test_instance_norm(rng, shape, axes, spread, length):
    x, (gamma, beta) = rng.normal(50, 2, (3, *shape)).astype(np.float32), rng.normal(0, 1, (2, length))
    wide = x.astype(np.float64)
    standard = (wide - wide.mean(axes, keepdims=True)) / np.sqrt(wide.var(axes, keepdims=True) + 0.01)
    expected = np.maximum(standard * gamma.reshape(spread) + beta.reshape(spread), 0).astype(np.float32)
    inputs = [plain(shape), gamma.tolist(), beta.tolist()]
    got = result("INSTANCE_NORM", inputs, plain(shape), [x], epsilon=0.01, fused_activation_function="RELU")
    assert_same_outputs([got], [expected])


def test_quantized_rms_norm_of_any_rank(rng):
    x, out, gamma = coded((9, 6), "int16", 1e-3), coded((9, 6), "int16", 1e-4), np.int16([90, -70, 10, 100, 0, 55])
    inputs = [x, coded((6,), "int16", 0.01) | {"data": gamma}]
    (rows,) = random_rows(one_node("RMS_NORM", inputs, out), 2, rng)
    expected = 0.01 * gamma * real(x, rows) / np.sqrt(np.mean(real(x, rows) ** 2, -1, keepdims=True) + 0.5)
    assert_nearest_codes(result("RMS_NORM", inputs, out, [rows], epsilon=0.5), out, expected)


def test_rope_turns_each_position_by_its_own_angle(rng):
    x, angles = rng.standard_normal((2, 1, 2, 5, 6), np.float32), rng.uniform(0, 6, (5, 3))
    turned = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * angles)
    tables = [np.tile(wave(angles), 2).astype(np.float32) for wave in (np.sin, np.cos)]
    got = result("ROPE", [plain(x.shape[1:]), *tables], plain(x.shape[1:]), [x])
    assert_same_outputs([got], [np.concatenate([turned.real, turned.imag], -1).astype(np.float32)])


ONERT = """
import sys, numpy, onert
model, sample = sys.argv[1:]
numpy.save(sample, onert.infer.session(model, "cpu").infer([numpy.load(sample)])[0])
"""


@pytest.mark.skipif(not importlib.util.find_spec("onert"), reason="onert has no wheel for this platform")
@pytest.mark.parametrize(
    ("op", "constants", "options"), [("RMS_NORM", [(16,)], {"epsilon": 1e-3}), ("ROPE", [(1, 1, 1, 16)] * 2, {})]
)
def test_the_same_floats_as_onert(rng, tmp_path, op, constants, options):
    kind, model, sample = plain((1, 3, 5, 16)), tmp_path / "model.circle", tmp_path / "sample.npy"
    module = one_node(op, [kind, *(rng.standard_normal(shape, np.float32) for shape in constants)], kind, **options)
    (rows,) = random_rows(module, 1, rng)
    save(module, model)
    np.save(sample, rows[0])
    subprocess.run([sys.executable, "-c", ONERT, model, sample], check=True)  # some models kill its process
    assert_same_outputs(run(module, [rows]), [[np.load(sample)]], tolerance=1e-7)


@pytest.mark.parametrize(
    ("op", "shapes", "options", "problem"),
    [
        ("SOFTMAX", [()], {}, "is a scalar"),
        ("INSTANCE_NORM", [(2, 4), (4,), (4,)], {}, "rank 3 or 4"),
        ("INSTANCE_NORM", [(1, 3, 4), (4,), (4,)], {}, "1 or 3 elements"),
        ("RMS_NORM", [(2, 4), (2, 2)], {}, "1 or 4 elements"),
        ("ROPE", [(1, 3), (3,), (3,)], {}, "even length"),
        ("ROPE", [(1, 4), (2, 4), (4,)], {}, "does not fit"),
        ("ROPE", [(1, 4), (4,), (4,)], {"mode": "GPT_J"}, "GPT_J"),
    ],
)
def test_malformed_nodes_are_refused(op, shapes, options, problem):
    with pytest.raises(ModelError, match=problem):
        Interpreter(one_node(op, [*map(plain, shapes)], plain(shapes[0]), **options), "numpy", "none")
