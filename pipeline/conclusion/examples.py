"""Collects the rows that the report shows, and reads their kept columns and thumbnails from the data set."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from pipeline.data.arrow import images
from pipeline.data.arrow.columns import encoded_cells
from pipeline.data.dataset import DataSet
from pipeline.errors import JobError, cause_of
from pipeline.measuring.tally import Measures, Tally
from pipeline.metrics.accumulators import TopRows
from pipeline.metrics.sketch import Sketch
from pipeline.redaction import without_secrets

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
_SMALL_SIDE = 96
_SIDE_TO_DRAW_ON = 360

log = logging.getLogger(__name__)


class Detail(NamedTuple):
    source: str
    kept: str | None = None
    thumbnail: bytes | None = None
    picture_size: tuple[int, int] | None = None


RowDetails: TypeAlias = Callable[[Sequence[int], int], Mapping[int, Detail]]
"""Takes row numbers and the side of a thumbnail, and returns each row's details."""


@dataclass(frozen=True)
class DataDetails:
    """`RowDetails` from the data set."""

    dataset: DataSet
    picture_column: str | None
    shown_columns: Sequence[str]

    def __call__(self, rows: Sequence[int], side: int) -> dict[int, Detail]:
        """Scattered rows can be slow to reach, and a finished job should neither wait nor fail for pictures."""
        details = {row: Detail(without_secrets(self.dataset.source_of(row))) for row in rows}
        shown = [name for name in self.shown_columns if self.dataset.schema.field(name).type.num_fields == 0]
        columns = [*filter(None, [self.picture_column]), *shown]
        deadline = time.monotonic() + _READING_SECONDS
        try:
            for row in rows if columns else []:
                if time.monotonic() > deadline:
                    break
                place = self.dataset.place_of_row(row)
                (batch,) = self.dataset.read(place, place + 1, columns, 1)
                content = next(encoded_cells(batch[self.picture_column])) if self.picture_column else None
                picture = images.thumbnail(content, side, self.dataset.exif) if content else None
                details[row] = Detail(details[row].source, kept_text(batch, shown), *(picture or ()))
        except (JobError, OSError) as error:
            log.warning("some rows of the report go without pictures: %s", cause_of(error))
        return details


def kept_text(row: pa.RecordBatch, columns: Sequence[str]) -> str:
    return ", ".join(f"{name}: {str(row[name][0])[:_KEPT_CHARACTERS]}" for name in columns)


class _Gallery(NamedTuple):
    kind: str
    model: str
    output: str
    rows: TopRows


def examples_table(measures: Measures, tally: Tally, followed_output: str | None, details: RowDetails) -> pa.Table:
    galleries = _galleries(measures, tally, followed_output)
    examples = [(gallery, example) for gallery in galleries for example in gallery.rows.rows()]
    is_drawn_on = any(_lies_on_picture(sketch) for _, example in examples for sketch in example.sketches)
    found = details(sorted({example.row for _, example in examples}), _SIDE_TO_DRAW_ON if is_drawn_on else _SMALL_SIDE)
    rows = []
    for (kind, model, output, _), example in examples:
        detail = found[example.row]
        size: Sketch = {"size": detail.picture_size} if detail.picture_size else {}
        sketches = [size | sketch if _lies_on_picture(sketch) else sketch for sketch in example.sketches]
        place = {"kind": kind, "model": model, "output": output, "row": example.row, "value": example.value}
        rows.append(
            {
                **place,
                **example.classes,
                **detail._asdict(),
                "sketches": json.dumps(sketches) if any(sketches) else None,
            }
        )
    return pa.Table.from_pylist(rows, _SCHEMA)


def _lies_on_picture(sketch: Sketch) -> bool:
    return bool(sketch.keys() & {"boxes", "poses", "mask"})


def _galleries(measures: Measures, tally: Tally, followed_output: str | None) -> Iterator[_Gallery]:
    """A gallery for each candidate against the baseline. Without candidates, one for the first model alone."""
    baseline, *candidates = measures.models
    output = measures.task.output if measures.task else ""
    if measures.compares_predictions:
        compared = [_Gallery("behind", name, output, tally.task[name].behind) for name in candidates]
    else:
        compared = [
            _Gallery(kind, difference.candidate, difference.output, rows)
            for difference in measures.differences
            for counted in [tally.of_difference(difference)]
            for kind, rows in (("flipped", counted.flipped), ("worst", counted.worst))
        ]
    if followed_output:
        yield from (_Gallery("clip", name, followed_output, steps.worst) for name, steps in tally.steps.parts.items())
        yield from (gallery for gallery in compared if gallery.kind == "flipped")
    else:
        yield from compared
        has_none_behind = measures.compares_predictions and not any(gallery.rows.rows() for gallery in compared)
        if not candidates or has_none_behind:
            yield _Gallery("mistake", baseline, output, tally.task[baseline].mistakes)
    if not measures.has_labels:
        yield _Gallery("prediction", baseline, output, tally.predictions[baseline].examples)
