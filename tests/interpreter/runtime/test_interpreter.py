import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest

from interpreter import Interpreter, Limits, ModelError, RowError, UnsupportedError, load, save
from interpreter.ir import Module, Signature
from interpreter.runtime import planner
from tests.support.builder import Builder
from tests.support.oracle import assert_matches_litert, assert_same_outputs, random_rows, run

backends = pytest.mark.parametrize("backend", ["numpy", "auto"])


def dense(rng, shape=(1, 2, 3)):
    b = Builder()
    flat = b.op("RESHAPE", b.input(shape, name="x"), [1, 6], out=b.tensor((1, 6), name="flat"))
    weights = rng.standard_normal((4, 6), np.float32)
    hidden = b.op("FULLY_CONNECTED", flat, weights, None, out=b.tensor((1, 4), name="hidden"))
    return b.finish(b.op("ADD", hidden, hidden, out=b.tensor((1, 4), name="y")))


@backends
def test_a_reshape_with_batch_one_baked_in_serves_many_rows(backend, rng):
    module = dense(rng)
    assert_matches_litert(module, random_rows(module, 7, rng), backend=backend)


@backends
def test_results_do_not_depend_on_how_rows_are_sliced(backend, rng, monkeypatch):
    module = dense(rng)
    inputs = random_rows(module, 11, rng)
    whole = run(module, inputs, backend)
    monkeypatch.setattr(planner, "_NUMPY_SLICE_BYTES", 150)
    assert_same_outputs(run(module, inputs, backend), whole)


def test_an_input_may_leave_out_a_leading_one_and_have_any_layout(rng):
    interpreter, x = Interpreter(dense(rng)), rng.standard_normal((5, 1, 2, 3), np.float32)
    for form in (x[:, 0], np.asfortranarray(x), x.astype(">f4"), list(x)):
        assert np.array_equal(interpreter.run({"x": form})["y"], interpreter.run({"x": x})["y"])
    assert interpreter.run({"x": x[:0]})["y"].shape == (0, 1, 4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": np.zeros((1, 2, 3), np.float32)}, r"inputs are \['x'\], but \['z'\]"),
        ({"x": np.zeros((1, 2, 3))}, "must be float32, not float64"),
        ({"x": np.zeros((1, 3, 2), np.float32)}, r"shape \(rows, \*\[1, 2, 3\]\)"),
        ({"x": np.float32(1)}, "must have the shape"),
    ],
)
def test_wrong_inputs_are_refused_not_converted(inputs, message, rng):
    with pytest.raises(ValueError, match=message):
        Interpreter(dense(rng)).run(inputs)


@backends
@pytest.mark.parametrize("passes", ["none", "exact"])
def test_outputs_share_no_memory_with_inputs_weights_or_one_another(backend, passes):
    b = Builder()
    x, weights = b.input((4,)), b.constant([1.0, 2, 3, 4])
    y = b.op("ADD", x, weights)
    views = [b.op("RESHAPE", value, [2, 2], out=b.tensor((2, 2))) for value in (x, weights, y)]
    interpreter, rows = Interpreter(b.finish(x, weights, y, y, *views), backend, passes), np.ones((3, 4), np.float32)
    outputs = run(interpreter, [rows])
    assert len({spec.name for spec in interpreter.outputs}) == 7
    for first, second in itertools.combinations([rows, weights.data, *outputs], 2):
        assert not np.shares_memory(first, second)
    for output in outputs:
        output[0] = -1
    assert outputs[1].tolist() == [[-1] * 4, [1, 2, 3, 4], [1, 2, 3, 4]]
    assert run(interpreter, [rows])[1][0].tolist() == [1, 2, 3, 4]
    assert {t.node for t in interpreter.timings() if t.op == "PERMUTE"} == {None}


def test_specs_follow_the_graphs_order_under_the_signatures_names(tmp_path):
    b, other = Builder(), Builder()
    first, second = b.input((2,)), b.input((2,))
    b.subgraph(b.op("SUB", first, second), b.op("ADD", first, second))
    x = other.input((3,))
    other.subgraph(other.op("MUL", x, x))
    signatures = [
        Signature("square", other.graph, {"x": 0}, {"squared": 0}),
        Signature("both", b.graph, {"right": 1, "left": 0}, {"sum": 1, "difference": 0}),
    ]
    save(Module([b.graph, other.graph], signatures), tmp_path / "two.tflite")

    interpreter = Interpreter(tmp_path / "two.tflite")
    assert [spec.name for spec in (*interpreter.inputs, *interpreter.outputs)] == ["left", "right", "difference", "sum"]
    assert interpreter.run({"right": np.float32([[1, 1]]), "left": np.float32([[5, 7]])})["difference"].tolist() == [
        [4, 6]
    ]
    square = Interpreter(tmp_path / "two.tflite", signature="square")
    assert square.run({"x": np.float32([[1, 2, 3]])})["squared"].tolist() == [[1, 4, 9]]
    assert {t.subgraph for t in square.timings()} == {1}
    with pytest.raises(ModelError, match="no signature 'cube'; it has 'square', 'both'"):
        Interpreter(tmp_path / "two.tflite", signature="cube")


def sequence_model():
    b = Builder()
    x = b.input((1, -1, 2), name="x")
    pairs = b.op("RESHAPE", x, [-1, 4], out=b.tensor((-1, 4)))
    return b.finish(b.op("ADD", pairs, pairs), b.op("SUM", x, [1], out=b.tensor((1, 2))))


@backends
def test_rows_of_different_lengths_run_unpadded(backend, rng):
    rows = [rng.standard_normal((1, length, 2), np.float32) for length in (4, 2, 4, *range(6, 30, 2))]
    assert_matches_litert(sequence_model(), [rows], backend=backend)
    interpreter = Interpreter(sequence_model(), backend)
    assert [(spec.shape_signature, spec.ragged) for spec in interpreter.outputs] == [((-1, 4), False), ((1, 2), False)]
    assert run(interpreter, [rows])[1].shape == (len(rows), 1, 2)


def test_a_length_that_the_model_cannot_take_is_an_error_of_those_rows():
    with pytest.raises(RowError, match="RESHAPE") as caught:
        run(sequence_model(), [[np.zeros((1, length, 2), np.float32) for length in (2, 3, 4, 5, 3)]])
    assert caught.value.rows == [1, 3, 4]


def test_only_what_depends_on_the_data_is_ragged():
    b = Builder()
    values, _ = b.op("UNIQUE", b.input((4,), "int32"), out=[b.tensor((-1,), "int32"), b.tensor((4,), "int32")])
    total, count = (
        b.op("SUM", values, [0], out=b.tensor((), "int32")),
        b.op("SHAPE", values, out=b.tensor((1,), "int32")),
    )
    interpreter = Interpreter(b.finish(values, total, count))
    assert [spec.ragged for spec in interpreter.outputs] == [True, False, False]
    distinct, totals, counts = run(interpreter, [np.int32([[1, 1, 1, 1], [4, 3, 4, 2]])])
    assert ([row.tolist() for row in distinct], totals.tolist(), counts.tolist()) == (
        [[1], [4, 3, 2]],
        [1, 9],
        [[1], [3]],
    )


def test_a_row_error_has_every_failing_row_and_leaves_no_timings(monkeypatch):
    monkeypatch.setattr(planner, "_NUMPY_SLICE_BYTES", 24)
    b = Builder()
    inner = b.op("GATHER", [0, 1, 9], b.input((), "int32"), out=b.tensor((), "int32"))
    interpreter = Interpreter(b.finish(b.op("GATHER", [5, 6], inner, out=b.tensor((), "int32"))))
    with pytest.raises(RowError) as caught:
        run(interpreter, [np.int32([0, 2, 3, 1, 1, -1, 0])])
    error = pickle.loads(pickle.dumps(caught.value))
    assert {row: why[:10] for row, why in error.reasons.items()} == {1: "operator 1", 2: "operator 0", 5: "operator 0"}
    assert interpreter.timings() == []


def test_a_refusal_names_everything_that_is_missing(tmp_path):
    b = Builder()
    x = b.op("CUSTOM", b.op("CUSTOM", b.input((2,)), code="Whirl"), code="Whirl")
    others = [b.op(op, x) for op in ("RUN_MODEL", "BCQ_GATHER", "STABLEHLO_ABS")]
    save(b.finish(*others, b.op("SIN", b.input((2,), "bool"))), tmp_path / "odd.circle")
    with pytest.raises(UnsupportedError) as caught:
        Interpreter(load(tmp_path / "odd.circle"))
    for part in (
        "custom Whirl (2 nodes)",
        "RUN_MODEL",
        "BCQ_GATHER",
        "STABLEHLO_ABS",
        "SIN on bool",
        "register_kernel",
    ):
        assert str(caught.value).count(part) == 1


def test_a_malformed_operator_is_named_by_its_place_in_the_file():
    b = Builder()
    x = b.input((3,))
    with pytest.raises(ModelError, match=r"operator 1 ADD 'sum': shapes \[3\] and \[2\] do not broadcast"):
        Interpreter(b.finish(b.op("ADD", b.op("MUL", x, x), [1.0, 2.0], out=b.tensor((3,), name="sum"))))


def test_an_operator_without_an_integer_definition_runs_in_float_and_says_so():
    b = Builder()
    x = b.input((256,), "int8", scale=0.02, zero_point=5)
    interpreter = Interpreter(
        b.finish(b.op("ATAN2", x, b.constant(np.full(256, 55), "int8", scale=0.02, zero_point=5)))
    )
    codes = np.arange(-128, 128).astype(np.int8)
    assert (
        run(interpreter, [codes[None]])[0][0].tolist()
        == (np.round(np.arctan((codes - 5.0) * 0.02) / 0.02) + 5).tolist()
    )
    assert [name.split()[2] for name in interpreter.simulated] == ["ATAN2"]


@backends
def test_every_kernel_call_is_timed_under_its_operators_index(backend, rng):
    module = dense(rng)
    interpreter = Interpreter(module, backend, "none")
    for count in (3, 4):
        run(interpreter, random_rows(module, count, rng))
    timings = sorted((t for t in interpreter.timings() if t.op != "PERMUTE"), key=lambda t: t.node)
    assert [(t.node, t.op, t.name, t.calls, t.rows, t.macs) for t in timings] == [
        (0, "RESHAPE", "flat", 2, 7, 0),
        (1, "FULLY_CONNECTED", "hidden", 2, 7, 7 * 24),
        (2, "ADD", "y", 2, 7, 0),
    ]
    assert timings[1].seconds > 0
    interpreter.reset_timings()
    assert interpreter.timings() == []


@backends
def test_a_captured_tensor_comes_back_and_changes_nothing(backend, rng):
    module = dense(rng)
    x = {"x": random_rows(module, 5, rng)[0]}
    results = Interpreter(module, backend, "all", capture=["hidden", "flat", "x", "y"]).run(x)
    assert np.array_equal(results["y"], Interpreter(module, backend, "all").run(x)["y"])
    assert np.array_equal(2 * results["hidden"], results["y"])
    assert np.array_equal(results["flat"].ravel(), results["x"].ravel())
    with pytest.raises(ModelError, match="no tensor 'hiden'"):
        Interpreter(module, capture=["hiden"])


def test_real_values_are_quantized_with_clipping_counted():
    b = Builder()
    spec = Interpreter(b.finish(b.input((4,), "int8", scale=1 / 255, zero_point=-128))).inputs[0]
    codes, clipped = spec.quantize(np.array([0, 0.25, 1, 1.2]))
    assert (codes.tolist(), codes.dtype, clipped) == ([-128, -64, 127, 127], np.int8, 1)
    np.testing.assert_allclose(spec.dequantize(codes), [0, 64 / 255, 1, 1], rtol=1e-6)


def test_the_interpreter_imports_neither_the_pipeline_nor_its_libraries():
    script = "import sys, interpreter; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"pipeline", "ray", "pyarrow", "ai_edge_litert", "onert", "cupy"} & set(loaded)


def test_running_out_of_memory_is_both_a_model_error_and_a_memory_error():
    b = Builder()
    module = b.finish(b.op("TILE", b.input((1,)), b.constant([1 << 55], "int64")))
    with pytest.raises(ModelError, match="max_tensor_bytes"):
        Interpreter(module, "numpy")
    with pytest.raises(ModelError, match="more memory than there is") as caught:
        run(module, [np.zeros((1, 1), np.float32)], limits=Limits(max_tensor_bytes=1 << 60))
    assert isinstance(caught.value, MemoryError)


@pytest.mark.parametrize(("op", "operand", "rank"), [("SUM", (), 2), ("EXPAND_DIMS", (), 4), ("RESHAPE", (2,), 2)])
def test_the_rank_behind_a_run_time_operand_is_known_where_the_file_omits_it(op, operand, rank):
    b = Builder()
    module = b.finish(b.op(op, b.input((2, 3, 4)), b.input(operand, "int32"), out=b.tensor(())))
    (spec,) = Interpreter(module).outputs
    assert (spec.shape_signature, spec.ragged) == ((-1,) * rank, True)


def test_rows_with_a_large_cache_share_a_pass_over_large_weights(rng):
    """As in a decoding step: the cache alone would make slices of one row."""
    b, weights = Builder(), rng.normal(size=(4096, 2560)).astype(np.float32)
    cache, x = b.input((1, 1 << 20), name="cache"), b.input((1, 2560), name="x")
    product = b.op("FULLY_CONNECTED", x, weights, None, out=b.tensor((1, 4096)))
    kept = b.op("DYNAMIC_UPDATE_SLICE", cache, x, [0, 0])
    interpreter = Interpreter(b.finish(product, kept, b.op("RESHAPE", kept, [-1], out=b.tensor((1 << 20,)))), "numpy")
    given = {"cache": np.ones((2, 1 << 20), np.float32), "x": np.zeros((2, 2560), np.float32)}
    _, written, viewed = interpreter.run(given).values()
    assert [kernel.calls for kernel in interpreter.timings() if kernel.op == "FULLY_CONNECTED"] == [1]
    assert written.sum() == 2 * ((1 << 20) - 2560) and given["cache"].all() and not np.shares_memory(written, viewed)
