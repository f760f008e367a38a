"""Converts the result columns of earlier formats to today's."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.tensor_columns import list_column
from pipeline.labels.class_names import ClassNames
from pipeline.predictors.objects.detections import detections_column
from pipeline.predictors.objects.found import Found

Classify: TypeAlias = Callable[[str, Array], tuple[Array, ClassNames]]
"""Takes a column's name and the data's categories, and returns that model's classes and their names."""

_MATCH_FIELDS = ("category", "score", "rank", "matched", "ignored")


def old_detection_columns(schema: pa.Schema) -> Iterator[str]:
    """Format 2 had one column for what a model found and for how it matched the labels."""
    for field in schema:
        if field.name.startswith("detections") and pa.types.is_list(field.type):
            entry = field.type.value_type
            if pa.types.is_struct(entry) and "matched" in entry.names:
                yield field.name


def with_current_detections(table: pa.Table, classify: Classify | None = None) -> pa.Table:
    """Converts the detections to today's fields.

    Without `classify`, a class is the data's category, and has no name.
    """
    for name in list(old_detection_columns(table.schema)):
        column = table[name].combine_chunks()
        entries = column.flatten()
        lengths = np.asarray(column.value_lengths())
        categories = np.asarray(entries.field("category"))
        classes, names = classify(name, categories) if classify else (categories, ClassNames({}))
        detections = detections_column(_found(entries, classes, lengths), names)
        matches = pa.StructArray.from_arrays([entries.field(field) for field in _MATCH_FIELDS], _MATCH_FIELDS)
        table = table.set_column(table.column_names.index(name), name, detections)
        table = table.append_column("matches" + name.removeprefix("detections"), list_column(lengths, matches))
    return table


def _found(entries: pa.StructArray, classes: Array, lengths: Sequence[int] | Array) -> list[Found]:
    boxes = np.asarray(entries.field("bbox").flatten()).reshape(-1, 4)
    points = None
    if entries.type.get_field_index("keypoints") >= 0:
        numbers = np.asarray(entries.field("keypoints").flatten())
        points = numbers.reshape(len(boxes), len(numbers) // max(3 * len(boxes), 1), 3)
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    found = Found(corners, np.asarray(entries.field("score")), classes, points)
    return [found.take(rows) for rows in np.split(np.arange(len(boxes)), np.cumsum(lengths)[:-1])]
