"""`classes.parquet` and `confusion.parquet`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from pipeline.evaluation.class_names import ClassNames
from pipeline.measures.confusion import NO_CLASS
from pipeline.results.layout import CLASSES, CONFUSION

_CLASS_SCHEMA = pa.schema(
    {"model": pa.string(), "class": pa.int64(), "name": pa.string()}
    | dict.fromkeys(("support", "predicted", "correct"), pa.int64())
    | dict.fromkeys(("precision", "recall", "f1", "iou"), pa.float64())
)
_CELL_SCHEMA = pa.schema({"model": pa.string(), "label": pa.int64(), "prediction": pa.int64(), "count": pa.int64()})


def class_tables(tallies: Mapping[str, Any], names: ClassNames) -> dict[str, pa.Table]:
    classes, cells = [], []
    for model, tally in tallies.items():
        confusion = tally.confusion
        classes += [{"model": model, "name": names.by_index.get(row["class"])} | row for row in confusion.per_class()]
        cells += [
            {"model": model, "label": label, "prediction": None if guess == NO_CLASS else guess, "count": count}
            for (label, guess), count in confusion.cells().items()
        ]
    return {CLASSES: pa.Table.from_pylist(classes, _CLASS_SCHEMA), CONFUSION: pa.Table.from_pylist(cells, _CELL_SCHEMA)}
