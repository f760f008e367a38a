"""A finished job's folder as the next job's data: its results, beside the rows that they were made from."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from interpreter.ir.types import Array
from pipeline.data.arrow import images
from pipeline.data.arrow.columns import encoded_cells
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.dataset import DataSet
from pipeline.data.sources.base import FAULTS, Request, Source
from pipeline.data.sources.files import Files, Folder, folder_at
from pipeline.data.sources.parquet import ParquetFiles
from pipeline.errors import JobFailed, JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.results.file_list import FileList
from pipeline.results.layout import PLAN, SUMMARY
from pipeline.storage.store import Store

_PICTURE = "image"
_DETECTIONS = "detections"
_OF_A_DETECTION = ("box", "score", "class", "name")
_READING_KEYS = {"data", "data_format", "images", "clip_id", "text", "text_rows", "csv_header", "csv_decimal"}
"""The keys that, with `per_detection`, decide which rows a data set has."""
_ROWS_AT_ONCE = 4096
_CROPS_AT_ONCE = 8
"""A box may be as large as its picture."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedJob:
    store: Store
    summary: dict[str, Any]

    @classmethod
    def at(cls, location: str, out: str) -> Self | None:
        """None if that is no job's output folder. Raises `JobRefused` for one that is not complete."""
        summary = None
        with suppress(OSError, ValueError, TypeError):
            store = Store(location)
            if store.exists(PLAN) and "fingerprint" in store.read_json(PLAN):
                summary = dict(store.read_json(SUMMARY))
        if summary is None:
            return None
        if folder_at(location).root == folder_at(out).root:
            raise JobRefused("--out is the folder whose results are the data; choose another")
        if summary.get("status") != "complete":
            raise JobRefused(f"the job in {location} is not complete; run its command again to finish it")
        return cls(store, summary)


def open_results(
    finished: FinishedJob, job: DataOptions, open_its_data: Callable[[DataOptions, FileList | None], DataSet]
) -> Source:
    folder = folder_at(finished.store.location)
    names = finished.store.parts("results")
    sizes = np.array(list(folder.map(folder.stated_size, names)), np.int64)
    no_names = pa.array([], pa.large_string())
    parts = ParquetFiles(Request(Files(folder, pa.array(names, pa.large_string()), sizes, no_names), job, (), no_names))
    try:
        origin = _its_data(finished, job, open_its_data)
    except (JobRefused, OSError, ValueError) as error:
        if job.per_detection:
            raise JobRefused(f"--per-detection needs the pictures of the job in {folder.root}, and {error}") from error
        log.warning("only the results of the job in %s can be read, since %s", folder.root, error)
        origin = None
    results = ResultRows(parts, origin, finished.summary)
    return DetectionRows(results, job.max_image_pixels) if job.per_detection else results


def _its_data(
    finished: FinishedJob, job: DataOptions, open_its_data: Callable[[DataOptions, FileList | None], DataSet]
) -> DataSet:
    """`--images` says where that data is now. Raises `JobRefused` if it is not what the job has read."""
    stored = finished.summary["job"]
    keys = {
        key: stored[key] for key in (*_READING_KEYS, "per_detection", "label", "masks") if stored.get(key) is not None
    }
    if job.images:
        keys["images" if keys.get("images") else "data"] = job.images
    elif str(keys["data"]).startswith("<"):
        raise JobRefused("its data came from Python; have it --keep the column that the next model needs")
    earlier = FileList.read(finished.store)
    try:
        data = open_its_data(DataOptions.model_validate(keys), earlier)
    except JobRefused as refusal:
        raise JobRefused(f"{refusal}; if that data has moved, give its place by --images") from refusal
    if earlier and data.can_grow:
        changes, _ = earlier.changes_in(FileList(data.file_stamps(), {}))
    else:
        planned = finished.store.read_json(PLAN)["fingerprint"]["data"]
        now = data.identity()
        changes = [f"{name} changed" for name in now.keys() & planned.keys() if now[name] != planned[name]]
        changes = [change for change in changes if not (stored.get("limit") and "number of rows" in change)]
    if changes:
        raise JobRefused(f"in its data, {changes[0]}")
    return data


class _OfParts(Source):
    """The parts of a folder never change, and `--append` adds further ones."""

    parts: ParquetFiles

    def identity(self) -> dict[str, str]:
        return self.parts.identity()

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        return self.parts.named_files()


class ResultRows(_OfParts):
    """The result columns, with `row` as `source_row`; and those that fed the first model, a picture as `image`."""

    format = "the results of a job"

    def __init__(self, parts: ParquetFiles, origin: DataSet | None, summary: dict[str, Any]) -> None:
        self.parts = parts
        self.rows = parts.rows
        self.folder = parts.folder
        self._origin = origin
        self.exif = bool(summary["job"].get("exif", True))
        # Each job of a chain adds one `source_` to the numbers that came along.
        self._stored_as = {
            f"source_{name}" if name.replace("source_", "") == "row" else name: name for name in parts.schema.names
        }
        fields = [parts.schema.field(stored).with_name(name) for name, stored in self._stored_as.items()]
        self.row_ids = list(self._stored_as)[: 1 + len(summary.get("kept", ()))]
        self._in_origin: dict[str, str] = {}
        for fed in summary["models"][0].get("inputs", ()) if origin else ():
            assert origin
            for column in [fed["column"]] if isinstance(fed["column"], str) else fed["column"]:
                is_picture = fed["read_as"] == "images"
                name = _PICTURE if is_picture and _PICTURE not in self._in_origin else column
                if column in origin.schema.names and name not in self._stored_as and name not in self._in_origin:
                    self._in_origin[name] = loaded = origin.loaded(column)
                    field = origin.schema.field(column)
                    fields.append(field.with_name(name) if loaded == column else pa.field(name, images.IMAGE_CELL))
        self.names_its_files = _PICTURE in self._in_origin
        self.schema = pa.schema([*fields, (FAULTS, pa.string())])

    def seams(self) -> list[int]:
        return self.parts.seams()

    def is_reachable(self) -> bool:
        return self.parts.is_reachable() and (self._origin is None or self._origin.is_reachable())

    def source_of(self, row: int) -> str:
        return self.parts.source_of(row)

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.schema.field, columns))
        stored = list(dict.fromkeys(["row", *(self._stored_as[name] for name in columns if name in self._stored_as)]))
        fed = [self._in_origin[name] for name in columns if name in self._in_origin]
        for batch in self.parts.read(start, stop, stored, batch_rows):
            for inputs in self._inputs(np.asarray(batch["row"]), fed, batch_rows):
                count = batch.num_rows if inputs is None else inputs.num_rows
                arrays = {name: batch[key].slice(0, count) for name, key in self._stored_as.items() if name in columns}
                arrays[FAULTS] = pa.nulls(count, pa.string())
                if inputs is not None:
                    arrays |= {name: inputs[key] for name, key in self._in_origin.items() if name in columns}
                    arrays[FAULTS] = inputs[FAULTS] if FAULTS in inputs.schema.names else arrays[FAULTS]
                batch = batch.slice(count)
                yield pa.record_batch([arrays[name] for name in columns], schema=schema)

    def _inputs(self, rows: Array, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch | None]:
        if self._origin is None or not columns:
            return iter([None])
        return self._origin.selection(rows, "the rows of the results").read(0, len(rows), columns, batch_rows)


class DetectionRows(_OfParts):
    """A row for each detection, whose `image` is that box of its picture."""

    format = "the detections of a job"
    names_its_files = True

    def __init__(self, pictures: ResultRows, max_pixels: int) -> None:
        names = pictures.schema.names
        fields = list(pictures.schema.field(_DETECTIONS).type.value_type) if _DETECTIONS in names else []
        if "box" not in [field.name for field in fields] or _PICTURE not in names:
            raise JobRefused("--per-detection needs the results of a detector on pictures; run one with this release")
        self.parts = pictures.parts
        self.folder = pictures.folder
        self._pictures = pictures
        self._max_pixels = max_pixels
        try:
            batches = pictures.read(0, pictures.rows, [_DETECTIONS], _ROWS_AT_ONCE)
            counts = [np.asarray(pc.list_value_length(batch[_DETECTIONS])) for batch in batches]
        except JobFailed as error:
            raise JobRefused(str(error)) from error
        self._starts = np.cumsum(np.concatenate([[0], *counts]))
        self.rows = int(self._starts[-1])
        self._kept = [name for name in pictures.row_ids if name not in (*_OF_A_DETECTION, _PICTURE)]
        self.row_ids = [*self._kept, *_OF_A_DETECTION]
        own_fields = [field for field in fields if field.name in _OF_A_DETECTION]
        picture = pa.field(_PICTURE, images.IMAGE_CELL)
        self.schema = pa.schema([picture, *map(pictures.schema.field, self._kept), *own_fields, (FAULTS, pa.string())])

    def is_reachable(self) -> bool:
        return self._pictures.is_reachable()

    def _picture_of(self, rows: Array | int) -> Array:
        return np.asarray(self._starts.searchsorted(rows, "right") - 1)

    def source_of(self, row: int) -> str:
        picture = int(self._picture_of(row))
        return f"detection {row - self._starts[picture]} of {self._pictures.source_of(picture)}"

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.schema.field, columns))
        wanted = [_DETECTIONS, FAULTS, *(name for name in columns if name in (_PICTURE, *self._kept))]
        at = int(self._picture_of(start))
        for batch in self._pictures.read(at, int(self._picture_of(stop - 1)) + 1, wanted, batch_rows):
            for picture in (batch.slice(place, 1) for place in range(batch.num_rows)):
                first = int(self._starts[at])
                found = picture[_DETECTIONS][0].values[max(start - first, 0) : stop - first]
                at += 1
                if len(found):
                    yield from self._rows_of(picture, found, schema, batch_rows)

    def _rows_of(
        self, picture: pa.RecordBatch, found: pa.Array, schema: pa.Schema, batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        pixels = None
        fault = picture[FAULTS][0].as_py()
        if _PICTURE in schema.names and not fault:
            try:
                content = next(encoded_cells(picture[_PICTURE])) or b""
                pixels = images.decode(content, self._max_pixels, exif=self._pictures.exif)
            except ValueError as error:
                fault = f"cannot decode its picture: {error}"
        step = min(batch_rows, _CROPS_AT_ONCE)
        for some in (found[at : at + step] for at in range(0, len(found), step)):
            kept = rows_at(
                picture.select([name for name in schema.names if name in self._kept]), np.zeros(len(some), int)
            )
            arrays = {name: kept[name] for name in kept.schema.names} | {
                name: some.field(name) for name in _OF_A_DETECTION
            }
            crops = [None if pixels is None else (_crop(pixels, box), None) for box in some.field("box").to_pylist()]
            arrays |= {_PICTURE: pa.array(crops, images.IMAGE_CELL), FAULTS: pa.array([fault] * len(some), pa.string())}
            yield pa.record_batch([arrays[name] for name in schema.names], schema=schema)


def _crop(pixels: Array, box: Sequence[float]) -> bytes:
    """The box, rounded to whole pixels within the picture and at least one wide, as a file that needs no decoding."""
    height, width = pixels.shape[:2]
    left, top = (min(max(round(edge), 0), size - 1) for edge, size in zip(box[:2], (width, height)))
    crop = pixels[top : max(round(box[3]), top + 1), left : max(round(box[2]), left + 1), :3]
    return b"P%d %d %d 255\n" % (6 if crop.shape[2] == 3 else 5, crop.shape[1], crop.shape[0]) + crop.tobytes()
