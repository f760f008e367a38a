"""Scores read back from a folder's results, for what no small tally can hold."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from pipeline.measures.accumulators import Columns, group_texts, groups_in
from pipeline.measures.bootstrap import Draws, Pool, SummedPool
from pipeline.results.columns import column_name
from pipeline.storage.store import Store

_OF_ALL_MODELS = ("row", "label", "objects")
STRETCH_ROWS = 1 << 20
"""Fewer are read sooner than another process is asked to."""
_MOST_STRETCHES = 16
"""Each gives the driver as many sums to add up as the whole does."""

Mapper: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class StoredScores:
    store: Store
    keep: Sequence[str]
    rescore: Callable[[str, str | None], Columns] | None = None
    """For a part and a candidate, the scores that a folder of an earlier format does not hold."""
    among_workers: Mapper = map
    only: Sequence[str] | None = None
    """The parts to read, if not all."""

    def of_part(self, part: str, candidate: str | None, stems: Sequence[str]) -> dict[str, pa.Array]:
        """`row`, and those of the scores and kept columns that there are. A kept `label` is `kept label`."""
        with self.store.open_table(part) as reader:
            stored = reader.schema_arrow.names
            kept = dict(zip(self.keep, stored[1:]))
            names = {
                stem: column_name(stem, None, None if stem in _OF_ALL_MODELS else candidate) for stem in ("row", *stems)
            }
            names = {stem: name for stem, name in names.items() if name in stored and name not in kept.values()}
            names |= {stem: kept[own] for stem in stems if (own := stem.removeprefix("kept ")) != stem and own in kept}
            table = reader.read(list(dict.fromkeys(names.values())), use_threads=False)
        return {stem: table[name].combine_chunks() for stem, name in names.items()}

    def parts(self, candidate: str | None, *stems: str) -> Iterator[Columns]:
        def read(part: str) -> Columns:
            return self.of_part(part, candidate, stems) | dict(self.rescore(part, candidate) if self.rescore else {})

        return self.store.each(read, self.only or self.store.parts("results"))


@dataclass
class Pooled:
    """Each model's scores on the same rows."""

    kind: type[Pool]
    draws: Draws
    pools: dict[str, Pool] = field(default_factory=dict)

    def add(self, scores: Mapping[str, Columns]) -> None:
        blocks = self.draws.admit(np.asarray(next(iter(scores.values()))["row"]))
        for name, columns in scores.items():
            self.pools.setdefault(name, self.kind()).add(columns, blocks)

    def merge(self, later: Self) -> None:
        self.draws.merge(later.draws)
        for name, pool in later.pools.items():
            own = self.pools.setdefault(name, self.kind())
            assert isinstance(own, SummedPool) and isinstance(pool, SummedPool)
            own.merge(pool)


Pools: TypeAlias = tuple[Pooled, dict[tuple[str, str], Pooled]]


def pool_scores(
    kind: type[Pool], stored: StoredScores, names: Sequence[str], rows: int, group_by: Sequence[str]
) -> Pools:
    """Of all rows, and of those with each value in each of the columns."""
    read, parts = partial(_pools_of, kind, names, rows, group_by), stored.store.parts("results")
    count = min(_MOST_STRETCHES, rows // STRETCH_ROWS, len(parts))
    if not count or not issubclass(kind, SummedPool) or stored.rescore:
        return read(stored)
    stretches = [replace(stored, among_workers=map, only=own.tolist()) for own in np.array_split(parts, count)]
    each: Iterable[Pools] = stored.among_workers(read, stretches)
    return reduce(_joined, each)


def _joined(first: Pools, later: Pools) -> Pools:
    first[0].merge(later[0])
    for group, pooled in later[1].items():
        if first[1].setdefault(group, pooled) is not pooled:
            first[1][group].merge(pooled)
    return first


def _pools_of(
    kind: type[Pool], names: Sequence[str], rows: int, group_by: Sequence[str], stored: StoredScores
) -> Pools:
    whole, groups = Pooled(kind, Draws(rows)), dict[tuple[str, str], Pooled]()
    stems = [*kind.stems, *(f"kept {column}" for column in group_by)]
    for parts in zip(*(stored.parts(name if at else None, *stems) for at, name in enumerate(names))):
        whole.add(dict(zip(names, parts)))
        for column in group_by:
            for value, positions in groups_in(group_texts(parts[0][f"kept {column}"])):
                own = {name: {stem: part[stem].take(positions) for stem in part} for name, part in zip(names, parts)}
                groups.setdefault((column, value), Pooled(kind, Draws(rows))).add(own)
    return whole, groups
