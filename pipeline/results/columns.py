"""The names of result columns. A comparison has the columns of its baseline's run, and more for each candidate."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.metrics.accumulators import Columns

DIGEST = "row_digest"
"""The column with a hash of what the models were given, and of the label."""
KEPT = "kept "
"""Before a name, it asks for the column that was kept from the data, and not for the job's own."""


def column_name(stem: str, output: str | None = None, candidate: str | None = None) -> str:
    return "_".join(part for part in (stem, output, candidate) if part)


def stored_names(
    stored: Sequence[str], keep: Sequence[str], columns: Sequence[str], candidate: str | None
) -> dict[str, str]:
    """Maps each of `columns` that a part has to its name there. `stored` lists all the part's names.

    For a candidate it looks for the candidate's own column first, and then for one that all models share, such as
    `label`.
    """
    kept = {KEPT + column: name for column, name in zip(keep, stored[1:])}
    ours = {*stored} - {*kept.values()}
    names = {}
    for column in columns:
        if name := kept.get(column) or next(
            filter(ours.__contains__, (column_name(column, None, candidate), column)), None
        ):
            names[column] = name
    return names


class ResultColumns:
    """The columns that a job makes for one batch."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array | pa.Array] = {}
        self._metadata: dict[str, Mapping[str, str]] = {}

    def add(
        self,
        columns: Columns,
        output: str | None = None,
        candidate: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """`output` and `candidate` end the columns' names."""
        for stem, column in columns.items():
            name = column_name(stem, output, candidate)
            while name in self.arrays or name == "row":
                name += "_"
            self.arrays[name] = column
            if metadata:
                self._metadata[name] = metadata

    def table(self, rows: Array, records: pa.RecordBatch, keep: Sequence[str]) -> pa.Table:
        """Builds the table, with `row` and the kept columns first.

        A kept column whose name is taken gets `data_` before it.
        """
        # Some engines, DuckDB among them, ignore the case of names.
        ours = {"row", *map(str.lower, self.arrays)}
        theirs = set(map(str.lower, keep))
        kept = {}
        for column in keep:
            name = column
            while name.lower() in ours or (name != column and name.lower() in theirs):
                name = f"data_{name}"
            kept[name] = records[column]
        table = pa.table({"row": rows, **kept, **self.arrays})
        if not self._metadata:
            return table
        fields = [field.with_metadata(self._metadata.get(field.name, {})) for field in table.schema]
        return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with just the columns of `schema`, so that all parts of a folder can be read as one table."""
    if table.column_names == schema.names:
        return table
    fields = [table.field(field.name) if field.name in table.column_names else field for field in schema]
    columns = [table[f.name] if f.name in table.column_names else pa.nulls(table.num_rows, f.type) for f in fields]
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))
