"""COCO's average precision and recall, from detections that the workers have matched already."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns
from pipeline.metrics.whole_set import BLOCKS, SetStatistics

OVERLAPS = np.linspace(0.5, 0.95, 10)
AREAS = {"ap": (0, 1e10), "ap_small": (0, 32**2), "ap_medium": (32**2, 96**2), "ap_large": (96**2, 1e10)}
"""A match's `matched` and `ignored` have the bit `10 * area + overlap`; an object's `counted` the bit `area`."""
RECALLS = np.linspace(0, 1, 101)
_RANKS = (1, 10, 100)
_VALUES_AT_ONCE = 1 << 22
_RATES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar1", "ar10", "ar100")
_CLASS_SCHEMA = pa.schema(
    {"class": pa.int64(), "name": pa.string(), "support": pa.int64(), "predicted": pa.int64()}
    | dict.fromkeys(_RATES, pa.float64())
    | {"curve": pa.list_(pa.float32())}
)


class _Category(NamedTuple):
    """One category's detections, best first, and its labelled objects."""

    blocks: Array
    matched: Array
    ignored: Array
    ranks: Array
    object_blocks: Array
    counted: Array

    def is_set(self, bits: Array, area: int, overlap: int) -> Array:
        return np.asarray(bits & np.uint64(1 << (len(OVERLAPS) * area + overlap)) != 0)

    def curves(self, weights: Array, area: int) -> Iterator[tuple[Array, Array]]:
        """For each overlap, the recall and the best precision from there on, at each hit and for each weighting."""
        positives = weights[:, self.object_blocks[self.counted & (1 << area) > 0]].sum(axis=1, dtype=np.float64)
        detection_weights = weights[:, self.blocks]
        seen = detection_weights.cumsum(axis=1)
        for overlap in range(len(OVERLAPS)):
            ignored = self.is_set(self.ignored, area, overlap)
            hits = np.flatnonzero(self.is_set(self.matched, area, overlap) & ~ignored)
            skipped = np.flatnonzero(ignored)
            found = detection_weights[:, hits].cumsum(axis=1)
            left_out = np.zeros((len(weights), len(skipped) + 1), detection_weights.dtype)
            detection_weights[:, skipped].cumsum(axis=1, out=left_out[:, 1:])
            precision = found / np.maximum(seen[:, hits] - left_out[:, skipped.searchsorted(hits)], 1)
            yield found / np.maximum(positives, 1)[:, None], np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]

    def average_precisions(self, weights: Array, area: int = 0) -> Array:
        """`(overlaps, weightings)`; NaN where it has no object."""
        steps = (
            (np.diff(RECALLS.searchsorted(recall, "right"), axis=1, prepend=0) * precision).sum(axis=1)
            for recall, precision in self.curves(weights, area)
        )
        occurs = weights[:, self.object_blocks[self.counted & (1 << area) > 0]].any(axis=1)
        return np.where(occurs, np.array(list(steps)) / len(RECALLS), np.nan)

    def recall(self, rank: int) -> float:
        hits = np.bitwise_count((self.matched & ~self.ignored)[self.ranks < rank] & np.uint64((1 << len(OVERLAPS)) - 1))
        objects = np.count_nonzero(self.counted & 1)
        return float(hits.sum() / (len(OVERLAPS) * objects)) if objects else np.nan


class PrecisionStatistics(SetStatistics):
    columns = ("matches", "objects")
    values_per_row = 256

    def __init__(self) -> None:
        self._detections: list[list[Array]] = []
        self._objects: list[list[Array]] = []
        self._share = (0, 1)
        self._settled: dict[int, Array] | None = None
        """Each category's replicates."""

    def take_share(self, share: int, shares: int) -> bool:
        self._share = share, shares
        return True

    def settle(self, weights: Array | None) -> None:
        self._settled = {} if weights is None else self._by_draw(weights)
        self._by_category = self._by_category
        self._categories = {}
        self._detections = []
        self._objects = []

    def merge(self, other: Self) -> None:
        self._by_category = dict(sorted((self._by_category | other._by_category).items()))
        self._settled = dict(sorted({**(self._settled or {}), **(other._settled or {})}.items()))

    def add(self, columns: Columns, blocks: Array) -> None:
        for held, column, fields in (
            (self._detections, columns["matches"], ("category", "score", "matched", "ignored", "rank")),
            (self._objects, columns["objects"], ("category", "counted")),
        ):
            items = column.flatten()
            item_blocks = np.repeat(blocks.astype(np.int16), column.value_lengths())
            is_ours = np.asarray(items.field("category")) % self._share[1] == self._share[0]
            held.append([item_blocks[is_ours], *(np.asarray(items.field(name))[is_ours] for name in fields)])

    @cached_property
    def _categories(self) -> dict[int, _Category]:
        """The categories that have objects. Among equal scores the earlier row comes first, as in pycocotools."""
        if not self._objects:
            return {}
        object_blocks, kinds, counted = map(np.concatenate, zip(*self._objects))
        blocks, categories, scores, *rest = map(np.concatenate, zip(*self._detections))
        self._detections = []
        order = np.lexsort((-scores, categories))
        categories = categories[order]
        found = {}
        for kind in np.unique(kinds).tolist():
            detections = order[slice(*categories.searchsorted([kind, kind + 1]))]
            its = kinds == kind
            found[kind] = _Category(
                blocks[detections],
                rest[0][detections],
                rest[1][detections],
                rest[2][detections],
                object_blocks[its],
                counted[its],
            )
        return found

    @cached_property
    def _by_category(self) -> dict[int, dict[str, Any]]:
        rows = {}
        once = np.ones((1, BLOCKS))
        for kind, category in self._categories.items():
            by_area = {key: category.average_precisions(once, area)[:, 0] for area, key in enumerate(AREAS)}
            rows[kind] = {key: float(values.mean()) for key, values in by_area.items()}
            rows[kind] |= {"ap50": float(by_area["ap"][0]), "ap75": float(by_area["ap"][5])}
            rows[kind] |= {f"ar{rank}": category.recall(rank) for rank in _RANKS}
            recall, precision = next(category.curves(once, 0))
            curve = np.append(precision[0], 0)[recall[0].searchsorted(RECALLS)].tolist()
            rows[kind] |= {
                "support": int(np.count_nonzero(category.counted & 1)),
                "predicted": len(category.blocks),
                "curve": curve,
            }
        return {kind: row for kind, row in rows.items() if row["support"]}

    def class_table(self, names: Mapping[int, str]) -> pa.Table:
        rows = [{"class": category, "name": names.get(category), **row} for category, row in self._by_category.items()]
        return pa.Table.from_pylist(rows, _CLASS_SCHEMA)

    def figures(self) -> dict[str, float]:
        return {key: float(_mean(np.array([row[key] for row in self._by_category.values()]))) for key in _RATES}

    def replicates(self, weights: Array) -> dict[str, Array]:
        by_category = self._by_draw(weights) if self._settled is None else self._settled
        return {"ap": _mean(np.reshape(list(by_category.values()), (-1, len(weights))))}

    def _by_draw(self, weights: Array) -> dict[int, Array]:
        found = {}
        for kind, category in self._categories.items():
            step = max(1, _VALUES_AT_ONCE // max(len(category.blocks), 1))
            starts = range(0, len(weights), step)
            found[kind] = np.concatenate(
                [category.average_precisions(weights[at : at + step]).mean(axis=0) for at in starts]
            )
        return found


def _mean(values: Array) -> Array:
    """Along the first axis, of those that are no NaN."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nansum(values, axis=0) / np.count_nonzero(~np.isnan(values), axis=0))
