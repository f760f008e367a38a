"""Checks that one rule turns one text into another, and that the results stay what they were."""

import tempfile
import textwrap
from pathlib import Path

import numpy as np

from interpreter import load, optimize, save
from interpreter.ir import verify
from interpreter.passes.catalog import RULES
from tests.support.ir_text import outline, parse
from tests.support.oracle import assert_same_outputs, litert_rows, random_rows, run

UNIT_STRIDES = {"stride_h": 1, "stride_w": 1}


def saved(module, suffix):
    """The module that a reader of the saved file gets."""
    with tempfile.TemporaryDirectory() as folder:
        save(module, path := Path(folder, f"model{suffix}"))
        return load(path)


def litert_rows_after_saving(module, rows):
    with tempfile.TemporaryDirectory() as folder:
        save(module, path := Path(folder, "model.tflite"))
        return litert_rows(path, rows)


def assert_same_bits(got, want):
    for got_rows, want_rows in zip(got, want, strict=True):
        for a, b in zip(map(np.asarray, got_rows), map(np.asarray, want_rows), strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            assert a.tolist() == b.tolist() if a.dtype.hasobject else a.tobytes() == b.tobytes()


def rewrites(rule, before, after, *, reference=None, rows=None, **given):
    """`reference` gives the expected outputs where `before` cannot run."""
    module, fired = parse(before, S=UNIT_STRIDES, **given), {}
    result = optimize(module, rule, fired=fired)
    verify(result)
    assert list(fired) == [rule]
    assert outline(result.graphs[0]) == textwrap.dedent(after).strip()
    ports = [
        [(value.name, value.type) for value in (*g.inputs, *g.outputs)] for g in (module.graphs[0], result.graphs[0])
    ]
    assert ports[0] == ports[1]
    rows = rows or random_rows(module, 3, np.random.default_rng(1))
    expected = reference(*rows) if reference else run(module, rows)
    (assert_same_bits if RULES[rule].exact else assert_same_outputs)(run(result, rows), expected)
    assert_same_outputs(litert_rows_after_saving(result, rows), expected)
    return result


def leaves(rule, before, **given):
    module, fired = parse(before, S=UNIT_STRIDES, **given), {}
    assert str(optimize(module, rule, fired=fired)) == str(module)
    assert not fired
