"""The CUDA backend against the numpy kernels."""

import numpy as np
import pytest

from interpreter import Interpreter
from tests.support.builder import Builder
from tests.support.examples import EXAMPLES
from tests.support.gpu import needs_gpu
from tests.support.ir_text import parse
from tests.support.oracle import assert_same_outputs, random_rows, run
from tests.support.random_layers import Layers, dense, depthwise, direct, seed_of, three_by_three

pytestmark = needs_gpu
DTYPES = ["float32", "int8", "uint8"]
each_dtype, each_seed = pytest.mark.parametrize("dtype", DTYPES), pytest.mark.parametrize("seed", range(6))


def assert_cuda_matches_numpy(module, inputs, *, wholly=True):
    interpreter = Interpreter(module, "cuda", "none")
    assert_same_outputs(run(interpreter, inputs), run(module, inputs, target=interpreter.target))
    assert not wholly or {timing.backend for timing in interpreter.timings()} == {"cuda"}
    return interpreter


def check(layers, *outputs, rows=7, **options):
    module = layers.b.finish(*outputs)
    return assert_cuda_matches_numpy(module, random_rows(module, rows, layers.rng), **options)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_operator_runs(name, rng):
    assert_cuda_matches_numpy(*EXAMPLES[name](rng), wholly=False)


@pytest.mark.parametrize("op", ["ABS", "ELU", "EXP", "GELU", "HARD_SWISH", "LOGISTIC", "RELU6", "TANH"])
@pytest.mark.parametrize("kind", ["float32[2, 6]", "int8[2, 6](0.02, 3)"])
def test_functions_and_the_moves_behind_them_stay_on_the_device(op, kind, rng):
    moves = "b = TRANSPOSE(a, [1, 0]); c = SLICE(b, [1, 0], [4, 2]); y = RESHAPE(c, [8])"
    module = parse(f"x: {kind}; a = {op}(x); {moves}; return y")
    assert_cuda_matches_numpy(module, random_rows(module, 5, rng))


@each_seed
@each_dtype
@pytest.mark.parametrize("extreme", [False, True])
@pytest.mark.parametrize("kind", [direct, three_by_three, depthwise, dense])
def test_products_of_awkward_shapes(kind, extreme, dtype, seed):
    layers = Layers(seed_of(kind.__name__, dtype, seed, extreme), dtype, extreme)
    check(layers, kind(layers), wholly=not extreme)


@each_seed
@each_dtype
@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pools(op, dtype, seed):
    layers = Layers(seed, dtype)
    size, (height, width), options = layers.window()
    x, (down, across) = layers.input(2, *size, layers.pick([1, 3, 17])), options["stride"]
    window = {"filter_height": height, "filter_width": width, "stride_h": down, "stride_w": across}
    activation = layers.pick(["NONE", "RELU6"])
    check(layers, layers.b.op(op, x, padding=options["padding"], fused_activation_function=activation, **window))


@each_dtype
@pytest.mark.parametrize("axes", [[1, 2], [3], [0, 1, 2]])
@pytest.mark.parametrize("op", ["MEAN", "SUM"])
def test_totals(op, axes, dtype):
    layers = Layers(seed_of(op, axes, dtype), dtype)
    check(
        layers,
        layers.b.op(op, layers.input(2, 5, 3, 17), axes, out=layers.b.tensor((), dtype, **layers.coded())),
        rows=500,
    )


@each_dtype
@pytest.mark.parametrize("length", [1, 10, 1001])
def test_softmax(length, dtype):
    layers = Layers(length, dtype)
    scores = {} if dtype == "float32" else {"scale": 1 / 256, "zero_point": np.iinfo(dtype).min}
    out = layers.b.tensor((3, length), dtype, **scores)
    check(layers, layers.b.op("SOFTMAX", layers.input(3, length), beta=1.5, out=out), rows=50_000 // length)


@each_dtype
@pytest.mark.parametrize("op", ["ADD", "SUB", "MUL"])
def test_broadcast_arithmetic(op, dtype):
    layers = Layers(seed_of(op, dtype), dtype)
    out = layers.b.tensor((), dtype, **layers.coded())
    check(layers, layers.b.op(op, layers.input(4, 1, 17), layers.input(5, 1), out=out), rows=200)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_quantizing_requantizing_and_back(dtype):
    b = Builder()
    codes = b.op(
        "QUANTIZE", b.input((8,)), out=b.tensor((8,), dtype, scale=0.25, zero_point=0 if dtype == "int16" else 3)
    )
    coarser = b.op("QUANTIZE", codes, out=b.tensor((8,), "int8", scale=0.7, zero_point=-5))
    halves = np.arange(-2000, 2000, dtype=np.float32).reshape(-1, 8) / 8
    assert_cuda_matches_numpy(b.finish(codes, coarser, b.op("DEQUANTIZE", coarser, out=b.tensor((8,)))), [halves])


def test_other_nodes_run_on_the_cpu_and_the_transfers_are_timed():
    layers = Layers(0, "float32")
    hidden = layers.op("FULLY_CONNECTED", layers.input(1, 9), (9, 9), 0)
    timings = check(
        layers, layers.op("FULLY_CONNECTED", layers.b.op("CUMSUM", hidden, 1), (4, 9), 0), wholly=False
    ).timings()
    assert {t.op for t in timings if t.backend != "cuda"} - {"PERMUTE"} == {"CUMSUM"}
    on_gpu = [t for t in timings if t.backend == "cuda"]
    assert sorted(t.op for t in on_gpu) == ["FULLY_CONNECTED"] * 2 + ["PERMUTE"] * 4
    assert all(t.seconds > 0 and t.rows == 7 for t in on_gpu)


def widening():
    """A row is 1 KB in the host's memory and 64 KB on the device."""
    layers = Layers(0, "int8")
    return layers, layers.convolution(layers.convolution(layers.input(1, 32, 32, 1), (64, 3, 3, 1)), (1, 1, 1, 64))


def test_rows_in_many_chunks_come_back_in_order(monkeypatch):
    monkeypatch.setattr("interpreter.backends.cuda.executor._CHUNK_BYTES", 20_000)
    check(*widening(), rows=203)


def test_large_inputs_are_read_from_any_memory(tmp_path, rng):
    """The same array twice, and a mapped file, are what the driver refuses to pin."""
    b = Builder()
    module = b.finish(b.op("SUB", b.op("MUL", b.input((1000,)), b.input((1000,))), b.input((1000,))))
    rows = rng.standard_normal((6000, 1000), np.float32)
    np.save(tmp_path / "rows.npy", rows[::-1])
    inputs = [rows, rows, np.load(tmp_path / "rows.npy", mmap_mode="r")]
    np.testing.assert_array_equal(run(module, inputs, "cuda")[0], rows * rows - rows[::-1])


def test_chunks_shrink_when_the_device_runs_out_of_memory():
    import cupy

    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes() + (8 << 20))
    try:
        check(*widening(), rows=600)
    finally:
        pool.set_limit(size=0)
