"""Two finished runs, as `diff` reads them from their folders."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.driver.finished import fault_in_parts, read_summary
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.rows import Rows
from pipeline.measures.confusion import NO_CLASS, Confusion
from pipeline.results.layout import CONFUSION, PLAN
from pipeline.storage.store import Store

_ROWS_AT_ONCE = 64 << 10
_BYTES_AT_ONCE = 32 << 20
_SAME_KEYS = ("label", "ignore_label", "mask_resolution", "box_format", "top_k", "positive")


@dataclass(frozen=True)
class Run:
    store: Store
    summary: dict[str, Any]
    data: Mapping[str, Any]
    """The data set's identity."""
    columns: pa.Schema
    """Of its results, without those that were kept from the data."""
    name: str

    @property
    def model(self) -> dict[str, Any]:
        return dict(self.summary["models"][0])

    @property
    def outputs(self) -> list[dict[str, Any]]:
        """Format 1 does not list them, but its columns are named after them."""
        named = [name for name in self.columns.names if name == "output" or name.startswith("output_")]
        by_column = [{"name": name.removeprefix("output_"), "column": name} for name in named]
        return list(self.model.get("outputs") or by_column)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for part in self.store.parts("results"):
            with self.store.open_table(part) as reader:
                size = sum(reader.metadata.row_group(at).total_byte_size for at in range(reader.num_row_groups))
                rows = min(_ROWS_AT_ONCE, max(1, _BYTES_AT_ONCE * reader.metadata.num_rows // size))
                yield from reader.iter_batches(rows, columns=["row", *columns], use_threads=False)

    def table(self, name: str) -> list[pa.Table]:
        own = [self.store.read_table(name)] if self.store.exists(name) else []
        return [each.set_column(0, "model", pa.repeat(self.name, each.num_rows)) for each in own]


def open_run(folder: str) -> Run:
    try:
        summary = read_summary(store := Store(folder), folder)
        if len(summary["models"]) != 1:
            raise JobRefused(f"{folder} holds a comparison; `diff` takes the folders of two runs of one model each")
        if fault := fault_in_parts(store, summary):
            raise JobRefused(fault)
        columns = pa.schema([])
        for part in store.parts("results")[:1]:
            with store.open_table(part) as reader:
                columns = pa.schema(
                    list(reader.schema_arrow)[1 + len(summary.get("kept", dict.fromkeys(summary["job"]["keep"]))) :]
                )
        plan = store.read_json(PLAN)
        return Run(store, summary, plan["fingerprint"]["data"], columns, summary["models"][0]["name"])
    except (OSError, ValueError, KeyError) as error:
        raise JobRefused(f"cannot read the run in {folder}: {cause_of(error)}") from error


def require_alike(a: Run, b: Run) -> None:
    if changed := [name for name in {**a.data, **b.data} if a.data.get(name) != b.data.get(name)]:
        raise JobRefused(
            f"the two runs were not on the same data: they differ in {changed[0]}; run both on one data set"
        )
    for run in (run for run in (a, b) if run.summary["format"] == 1 and run.summary["job"]["raw"]):
        raise JobRefused(f"{run.store.location} holds --raw codes without their scales; run it again with --overwrite")
    defaults = {"mask_resolution": "output"}
    settings = [
        {key: run.summary["job"].get(key, defaults.get(key)) for key in _SAME_KEYS}
        | {"task": task.get("name"), "max_tokens": task.get("window"), "stride": task.get("stride")}
        for run in (a, b)
        for task in [run.summary.get("task", {})]
    ]
    for key, value in settings[0].items():
        if value != settings[1][key] and (key != "task" or settings[0]["label"]):
            raise JobRefused(
                f"the two runs measured different things: --{key.replace('_', '-')} is {value} and {settings[1][key]}"
            )


def doubt_on(run: Run) -> str | None:
    if run.summary["format"] > 1 or not run.store.exists(CONFUSION):
        return next(iter(run.summary["doubts"].values()), None)
    cells = run.store.read_table(CONFUSION).to_pylist()
    (confusion := Confusion()).merge(
        {f"{c['label']},{NO_CLASS if c['prediction'] is None else c['prediction']}": c["count"] for c in cells}
    )
    return confusion.doubt(run.summary["task"]["counts"])


def paired_outputs(a: Run, b: Run) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """By name, and else where only one on each side has that shape."""

    def shape(run: Run, output: Mapping[str, Any]) -> tuple[int, ...]:
        kind = run.columns.field(output["column"]).type
        sizes: list[int] = []
        while hasattr(kind, "value_type"):
            kind, sizes = kind.value_type, [*sizes, getattr(kind, "list_size", -1)]
        return tuple(size for size in sizes if size != 1)

    ours, theirs = ([each for each in run.outputs if each["column"] in run.columns.names] for run in (a, b))
    alike = [(x, y) for x in ours for y in theirs if shape(a, x) == shape(b, y)]
    named = [(x, y) for x, y in alike if x["name"] == y["name"]]
    rest = [(x, y) for x, y in alike if all(x is not p and y is not q for p, q in named)]
    return named + [(x, y) for x, y in rest if sum(x is p or y is q for p, q in rest) == 1]


def real_values(batch: pa.RecordBatch, column: str) -> Rows:
    field = batch.schema.field(column)
    if element_dtype(field) is None:
        return np.array([repr(cell) for cell in batch[column].to_pylist()], object)
    rows, notes = arrays_of(batch, column), field.metadata or {}
    if b"scale" not in notes or b"axis" in notes:
        return rows
    scale, zero = np.float32(json.loads(notes[b"scale"])), json.loads(notes[b"zero_point"])
    real = [(row.astype(np.float32) - zero) * scale for row in (rows if isinstance(rows, list) else [rows])]
    return real if isinstance(rows, list) else real[0]


def aligned(
    first: Iterator[pa.RecordBatch], second: Iterator[pa.RecordBatch]
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """The rows that both have, side by side. Each comes in the order of `row`."""
    a, b = next(first, None), next(second, None)
    while a is not None and b is not None:
        last = min(a["row"][-1].as_py(), b["row"][-1].as_py())
        both, ours, theirs = np.intersect1d(a["row"], b["row"], assume_unique=True, return_indices=True)
        if both.size:
            yield rows_at(a, ours), rows_at(b, theirs)
        a, b = (each.slice(np.searchsorted(each["row"], last, "right")) for each in (a, b))
        a, b = a if a.num_rows else next(first, None), b if b.num_rows else next(second, None)
