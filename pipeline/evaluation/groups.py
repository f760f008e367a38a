"""`--group-by`: the same scores and differences, for each value of a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.data.dataset import DataSet
from pipeline.errors import JobFailed, JobRefused
from pipeline.execution.sweep import Batch, Consumer
from pipeline.measures.accumulators import NULL_GROUP, Columns, Count, Grouped, Keyed, group_texts

MOST_GROUPS = 1000
_ROWS_CHECKED = 1 << 18
_REMEDY = f"has more than {MOST_GROUPS:,} different values; group by a column of a few, such as a binned copy of it"


class _Slices(Grouped[Keyed[Any]]):
    def merge(self, stored: Mapping[str, Any]) -> None:
        super().merge(stored)
        if len(self.parts) > MOST_GROUPS:
            raise JobFailed(f"a column of --group-by {_REMEDY}")


@dataclass(frozen=True)
class Slicing(Consumer):
    """It follows the consumers that it slices, whose columns must have a value for each row."""

    group_by: Sequence[str]
    sliced: Mapping[str, Consumer]

    @property
    def columns(self) -> Sequence[str]:
        return self.group_by

    def start(self) -> Keyed[_Slices]:
        def whole() -> Keyed[Any]:
            return Keyed(lambda name: Count("rows") if name == "rows" else self.sliced[name].start())

        return Keyed(lambda column: _Slices(whole, "group"))

    def consume(self, batch: Batch) -> Columns:
        rows = {name: _without_sketches(batch.consumed[name]) for name in self.sliced} | {
            "rows": {"rows": batch.rows >= 0}
        }
        return {column: rows | {"group": group_texts(batch.records[column])} for column in self.group_by}


def _without_sketches(columns: Columns) -> Columns:
    kept = {name: own for name, own in columns.items() if isinstance(own, Mapping) or not name.endswith("_sketch")}
    return {name: _without_sketches(own) if isinstance(own, Mapping) else own for name, own in kept.items()}


def check_groups(group_by: Sequence[str], dataset: DataSet) -> None:
    for column in group_by:
        dataset.require(column, "--group-by")
        kind, values = dataset.schema.field(column).type, set()
        if pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind):
            raise JobRefused(f"--group-by: column {column!r} holds {kind}; give one of single numbers or names")
        for batch in dataset.read(0, min(dataset.rows, _ROWS_CHECKED), [column], 1 << 14):
            values.update(group_texts(batch[column]).unique().to_pylist())
            if len(values) > MOST_GROUPS:
                raise JobRefused(f"--group-by: column {column!r} {_REMEDY}")


def groups_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Each row has `column`, `value`, `model` and `rows`, and then figures."""
    first = {"column": pa.string(), "value": pa.string(), "model": pa.string(), "rows": pa.int64()}
    figures = {key: pa.float64() for row in rows for key in row if key not in first}
    return pa.Table.from_pylist(
        [row | {"value": None} if row["value"] == NULL_GROUP else row for row in rows], pa.schema(first | figures)
    )
