"""The rows that the report shows, with their kept columns and thumbnails, which only the data set has."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from pipeline.data.binding.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.errors import JobError, cause_of, without_secrets
from pipeline.evaluation.evaluation import Evaluation
from pipeline.measures.accumulators import Keyed, Worst

_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("kind", "model", "output"), pa.string()),
        "row": pa.int64(),
        "source": pa.string(),
        "value": pa.float64(),
        **dict.fromkeys(("label", "baseline_prediction", "prediction"), pa.int64()),
        "kept": pa.string(),
        "thumbnail": pa.binary(),
        "sketches": pa.string(),
    }
)
_READING_SECONDS = 5.0
_KEPT_CHARACTERS = 200
_DRAWN_ON_SIDE = 360

log = logging.getLogger(__name__)


def worst_rows(evaluation: Evaluation, tally: Keyed[Any]) -> Iterator[dict[str, Any]]:
    """Of each candidate against the baseline; where there are none, the first model's against the labels."""
    names, task, found = evaluation.lineup.names, evaluation.task, list[tuple[str, str, str, Worst]]()
    if task and task.decodes:
        found += [("behind", name, task.output, tally["task"][name].behind) for name in names[1:]]
    for each in (each for each in evaluation.comparing.differences if not (task and task.decodes)):
        own = tally["differences"][names[each.predictor]][each.output]
        found += [(kind, names[each.predictor], each.output, getattr(own, kind)) for kind in ("flipped", "worst")]
    if task and task.column and (len(names) == 1 or (task.decodes and not any(worst.rows() for *_, worst in found))):
        found += [
            ("mistake", names[0], task.output, worst)
            for worst in [getattr(tally["task"][names[0]].own, "worst", None)]
            if worst
        ]
    if following := evaluation.following:
        found = [("clip", name, following.output, own.worst) for name, own in tally["steps"].parts.items()] + [
            each for each in found if each[0] == "flipped"
        ]
    for kind, model, output, worst in found:
        for row in worst.rows():
            sketches = {"sketches": json.dumps(row["sketches"])} if any(row.get("sketches", ())) else {"sketches": None}
            yield {"kind": kind, "model": model, "output": output} | row | sketches


def examples_table(
    examples: Sequence[dict[str, Any]], dataset: DataSet, binding: Binding, keep: Sequence[str]
) -> pa.Table:
    texts = [name for reader in binding.tokenized.values() for name in reader.columns]
    scalars = [name for name in dict.fromkeys([*keep, *texts]) if dataset.schema.field(name).type.num_fields == 0]
    side = _DRAWN_ON_SIDE if any(example["sketches"] for example in examples) else 96
    details = _details(sorted({example["row"] for example in examples}), dataset, binding, scalars, side)
    rows = [
        example | {"source": without_secrets(dataset.source_of(example["row"]))} | details.get(example["row"], {})
        for example in examples
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _details(
    rows: Sequence[int], dataset: DataSet, binding: Binding, keep: Sequence[str], side: int
) -> dict[int, dict[str, Any]]:
    """Scattered rows can be slow to reach, and a finished job should neither wait nor fail for pictures."""
    columns, deadline = [*binding.image_columns[:1], *keep], time.monotonic() + _READING_SECONDS
    details = dict[int, dict[str, Any]]()
    try:
        for row in rows if columns else []:
            if time.monotonic() > deadline:
                break
            (batch,) = dataset.read(row, row + 1, columns, 1)
            kept = ", ".join(f"{name}: {str(batch[name][0])[:_KEPT_CHARACTERS]}" for name in keep)
            details[row] = {"kept": kept, "thumbnail": binding.thumbnail(batch, 0, side)}
    except (JobError, OSError) as error:
        log.warning("some rows of the report go without pictures: %s", cause_of(error))
    return details
