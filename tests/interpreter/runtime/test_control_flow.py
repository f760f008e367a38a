import numpy as np
import pytest

from interpreter import Interpreter, Limits, ModelError, RowError
from interpreter.runtime.plan import Plan
from tests.support.builder import Builder
from tests.support.control_flow import branch, collatz, doubling, graph_of, less, loop
from tests.support.oracle import assert_batch_equals_rows, assert_matches_litert, random_rows, run

TRIPS = np.int32([3, 0, 1, 3, 2])


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_rows_take_their_own_branches_and_trip_counts(backend):
    starts = np.arange(1, 30, dtype=np.int32)
    assert_matches_litert(collatz(), [starts], backend=backend)
    steps = run(collatz(), [starts], backend)[0]
    assert isinstance(steps, np.ndarray)
    assert steps[26] == 111


def test_a_shape_that_grows_with_a_rows_trip_count_is_ragged_even_in_a_uniform_batch(rng):
    x = rng.standard_normal((5, 2), np.float32)
    assert_matches_litert(doubling(), [x, TRIPS])
    interpreter = Interpreter(doubling())
    assert interpreter.outputs[0].ragged
    assert isinstance(run(interpreter, [x, np.ones(5, np.int32)])[0], list)


def test_a_shape_that_grows_for_a_fixed_trip_count_is_not_ragged(rng):
    interpreter = Interpreter(doubling(3))
    assert (interpreter.outputs[0].ragged, interpreter.outputs[0].shape) == (False, (16,))
    assert run(interpreter, [rng.standard_normal((5, 2), np.float32)])[0].shape == (5, 16)


def test_branches_of_different_shapes(rng):
    b = Builder()
    twice = lambda b, x: b.op("CONCATENATION", x, x, out=b.tensor((6,)))  # noqa: E731
    condition, x = b.input((), "bool"), b.input((3,))
    (y,) = branch(b, condition, [x], [((-1,), "float32")], twice, lambda b, x: b.op("ADD", x, x))
    module = b.finish(b.op("MUL", y, y))
    assert_matches_litert(module, [np.array([True, False, True]), rng.standard_normal((3, 3), np.float32)])


def guarded_lookup(limit):
    b = Builder()
    index = b.input((), "int32")
    found = lambda b, i: b.op("GATHER", [10.0, 11.0, 12.0], i, out=b.tensor(()))  # noqa: E731
    return b.finish(*branch(b, less(b, index, limit), [index], [((), "float32")], found, lambda b, i: b.constant(-1.0)))


def test_a_branch_never_sees_the_rows_that_do_not_take_it():
    assert run(guarded_lookup(3), [np.int32([2, 7, 0, 99])])[0].tolist() == [12, -1, 10, -1]


def test_a_failure_in_a_branch_names_the_row_of_the_batch():
    with pytest.raises(RowError, match=r"GATHER .* of subgraph 1") as caught:
        run(guarded_lookup(5), [np.int32([99, 2, 99, 4, 0])])
    assert caught.value.rows == [3]


def test_a_malformed_branch_fails_only_the_rows_that_take_it():
    b = Builder()
    condition, x = b.input((), "bool"), b.input((3,))
    module = b.finish(
        *branch(b, condition, [x], [((3,), "float32")], lambda b, x: b.op("RESHAPE", x, [4]), lambda b, x: x)
    )
    assert np.array_equal(run(module, [np.zeros(2, bool), np.ones((2, 3), np.float32)])[0], np.ones((2, 3)))
    with pytest.raises(RowError) as caught:
        run(module, [np.array([False, True]), np.ones((2, 3), np.float32)])
    assert caught.value.rows == [1]


def test_a_loop_past_the_limit_is_an_error_of_its_rows():
    starts = np.int32([4, 27, 8])
    with pytest.raises(RowError, match="max_loop_iterations") as caught:
        run(collatz(), [starts], limits=Limits(max_loop_iterations=110))
    assert caught.value.rows == [1]
    assert run(collatz(), [starts], limits=Limits(max_loop_iterations=111))[0].tolist() == [2, 111, 3]


def test_a_case_takes_each_rows_branch_and_the_last_for_any_other_index(rng):
    b = Builder()
    branches = tuple(graph_of([((3,), "float32")], lambda b, x, op=op: b.op(op, x)) for op in ("NEG", "ABS", "TANH"))
    index, x = b.input((), "int32"), b.input((3,))
    module = b.finish(b.op("STABLEHLO_CASE", index, x, out=b.tensor((3,)), branch_subgraphs=branches))
    rows = [np.int32([1, 0, -1, 2, 7]), rng.standard_normal((5, 3), np.float32)]
    assert_matches_litert(module, rows, passes="all")


def counting(step, shared=False):
    """While `0 <= i < end`, `step` moves i and a vector is stirred. All rows may share i and end."""
    b = Builder()
    values = [b.constant(0) if shared else b.input((), "int32"), b.constant(10**9) if shared else b.input((), "int32")]

    def condition(b, i, end, _):
        return b.op("LOGICAL_AND", less(b, -1, i), less(b, i, end))

    def body(b, i, end, x):
        return step(b, i), end, b.op("ADD", x, 1.0)

    return b.finish(*loop(b, [*values, b.input((4,))], condition, body))


def failures_and_body_calls(monkeypatch, module, rows, backend, limit):
    """Also how often the whole body ran, which is the plan that takes all three values."""
    sizes, original = [], Plan.run
    monkeypatch.setattr(Plan, "run", lambda plan, *rest: sizes.append(len(plan.outputs)) or original(plan, *rest))
    with pytest.raises(RowError, match="still looping") as caught:
        run(module, rows, backend, limits=Limits(max_loop_iterations=limit))
    return caught.value.rows, sizes.count(3)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_rows_that_go_in_circles_fail_at_once_and_the_others_end(backend, monkeypatch):
    module = counting(lambda b, i: b.op("FLOOR_MOD", b.op("ADD", i, 1), 90))
    rows = [np.int32([0, 5, 0, 50]), np.int32([89, 90, 3, 1000]), np.zeros((4, 4), np.float32)]
    failed, calls = failures_and_body_calls(monkeypatch, module, rows, backend, 10**9)
    assert (failed, calls < 200) == ([1, 3], True)
    assert_matches_litert(module, [column[::2] for column in rows], backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_counter_is_run_ahead_of_the_body_to_the_very_limit(backend, monkeypatch):
    def step(b, i):
        return b.op("ADD", i, 1)

    rows = [np.int32([0, 0, 7]), np.int32([700, 701, 20]), np.zeros((3, 4), np.float32)]
    failed, calls = failures_and_body_calls(monkeypatch, counting(step), [x[1:] for x in rows], backend, 700)
    assert (failed, calls < 100) == ([0], True)
    assert run(counting(step), [x[::2] for x in rows], limits=Limits(max_loop_iterations=700))[2][:, 0].tolist() == [
        700,
        13,
    ]
    failed, calls = failures_and_body_calls(monkeypatch, counting(step, shared=True), rows[2:], backend, 700)
    assert (failed, calls < 100) == ([0, 1, 2], True)


def test_floats_that_settle_are_found_though_a_counter_goes_on():
    def body(b, count, x):
        return b.op("ADD", count, 1), b.op("MUL", x, x)

    b = Builder()
    module = b.finish(*loop(b, [b.constant(0), b.input(())], lambda b, _, x: less(b, x, 1e6), body))
    with pytest.raises(RowError, match="what steers it repeats") as caught:
        run(module, [np.float32([0.5, 1.001, -1, 3])], limits=Limits(max_loop_iterations=10**9))
    assert caught.value.rows == [0, 2]


def accumulator():
    """A resource variable that CALL_ONCE sets to 100, and that a loop adds its counter to."""

    def handle(b):
        return b.op("VAR_HANDLE", out=b.tensor((), "resource"), container="", shared_name="total")

    def read(b):
        return b.op("READ_VARIABLE", handle(b), out=b.tensor((), "int32"))

    def body(b, i):
        b.op("ASSIGN_VARIABLE", handle(b), b.op("ADD", read(b), i), out=[])
        return b.op("SUB", i, 1)

    b = Builder()
    b.op("CALL_ONCE", out=[], init_subgraph=graph_of([], lambda b: b.op("ASSIGN_VARIABLE", handle(b), 100, out=[])))
    loop(b, [b.input((), "int32")], lambda b, i: less(b, 0, i), body)
    return b.finish(read(b))


@pytest.mark.parametrize("passes", ["none", "all"])
def test_state_starts_fresh_for_each_row_and_each_run(passes):
    interpreter = Interpreter(accumulator(), passes=passes)
    for _ in range(2):
        assert run(interpreter, [TRIPS])[0].tolist() == [106, 100, 101, 106, 103]
    assert_matches_litert(accumulator(), [TRIPS])


def test_reading_a_variable_that_was_never_assigned_is_an_error():
    b = Builder()
    module = b.finish(b.op("READ_VARIABLE", b.op("VAR_HANDLE", out=b.tensor((), "resource")), out=b.tensor(())))
    with pytest.raises(ModelError, match="never assigned"):
        Interpreter(module)


def test_a_composite_runs_through_its_decomposition(rng):
    b = Builder()
    square = graph_of([((2, 3), "float32")], lambda b, x: b.op("MUL", x, x))
    x = b.input((2, 3))
    for _ in range(2):
        x = b.op("STABLEHLO_COMPOSITE", x, name="square", decomposition_subgraph=square, composite_attributes=b"\0\0\1")
    module = b.finish(x)
    inputs = random_rows(module, 3, rng)
    np.testing.assert_allclose(run(module, inputs)[0], inputs[0] ** 4, rtol=1e-6)
    assert_batch_equals_rows(module, inputs)


def test_a_loop_is_timed_without_its_bodies_and_they_by_their_own_rows():
    interpreter = Interpreter(doubling(), "numpy", "none")
    run(interpreter, [np.zeros((5, 2), np.float32), TRIPS])
    counts = {(t.subgraph, t.op): (t.calls, t.rows) for t in interpreter.timings()}
    assert counts[0, "WHILE"] == (1, 5)
    assert counts[1, "LESS"] == (4, 5 + TRIPS.sum())
    assert counts[2, "CONCATENATION"] == (3, TRIPS.sum())
