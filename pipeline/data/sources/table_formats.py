"""Delta, Iceberg and Hudi keep deleted and rewritten rows in their Parquet files; only their logs tell which count."""

import os
import posixpath
from contextlib import suppress
from typing import Any

import pyarrow.fs

from pipeline.data.sources.files import Files
from pipeline.errors import JobRefused
from pipeline.storage.location import filesystem_of

_TABLES = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable(...).to_pyarrow_dataset()"),
    "metadata": ("an Iceberg", "pyiceberg's table.scan().to_arrow()"),
    ".hoodie": ("a Hudi", "what Hudi's own reader returns"),
}
"""The table formats, by the name of the folder that marks one."""


def refuse_table_formats(files: Files) -> None:
    """Looks at every folder above every file, so it does not matter how the job names them."""
    folder = files.folder
    filesystem = filesystem_of(files.folder.location)[0]
    paths = list(map(folder.path_of, files.names.to_pylist()))
    above = dict[str, str]()
    for path in [*paths, *(map(os.path.realpath, paths) if folder.is_local else ())]:
        parent = path
        while (parent := posixpath.dirname(parent)) and parent not in above:
            above[parent] = path
    for root, log in zip(above, folder.map(lambda root: _log_in(filesystem, root), above)):
        if log:
            kind, rows = _TABLES[log]
            raise JobRefused(
                f"{above[root]} belongs to {kind} table at {root}, whose files also hold deleted and rewritten rows; "
                f"export the table to plain Parquet elsewhere, or from Python give {rows} as the data"
            )


def _log_in(filesystem: Any, root: str) -> str | None:
    with suppress(OSError):  # a folder above the data need not be ours to read
        for log, info in zip(_TABLES, filesystem.get_file_info([posixpath.join(root, log) for log in _TABLES])):
            if info.type == pyarrow.fs.FileType.Directory and (
                log != "metadata" or _is_icebergs(filesystem, info.path)
            ):
                return log
    return None


def _is_icebergs(filesystem: Any, metadata: str) -> bool:
    names = [info.base_name for info in filesystem.get_file_info(pyarrow.fs.FileSelector(metadata))]
    return any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in names)
