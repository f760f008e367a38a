"""`detections.json`, in COCO's results format. It is put together by Arrow, a few rows at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.tensor_columns import list_column
from pipeline.labels.categories import NO_CATEGORY, Categories
from pipeline.metrics.accumulators import Columns
from pipeline.predictors.objects.found import corner_and_size
from pipeline.results.columns import KEPT

_IMAGE_ID = KEPT + "image_id"
_PATH = KEPT + "path"
COLUMNS = ("detections", _IMAGE_ID, _PATH)
_ROWS_AT_ONCE = 128
"""The text of a detection takes over a kilobyte while it is being made, and a row may have hundreds."""


def coco_results(parts: Iterable[Columns], categories: Categories) -> Iterator[bytes]:
    """A detection whose class is none of the `categories` is left out."""
    yield b"["
    before = b"\n"
    for part in _few_rows_at_a_time(parts):
        found = part["detections"].flatten()
        ids = categories.of(np.asarray(found.field("class")))
        if not (has_category := ids > NO_CATEGORY).any():
            continue
        rows = np.repeat(np.arange(len(part["row"])), part["detections"].value_lengths())
        images = pa.array(map(json.dumps, _image_ids(part))).take(rows)
        shape, numbers = _shape_of(found)
        category, score = (column.cast(pa.string()) for column in (pa.array(ids), found.field("score")))
        entries = pc.binary_join_element_wise(
            '{"image_id":', images, ',"category_id":', category, f',"{shape}":[', numbers, '],"score":', score, "}", ""
        )
        yield before + ",\n".join(entries.filter(has_category).to_pylist()).encode()
        before = b",\n"
    yield b"\n]\n"


def _few_rows_at_a_time(parts: Iterable[Columns]) -> Iterator[Columns]:
    for part in parts:
        for start in range(0, len(part["row"]), _ROWS_AT_ONCE):
            yield {name: column.slice(start, _ROWS_AT_ONCE) for name, column in part.items()}


def _shape_of(found: pa.StructArray) -> tuple[str, pa.Array]:
    """COCO's key for the detections' places, and each one's numbers as text."""
    # With a box beside its points, pycocotools would take a pose's area from the box.
    if found.type.get_field_index("keypoints") >= 0:
        points = found.field("keypoints")
        key = "keypoints"
        numbers = list_column(3 * np.asarray(points.value_lengths()), points.flatten().flatten())
    else:
        boxes = corner_and_size(np.asarray(found.field("box").flatten()).reshape(-1, 4))
        key = "bbox"
        numbers = list_column([4] * len(found), pa.array(boxes.ravel()))
    return key, pc.binary_join(numbers.cast(pa.list_(pa.string())), ",")


def _image_ids(part: Columns) -> list[object]:
    """The data's own; else the file's stem, as a number if it is one; else the row."""
    if _IMAGE_ID in part:
        return [image_id if isinstance(image_id, int) else str(image_id) for image_id in part[_IMAGE_ID].to_pylist()]
    if _PATH in part:
        stems = (PurePosixPath(str(path)).stem for path in part[_PATH].to_pylist())
        return [int(stem) if stem.isdecimal() else stem for stem in stems]
    return list(np.asarray(part["row"]).tolist())
