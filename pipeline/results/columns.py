"""The names of result columns. A comparison has the columns of its baseline's run, and more for each candidate."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from interpreter.ir.types import Array


def column_name(stem: str, output: str | None, candidate: str | None) -> str:
    return "_".join(part for part in (stem, output, candidate) if part)


def results_table(
    rows: Array,
    batch: pa.RecordBatch,
    keep: Sequence[str],
    ours: Mapping[str, pa.Array],
    notes: Mapping[str, Mapping[str, str]],
) -> pa.Table:
    """A kept column whose name is taken gets `data_` before it. `notes` are some of our columns' metadata."""
    # Some engines, DuckDB among them, ignore the case of names.
    kept, taken, theirs = {}, {"row", *map(str.lower, ours)}, set(map(str.lower, keep))
    for column in keep:
        name = column
        while name.lower() in taken or (name != column and name.lower() in theirs):
            name = f"data_{name}"
        kept[name] = batch[column]
    table = pa.table({"row": rows, **kept, **ours})
    fields = [field.with_metadata(notes[field.name]) if field.name in notes else field for field in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields)) if notes else table
