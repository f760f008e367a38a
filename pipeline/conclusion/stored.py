"""Scores that are read back from the results, for the metrics of the whole set."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self, TypeAlias

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.arrow.digests import row_digests
from pipeline.metrics.accumulators import Columns, columns_at, group_texts, groups_in
from pipeline.metrics.whole_set import Draws, SetStatistics
from pipeline.results.columns import DIGEST, KEPT, stored_names
from pipeline.storage.store import Store

STRETCH_VALUES = 1 << 20
"""Fewer stored values are read sooner than another process is asked to."""
SLICES_WITH_A_BOOTSTRAP = 100
_STRETCHES_IN_A_SHARE = 4
"""A worker with a share of the classes reads all the rows, so shares are fewer than stretches would be."""
_MOST_STRETCHES = 16
"""The most pieces that the rows are cut into. Each piece gives the driver as many sums to add as all rows would."""

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A function like `map`. The one that a job passes shares the work among its workers."""


class StoredScores(ABC):
    @abstractmethod
    def chunks(self, columns: Sequence[str]) -> Iterator[Mapping[str, Columns]]:
        """Yields the results in the rows' order: for each model, `row` and the wanted columns that exist.

        To get a column that was kept from the data, put `KEPT` before its name.
        """

    def stretches(self, count: int) -> Sequence["StoredScores"]:
        """Up to `count` stretches of the rows, in order, which can be read by different processes."""
        return [self]


@dataclass(frozen=True)
class FolderScores(StoredScores):
    """The scores that one job has stored."""

    store: Store
    keep: Sequence[str]
    models: Sequence[str]
    parts: Sequence[str]

    def chunks(self, columns: Sequence[str]) -> Iterator[Mapping[str, Columns]]:
        by_model = (self.of_model(model if at else None, columns) for at, model in enumerate(self.models))
        return (dict(zip(self.models, parts)) for parts in zip(*by_model))

    def of_model(self, candidate: str | None, columns: Sequence[str]) -> Iterator[Columns]:
        """The baseline's columns if `candidate` is None."""

        def read(part: str) -> Columns:
            with self.store.open_table(part) as reader:
                names = stored_names(reader.schema_arrow.names, self.keep, ["row", *columns], candidate)
                table = reader.read(list(dict.fromkeys(names.values())), use_threads=False)
            return {column: table[name].combine_chunks() for column, name in names.items()}

        return self.store.each(read, self.parts)

    def stretches(self, count: int) -> Sequence[StoredScores]:
        return [
            replace(self, parts=parts.tolist()) for parts in np.array_split(self.parts, min(count, len(self.parts)))
        ]


@dataclass
class AllStatistics:
    """The statistics of every model, on the same rows."""

    kind: type[SetStatistics]
    draws: Draws
    share: tuple[int, int] = (0, 1)
    """The number of the share of the classes that these statistics keep, and the number of shares."""
    models: dict[str, SetStatistics] = field(default_factory=dict)

    def add(self, chunk: Mapping[str, Columns], units: Array) -> None:
        blocks = self.draws.admit(units)
        for model, columns in chunk.items():
            if model not in self.models:
                self.models[model] = self.kind()
                self.models[model].take_share(*self.share)
            self.models[model].add(columns, blocks)

    def merge(self, other: Self) -> None:
        if other.share == self.share:  # it has later rows
            self.draws.merge(other.draws)
        for model, theirs in other.models.items():
            self.models[model].merge(theirs)


Slice: TypeAlias = tuple[str, str] | None
"""A column of `--group-by` and one of its values, or None for all rows."""


def unit_columns(unit: str | None) -> list[str]:
    return [KEPT + unit if unit else DIGEST]


def units_of(chunk: Mapping[str, Columns], unit: str | None) -> Array:
    """A number for each row, which it shares with the rows that it depends on. A row without a unit stands alone."""
    columns = next(iter(chunk.values()))
    if unit:
        values = columns[KEPT + unit]
        return np.where(values.is_null(), columns["row"], row_digests([group_texts(values)], len(values)))
    return np.asarray(columns.get(DIGEST, columns["row"]))


def slices_in(chunk: Mapping[str, Columns], group_by: Sequence[str]) -> Iterator[tuple[Slice, Array]]:
    """Yields each slice with the positions of its rows. The slice of all rows comes first."""
    columns = next(iter(chunk.values()))
    yield None, np.arange(len(columns["row"]))
    for column in group_by:
        for value, positions in groups_in(group_texts(columns[KEPT + column])):
            yield (column, value), positions


def read_statistics(
    kind: type[SetStatistics],
    stored: StoredScores,
    rows: int,
    group_by: Sequence[str],
    unit: str | None,
    among_workers: Mapper,
) -> dict[Slice, AllStatistics]:
    """`rows` is the number in the data set. A slice without a good row is missing."""
    count = min(_MOST_STRETCHES, rows * kind.values_per_row // STRETCH_VALUES)
    first = next(stored.chunks(kind.columns), None) if count else None
    if first is None:
        return _read(kind, rows, group_by, unit, stored)
    found: Iterable[dict[Slice, AllStatistics]]
    if kind.adds_up(next(iter(first.values()))):
        found = among_workers(partial(_read, kind, rows, group_by, unit), stored.stretches(count))
    else:
        shares = max(1, count // _STRETCHES_IN_A_SHARE) if kind().take_share(0, 1) else 1
        read_share = partial(_read_share, kind, rows, group_by, unit, stored)
        found = among_workers(read_share, [(share, shares) for share in range(shares)])
    return reduce(_joined, found)


def _read(
    kind: type[SetStatistics],
    rows: int,
    group_by: Sequence[str],
    unit: str | None,
    stored: StoredScores,
    share: tuple[int, int] = (0, 1),
) -> dict[Slice, AllStatistics]:
    found: dict[Slice, AllStatistics] = {}
    for chunk in stored.chunks([*kind.columns, *unit_columns(unit), *(KEPT + column for column in group_by)]):
        units = units_of(chunk, unit)
        for key, positions in slices_in(chunk, group_by):
            if key not in found:
                found[key] = AllStatistics(kind, Draws(rows), share)
            some = {model: columns_at(columns, positions) for model, columns in chunk.items()} if key else chunk
            found[key].add(some, units[positions])
    return found


def _read_share(
    kind: type[SetStatistics],
    rows: int,
    group_by: Sequence[str],
    unit: str | None,
    stored: StoredScores,
    share: tuple[int, int],
) -> dict[Slice, AllStatistics]:
    found = _read(kind, rows, group_by, unit, stored, share)
    slices = Counter(key and key[0] for key in found)
    for key, statistics in found.items():
        # A copy works out the weights, which the driver makes again sooner than it gets them.
        weights = copy(statistics.draws).weights if slices[key and key[0]] <= SLICES_WITH_A_BOOTSTRAP else None
        for of_model in statistics.models.values():
            of_model.settle(weights)
    return found


def _joined(first: dict[Slice, AllStatistics], later: dict[Slice, AllStatistics]) -> dict[Slice, AllStatistics]:
    for key, statistics in later.items():
        if first.setdefault(key, statistics) is not statistics:
            first[key].merge(statistics)
    return first
