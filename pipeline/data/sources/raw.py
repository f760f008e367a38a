"""ONE's raw files, which hold the bytes of one sample each."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.sources.base import DOCUMENTS, Request, source_format
from pipeline.data.sources.sample_files import FileColumn, SampleFiles, folder_of_samples
from pipeline.errors import JobRefused


def _raw_cell(content: bytes, name: str) -> bytes:
    return content


def raw_column(column: str, names: pa.Array) -> FileColumn:
    return FileColumn(names, pa.field(column, pa.large_binary()), _raw_cell)


@source_format("raw", suffixes=("bin", "raw"), is_meant=lambda request: not request.takes_text)
def open_raw(request: Request) -> SampleFiles:
    files = request.files
    if not request.job.data_format:
        files = files.where(pc.invert(pc.match_substring_regex(files.names, DOCUMENTS, ignore_case=True)))
        if not files or (files.is_single and not files.name(0).lower().endswith((".bin", ".raw"))):
            raise JobRefused(
                f"{request.files.name(0)} is in no format that can be read; "
                "use Parquet, Arrow, CSV, JSON Lines, NumPy, HDF5, images or raw files, or give --data-format"
            )
    # ONE skips subfolders. Where there is nothing else, they are classes.
    files = files.where(pc.invert(pc.match_substring(files.names, "/"))) or files
    return folder_of_samples(replace(request, files=files), raw_column("input", files.names))
