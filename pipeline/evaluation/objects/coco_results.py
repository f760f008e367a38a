"""`detections.json`, in COCO's results format. It is put together by Arrow, a part at a time."""

import json
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.measures.accumulators import Columns

STEMS = ("detections", "kept image_id", "kept path")


def coco_results(parts: Iterable[Columns]) -> Iterator[bytes]:
    yield b"["
    before = b"\n"
    for part in parts:
        if not len(found := part["detections"].flatten()):
            continue
        # With a box beside its points, pycocotools would take a pose's area from the box.
        shape = "keypoints" if found.type.get_field_index("keypoints") >= 0 else "bbox"
        images = pa.array(map(json.dumps, _image_ids(part))).take(
            np.repeat(np.arange(len(part["row"])), part["detections"].value_lengths())
        )
        numbers = pc.binary_join(found.field(shape).cast(pa.list_(pa.string())), ",")
        category, score = (found.field(name).cast(pa.string()) for name in ("category", "score"))
        entries = pc.binary_join_element_wise(
            '{"image_id":', images, ',"category_id":', category, f',"{shape}":[', numbers, '],"score":', score, "}", ""
        )
        yield before + ",\n".join(entries.to_pylist()).encode()
        before = b",\n"
    yield b"\n]\n"


def _image_ids(part: Columns) -> list[object]:
    """The data's own; else the file's stem, as a number if it is one; else the row."""
    if "kept image_id" in part:
        return [each if isinstance(each, int) else str(each) for each in part["kept image_id"].to_pylist()]
    if "kept path" in part:
        stems = (PurePosixPath(str(path)).stem for path in part["kept path"].to_pylist())
        return [int(stem) if stem.isdecimal() else stem for stem in stems]
    return list(np.asarray(part["row"]).tolist())
