"""A value for each row, and how such values are counted.

Whatever is summed is first computed within its row, so that no figure depends on which rows shared a batch.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from interpreter import TensorSpec
from interpreter.ir.types import Array, Shape
from pipeline.tally import Tally, counts_of, entries_of, exact_sum, least

Rows: TypeAlias = Array | list[Array]
"""A tensor for each row of a batch; a list where their shapes may differ."""

EXAMPLES_KEPT = 12
BINS_PER_DECADE = 4


def real_values(spec: TensorSpec, rows: Rows) -> Rows:
    return [spec.dequantize(row) for row in rows] if isinstance(rows, list) else spec.dequantize(rows)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def sample_shape(spec: TensorSpec) -> Shape:
    """Without axes of size 1, and without a free batch axis; -1 for any other free size."""
    has_batch = spec.shape[:1] == (1,) and not spec.ragged
    return squeezed(spec.shape_signature[has_batch:])


def flat(rows: Array) -> Array:
    return rows.reshape(len(rows), math.prod(rows.shape[1:]))


def as_floats(rows: Array) -> Array:
    """`(rows, values)` in float64. A complex number counts as two values."""
    if rows.dtype.kind == "c":
        return np.ascontiguousarray(flat(rows), np.complex128).view(np.float64)
    return np.ascontiguousarray(flat(rows), np.float64)


def alike(*tensors: Rows) -> Iterator[tuple[Array, list[Array]]]:
    """Groups of rows in which each tensor has one shape: their positions in the batch, and the tensors stacked."""
    if not any(isinstance(rows, list) for rows in tensors):
        yield np.arange(len(tensors[0])), [np.asarray(rows) for rows in tensors]
        return
    groups = defaultdict(list)
    for position, row in enumerate(zip(*tensors)):
        groups[tuple(map(np.shape, row))].append(position)
    for positions in groups.values():
        yield np.array(positions), [np.stack([rows[at] for at in positions]) for rows in tensors]


def moments(values: Array) -> Tally:
    return {"rows": len(values), "sum": exact_sum(values), "squares": exact_sum(values * values)}


def histogram(errors: Array) -> Tally:
    """Bins of equal width on a logarithmic axis. Zero falls under `-inf`."""
    return counts_of(np.floor(np.log10(errors) * BINS_PER_DECADE) + 0.0)  # the sum makes -0.0 into 0.0


def histogram_bins(tally: Tally) -> dict[str, Any]:
    finite = sorted((float(key), rows) for key, rows in tally.items() if math.isfinite(float(key)))
    return {
        "zero": tally.get("-inf", 0),
        "not_finite": tally.get("inf", 0) + tally.get("nan", 0),
        "bins": [
            {"from": 10 ** (step / BINS_PER_DECADE), "to": 10 ** ((step + 1) / BINS_PER_DECADE), "rows": rows}
            for step, rows in finite
        ],
    }


def worst_rows(rows: Array, badness: Array, among: Array, classes: Mapping[str, Array] | None = None) -> list[Any]:
    """A leaf with the worst of the rows that `among` marks: NaN first, and among equals the earlier row."""
    positions = np.flatnonzero(among)
    order = -np.nan_to_num(badness[positions].astype(np.float64), nan=np.finfo(np.float64).max)
    entries = []
    for rank in np.argsort(order, kind="stable")[:EXAMPLES_KEPT]:
        at = positions[rank]
        facts = {key: int(values[at]) for key, values in (classes or {}).items()}
        entries.append([float(order[rank]), int(rows[at]), str(float(badness[at])), facts])
    return least(EXAMPLES_KEPT, entries)


def worst_rows_in(leaf: list[Any] | None) -> list[dict[str, Any]]:
    return [{"row": row, "value": float(value), **facts} for _, row, value, facts in entries_of(leaf)]
