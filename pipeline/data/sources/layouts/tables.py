"""A table that names the files, as Hugging Face, Roboflow, ESC-50 and UrbanSound8K have one."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.schemas import CATEGORIES, conformed, is_text, joined, unified
from pipeline.data.sources.base import FAULTS, Request, Source
from pipeline.data.sources.class_folders import class_labels
from pipeline.data.sources.csv_files import CsvFiles
from pipeline.data.sources.json_lines import JsonLines
from pipeline.data.sources.layouts.layout import Box, Export, Listing, boxes_listing, layout
from pipeline.data.sources.parquet import ParquetFiles
from pipeline.data.sources.sample_files import media_column
from pipeline.errors import JobFailed, JobRefused

_READERS: dict[str, Callable[[Request], Source]] = {
    "csv": CsvFiles,
    "tsv": CsvFiles,
    "jsonl": JsonLines,
    "parquet": ParquetFiles,
}
_SUFFIXES = rf"\.({'|'.join(_READERS)})"
_FILE_NAME = "file_name"
_CLASS_COLUMNS = (("target", "category"), ("classID", "class"))
"""The number and the name of a class, in ESC-50 and in UrbanSound8K."""
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRIED = 64
_ROWS_AT_ONCE = 4096


@layout("a table of files", "any")
def table_of_files(export: Export) -> Listing | None:
    names = export.side_files(f"metadata{_SUFFIXES}") or export.side_files(r"[^/]*\.[ct]sv")
    listings = [listing for name in names if (listing := _listing(export, name))]
    if len(listings) < 2:
        return next(iter(listings), None)
    numbers_classes = any(field.metadata for listing in listings for field in listing.known.schema)
    if numbers_classes or any(listing.loaded for listing in listings):  # each table may number them in its own way
        export.only(names)
    schema = listings[0].known.schema
    for listing in listings[1:]:
        schema = unified(schema, listing.known.schema)
    known = joined([conformed(listing.known, schema, {}) for listing in listings])
    if len(known["path"].unique()) < known.num_rows:  # they are no parts of one table
        export.only(names)
    return Listing(known)


def _listing(export: Export, name: str) -> Listing | None:
    table = _table(export, name)
    if table is None or (column := _column_of_files(export, table, name)) is None:
        return None
    paths = export.find(table[column].to_pylist(), name)
    if {"class", *_CORNERS} <= {*table.schema.names}:
        return _boxes(table, paths, name)
    if name.endswith("_classes.csv"):
        return _marked_classes(table.drop_columns([column, FAULTS]), paths, table[FAULTS])
    # In Hugging Face's folders, `mask_file_name` gives the column `mask`.
    further = {key: key.removesuffix(f"_{_FILE_NAME}") for key in table.schema.names if key.endswith(f"_{_FILE_NAME}")}
    found = {role: export.find(table[key].to_pylist(), name) for key, role in further.items() if key != column}
    loaded = [media_column(role, pa.array(files, pa.large_string())) for role, files in found.items()]
    kept = [field for field in table.schema if field.name not in ("path", "image", "audio", *found)]
    listing = Listing.of(paths, *((field, table[field.name]) for field in kept))
    if "label" not in (*table.schema.names, *found) and (label := _label(export, table, listing.known["path"])):
        listing = Listing(listing.known.append_column(*label))
    return replace(listing, loaded=loaded, masks=[path for files in found.values() for path in files])


def _table(export: Export, name: str) -> pa.RecordBatch | None:
    source = _READERS[name.rpartition(".")[2].lower()](export.request_for(name))
    try:
        return joined(list(source.read(0, source.rows, source.schema.names, _ROWS_AT_ONCE))) if source.rows else None
    except JobFailed as error:
        raise JobRefused(str(error)) from error


def _column_of_files(export: Export, table: pa.RecordBatch, name: str) -> str | None:
    texts = [field.name for field in table.schema if is_text(field.type) and field.name != FAULTS]
    stated = [column for column in texts if column.lower().replace("_", "").endswith("filename")]
    naming = [
        column
        for column in texts
        if any(cell and export.locate(cell, name) for cell in table[column][:_TRIED].to_pylist())
        and (column in stated or column != export.request.job.label)
    ]
    usual = [column for column in stated if column.lower().removeprefix("image_").removeprefix("audio_") == _FILE_NAME]
    return next(iter([*usual, *(column for column in stated if column in naming), *naming, *stated]), None)


def _label(export: Export, table: pa.RecordBatch, paths: pa.Array) -> tuple[pa.Field, pa.Array] | None:
    """Makes labels from the subfolders, for a table that has none.

    Subfolders with numbers for names are shards, not classes.
    """
    for number, name in _CLASS_COLUMNS:
        if {number, name} <= {*table.schema.names} and pa.types.is_integer(table[number].type):
            names = {
                key: str(value)
                for key, value in zip(table[number].to_pylist(), table[name].to_pylist())
                if key is not None
            }
            return _numbered_label(names), table[number].cast(pa.int64())
    from_folders = class_labels(replace(export.request.files, names=paths), required=False)
    return (
        from_folders if from_folders and is_text(from_folders[0].type) and len(from_folders[1].unique()) > 1 else None
    )


def _numbered_label(names: dict[int, str]) -> pa.Field:
    return pa.field("label", pa.int64(), metadata={CATEGORIES: json.dumps({"names": names, "numbered": True})})


def _marked_classes(marks: pa.RecordBatch, paths: list[str], faults: pa.Array) -> Listing:
    """Roboflow's `_classes.csv`, which has a column of 0 and 1 for each class."""
    matrix = np.column_stack([np.asarray(column.fill_null(0), np.int64) for column in marks.columns]) > 0
    names = marks.schema.names
    if (matrix.sum(axis=1) == 1).all():
        label = _numbered_label(dict(enumerate(names))), pa.array(matrix.argmax(axis=1))
    else:
        chosen = [[name for name, is_marked in zip(names, row) if is_marked] for row in matrix]
        label = pa.field("label", pa.list_(pa.string())), pa.array(chosen, pa.list_(pa.string()))
    return Listing.of(paths, label, (FAULTS, faults))


def _boxes(table: pa.RecordBatch, paths: list[str], name: str) -> Listing:
    """TensorFlow's form, with a line for each box."""
    boxes: defaultdict[str, list[Box]] = defaultdict(list)
    for path, row in zip(paths, table.to_pylist()):
        if row.get(FAULTS):
            raise JobRefused(f"{name} has a bad line for {path}: {row[FAULTS]}; correct it")
        boxes[path] += [(str(row["class"]), [row[edge] for edge in _CORNERS])] if row["class"] is not None else []
    return boxes_listing(list(boxes), list(boxes.values()), "voc")
