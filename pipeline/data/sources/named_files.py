"""Reads the files that rows name, and stops when a batch is full."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.batches import runs
from pipeline.data.arrow.images import IMAGE_CELL
from pipeline.data.arrow.schemas import LOADED, is_text, stored_name
from pipeline.data.sources.files import Folder

_REMOTE_FILES = 32

Content = bytes | str
"""A file's bytes, or the reason why there are none."""


def portable(path: str) -> str:
    return path.replace("\\", "/")


def contents_of(folder: Folder, names: Sequence[str], absent: bytes | None = None) -> Iterator[Content]:
    step = 1 if folder.is_local else _REMOTE_FILES
    for start in range(0, len(names), step):
        yield from folder.read_each(names[start : start + step], absent)


def with_images(batch: pa.RecordBatch, columns: Sequence[str], folder: Folder) -> Iterator[pa.RecordBatch]:
    """Slices of `batch` with those of `columns` that are `LOADED`. The bytes of a missing file stay null."""
    named = dict[str, Iterator[tuple[bytes | None, str | None]]]()
    for name in (name for name in dict.fromkeys(columns) if name.endswith(LOADED)):
        if is_text((column := batch[stored_name(name)]).type):
            contents = pa.nulls(len(column))
            paths = column
        else:
            contents = pc.struct_field(column, "bytes")
            paths = pc.struct_field(column, "path")
        if contents.null_count:
            named[name] = _filled(contents.to_pylist(), paths.to_pylist(), folder)
        else:
            cells = pa.StructArray.from_arrays([contents, paths], ["bytes", "path"])
            batch = batch.append_column(name, cells.cast(IMAGE_CELL))
    if not named:
        yield batch
    for run in runs(zip(*named.values()), lambda row: sum(len(content or b"") for content, _ in row)):
        piece = batch.slice(0, len(run))
        batch = batch.slice(len(run))
        for name, cells in zip(named, zip(*run)):
            piece = piece.append_column(name, pa.array(cells, IMAGE_CELL))
        yield piece


def _filled(
    contents: list[bytes | None], paths: list[str | None], folder: Folder
) -> Iterator[tuple[bytes | None, str | None]]:
    read = contents_of(folder, [portable(path) for content, path in zip(contents, paths) if content is None and path])
    for content, path in zip(contents, paths):
        found = next(read) if content is None and path else content
        yield None if isinstance(found, str) else found, path
