"""The rows that the report shows, with their kept columns and thumbnails, which only the data set has."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pipeline.data.binding.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.errors import JobError, cause_of, without_secrets

_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("kind", "model", "output"), pa.string()),
        "row": pa.int64(),
        "source": pa.string(),
        "value": pa.float64(),
        **dict.fromkeys(("label", "baseline_prediction", "prediction"), pa.int64()),
        "kept": pa.string(),
        "thumbnail": pa.binary(),
    }
)
_READING_SECONDS = 5.0
_KEPT_CHARACTERS = 200

log = logging.getLogger(__name__)


def examples_table(
    examples: Sequence[dict[str, Any]], dataset: DataSet, binding: Binding, keep: Sequence[str]
) -> pa.Table:
    scalars = [name for name in keep if dataset.schema.field(name).type.num_fields == 0]
    details = _details(sorted({example["row"] for example in examples}), dataset, binding, scalars)
    rows = [
        example | {"source": without_secrets(dataset.source_of(example["row"]))} | details.get(example["row"], {})
        for example in examples
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _details(rows: Sequence[int], dataset: DataSet, binding: Binding, keep: Sequence[str]) -> dict[int, dict[str, Any]]:
    """Scattered rows can be slow to reach, and a finished job should neither wait nor fail for pictures."""
    columns, deadline = [*binding.image_columns[:1], *keep], time.monotonic() + _READING_SECONDS
    details = dict[int, dict[str, Any]]()
    try:
        for row in rows if columns else []:
            if time.monotonic() > deadline:
                break
            (batch,) = dataset.read(row, row + 1, columns, 1)
            kept = ", ".join(f"{name}: {str(batch[name][0])[:_KEPT_CHARACTERS]}" for name in keep)
            details[row] = {"kept": kept, "thumbnail": binding.thumbnail(batch, 0)}
    except (JobError, OSError) as error:
        log.warning("some rows of the report go without pictures: %s", cause_of(error))
    return details
