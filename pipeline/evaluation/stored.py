"""Scores read back from a folder's results, for what no small tally can hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pipeline.measures.accumulators import Columns, group_texts, groups_in
from pipeline.measures.bootstrap import Draws, Pool
from pipeline.results.columns import column_name
from pipeline.storage.store import Store

_OF_ALL_MODELS = ("row", "label", "objects")


@dataclass(frozen=True)
class StoredScores:
    store: Store
    keep: Sequence[str]
    rescore: Callable[[str, str | None], Columns] | None = None
    """For a part and a candidate, the scores that a folder of an earlier format does not hold."""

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

        return self.store.each(read, self.store.parts("results"))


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


def pool_scores(
    kind: type[Pool], stored: StoredScores, names: Sequence[str], rows: int, group_by: Sequence[str]
) -> tuple[Pooled, dict[tuple[str, str], Pooled]]:
    """Of all rows, and of those with each value in each of the columns."""
    whole, groups = Pooled(kind, Draws(rows)), dict[tuple[str, str], Pooled]()
    stems = [*kind.stems, *(f"kept {column}" for column in group_by)]
    for parts in zip(*(stored.parts(name if at else None, *stems) for at, name in enumerate(names))):
        whole.add(dict(zip(names, parts)))
        for column in group_by:
            for value, positions in groups_in(group_texts(parts[0][f"kept {column}"])):
                own = {name: {stem: part[stem].take(positions) for stem in part} for name, part in zip(names, parts)}
                groups.setdefault((column, value), Pooled(kind, Draws(rows))).add(own)
    return whole, groups
