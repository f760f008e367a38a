"""ONE's raw files, which hold the bytes of one sample each: a folder of them, or a text file that lists them."""

import os
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.sources.base import DOCUMENTS, Request, source_format
from pipeline.data.sources.files import Files, Folder
from pipeline.data.sources.sample_files import FileColumn, SampleFiles, folder_of_samples
from pipeline.errors import JobRefused


def _raw_cell(content: bytes, name: str) -> bytes:
    return content


def _raw_column(column: str, names: pa.Array) -> FileColumn:
    return FileColumn(names, pa.field(column, pa.large_binary()), _raw_cell)


@source_format("raw", suffixes=("bin", "raw"))
def open_raw(request: Request) -> SampleFiles:
    files = request.files
    if not request.job.data_format:
        files = files.where(pc.invert(pc.match_substring_regex(files.names, DOCUMENTS, ignore_case=True)))
        if not files or (files.is_single and not files.name(0).lower().endswith((".bin", ".raw"))):
            raise JobRefused(
                f"{request.files.name(0)} is in no format that can be read; "
                "use Parquet, Arrow, CSV, NumPy, HDF5, images or raw files, or give --data-format"
            )
    # ONE skips subfolders. Where there is nothing else, they are classes.
    files = files.where(pc.invert(pc.match_substring(files.names, "/"))) or files
    return folder_of_samples(replace(request, files=files), _raw_column("input", files.names))


@source_format("list", suffixes=("txt", "lst", "list", "filelist"), in_folders=False)
class ListedFiles(SampleFiles):
    """A line for each sample, with one path for each input, or one path for all."""

    def __init__(self, request: Request) -> None:
        name, lines = request.files.name(0), _lines(request.files)
        samples, inputs = list(lines.values()), len(request.inputs)
        self.is_positional = inputs > 1 and len(samples[0].split()) == inputs
        if self.is_positional:
            for number, line in lines.items():
                if len(line.split()) != inputs:
                    raise JobRefused(f"{name}, line {number}: {inputs} paths are needed, one for each input")
            paths = {str(index): names for index, names in enumerate(zip(*map(str.split, samples)))}
        else:
            paths = {"input": tuple(samples)}
        self._paths = {column: pa.array(names, pa.large_string()) for column, names in paths.items()}
        folder, self._witness = _base_of(next(iter(paths.values())), request.files)
        known = pa.record_batch({"path": pa.array(samples, pa.large_string())})
        super().__init__(request.files, folder, [_raw_column(*each) for each in self._paths.items()], known)

    def identity(self) -> dict[str, str]:
        listed = {f"the files of {column}": self.folder.digest(names) for column, names in self._paths.items()}
        return super().identity() | listed

    def is_reachable(self) -> bool:
        return self.folder.size_of(self._witness) is not None


def _lines(files: Files) -> dict[int, str]:
    lines = {number: line.strip() for number, line in enumerate(files.text(0).splitlines(), 1) if line.strip()}
    if not lines:
        raise JobRefused(f"the data set is empty: {files.name(0)} lists no files")
    return lines


def _base_of(paths: tuple[str, ...], files: Files) -> tuple[Folder, str]:
    """The list's own folder or, as in ONE, the working directory; and a path that was found there."""
    bases = [files.folder]
    if files.folder.is_local and not os.path.samefile(files.folder.root, os.getcwd()):
        bases.append(replace(files.folder, root=os.getcwd()))
    for path in paths[:64]:
        found = [base for base in bases if base.size_of(path) is not None]
        if len(found) > 1 and not os.path.samefile(*(base.path_of(path) for base in found)):
            raise JobRefused(
                f"{files.name(0)} lists {path}, which is both beside the list and in the working directory; "
                "list absolute paths, or run from the list's folder"
            )
        if found:
            return found[0], path
    raise JobRefused(
        f"{files.name(0)} is read as a list of files, but there is no file {paths[0][:200]!r} beside it or in the "
        "working directory; if it is a table, add --data-format csv"
    )
