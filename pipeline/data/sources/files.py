"""The files of a data set: finding them, reading them, and telling when they have changed."""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from interpreter.ir.types import Array
from pipeline.errors import JobRefused
from pipeline.redaction import without_secrets
from pipeline.results.layout import PLAN, REPORT, STRAYS, SUMMARY, is_ours
from pipeline.storage.location import filesystem_of, stamp_of, without_options
from pipeline.storage.remote import REQUESTS_AT_ONCE
from pipeline.storage.text import decoded

T = TypeVar("T")
U = TypeVar("U")

_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX(/|$)|(Thumbs\.db|desktop\.ini|_SUCCESS)$)")
_NOTES = re.compile(r"\.(md|txt|json|xml|html|pdf|ya?ml|toml|py|ipynb|sh|log|out|err)$|(^|/)[^./]*$", re.IGNORECASE)
"""Matches the notes that people keep in an output folder."""
_WILDCARD = re.compile(r"[*?[]")
HASHED_BYTES = 32 << 20
_HASHED_FILES = 2048
_NAMED_FILES = 256
_HASHED_PIECE_BYTES = 64 << 10


@dataclass(frozen=True)
class Folder:
    """The folder to which the file names of a data set are relative."""

    location: str
    """The job's own words for the data, which lead to its file system."""
    root: str

    @property
    def _filesystem(self) -> Any:
        return filesystem_of(self.location)[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self._filesystem, pyarrow.fs.LocalFileSystem)

    def path_of(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def size_of(self, name: str) -> int | None:
        """None if there is no such file, or none that we may see."""
        try:
            return self.stated_size(name)
        except OSError:
            return None

    def stated_size(self, name: str) -> int | None:
        """`size_of` for a plan, into which a store's passing fault must not go as a missing file. Raises `OSError`."""
        try:
            size: int | None = self._filesystem.get_file_info(self.path_of(name)).size
        except (OSError, ValueError) as error:
            if self.may_pass(error):
                raise
            return None
        return size

    def open(self, name: str) -> pa.NativeFile:
        return self._filesystem.open_input_file(self.path_of(name))

    def read_each(self, names: Sequence[str], absent: bytes | None = None) -> list[bytes | str]:
        """Returns each file's content, or the reason why it has none."""

        def read(name: str) -> bytes | str:
            try:
                with self.open(name) as file:
                    return bytes(file.read())
            except FileNotFoundError:
                return f"there is no file {self.path_of(name)}" if absent is None else absent
            except (OSError, ValueError) as error:
                if self.may_pass(error):
                    raise
                return f"cannot read {name}: {error}"

        return list(self.map(read, names))

    def may_pass(self, error: Exception) -> bool:
        """Whether `error` may be the network's and not the file's, so that reading is worth another try."""
        return isinstance(error, OSError) and not self.is_local

    def map(self, visit: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        """`map`, with several requests in flight where each has to cross a network."""
        if self.is_local:
            yield from map(visit, items)
        else:
            # A few at a time, or all of a large data set's answers would wait in memory, and an error for all of them.
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                waiting = iter(items)
                while some := list(islice(waiting, 32 * REQUESTS_AT_ONCE)):
                    yield from pool.map(visit, some)

    def stamp(self, names: Sequence[str]) -> str:
        """Changes whenever one of the files is written."""
        stamps = self.stamps(names, by_listing=len(names) > _NAMED_FILES)
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def stamps(self, names: Sequence[str], *, by_listing: bool) -> list[str | None]:
        """A stamp for each file, which starts with its size.

        With `by_listing`, a store's listings replace a request for each object.
        """
        filesystem = self._filesystem
        paths = list(map(self.path_of, names))

        def stamp(path: str) -> str | None:
            try:
                return stamp_of(filesystem, path)
            except (OSError, ValueError) as error:
                if self.may_pass(error):
                    raise
                return None  # reading its rows will say why

        if self.is_local or not by_listing:
            return list(self.map(stamp, paths))
        listings = self.map(lambda parent: _children(filesystem, parent, False), set(map(posixpath.dirname, paths)))
        found = {info.path: f"{info.size} {info.mtime_ns}" for infos in listings for info in infos}
        return list(map(found.get, paths))

    def digest(self, names: pa.Array) -> str:
        return hashlib.sha256("".join(self.digests(names)).encode()).hexdigest()

    def digests(self, names: pa.Array) -> list[str]:
        """Hashes of the files' content: of all of it if there is little, else of evenly spread files and pieces."""
        picked = names.take(spread(len(names), _HASHED_FILES)).to_pylist()
        sizes = [size or 0 for size in self.map(self.stated_size, picked)]
        share = HASHED_BYTES if sum(sizes) <= HASHED_BYTES else HASHED_BYTES // len(picked)

        def sample(index: int) -> str:
            size = sizes[index]
            digest = hashlib.sha256(str(sizes[index]).encode())
            length = size if size <= share else min(share // 2, _HASHED_PIECE_BYTES)
            try:
                with self.open(picked[index]) as file:
                    for offset in spread(size - length + 1, min(share // max(length, 1), 64)).tolist():
                        digest.update(file.read_at(length, offset))
            except (OSError, ValueError) as error:
                if size and self.may_pass(error):
                    raise
                return "unreadable"  # reading its rows will say why
            return digest.hexdigest()

        return list(self.map(sample, range(len(picked))))


def spread(count: int, most: int) -> Array:
    """Up to `most` of the numbers below `count`, evenly apart, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


@dataclass(frozen=True)
class Files:
    """Held as arrays, so that a million of them pickle in an instant."""

    folder: Folder
    names: pa.Array
    """The files' names, in order."""
    sizes: Array
    subfolders: pa.Array
    """Empty ones too. None are listed for a glob."""
    is_single: bool = False
    """Whether the job names this very file."""
    is_glob: bool = False

    @classmethod
    def single(cls, on: Folder, path: str) -> Self:
        folder, name = posixpath.split(path)
        return cls(
            Folder(on.location, folder), _texts([name]), np.array([on.stated_size(path)]), _texts([]), is_single=True
        )

    def text(self, index: int) -> str:
        """Raises `JobRefused`."""
        [content] = self.folder.read_each([self.name(index)])
        try:
            if isinstance(content, str):
                raise ValueError(content)
            return decoded(content, self.name(index))
        except ValueError as error:
            raise JobRefused(str(error)) from None

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return str(self.names[index].as_py())

    def where(self, mask: Any) -> Self:
        chosen = np.asarray(mask, bool)
        return replace(self, names=self.names.filter(chosen), sizes=self.sizes[chosen])

    def with_earlier_first(self, earlier: pa.Array) -> Self:
        order = earlier_first(self.names, earlier)
        return replace(self, names=self.names.take(order), sizes=self.sizes[order])

    def are_reachable(self) -> bool:
        return all(self.folder.size_of(self.name(index)) == self.sizes[index] for index in (0, len(self) - 1))

    def identity(self) -> dict[str, str]:
        if self.is_single:  # renaming a lone file only moves it; other names decide the order and the labels
            return {"the file": self.folder.digest(self.names)}
        names = self.names.to_pylist()
        if len(names) <= _NAMED_FILES:
            return dict(zip(names, self.folder.digests(self.names)))
        listing = hashlib.sha256("\0".join(names).encode() + self.sizes.astype("<i8").tobytes())
        return {"the files' names and sizes": listing.hexdigest(), "the files": self.folder.digest(self.names)}


def earlier_first(names: pa.Array, earlier: pa.Array) -> Array:
    """The order in which those names that are among the `earlier` come first and as they do there, then the others."""
    ranks = pc.index_in(names, earlier.cast(names.type)).fill_null(len(earlier))
    return np.argsort(np.asarray(ranks), kind="stable")


def folder_at(location: str) -> Folder:
    return Folder(location, filesystem_of(location)[1].rstrip("/"))


def files_in(folder: Folder) -> list[str]:
    """The visible ones below it, in order; none if there is no such folder."""
    filesystem = filesystem_of(folder.location)[0]
    prefix = len(folder.path_of(""))
    if filesystem.get_file_info(folder.root).type != pyarrow.fs.FileType.Directory:
        return []
    names = (info.path[prefix:] for info in _children(filesystem, folder.root, recursive=True) if info.is_file)
    return sorted(name for name in names if not _HIDDEN.search(name))


def find_files(location: str, output: str) -> Files:
    """The file at `location`, or the visible files below that folder or glob that no job wrote."""
    shown = without_secrets(location)
    output = _real(without_options(output).rstrip("/"))
    try:
        filesystem, path = filesystem_of(location)
        path = path.rstrip("/") or path
        info = filesystem.get_file_info(path)
        if info.is_file:
            return Files.single(Folder(location, ""), path)
        if info.type == pyarrow.fs.FileType.Directory:
            if output == _real(path):
                raise JobRefused("--out is the data's folder, where results would pass for rows; name a subfolder")
            return _visible(Folder(location, path), _children(filesystem, path, recursive=True), output)
        if wildcard := _WILDCARD.search(path):
            root = posixpath.dirname(path[: wildcard.start()])
            matches = _expand(filesystem, root, path[len(root) :].lstrip("/").split("/"))
            files = _visible(Folder(location, root), (info for info in matches if info.is_file), output)
            return replace(files, is_glob=True)
    except (OSError, ValueError) as error:
        raise JobRefused(f"cannot list the data at {shown}: {error}") from error
    raise JobRefused(f"there is no data at {shown}; --data takes a file, a folder or a glob")


def _texts(names: Sequence[str]) -> pa.Array:
    return pa.array(names, pa.large_string())


def _children(filesystem: Any, path: str, recursive: bool) -> list[Any]:
    infos = filesystem.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive))
    try:
        return [info for info in infos if info.path]
    except UnicodeDecodeError as error:
        name = error.object.decode(errors="backslashreplace")
        raise JobRefused(f"the name of {name} is not UTF-8; rename it, or move it out of the data") from None


def _expand(filesystem: Any, path: str, patterns: Sequence[str]) -> Iterator[Any]:
    """Expands a glob one level at a time, so that only folders on the way are listed.

    A folder that matches gives all its files.
    """
    if not patterns or list(patterns) == ["**"]:
        yield from _children(filesystem, path, recursive=True)
        return
    if patterns[0] == "**":
        yield from _expand(filesystem, path, patterns[1:])
    for info in _children(filesystem, path, recursive=False):
        if patterns[0] == "**" or fnmatchcase(info.base_name, patterns[0]):
            rest = patterns if patterns[0] == "**" else patterns[1:]
            if info.type == pyarrow.fs.FileType.Directory:
                yield from _expand(filesystem, info.path, rest)
            elif not rest:
                yield info


def _visible(folder: Folder, infos: Iterable[Any], output: str) -> Files:
    prefix = len(folder.path_of(""))
    found = {name: info for info in infos if not _HIDDEN.search(name := info.path[prefix:])}
    found = _without_outputs(folder, found, output)
    if not (names := sorted(name for name, info in found.items() if info.is_file)):
        raise JobRefused(f"the data set is empty: there are no files at {without_secrets(folder.location)}")
    subfolders = sorted(name for name, info in found.items() if info.type == pyarrow.fs.FileType.Directory)
    return Files(folder, _texts(names), np.array([found[name].size for name in names]), _texts(subfolders))


def _real(path: str) -> str:
    return os.path.realpath(path) if path.startswith("/") else path


def _without_outputs(folder: Folder, found: dict[str, Any], output: str) -> dict[str, Any]:
    """Leaves out the files that jobs wrote, which would be mistaken for more rows.

    Data files in the same folder are kept.
    """
    files = [name for name, info in found.items() if info.is_file]
    folders = {name.rpartition("/")[0] for name in files} | (found.keys() - files)
    folders |= {str(above) for name in folders for above in PurePosixPath(name).parents}
    output_folders = {name for name in folders - {"", "."} if _real(folder.path_of(name)) == output}
    suspects = {
        home for name in files if name.endswith((".parquet", ".json")) and (home := _home_of(name))
    } - output_folders
    homes = tuple(f"{home}/" for home in output_folders | {home for home in suspects if _is_output(folder, home)})
    kept = {name: info for name, info in found.items() if not f"{name}/".startswith(homes)}
    kinds = {posixpath.splitext(name)[1] for name, info in kept.items() if info.is_file} if homes else set()
    for home in homes:
        inside = [name.removeprefix(home) for name in files if name.startswith(home)]
        others = [name for name in inside if not is_ours(name) and not name.startswith(f"{STRAYS}/")]
        # VOC's annotations, and files without a suffix, are notes only where the data is of another kind.
        data = [
            name for name in others if not _NOTES.search(name) or posixpath.splitext(name)[1] in kinds & {"", ".xml"}
        ]
        if data and home[:-1] in output_folders:
            raise JobRefused(
                f"--out lies within the data, and holds {folder.path_of(home + data[0])}, which may be some of it; "
                "choose an --out of its own, or move that file"
            )
        kept |= {home + name: found[home + name] for name in (others if data else ())}
    # A glob that matches nothing but earlier results asks for them.
    if not output_folders and not any(info.is_file for info in kept.values()) and len(files) == len(found):
        return found
    return kept


def _home_of(name: str) -> str | None:
    """The output folder that a file would be in, if a job wrote it."""
    steps = name.split("/")
    return next(("/".join(steps[:-depth]) for depth in (1, 2) if is_ours("/".join(steps[-depth:]))), None)


def _is_output(folder: Folder, home: str) -> bool:
    """Whether circleval wrote this folder. The folder of `diff` has a report but no plan."""
    has = {name for name in (PLAN, REPORT, SUMMARY) if folder.size_of(f"{home}/{name}") is not None}
    return SUMMARY in has and len(has) > 1
