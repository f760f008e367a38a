"""The files of an output folder, on a disk or in object storage. A file appears whole or not at all."""

import errno
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from pipeline.errors import Damaged, JobFailed, cause_of
from pipeline.interrupts import uninterrupted
from pipeline.storage import seal
from pipeline.storage.location import below, filesystem_of, is_uri, require_atomic_writes, stamp_of
from pipeline.storage.remote import unfenced

T = TypeVar("T")
U = TypeVar("U")

_READS_AT_ONCE = 32
_UPLOAD_IN_MEMORY_BYTES = 64 << 20
DRAFTS = ".drafts"
RANDOM_NAME = "[0-9a-f]{32}"
_REMEDIES = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.EFBIG: "lift the limit on file sizes, or start afresh with --overwrite and a lower --shard-rows",
    errno.EACCES: "make the folder writable",
    errno.EPERM: "make the folder writable",
    errno.EROFS: "make the folder writable",
}


class Store:
    """Reads and writes the files of one folder. Names are relative to it, with `/` between their parts.

    A fault that may be temporary raises `OSError` or `Outage`. A permanent one raises `JobFailed`.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self._filesystem, self._root = filesystem_of(location)
        self.fence: Callable[[], None] = unfenced
        """Raises if the right to change the folder was lost while a change waited for the store."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location,)

    def location_of(self, name: str) -> str:
        return below(self.location, name)

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        self.write_pieces(name, [content])

    def put(self, name: str, content: bytes) -> None:
        """Writes a file without a draft, for a folder that is not ours, where no drafts may stay behind."""
        if is_uri(self.location):
            self._upload(name, [content])
        else:
            Path(self._root).mkdir(parents=True, exist_ok=True)
            Path(self._path(name)).write_bytes(content)

    def write_pieces(self, name: str, pieces: Iterable[bytes]) -> None:
        try:
            with uninterrupted():
                (self._upload if is_uri(self.location) else self._rename_into_place)(name, pieces)
        except OSError as error:
            if error.errno in _REMEDIES:
                message = f"cannot write {name} in {self.location}: {cause_of(error)}; {_REMEDIES[error.errno]}"
                raise JobFailed(message) from error
            raise

    def write_table(self, name: str, table: pa.Table, footer: Mapping[str, str] | None = None) -> None:
        sink = pa.BufferOutputStream()
        # In tensors, dictionaries and statistics take most of the writing time, and no query gains from them.
        flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        with pq.ParquetWriter(sink, table.schema, use_dictionary=flat, write_statistics=flat) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata({**(footer or {}), seal.KEY: seal.BLANK})
        content = sink.getvalue()
        seal.seal(memoryview(content).cast("B"))
        self.write(name, content)

    def read(self, name: str) -> bytes:
        with self._filesystem.open_input_file(self._path(name)) as file:
            return bytes(file.read())

    def read_json(self, name: str) -> Any:
        """Raises `Damaged`."""
        try:
            return json.loads(self.read(name))
        except (ValueError, RecursionError) as error:
            raise Damaged(f"{self.location_of(name)} is damaged") from error

    def read_table(self, name: str) -> pa.Table:
        """A Parquet file, or a folder of parts. Raises `Damaged`."""
        # `pq.read_table` would import Arrow's data set layer, and pandas with it.
        if not name.endswith(".parquet"):
            return pa.concat_tables(map(self.read_table, self.parts(name)))
        with self._parsing(name, content := self.read(name)):
            return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)

    def checked_footer(self, name: str) -> Mapping[bytes, bytes]:
        """Reads the whole file, and decodes it if it has no checksum. Raises `Damaged`."""
        with self._parsing(name, content := self.read(name)):
            reader = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            footer = reader.metadata.metadata or {}
            if (checksum := footer.get(seal.KEY.encode())) is None:
                if sum(batch.num_rows for batch in reader.iter_batches(use_threads=False)) != reader.metadata.num_rows:
                    raise ValueError("rows are missing")
            elif not checksum.startswith(seal.MARK):
                raise ValueError("its checksum is garbled")
            return footer

    @contextmanager
    def _parsing(self, name: str, content: bytes) -> Iterator[None]:
        """The content is in memory, so not even an `OSError` can be the disk's or the network's."""
        try:
            if seal.is_broken(memoryview(content)):
                raise ValueError("its checksum does not match")
            yield
        except (OSError, ValueError, pa.ArrowException) as error:
            raise Damaged(f"{self.location_of(name)} is damaged") from error

    def is_parquet(self, name: str) -> bool:
        with self._filesystem.open_input_file(self._path(name)) as file:
            return bool(file.read(4) == b"PAR1")

    def stamp(self, name: str) -> str | None:
        return stamp_of(self._filesystem, self._path(name))

    def open_table(self, name: str) -> pq.ParquetFile:
        return pq.ParquetFile(self._filesystem.open_input_file(self._path(name)), pre_buffer=False)

    def each(self, visit: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        """`map`, with a bounded number of requests in flight where each has to cross a network."""
        if not is_uri(self.location):
            yield from map(visit, items)
            return
        with ThreadPoolExecutor(_READS_AT_ONCE) as readers:
            for at in range(0, len(items), _READS_AT_ONCE):
                yield from readers.map(visit, items[at : at + _READS_AT_ONCE])

    def read_footer(self, name: str) -> Mapping[bytes, bytes]:
        return self.open_table(name).metadata.metadata or {}

    def exists(self, name: str) -> bool:
        return bool(self._filesystem.get_file_info(self._path(name)).type != pyarrow.fs.FileType.NotFound)

    def files(self, folder: str = "", *, recursive: bool = False) -> dict[str, float]:
        """The files in a folder, in name order, each with the time of its last write by the store's clock."""
        selector = pyarrow.fs.FileSelector(self._path(folder), allow_not_found=True, recursive=recursive)
        infos: list[Any] = sorted(self._filesystem.get_file_info(selector), key=lambda info: info.path)
        start = len(self._root.rstrip("/")) + 1
        return {info.path[start:]: (info.mtime_ns or 0) / 1e9 for info in infos if info.is_file}

    def parts(self, folder: str) -> list[str]:
        return [name for name in self.files(folder) if re.fullmatch(rf"{folder}/part-[0-9]+\.parquet", name)]

    def move(self, name: str, new_name: str) -> None:
        if not is_uri(self.location):
            Path(self._path(new_name)).parent.mkdir(parents=True, exist_ok=True)
        self._filesystem.move(self._path(name), self._path(new_name))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            if is_uri(self.location):
                self._filesystem.delete_file(self._path(name), self.fence)
            else:
                self._filesystem.delete_file(self._path(name))

    def sweep_drafts(self) -> None:
        """Delete what killed writers left behind. Only for the holder of the folder's claim."""
        if is_uri(self.location):
            return
        folder = Path(self._path(DRAFTS))
        with suppress(OSError):
            for draft in list(folder.iterdir()):
                if re.fullmatch(RANDOM_NAME, draft.name):  # the user may have a folder of this name too
                    draft.unlink(missing_ok=True)
            folder.rmdir()

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _upload(self, name: str, pieces: Iterable[bytes]) -> None:
        """An object appears when its upload is closed, which Arrow does after an error too. So all is made first."""
        require_atomic_writes(self.location)
        with tempfile.SpooledTemporaryFile(_UPLOAD_IN_MEMORY_BYTES) as content:
            for piece in pieces:
                content.write(piece)
            self._filesystem.upload(self._path(name), content, self.fence)

    def _rename_into_place(self, name: str, pieces: Iterable[bytes]) -> None:
        # Drafts have a folder of their own, so that no reader of results/ can meet one.
        path = Path(self._path(name))
        draft = Path(self._path(DRAFTS), uuid.uuid4().hex)
        for folder in (path.parent, draft.parent):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines(pieces)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        except OSError:
            draft.unlink(missing_ok=True)
            raise
