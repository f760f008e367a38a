"""Small summaries that merge in any order, so that a shard's can be stored with it and added to the others'."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.sketch import Sketch

Columns: TypeAlias = Mapping[str, Any]
"""A batch: for each name a numpy or Arrow array with a value for each row. Nulls are not counted."""

NULL_GROUP = "\0"
_MANTISSA_BITS = 53
_EXPONENT_STEP = 64
_ROWS_KEPT = 12


class Accumulator(ABC):
    """Adds up batches of rows, starting empty.

    Any split of the same rows, added and merged in any order, gives the same value.
    """

    def add(self, columns: Columns) -> None:  # noqa: B027
        """Takes a batch. A kind that needs more than columns has a method of its own, and ignores this one."""

    @abstractmethod
    def stored(self) -> Any:
        """The state as JSON, which is part of the output folder's format."""

    @abstractmethod
    def merge(self, stored: Any) -> None:
        """Take in what another of its kind has stored."""


A = TypeVar("A", bound=Accumulator)


def present(column: Any) -> Array:
    return np.asarray(column.drop_null() if isinstance(column, pa.Array) else column)


class Count(Accumulator):
    """The total of a column of truths or whole numbers."""

    def __init__(self, column: str) -> None:
        self._column = column
        self.value = 0

    def add(self, columns: Columns) -> None:
        self.value += int(present(columns[self._column]).sum())

    def stored(self) -> int:
        return self.value

    def merge(self, stored: int) -> None:
        self.value += stored


class Counts(Accumulator):
    """Numbers by name. As it stands, it adds up each of a batch's entries."""

    def __init__(self) -> None:
        self.counts = Counter[str]()

    def add(self, columns: Columns) -> None:
        self.counts.update({name: np.sum(column).item() for name, column in columns.items()})

    def stored(self) -> dict[str, int]:
        return dict(self.counts)

    def merge(self, stored: Mapping[str, int]) -> None:
        self.counts.update(stored)

    def count_each(self, values: Array) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        self.merge(dict(zip(map(str, distinct.tolist()), counts.tolist())))


class Sum(Counts):
    """A sum without rounding, kept as whole multiples of powers of two.

    NaN and the infinities are counted separately.
    """

    def __init__(self, column: str, power: int = 1) -> None:
        super().__init__()
        self._column = column
        self._power = power

    def add(self, columns: Columns) -> None:
        if (given := present(columns[self._column])).dtype == bool:
            self.counts["0"] += int(np.count_nonzero(given))
            return
        numbers = given.astype(np.float64) ** self._power
        if not (finite := np.isfinite(numbers)).all():
            self.count_each(numbers[~finite])
        fractions, exponents = np.frexp(numbers[finite & (numbers != 0)])
        if fractions.size:
            base = (int(exponents.min()) - _MANTISSA_BITS) // _EXPONENT_STEP * _EXPONENT_STEP
            mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64).tolist()
            self.counts[str(base)] += sum(map(int.__lshift__, mantissas, (exponents - _MANTISSA_BITS - base).tolist()))

    def over(self, count: int) -> float:
        """The sum divided by `count` and rounded once; NaN where there is nothing to average."""
        if odd := [float(key) for key in self.counts if not math.isfinite(float(key))]:
            return sum(odd)
        exact = sum(multiple * Fraction(2) ** int(exponent) for exponent, multiple in self.counts.items())
        return float(Fraction(exact, count)) if count else math.nan


class Histogram(Counts):
    """Bins of equal width on a logarithmic axis. A null counts as not finite, and a list as its values."""

    def __init__(self, column: str, bins_per_decade: int = 4) -> None:
        super().__init__()
        self._column = column
        self._steps = bins_per_decade

    def add(self, columns: Columns) -> None:
        values = columns[self._column]
        values = values.flatten() if isinstance(values, pa.LargeListArray) else values
        with np.errstate(all="ignore"):  # the sum makes -0.0 into 0.0
            self.count_each(np.floor(np.log10(np.asarray(values, np.float64)) * self._steps) + 0.0)

    def quantile(self, share: float) -> float:
        """Between the two nearest values, as numpy's is, with each at the centre of its bin."""
        if not (total := self.counts.total()) or self.counts["nan"]:
            return math.nan
        steps, counts = np.array(sorted((float(key), count) for key, count in self.counts.items() if count)).T
        rank = share * (total - 1)
        low, high = 10 ** (
            (steps[counts.cumsum().searchsorted([math.floor(rank), math.ceil(rank)], "right")] + 0.5) / self._steps
        )
        return float(low if low == high else low + (high - low) * (rank % 1))

    def bins(self) -> list[tuple[float, float, int]]:
        """The lower end, the upper end and the count of each bin that is not empty."""
        finite = sorted((float(key), count) for key, count in self.counts.items() if math.isfinite(float(key)))
        return [(10 ** (step / self._steps), 10 ** ((step + 1) / self._steps), count) for step, count in finite]

    @property
    def zeros(self) -> int:
        return self.counts["-inf"]

    @property
    def not_finite(self) -> int:
        return self.counts["inf"] + self.counts["nan"]


class _Least(Accumulator):
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries = list[Any]()

    def stored(self) -> list[Any]:
        return [self._limit, *self._entries]

    def merge(self, stored: Sequence[Any]) -> None:
        self._keep(stored[1:])

    def _keep(self, entries: Iterable[Any]) -> None:
        self._entries = sorted([*self._entries, *entries])[: self._limit]


class Extreme(_Least):
    """The largest value, or the smallest. NaN is passed over."""

    def __init__(self, column: str, *, largest: bool) -> None:
        super().__init__(1)
        self._column = column
        self._sign = -1.0 if largest else 1.0

    def add(self, columns: Columns) -> None:
        least = float(np.fmin.reduce(self._sign * present(columns[self._column]), initial=math.nan))
        self._keep([] if math.isnan(least) else [least + 0.0])

    @property
    def value(self) -> float | None:
        return self._sign * self._entries[0] + 0.0 if self._entries else None


class ExampleRow(NamedTuple):
    row: int
    value: float
    classes: Mapping[str, int]
    """Its `label`, `prediction` and `baseline_prediction`, as far as it has them."""
    sketches: Sequence[Sketch]


class TopRows(_Least):
    """The few rows with the largest values: NaN first, and among equals the earlier row."""

    def __init__(self) -> None:
        super().__init__(_ROWS_KEPT)

    def offer(
        self,
        rows: Array,
        values: Array,
        eligible: Array,
        classes: Columns | None = None,
        draw: Callable[[int], Sequence[Sketch]] | None = None,
    ) -> None:
        """`draw` is called with the position of each row that is kept."""
        values = np.asarray(values, np.float64)
        positions = np.flatnonzero(eligible)
        order = -np.nan_to_num(values, nan=np.finfo(np.float64).max)
        for at in positions[np.lexsort((rows[positions], order[positions]))[: self._limit]].tolist():
            rank = [float(order[at]), int(rows[at])]
            if len(self._entries) == self._limit and rank > self._entries[-1][:2]:
                break
            facts: dict[str, Any] = {name: _class_at(column, at) for name, column in (classes or {}).items()}
            if draw and (sketches := draw(at)):
                facts["sketches"] = list(sketches)
            self._keep([[*rank, str(float(values[at])), facts]])

    def rows(self) -> list[ExampleRow]:
        examples = []
        for _, row, value, facts in self._entries:
            classes = {name: number for name, number in facts.items() if name != "sketches"}
            examples.append(ExampleRow(row, float(value), classes, facts.get("sketches", ())))
        return examples


def _class_at(column: Array | pa.Array, at: int) -> int:
    value = column[at].as_py() if isinstance(column, pa.Array) else column[at]
    return -1 if value is None else int(value)


class AccumulatorGroup(Accumulator):
    """A group of accumulators, which are its attributes. All take the same batch, and each is stored under its name."""

    def __init__(self, **parts: Accumulator) -> None:
        vars(self).update(parts)

    def _parts(self) -> dict[str, Accumulator]:
        return {name: part for name, part in vars(self).items() if isinstance(part, Accumulator)}

    def add(self, columns: Columns) -> None:
        for part in self._parts().values():
            part.add(columns)

    def stored(self) -> dict[str, Any]:
        return {name: part.stored() for name, part in self._parts().items()}

    def merge(self, stored: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            if name in stored:
                part.merge(stored[name])


class _Rows(Count):
    def add(self, columns: Columns) -> None:
        self.value += len(present(columns[self._column]))


class Moments(AccumulatorGroup):
    def __init__(self, column: str) -> None:
        self.rows = _Rows(column)
        self.sum = Sum(column)
        self.squares = Sum(column, 2)

    @property
    def mean(self) -> float:
        return self.sum.over(self.rows.value)

    @property
    def variance(self) -> float:
        return max(self.squares.over(self.rows.value) - self.mean * self.mean, 0.0)


class Range(AccumulatorGroup):
    def __init__(self, column: str) -> None:
        self.least = Extreme(column, largest=False)
        self.most = Extreme(column, largest=True)

    @property
    def is_constant(self) -> bool:
        """Whether it has seen a value, and no other."""
        return self.least.value is not None and self.least.value == self.most.value


class Keyed(Accumulator, Generic[A]):
    """An accumulator for each name. It takes a batch for each name."""

    def __init__(self, start: Callable[[str], A]) -> None:
        self._start = start
        self.parts = dict[str, A]()

    def __getitem__(self, name: str) -> A:
        if name not in self.parts:
            self.parts[name] = self._start(name)
        return self.parts[name]

    def add(self, columns: Columns) -> None:
        for name, column in columns.items():
            self[name].add(column)

    def stored(self) -> dict[str, Any]:
        return {name: part.stored() for name, part in self.parts.items()}

    def merge(self, stored: Mapping[str, Any]) -> None:
        for name, state in stored.items():
            self[name].merge(state)


def group_texts(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null(NULL_GROUP)


def groups_in(texts: pa.Array) -> Iterable[tuple[str, Array]]:
    """Yields each distinct text with its positions."""
    encoded = texts.dictionary_encode()
    order = np.argsort(indices := np.asarray(encoded.indices), kind="stable")
    return zip(encoded.dictionary.to_pylist(), np.split(order, np.bincount(indices).cumsum()[:-1]))


def columns_at(columns: Columns, positions: Array) -> Columns:
    return {
        name: column[positions] if isinstance(column, np.ndarray) else column.take(positions)
        for name, column in columns.items()
    }
