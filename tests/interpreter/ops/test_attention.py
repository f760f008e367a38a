"""ATTENTION against the same step in float64, with a loop over the heads and the rotation as complex numbers."""

import numpy as np
import pytest

from interpreter import Interpreter, ModelError, RowError, load, save
from tests.support.builder import Builder
from tests.support.oracle import assert_same_outputs, run

HEADS, DEPTH, WIDTH, LENGTH = 3, 4, 12, 70
CACHE = (1, LENGTH, HEADS, DEPTH)
FREQUENCIES = np.array([1, 0.1])


@pytest.fixture
def weights(rng):
    return rng.standard_normal((4, WIDTH, WIDTH), np.float32) / 3


def step(weights, x, keys, values, at, seen):
    """The result; it attends to the first `seen` positions, and writes to the caches."""
    query, key, value = (weights[:3].astype(float) @ x.ravel()).reshape(3, HEADS, DEPTH)
    query, key = ((vectors[:, :2] + 1j * vectors[:, 2:]) * np.exp(1j * at * FREQUENCIES) for vectors in (query, key))
    query, keys[0, at], values[0, at] = np.hstack([query.real, query.imag]), np.hstack([key.real, key.imag]), value
    heads = []
    for head in range(HEADS):
        shares = np.exp(keys[0, :seen, head] @ query[head] / DEPTH**0.5)
        heads.append(shares @ values[0, :seen, head] / shares.sum())
    return (weights[3] @ np.concatenate(heads)).astype(np.float32).reshape(1, 1, WIDTH)


def attend(b, weights, caches, shapes=((1, 1, WIDTH), (1, 1, DEPTH), (1, 1, DEPTH), (1, 1, 1, LENGTH))):
    x, cos, sin, mask = map(b.input, shapes)
    return b.op("ATTENTION", x, *weights, cos, sin, mask, *caches, b.input((1,), "int64"))


def token_rows(rng, positions, causal=True):
    at = np.array(positions)[:, None]
    angles = np.tile(at * FREQUENCIES, 2)[:, None, None]
    mask = np.where(causal & (np.arange(LENGTH) > at), -np.inf, 0)[:, None, None, None]
    floats = rng.standard_normal((len(at), 1, 1, WIDTH)), np.cos(angles), np.sin(angles), mask
    return [*(operand.astype(np.float32) for operand in floats), at]


def with_fed_caches(weights):
    b = Builder()
    caches = b.input(CACHE), b.input(CACHE)
    return b.finish(attend(b, weights, caches), *caches)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_each_row_writes_its_own_position_and_leaves_the_callers_arrays(weights, backend, rng, tmp_path):
    save(with_fed_caches(weights), tmp_path / "step.circle")
    positions, caches = [0, 31, 40, LENGTH - 1], rng.standard_normal((2, 4, *CACHE), np.float32)
    tokens, fed = token_rows(rng, positions), caches.copy()
    got = run(load(tmp_path / "step.circle"), [*fed, *tokens], backend, "all")
    np.testing.assert_array_equal(fed, caches)
    results = [step(weights, tokens[0][row], *caches[:, row], at, at + 1) for row, at in enumerate(positions)]
    assert_same_outputs(got, [results, *caches])


def test_without_a_mask_it_sees_whole_pages_and_nothing_beyond(weights, rng):
    positions, pages = [0, 30, 31, 63], [32, 32, 64, LENGTH]
    caches, tokens = rng.standard_normal((2, 4, *CACHE), np.float32), token_rows(rng, positions, causal=False)
    for row, seen in enumerate(pages):
        caches[:, row, 0, seen:] = np.nan
    got = run(with_fed_caches(weights), [*caches, *tokens])[:1]
    results = [
        step(weights, tokens[0][row], *caches[:, row], *given) for row, given in enumerate(zip(positions, pages))
    ]
    assert_same_outputs(got, [results])


@pytest.mark.parametrize("kind", ["variable", "input"])
def test_later_steps_see_what_earlier_ones_wrote(kind, weights, rng):
    b = Builder()
    caches = [getattr(b, kind)(CACHE) for _ in range(2)]
    module = b.finish(*(attend(b, weights, caches) for _ in range(3)))
    tokens, kept = [token_rows(rng, [at]) for at in range(3)], np.zeros((2, *CACHE), np.float32)
    fed = [*kept[:, None]] * (kind == "input")
    got = run(module, [*fed, *(rows for token in tokens for rows in token)], passes="all")
    assert_same_outputs(got, [[step(weights, token[0], *kept, at, at + 1)] for at, token in enumerate(tokens)])


def test_passes_keep_a_reader_before_the_write_apart_from_one_after_it(weights, rng):
    b = Builder()
    keys, values = b.input(CACHE), b.input(CACHE)
    before, result, after = b.op("ABS", keys), attend(b, weights, (keys, values)), b.op("ABS", keys)
    caches, token = rng.standard_normal((2, 1, *CACHE), np.float32), token_rows(rng, [5])
    got, old = run(b.finish(before, result, after), [*caches, *token], passes="all"), abs(caches[0])
    assert_same_outputs(got, [old, [step(weights, token[0], *caches[:, 0], 5, 6)], abs(caches[0])])


def test_a_position_outside_the_cache_fails_its_row(weights, rng):
    caches = np.zeros((2, 3, *CACHE), np.float32)
    with pytest.raises(RowError) as caught:
        run(with_fed_caches(weights), [*caches, *token_rows(rng, [-1, 3, LENGTH])])
    assert sorted(caught.value.reasons) == [0, 2] and "the position 70 is not within 0 to 69" in str(
        caught.value.reasons
    )


@pytest.mark.parametrize(
    ("x", "table", "mask", "problem"),
    [
        ((1, 2, WIDTH), (DEPTH,), (LENGTH,), "more than one token"),
        ((1, 1, 8), (DEPTH,), (LENGTH,), "does not fit caches"),
        ((1, 1, WIDTH), (2,), (LENGTH,), "fit the tables"),
        ((1, 1, WIDTH), (DEPTH,), (HEADS, LENGTH), "one vector"),
    ],
)
def test_operands_that_do_not_fit_are_refused(x, table, mask, problem, weights):
    b = Builder()
    with pytest.raises(ModelError, match=problem):
        Interpreter(b.finish(attend(b, weights, (b.input(CACHE), b.input(CACHE)), (x, table, table, mask))))
