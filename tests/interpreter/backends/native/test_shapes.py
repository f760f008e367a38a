"""Models with free dimensions: every shape runs natively, on the same weights and mostly on the same machine code."""

import numpy as np
import pytest

from interpreter import Interpreter
from interpreter.backends.native import compiler, host_target, memory
from interpreter.backends.native.cache import CACHE_VARIABLE
from tests.support.native import left_to_numpy
from tests.support.oracle import assert_same_outputs, run
from tests.support.random_layers import Layers


def encoder(width=32, depth=1):
    layers = Layers(0, "float32")
    b, x = layers.b, layers.input(-1, width)
    for _ in range(depth):
        centered = b.op("SUB", x, b.op("MEAN", x, [1], keep_dims=True))
        queries, keys, values = (
            b.op(
                "TRANSPOSE",
                b.op("RESHAPE", layers.op("FULLY_CONNECTED", centered, (width, width), 0), [-1, 2, width // 2]),
                [1, 0, 2],
            )
            for _ in range(3)
        )
        shares = b.op("SOFTMAX", b.op("BATCH_MATMUL", queries, keys, adj_y=True), beta=0.1)
        mixed = b.op("RESHAPE", b.op("TRANSPOSE", b.op("BATCH_MATMUL", shares, values), [1, 0, 2]), [-1, width])
        x = b.op("ADD", layers.op("FULLY_CONNECTED", mixed, (width, width), 0), x)
    return b.finish(x)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))


def test_lengths_that_fill_their_vectors_alike_share_their_code_and_none_falls_back(monkeypatch, rng):
    module, compiled, object_code = encoder(), [], compiler.object_code
    monkeypatch.setattr(compiler, "object_code", lambda *given: compiled.append(given[0].symbol) or object_code(*given))
    interpreter, counts, remainders = Interpreter(module), [], range(3, host_target().lanes, 2)
    for length in (whole + remainder for whole in (128, 192, 256) for remainder in remainders):
        inputs = [rng.standard_normal((1, length, 32), np.float32)]
        assert_same_outputs(run(interpreter, inputs), run(module, inputs))
        counts.append(len(compiled))
    assert not left_to_numpy(interpreter)
    heavy = [symbol for symbol in compiled if not symbol.startswith("Elementwise")]
    assert len(heavy) == len(set(heavy) & set(compiled[: counts[0]])) > 0
    assert counts[-1] == counts[len(remainders) - 1], "elementwise loops depend only on the remainder of a length"


def test_all_plans_work_in_one_arena_and_all_their_times_are_kept(monkeypatch, rng):
    sizes, allocate = [], memory._in_huge_pages
    monkeypatch.setattr(memory, "_in_huge_pages", lambda size: sizes.append(size) or allocate(size))
    layers = Layers(0, "float32")
    x = layers.input(-1, 64)
    module = layers.b.finish(layers.b.op("TANH", layers.b.op("SOFTMAX", x, beta=1.0)))
    interpreter, lengths = Interpreter(module), range(1200, 3200, 25)
    for length in lengths:
        run(interpreter, [np.zeros((1, length, 64), np.float32)])
    assert sum(sizes) < 4 * 2 * max(lengths) * 64 * 4
    assert {(timing.calls, timing.rows) for timing in interpreter.timings()} == {(len(lengths), len(lengths))}
