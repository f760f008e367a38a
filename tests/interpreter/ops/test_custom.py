"""register_kernel, as a user meets it."""

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, RowError, UnsupportedError, register_kernel
from interpreter.ops.contract import registry
from tests.support.builder import Builder
from tests.support.examples.custom import custom
from tests.support.oracle import assert_same_outputs, run

X = np.float32([[1, -2, 3], [-4, -5, 6], [7, 8, 9]])
one_sample_or_batched = pytest.mark.parametrize("batched", [False, True])


@pytest.fixture(autouse=True)
def registrations_are_undone(monkeypatch):
    monkeypatch.setattr(registry, "_OPERATORS", dict(registry._OPERATORS))


def model(*constants, shape=(3,), out=((3,),), data=None, **options):
    b = Builder()
    stored = custom("Mine", **options) if data is None else {"code": "Mine", "data": data}
    return b.finish(*b.op("CUSTOM", b.input(shape), *constants, out=[b.tensor(result) for result in out], **stored))


def test_an_operator_is_refused_until_it_has_a_kernel():
    with pytest.raises(UnsupportedError, match="custom Mine"):
        run(model(), [X])
    assert register_kernel("Mine", np.sin) is np.sin
    assert_same_outputs(run(model(), [X]), [np.sin(X)])


def test_the_function_sees_one_sample_and_no_made_up_one_where_shapes_are_stated():
    seen = []

    @register_kernel("Mine")
    def kernel(x, weights, omitted):
        seen.append((x.tolist(), weights.tolist(), omitted))
        return x * weights, np.float32([x.sum()])

    results = run(model([1.0, 2.0, 3.0], None, out=[(3,), (1,)]), [X])
    assert_same_outputs(results, [X * np.float32([1, 2, 3]), X.sum(1, keepdims=True)])
    assert seen == [(row, [1, 2, 3], None) for row in X.tolist()]


def test_a_batched_function_gets_every_operand_with_all_rows():
    seen = []

    @register_kernel("Mine", batched=True)
    def kernel(x, weights):
        seen.append((x.shape, weights.shape))
        return x * weights

    assert_same_outputs(run(model([2.0]), [X]), [X * 2])
    assert seen == [((3, 3), (3, 1))]


@pytest.mark.parametrize(
    "kernel",
    [
        lambda x, factor: x * factor,
        lambda x, *, factor=1, shift=0: x * factor + shift,
        lambda *inputs, **options: inputs[0] * options["factor"] * len(options["x"]),
        lambda x, **options: x * options["factor"],
    ],
)
def test_options_go_to_the_parameters_of_their_names(kernel):
    register_kernel("Mine", kernel)
    assert_same_outputs(run(model(factor=2.5, x="a"), [X]), [X * 2.5])


def test_options_in_a_format_of_their_own_are_there_as_bytes():
    register_kernel("Mine", lambda x, raw_options: x + raw_options[1])
    assert_same_outputs(run(model(data=b"\xff\x07"), [X]), [X + 7])
    register_kernel("Mine", lambda x, factor=1: x)
    with pytest.raises(ModelError, match="not a FlexBuffers map"):
        run(model(data=b"\xff\x07"), [X])


@one_sample_or_batched
@pytest.mark.parametrize(("shape", "out"), [((3,), ()), ((-1,), ()), ((-1,), (-1,))])
def test_shapes_that_the_file_leaves_open_come_out_fixed(shape, out, batched):
    register_kernel("Mine", lambda x: x.repeat(2, -1), batched=batched)
    interpreter = Interpreter(model(shape=shape, out=[out]), "numpy", "none")
    assert not interpreter.outputs[0].ragged
    assert interpreter.outputs[0].shape_signature == ((6,) if shape == (3,) else (-1,))
    np.testing.assert_array_equal(run(interpreter, [X])[0], X.repeat(2, -1), strict=True)


@pytest.mark.parametrize("out", [(), (3,), (-1,)])
def test_results_of_any_size_need_ragged(out):
    register_kernel("Mine", lambda x: x[x > 0])
    with pytest.raises(ModelError, match=r"not \[3\]; .* ragged=True"):
        run(model(out=[out]), [X])
    want = [[row[row > 0] for row in X]]
    register_kernel("Mine", lambda x: x[x > 0], ragged=True)
    assert_same_outputs(run(model(out=[out]), [X]), want)
    register_kernel("Mine", lambda rows: [x[x > 0] for x in rows], ragged=True, batched=True)
    assert_same_outputs(run(model(out=[out]), [X]), want)


@one_sample_or_batched
@pytest.mark.parametrize("out", [(3,), ()])
@pytest.mark.parametrize(("poison", "rows"), [(-4, [1]), (1, [0])])  # made-up samples are all ones
def test_an_exception_fails_its_row_alone(poison, rows, out, batched):
    @register_kernel("Mine", batched=batched)
    def kernel(x):
        if (x == poison).any():
            raise RuntimeError("poisoned")
        return -x

    with pytest.raises(RowError, match=r"Mine.*RuntimeError: poisoned") as caught:
        run(model(out=[out]), [X])
    assert caught.value.rows == rows
    assert_same_outputs(run(model(out=[out]), [X[2:]]), [-X[2:]])


@one_sample_or_batched
@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (lambda x: x.astype(np.float64), "gave float64, but 't2' is float32"),
        (lambda x: None, "gave None"),
        (lambda x: x[..., :2], r"gave \[2\] for 't2', not \[3\]"),
        (lambda x: (x, x), "gave 2 results, not 1"),
        (lambda: 0, "does not fit its 1 inputs"),
        (lambda x, factor: x, "missing .* 'factor'"),
    ],
)
def test_a_faulty_kernel_is_no_fault_of_the_rows(kernel, problem, batched):
    register_kernel("Mine", kernel, batched=batched)
    with pytest.raises(ModelError, match=problem) as caught:
        run(model(), [X])
    assert not isinstance(caught.value, RowError)


def test_a_batched_kernel_must_keep_its_rows():
    register_kernel("Mine", lambda x: x[:1], batched=True)
    with pytest.raises(ModelError, match="1 rows for 3"):
        run(model(), [X])


@one_sample_or_batched
@pytest.mark.parametrize("position", [0, 1])
def test_inputs_and_weights_cannot_be_written(position, batched):
    register_kernel("Mine", lambda *arrays: np.negative(arrays[position], out=arrays[position]), batched=batched)
    with pytest.raises(RowError, match="read-only"):
        run(model([1.0, 2.0, 3.0]), [X])


def test_the_function_may_reuse_its_result():
    scratch = np.empty(3, np.float32)
    register_kernel("Mine", lambda x: np.negative(x, out=scratch))
    assert_same_outputs(run(model(), [X]), [-X])


def test_a_kernel_replaces_the_one_that_is_built_in():
    b = Builder()
    module = b.finish(b.op("CUSTOM", b.input((3,)), 1.0, **custom("AddV2")))
    register_kernel("AddV2", np.subtract)
    assert_same_outputs(run(module, [X]), [X - 1])


def test_misuse_is_told_at_once():
    with pytest.raises(TypeError, match="name of the operator"):
        register_kernel(np.sin)
    with pytest.raises(TypeError, match="must be a function"):
        register_kernel("Mine", "sin")
