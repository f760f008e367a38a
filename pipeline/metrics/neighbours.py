"""Each row's nearest neighbours among all the others, by the cosine."""

import math
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.intervals import ratio
from pipeline.metrics.whole_set import BLOCKS, SetStatistics, Spill

NEIGHBOURS = 10
MOST_QUERIES = 10_000
"""With more rows than this, only a seeded sample looks for its neighbours, so that time grows only as the rows do."""
_QUERIES_AT_ONCE = 1024
_ROWS_AT_ONCE = 4096


class _Found(NamedTuple):
    queries: Array
    neighbours: Array
    """Each query's neighbours, nearest first. Among equals, the earlier row comes first."""


class NeighbourStatistics(SetStatistics):
    columns = ("label", "embedding")
    relative = ("neighbour_overlap",)

    @classmethod
    def can_use(cls, columns: Collection[str]) -> bool:
        return "embedding" in columns

    def __init__(self) -> None:
        self._vectors = Spill()
        self._labels = list[pa.Array]()
        self._blocks = list[Array]()

    def add(self, columns: Columns, blocks: Array) -> None:
        self._vectors.add(columns["embedding"])
        self._blocks.append(blocks.astype(np.int16))
        self._labels += [columns["label"]] if "label" in columns else []

    def _read(self, start: int) -> Array:
        return self._vectors.read(start, _ROWS_AT_ONCE)

    @cached_property
    def _found(self) -> _Found:
        rows = self._vectors.rows
        queries = np.sort(np.random.default_rng(0).choice(rows, min(rows, MOST_QUERIES), replace=False))
        starts = range(0, rows, _ROWS_AT_ONCE)
        asking = np.concatenate(
            [self._read(at)[queries[queries // _ROWS_AT_ONCE == at // _ROWS_AT_ONCE] - at] for at in starts]
        )
        count = min(NEIGHBOURS, rows - 1)
        scores = np.full((len(queries), count), -np.inf, np.float32)
        neighbours = np.zeros((len(queries), count), int)
        for start in starts if count else ():
            others = self._read(start)
            for some in (slice(at, at + _QUERIES_AT_ONCE) for at in range(0, len(queries), _QUERIES_AT_ONCE)):
                cosines = np.nan_to_num(asking[some] @ others.T, copy=False, nan=-2)
                own_places = queries[some] - start
                is_here = (own_places >= 0) & (own_places < len(others))
                cosines[is_here, own_places[is_here]] = -np.inf
                scores[some], neighbours[some] = _nearest(scores[some], neighbours[some], cosines, start)
        return _Found(queries, neighbours)

    @cached_property
    def _hits(self) -> tuple[Array, Array, Array]:
        """For the queries whose label another row has too: their blocks, which neighbours are hits, and those rows."""
        labels = np.asarray(pa.concat_arrays(self._labels).dictionary_encode().indices)
        queries, neighbours = self._found
        alike = np.bincount(labels)[labels[queries]] - 1
        hits = labels[neighbours] == labels[queries, None]
        return np.concatenate(self._blocks)[queries][alike > 0], hits[alike > 0], alike[alike > 0]

    def figures(self) -> dict[str, float]:
        if not self._labels:
            return {}
        alike = self._hits[2]
        others = self._vectors.rows - 1
        figures = {key: float(recall[0]) for key, recall in self._recalls(np.ones((1, BLOCKS))).items()}
        for k in (1, NEIGHBOURS):
            missed = np.prod([np.maximum(1 - alike / (others - at), 0) for at in range(min(k, others))], axis=0)
            figures[f"chance_at_{k}"] = ratio(float(np.sum(1 - missed)), len(alike))
        return figures | {"queries": len(alike)}

    def replicates(self, weights: Array) -> dict[str, Array]:
        """Two rows that find each other are one observation, which at worst doubles the variance."""
        whole = self._recalls(np.ones((1, BLOCKS)))
        return {key: whole[key] + math.sqrt(2) * (drawn - whole[key]) for key, drawn in self._recalls(weights).items()}

    def _recalls(self, weights: Array) -> dict[str, Array]:
        blocks, hits, _ = self._hits
        with np.errstate(all="ignore"):
            return {
                f"recall_at_{k}": weights
                @ np.bincount(blocks, hits[:, :k].any(axis=1), BLOCKS)
                / (weights @ np.bincount(blocks, minlength=BLOCKS))
                for k in (1, NEIGHBOURS)
            }

    def against(self, baseline: Self) -> dict[str, float]:
        ours, theirs = self._found.neighbours, baseline._found.neighbours
        if self._vectors.rows <= NEIGHBOURS + 1:
            return {}  # every row is a neighbour of every other
        return {"neighbour_overlap": ratio(int((ours[:, :, None] == theirs[:, None, :]).sum()), ours.size)}


def _nearest(scores: Array, neighbours: Array, cosines: Array, start: int) -> tuple[Array, Array]:
    """The best of those so far and of the rows from `start` on, with which the queries have those `cosines`."""
    count = scores.shape[1]
    is_candidate = cosines > scores[:, -1:]
    if cosines.shape[1] > count and np.count_nonzero(is_candidate) > 4 * scores.size:
        least = np.partition(cosines, -count, axis=1)[:, -count, None]
        level = cosines == least
        is_candidate &= (cosines > least) | (level & (level.cumsum(axis=1, dtype=np.int16) <= count))
    queries, columns = np.nonzero(is_candidate)
    every_score = np.append(scores, cosines[queries, columns])
    every_row = np.append(neighbours, columns + start)
    queries = np.append(np.repeat(np.arange(len(scores)), count), queries)
    order = np.lexsort((every_row, -every_score, queries))
    kept = order[queries[order].searchsorted(np.arange(len(scores)))[:, None] + np.arange(count)]
    return every_score[kept], every_row[kept]
