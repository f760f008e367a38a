"""Scores that are read back from the results, for the metrics of the whole set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self, TypeAlias

import numpy as np

from interpreter.ir.types import Array
from pipeline.data.arrow.digests import row_digests
from pipeline.metrics.accumulators import Columns, columns_at, group_texts, groups_in
from pipeline.metrics.whole_set import Draws, SetStatistics, SummedStatistics
from pipeline.results.columns import DIGEST, KEPT, stored_names
from pipeline.storage.store import Store

STRETCH_ROWS = 1 << 20
"""Fewer rows are read sooner than another process is asked to."""
_MOST_STRETCHES = 16
"""Each gives the driver as many sums to add up as the whole does."""

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""As `map`. A job's shares the work among its workers."""


class StoredScores(ABC):
    @abstractmethod
    def chunks(self, columns: Sequence[str]) -> Iterator[Mapping[str, Columns]]:
        """By model, `row` and those of the columns that there are, in the rows' order.

        A column that was kept from the data is asked for as `KEPT` and its name.
        """

    def stretches(self, count: int) -> Sequence["StoredScores"]:
        """Up to `count` stretches of the rows, in order, which can be read by different processes."""
        return [self]


@dataclass(frozen=True)
class FolderScores(StoredScores):
    """Those of one job."""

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
    """Each model's, on the same rows."""

    kind: type[SetStatistics]
    draws: Draws
    models: dict[str, SetStatistics] = field(default_factory=dict)

    def add(self, chunk: Mapping[str, Columns], units: Array) -> None:
        blocks = self.draws.admit(units)
        for model, columns in chunk.items():
            if model not in self.models:
                self.models[model] = self.kind()
            self.models[model].add(columns, blocks)

    def merge(self, later: Self) -> None:
        self.draws.merge(later.draws)
        for model, theirs in later.models.items():
            ours = self.models.setdefault(model, self.kind())
            assert isinstance(ours, SummedStatistics) and isinstance(theirs, SummedStatistics)
            ours.merge(theirs)


Slice: TypeAlias = tuple[str, str] | None
"""A column of `--group-by` and one of its values, or None for all rows."""


def unit_columns(unit: str | None) -> list[str]:
    return [KEPT + unit if unit else DIGEST]


def units_of(chunk: Mapping[str, Columns], unit: str | None) -> Array:
    """For each row, a number that it shares with the rows that it depends on. A row without a unit stands alone."""
    columns = next(iter(chunk.values()))
    if unit:
        values = columns[KEPT + unit]
        return np.where(values.is_null(), columns["row"], row_digests([group_texts(values)], len(values)))
    return np.asarray(columns.get(DIGEST, columns["row"]))


def slices_in(chunk: Mapping[str, Columns], group_by: Sequence[str]) -> Iterator[tuple[Slice, Array]]:
    """With the positions of each one's rows. All rows come first."""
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
    read = partial(_read, kind, rows, group_by, unit)
    count = min(_MOST_STRETCHES, rows // STRETCH_ROWS) if issubclass(kind, SummedStatistics) else 0
    if not count or len(stretches := stored.stretches(count)) < 2:
        return read(stored)
    found: Iterable[dict[Slice, AllStatistics]] = among_workers(read, stretches)
    return reduce(_joined, found)


def _read(
    kind: type[SetStatistics], rows: int, group_by: Sequence[str], unit: str | None, stored: StoredScores
) -> dict[Slice, AllStatistics]:
    found: dict[Slice, AllStatistics] = {}
    for chunk in stored.chunks([*kind.columns, *unit_columns(unit), *(KEPT + column for column in group_by)]):
        units = units_of(chunk, unit)
        for key, positions in slices_in(chunk, group_by):
            if key not in found:
                found[key] = AllStatistics(kind, Draws(rows))
            some = {model: columns_at(columns, positions) for model, columns in chunk.items()} if key else chunk
            found[key].add(some, units[positions])
    return found


def _joined(first: dict[Slice, AllStatistics], later: dict[Slice, AllStatistics]) -> dict[Slice, AllStatistics]:
    for key, statistics in later.items():
        if first.setdefault(key, statistics) is not statistics:
            first[key].merge(statistics)
    return first
