import json
import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.metrics.accumulators import (
    AccumulatorGroup,
    Count,
    Counts,
    Extreme,
    Histogram,
    Keyed,
    Moments,
    Sum,
    TopRows,
    columns_at,
    groups_in,
)
from pipeline.metrics.confusion import Confusion


class Worst(TopRows):
    def add(self, columns):
        self.offer(columns["row"], columns["x"], columns["odd"], {"label": columns["label"]})


class Grouped(Keyed):
    def add(self, columns):
        super().add({group: columns_at(columns, at) for group, at in groups_in(pa.array(columns["group"]))})


# How each starts, and what is read from it.
KINDS = {
    "count": (lambda: Count("label"), lambda it: it.value),
    "sum": (lambda: Sum("x"), lambda it: it.over(1)),
    "sum of truths": (lambda: Sum("odd"), lambda it: it.over(1)),
    "moments": (lambda: Moments("x"), lambda it: (it.rows.value, it.mean, it.variance)),
    "histogram": (lambda: Histogram("x"), Histogram.bins),
    "confusion": (Confusion, Confusion.cells),
    "largest": (lambda: Extreme("x", largest=True), lambda it: it.value),
    "smallest": (lambda: Extreme("x", largest=False), lambda it: it.value),
    "worst": (Worst, Worst.rows),
    "record": (lambda: AccumulatorGroup(a=Count("odd"), b=Sum("x")), lambda it: (it.a.value, it.b.over(1))),
}
VALUES = st.one_of(st.floats(-1e100, 1e100), st.sampled_from([0.0, 1.0, math.inf, math.nan]))
ROWS = st.lists(st.tuples(VALUES, st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=60)


def columns_of(rows, positions):
    x, label, prediction = (np.array(column)[positions] for column in zip(*rows))
    numbers = {"row": np.array(positions), "x": x, "label": label, "prediction": pa.array(prediction)}
    return numbers | {"odd": label % 2 == 1, "group": (prediction % 2).astype(str)}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@given(ROWS, st.randoms(use_true_random=False))
def test_any_split_in_any_order_gives_the_same_value(kind, grouped, rows, random):
    start, read = KINDS[kind]
    total, positions = Grouped(lambda _: start()) if grouped else start(), random.sample(range(len(rows)), len(rows))
    while positions:
        part = Grouped(lambda _: start()) if grouped else start()
        for _ in range(random.randint(0, 2)):
            if taken := [positions.pop() for _ in range(min(len(positions), random.randint(1, 20)))]:
                part.add(columns_of(rows, taken))
        total.merge(json.loads(json.dumps(part.stored(), allow_nan=kind in ("largest", "smallest"))))
    groups = {str(row[2] % 2) if grouped else "" for row in rows}
    assert not grouped or total.parts.keys() == groups
    for group in groups:
        (whole := start()).add(columns_of(rows, [at for at, row in enumerate(rows) if group in ("", str(row[2] % 2))]))
        assert repr(read(total[group] if grouped else total)) == repr(read(whole))


def added(accumulator, values):
    accumulator.add({"x": values})
    return accumulator


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_a_mean_is_exact(values):
    assert added(Sum("x"), values).over(len(values)) == float(sum(map(Fraction, values)) / len(values))


def test_what_is_not_finite_stays_visible():
    assert added(Sum("x"), [1, math.inf]).over(2) == math.inf
    assert math.isnan(added(Sum("x"), [-math.inf, math.inf]).over(2))
    assert math.isnan(added(Sum("x"), [1, math.nan]).over(2))
    assert math.isnan(Sum("x").over(0))


def test_nulls_are_not_counted():
    moments = added(Moments("x"), pa.array([1.0, None, 4.0]))
    assert (moments.rows.value, moments.mean, moments.variance) == (2, 2.5, 2.25)


def test_the_worst_rows_start_with_nan_and_then_the_earlier_of_equals():
    worst = TopRows()
    worst.offer(np.arange(24), np.array([1, 5, math.nan, 5, *[0] * 20]), np.ones(24, bool))
    assert [example.row for example in worst.rows()] == [2, 1, 3, 0, *range(4, 12)]


def test_counts_add_up_by_name():
    (counts := Counts()).add({"a": np.array([True, True]), "b": 3})
    counts.merge({"a": 1})
    assert counts.stored() == {"a": 3, "b": 3}
