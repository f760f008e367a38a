"""The base of the formats in which each file is one sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.data.arrow.batches import runs
from pipeline.data.arrow.images import IMAGE_CELL
from pipeline.data.sources.base import FAULTS, Request, Source
from pipeline.data.sources.class_folders import class_labels
from pipeline.data.sources.files import Files, Folder
from pipeline.data.sources.named_files import Content, contents_of


@dataclass(frozen=True)
class FileColumn:
    """A column with the content of a file in each row."""

    names: pa.Array
    field: pa.Field
    cell: Callable[[bytes, str], Any]
    """Makes a cell from a file's content and name. Raises ValueError for a bad file."""
    folder: Folder | None = None
    """The folder of these files, if it is not the source's own."""
    absent: bytes | None = None
    """The content to use for a missing file. With None, a missing file makes a bad row."""

    def contents(self, folder: Folder, start: int, stop: int) -> Iterator[Content]:
        return contents_of(self.folder or folder, self.names[start:stop].to_pylist(), self.absent)

    def column(self, start: int, contents: Sequence[Content], faults: list[str | None]) -> pa.Array:
        names = self.names.slice(start, len(contents)).to_pylist()
        cells = list[Any]()
        for index, (name, content) in enumerate(zip(names, contents)):
            try:
                if isinstance(content, str):
                    raise ValueError(content)
                cells.append(self.cell(content, name))
            except ValueError as error:
                cells.append(None)
                faults[index] = str(error)
        return pa.array(cells, self.field.type)


def _with_name(content: bytes, name: str) -> tuple[bytes, str]:
    return content, name


def media_column(column: str, names: pa.Array, folder: Folder | None = None) -> FileColumn:
    """A column of pictures or audio files, which are decoded later."""
    return FileColumn(names, pa.field(column, IMAGE_CELL), _with_name, folder)


class SampleFiles(Source):
    names_its_files = True

    def __init__(self, files: Files, folder: Folder, loaded: Sequence[FileColumn], known: pa.RecordBatch) -> None:
        """`files` identify the data set. `known` has the columns that need no reading; its `path` names each row."""
        self.files = files
        self.folder = folder
        self.loaded = loaded
        self.known = known
        self.rows = known.num_rows
        fields = [*(column.field for column in loaded), *(field for field in known.schema if field.name != FAULTS)]
        self.schema = pa.schema([*fields, pa.field(FAULTS, pa.string())])

    def identity(self) -> dict[str, str]:
        return self.files.identity()

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        loaded = [(column.folder or self.folder, column.names) for column in self.loaded]
        return loaded + [entry for entry in [(self.files.folder, self.files.names)] if entry not in loaded]

    def is_reachable(self) -> bool:
        return self.files.are_reachable()

    def source_of(self, row: int) -> str:
        return str(self.known["path"][row].as_py())

    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(map(self.schema.field, columns))
        wanted = [column for column in self.loaded if column.field.name in columns]
        while start < stop:
            end = min(start + batch_rows, stop)
            rows = (
                zip(*(column.contents(self.folder, start, end) for column in wanted))
                if wanted
                else [()] * (end - start)
            )
            for run in runs(rows, lambda contents: sum(map(len, contents))):
                arrays = {name: self.known[name].slice(start, len(run)) for name in self.known.schema.names}
                faults: list[str | None] = arrays[FAULTS].to_pylist() if FAULTS in arrays else [None] * len(run)
                arrays |= {
                    column.field.name: column.column(start, contents, faults)
                    for column, contents in zip(wanted, zip(*run))
                }
                start += len(run)
                run.clear()  # the arrays are copies
                yield pa.record_batch(arrays | {FAULTS: faults}, schema)


class ListedSamples(SampleFiles):
    """Samples that other files list. Those are its `files`, and so the samples' content counts besides."""

    def __init__(self, files: Files, folder: Folder, loaded: Sequence[FileColumn], known: pa.RecordBatch) -> None:
        super().__init__(files, folder, loaded, known)
        self.is_annotated = any(field.name == "label" and pa.types.is_struct(field.type) for field in self.schema)

    def identity(self) -> dict[str, str]:
        digests = {column.field.name: (column.folder or self.folder).digest(column.names) for column in self.loaded}
        return super().identity() | {f"the files of {name}": digest for name, digest in digests.items()}


def folder_of_samples(request: Request, column: FileColumn) -> SampleFiles:
    """The request's files as that column, with `path`, and with `label` if they lie in class folders."""
    files = request.files
    known = pa.record_batch({"path": files.names})
    if labelled := class_labels(files, required=request.job.label == "label"):
        known = known.append_column(*labelled)
    return SampleFiles(files, files.folder, [column], known)
