import re

import numpy as np
import pytest

from interpreter import Interpreter, RowError, UnsupportedError
from interpreter.backends.native import NativeBackend
from interpreter.runtime import planner, rolling
from interpreter.runtime.plan import Plan
from tests.support.builder import Builder
from tests.support.control_flow import branch, doubling, less, loop
from tests.support.ir_text import parse
from tests.support.oracle import assert_same_outputs
from tests.support.streaming import BACKENDS, assign, initialize, litert_streams, read, sample_sequences, stream

LENGTHS = (4, 0, 7, 1, 7, 2)
CODES = {"scale": 0.05, "zero_point": -7}


def window():
    """A dense layer over the last three frames of codes, which start at a value that is not their zero point."""
    b, weights = Builder(), np.random.default_rng(1).integers(-127, 127, (5, 12)).astype(np.int8)
    initialize(b, np.full((1, 8), 40, np.int8), **CODES)
    x, old = b.input((1, 4), "int8", **CODES), read(b, (1, 8), "int8", **CODES)
    frames = b.op("CONCATENATION", old, x, axis=1, out=b.tensor((1, 12), "int8", name="frames", **CODES))
    assign(b, b.op("SLICE", frames, [0, 4], [1, 8], out=b.tensor((1, 8), "int8", **CODES)))
    scores = b.tensor((1, 5), "int8", scale=0.2)
    return b.finish(b.op("FULLY_CONNECTED", frames, b.constant(weights, scale=0.01), None, out=scores))


def recurrent():
    b, rng = Builder(), np.random.default_rng(1)
    weights = [rng.standard_normal(shape, np.float32) / 2 for shape in ((5, 3), (5, 5), 5)]
    x, state = b.input((1, 3)), b.variable((1, 5))
    return b.finish(b.op("RNN", x, *weights, state, out=b.tensor((1, 5)), fused_activation_function="TANH"))


def counted_in_a_branch():
    """Only positive inputs are added up, and the count of steps is alike in all rows that began together."""
    b = Builder()
    initialize(b, 100.0)
    initialize(b, 0, "steps")
    x = b.input(())

    def added(b, x):
        assign(b, b.op("ADD", read(b), x))
        return x

    branch(b, less(b, 0.0, x), [x], [((), "float32")], added, lambda b, x: x)
    assign(b, b.op("ADD", read(b, (), "int32", "steps"), 1), "steps")
    return b.finish(read(b), read(b, (), "int32", "steps"))


def summed_in_a_loop():
    def body(b, i):
        assign(b, b.op("ADD", read(b, (), "int32"), i))
        return b.op("SUB", i, 1)

    b = Builder()
    initialize(b, 100)
    loop(b, [b.input((), "int32")], lambda b, i: less(b, 0, i), body)
    return b.finish(read(b, (), "int32"))


def constant_after_the_first_step():
    b = Builder()
    initialize(b, 2.0)
    y = b.op("MUL", b.input((3,)), read(b))
    assign(b, 5.0)
    return b.finish(y)


def delayed_twice():
    """The second variable looks constant for one more step than the first."""
    b = Builder()
    initialize(b, 1.0, "near")
    initialize(b, 1.0, "far")
    near, far = read(b, name="near"), read(b, name="far")
    assign(b, b.input(()), "near")
    assign(b, near, "far")
    return b.finish(far)


def initialized_late():
    b = Builder()
    assign(b, b.input(()))
    initialize(b, 9.0)
    return b.finish(read(b))


def between_host_kernels():
    """No backend claims CUMSUM, so there are three stages, and a result of each."""
    b = Builder()
    initialize(b, np.ones((1, 4), np.float32))
    early = b.op("CUMSUM", b.input((1, 4)), 1)
    assign(b, mixed := b.op("TANH", b.op("ADD", read(b, (1, 4)), early)))
    return b.finish(b.op("CUMSUM", b.op("MUL", mixed, early), 1), mixed, early)


def written_before_it_is_read():
    b = Builder()
    assign(b, b.input((3,)))
    return b.finish(b.op("NEG", read(b, (3,))))


def only_initialized():
    b = Builder()
    initialize(b, [1.0, 2.0, 3.0])
    x = b.input((3,))
    return b.finish(*branch(b, less(b, 0.0, b.input(())), [x], [((3,), "float32")], scaled, lambda b, x: x))


def scaled(b, x):
    return b.op("MUL", x, read(b, (3,)))


def plain():
    return parse("x: float32[1, 3]\ny = FULLY_CONNECTED(x, float32[4, 3], None)\nreturn y")


WITH_STATE = [
    window,
    recurrent,
    counted_in_a_branch,
    summed_in_a_loop,
    constant_after_the_first_step,
    delayed_twice,
    initialized_late,
    between_host_kernels,
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", [*WITH_STATE, written_before_it_is_read, only_initialized, plain])
def test_rows_of_mixed_lengths_match_litert_invoked_step_after_step(model, backend, rng):
    interpreter = Interpreter(model(), backend, "all" if backend == "numpy" else "exact")
    inputs = sample_sequences(interpreter.inputs, LENGTHS, rng)
    expected = litert_streams(model(), inputs)
    assert_same_outputs(stream(interpreter, inputs), expected)
    assert_same_outputs(stream(interpreter, [rows[2:3] for rows in inputs]), [rows[2:3] for rows in expected])
    assert interpreter.has_state == (model in WITH_STATE)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", [window, counted_in_a_branch, plain])
def test_any_split_into_chunks_gives_the_same(model, backend, rng):
    """Rows begin in different chunks, and pause."""
    interpreter = Interpreter(model(), backend)
    (spec,), lengths = interpreter.inputs, rng.integers(0, 30, 12)
    (rows,) = sample_sequences([spec], lengths, rng)
    pieces = [np.split(row, np.sort(rng.integers(0, len(row) + 1, 9))) for row in rows]
    streams = interpreter.streams(len(rows))
    chunks = [streams.advance({spec.name: list(chunk)}) for chunk in zip(*pieces)]
    joined = [list(map(np.concatenate, zip(*(chunk[x.name] for chunk in chunks)))) for x in interpreter.outputs]
    assert_same_outputs(joined, litert_streams(model(), [rows]))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", [window, between_host_kernels])
def test_more_rows_than_a_block_and_more_steps_than_a_round(model, backend, rng, monkeypatch):
    monkeypatch.setattr(rolling, "_ROUND_BYTES", 256 * 700)
    monkeypatch.setattr(planner, "_NUMPY_SLICE_BYTES", 4000)
    interpreter = Interpreter(model(), backend)
    inputs = sample_sequences(interpreter.inputs, rng.integers(0, 16, 230), rng)
    assert_same_outputs(stream(interpreter, inputs), litert_streams(model(), inputs))


@pytest.mark.parametrize("model", [window, delayed_twice, between_host_kernels])
def test_python_takes_no_part_in_a_step_that_is_all_generated_code(model, rng, monkeypatch):
    interpreter, runs, original = Interpreter(model(), "native"), [], Plan.run
    monkeypatch.setattr(NativeBackend, "pays_off", lambda *_: True)
    monkeypatch.setattr(Plan, "run", lambda *arguments: runs.append(1) or original(*arguments))
    inputs = sample_sequences(interpreter.inputs, [50], rng)
    assert_same_outputs(stream(interpreter, inputs), litert_streams(model(), inputs))
    assert len(runs) <= 3


def test_streams_of_one_interpreter_and_its_runs_leave_one_another_alone(rng):
    interpreter = Interpreter(window())
    name, (rows,) = interpreter.inputs[0].name, sample_sequences(interpreter.inputs, (6, 6), rng)
    expected, (output,) = litert_streams(window(), [rows])[0], interpreter.outputs
    both = interpreter.streams(1), interpreter.streams(1)
    for step in range(0, 6, 2):
        for streams, row, wanted in zip(both, rows, expected):
            chunk = row[step : step + 2].copy()
            (got,) = streams.advance({name: [chunk]})[output.name]
            assert np.array_equal(got, wanted[step : step + 2])
            chunk[:], got[:] = 0, 0
            assert np.array_equal(interpreter.run({name: row[:1]})[output.name], wanted[:1])


def test_arrays_give_arrays_and_the_leading_one_may_be_left_out(rng):
    interpreter, x = Interpreter(window()), rng.integers(-128, 127, (3, 5, 4), np.int8)
    (got,) = stream(interpreter, [x])
    np.testing.assert_array_equal(got, np.array(litert_streams(window(), [x[:, :, None]])[0]), strict=True)
    assert stream(interpreter, [x[:0]])[0].shape == (0, 5, 1, 5)
    assert stream(interpreter, [x[:, :0]])[0].shape == (3, 0, 1, 5)
    assert stream(interpreter, [[]]) == [[]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_captured_tensors_follow_the_steps_and_only_the_named_results_come_back(backend):
    interpreter = Interpreter(window(), backend, capture=["frames"])
    x = np.arange(16, dtype=np.int8).reshape(1, 4, 4)
    results = interpreter.streams(1).advance({interpreter.inputs[0].name: x}, ["frames"])
    line = [40] * 8 + list(range(16))
    assert list(results) == ["frames"]
    assert results["frames"][0].tolist() == [[line[at : at + 12]] for at in range(0, 16, 4)]


def test_fake_quantization_keeps_state_too(rng):
    interpreter = Interpreter(window(), fake_quantize=True)
    inputs = sample_sequences(interpreter.inputs, LENGTHS, rng)
    got, expected = np.concatenate(stream(interpreter, inputs)[0]), np.concatenate(litert_streams(window(), inputs)[0])
    assert np.abs(got.astype(int) - expected).max() <= 1  # one rounding in place of two


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("model", "calls"), [(recurrent, max(LENGTHS)), (plain, 1)])
def test_timings_count_each_step_once_and_no_finished_row(model, calls, backend, rng):
    interpreter = Interpreter(model(), backend)
    streams, (rows,) = interpreter.streams(len(LENGTHS)), sample_sequences(interpreter.inputs, LENGTHS, rng)
    interpreter.reset_timings()
    streams.advance({interpreter.inputs[0].name: rows})
    (dense,) = [timing for timing in interpreter.timings() if timing.macs]
    assert (dense.rows, dense.calls) == (sum(LENGTHS), calls)


def returning(output="int8[1, 4](0.05, -7)"):
    return parse(f"""
        old: int8[1, 4](0.05, -7)
        x: int8[1, 4](0.01, 3)
        y = SUB(old, x)
        new: {output} = ADD(old, x)
        return y, new
    """)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_carried_input_starts_at_real_zero_or_at_its_given_value(backend, rng):
    interpreter = Interpreter(returning(), backend)
    (rows,), given = sample_sequences(interpreter.inputs[1:], LENGTHS, rng), rng.integers(-99, 99, (6, 1, 4), np.int8)
    for start, inputs in ((np.full_like(given, -7), {"x": rows}), (given, {"x": rows, "old": given})):
        results = interpreter.stream(inputs, {"new": "old"})
        assert_same_outputs(list(results.values()), litert_streams(returning(), [start, rows], {0: 1}))
    assert not interpreter.has_state


def test_a_first_value_waits_for_a_row_that_begins_later_and_cannot_be_given_again():
    streams, x = Interpreter(returning()).streams(2, {"new": "old"}), np.full((1, 4), 3, np.int8)
    start = np.int8([[1, 2, 3, 4], [5, 6, 7, 8]])
    streams.advance({"x": [x, []], "old": start})
    with pytest.raises(ValueError, match="only the first call"):
        streams.advance({"x": [x, x], "old": start})
    assert np.array_equal(np.reshape(streams.advance({"x": [x, x]})["new"], (2, 4)), start)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_carried_output_of_another_scale_is_requantized(backend, rng):
    """The judge is the same model with a QUANTIZE of its own."""
    module, judge = returning("int8[1, 4](0.08, 11)"), Builder()
    judge.graph = returning("int8[1, 4](0.08, 11)").graphs[0]
    y, new = judge.graph.outputs
    judged = judge.finish(y, new, judge.op("QUANTIZE", new, out=judge.tensor((1, 4), "int8", **CODES)))
    interpreter = Interpreter(module, backend)
    (rows,) = sample_sequences(interpreter.inputs[1:], LENGTHS, rng)
    expected = litert_streams(judged, [np.full((6, 1, 4), -7, np.int8), rows], {0: 2})
    assert_same_outputs(list(interpreter.stream({"x": rows}, {"new": "old"}).values()), expected[:2])


def test_carried_state_may_grow_from_first_values_of_different_sizes():
    b = Builder()
    x, past = b.input((1,), name="x"), b.input((-1,), name="past")
    grown = b.op("CONCATENATION", past, x, out=b.tensor((-1,), name="grown"))
    module = b.finish(b.op("SUM", grown, [0], out=b.tensor((), name="total")), grown)
    inputs = {"x": np.float32([[1, 2, 3], [4, 5, 6]]), "past": [np.float32([10]), np.float32([20, 30])]}
    results = Interpreter(module).stream(inputs, {"grown": "past"})
    assert results["total"].tolist() == [[11, 13, 16], [54, 59, 65]]
    assert [step.tolist() for step in results["grown"][1]] == [[20, 30, 4], [20, 30, 4, 5], [20, 30, 4, 5, 6]]


def test_a_ragged_output_has_an_array_for_each_step():
    x, trips = np.ones((2, 2, 2), np.float32), np.int32([[0, 2], [1, 1]])
    (rows,) = stream(Interpreter(doubling()), [x, trips])
    assert [(row.dtype, [step.shape for step in row]) for row in rows] == [(object, [(2,), (8,)]), (object, [(4,)] * 2)]


def test_rows_may_differ_in_a_free_dimension_but_one_with_state_keeps_its_own():
    b = Builder()
    initialize(b, 0.0)
    assign(b, b.op("ADD", read(b), b.op("SUM", b.input((-1,), name="x"), [0], out=b.tensor(()))))
    streams = Interpreter(b.finish(read(b))).streams(3)
    rows = [np.ones(shape, np.float32) for shape in ((2, 3), (3, 5), (1, 3))]
    (totals,) = streams.advance({"x": rows}).values()
    assert [row.tolist() for row in totals] == [[3, 6], [5, 10, 15], [3]]
    with pytest.raises(ValueError, match="row 0 had the shapes"):
        streams.advance({"x": [rows[1], [], []]})


def lookup(with_state):
    """The table's entry at the input, or at the sum of the inputs so far."""
    b = Builder()
    index = b.input((), "int32", name="x")
    if with_state:
        initialize(b, 0)
        assign(b, index := b.op("ADD", read(b, (), "int32"), index))
    return b.finish(b.op("GATHER", np.arange(10, 20, dtype=np.float32), index, out=b.tensor((), name="y")))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("with_state", [False, True])
def test_every_failing_row_is_named_with_its_first_bad_step_and_nothing_changes(with_state, backend):
    interpreter = Interpreter(lookup(with_state), backend)
    streams = interpreter.streams(5)
    streams.advance({"x": [np.int32([1, 1]), [], np.int32([2]), [], np.int32([3])]})
    before = interpreter.timings()
    rows = list(map(np.int32, ([1, 50, 1, 60], [70, 80], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0, 90], [2])))
    with pytest.raises(RowError, match=r"rows 0, 1, 3: step 3: operator . GATHER") as caught:
        streams.advance({"x": rows})
    assert [reason.split(":")[0] for reason in caught.value.reasons.values()] == ["step 3", "step 0", "step 6"]
    assert interpreter.timings() == before
    again = streams.advance({"x": [rows[0][:1], [], rows[2], [], rows[4]]})["y"]
    expected = [[13], [], [13, 14, 15, 16, 17], [], [15]] if with_state else [[11], [], [11] * 5, [], [12]]
    assert [row.tolist() for row in again] == expected


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_fails_at_its_first_bad_step_whichever_stage_meets_it(backend):
    b = Builder()
    initialize(b, 0.0)
    table = np.arange(10, dtype=np.float32)[:, None]
    early = b.op("GATHER", table, b.input((1,), "int32"), out=b.tensor((1, 1)))
    assign(b, total := b.op("ADD", read(b), b.op("RESHAPE", early, np.int32([]), out=b.tensor(()))))
    late = b.op("GATHER", table[:, 0], b.op("CAST", total, out=b.tensor((), "int32")), out=b.tensor(()))
    with pytest.raises(RowError) as caught:
        stream(Interpreter(b.finish(late), backend), [np.int32([[1, 9, 0, 77], [1, 1, 1, 1], [1, 1, 77, 9]])])
    found = {row: re.findall(r"(?:step|index) (\d+)", reason) for row, reason in caught.value.reasons.items()}
    assert found == {0: ["1", "10"], 2: ["2", "77"]}


def test_a_bad_index_inside_generated_code_names_its_row_and_step():
    module = parse("""
        old: float32[1, 4]
        x: int32[1]
        found: float32 = EMBEDDING_LOOKUP(x, float32[9, 4])
        mixed = MUL(found, old)
        new = TANH(mixed)
        return new
    """)
    with pytest.raises(RowError, match=r"row 1: step 2: .*EMBEDDING_LOOKUP"):
        Interpreter(module, "native").stream({"x": np.int32([[1, 2, 3, 4], [1, 2, 9, 4]])}, {"new": "old"})


def test_a_variable_that_no_step_has_assigned_yet_fails_only_that_row():
    b = Builder()
    x, kinds = b.input(()), [((), "float32")]

    def kept(b, x):
        assign(b, x)
        return x

    interpreter = Interpreter(b.finish(*branch(b, less(b, 0.0, x), [x], kinds, kept, lambda b, _: read(b))))
    (rows,) = stream(interpreter, [np.float32([[1, -1, 2, -1], [3, 4, -1, -1]])])
    assert [list(row) for row in rows] == [[1, 1, 2, 2], [3, 4, 4, 4]]
    with pytest.raises(RowError, match=r"row 1: step 0: .* never assigned"):
        stream(interpreter, [np.float32([[1, -1], [-1, 1]])])


STEPS = np.zeros((2, 3, 4), np.int8)


@pytest.mark.parametrize(
    ("inputs", "carry", "message"),
    [
        ({"x": STEPS}, {}, "the model's inputs are"),
        ({}, {}, "the model's inputs are"),
        ({"x": STEPS, "old": STEPS[:1]}, {}, "'x' has 2 rows, not 1"),
        ({"x": STEPS, "old": [STEPS[0], STEPS[0, :2]]}, {}, "row 1 have different numbers of steps"),
        ({"x": STEPS[:, 0]}, {"new": "old"}, r"must have the shape \(steps, \*\[1, 4\]\)"),
        ({"x": np.int8(1)}, {"new": "old"}, r"must be \(rows, steps, \*shape\)"),
        ({"x": STEPS.astype(np.float32)}, {"new": "old"}, "must be int8"),
        ({"x": STEPS, "old": STEPS}, {"new": "old"}, r"must have the shape \(rows, "),
        ({"x": STEPS, "old": STEPS[0]}, {"new": "old"}, "'old' has 3 rows, not 2"),
        ({"x": STEPS}, {"old": "new"}, "there is no output 'old'"),
        ({"x": STEPS}, {"new": "y"}, "there is no input 'y'"),
        ({"x": STEPS}, {"new": "old", "y": "old"}, "both 'new' and 'y'"),
        ({}, {"new": "old", "y": "x"}, "an input that is not carried"),
    ],
)
def test_wrong_arguments_are_explained(inputs, carry, message):
    with pytest.raises(ValueError, match=message):
        Interpreter(returning(), "numpy").stream(inputs, carry)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("y = CONCATENATION(old, x)", r"their shapes are \[8\] and \[4\]"),
        ("y: float32 = DEQUANTIZE(x)", "their types are float32 and int8"),
        ("y: int8 = CAST(x)", "their quantization differs"),
    ],
)
def test_an_output_that_does_not_fit_its_input_is_refused(last, message):
    module = parse(f"old: int8[4](0.5, 0)\nx: int8[4](0.5, 0)\n{last}\nreturn y")
    with pytest.raises(ValueError, match=message):
        Interpreter(module, "numpy").streams(1, {"y": "old"})


def test_an_unknown_result_is_refused():
    with pytest.raises(ValueError, match="no output or captured tensor 'z'"):
        Interpreter(plain()).streams(0).advance({"x": []}, ["z"])


def test_random_numbers_are_refused_since_each_step_would_draw_the_same():
    b = Builder()
    interpreter = Interpreter(b.finish(b.op("ADD", b.input((2,)), b.op("RANDOM_UNIFORM", [2], out=b.tensor((2,))))))
    assert interpreter.has_state
    with pytest.raises(UnsupportedError, match="RANDOM_UNIFORM"):
        interpreter.streams(1)
