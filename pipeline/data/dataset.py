"""A data set as the rest of the pipeline sees it: numbered rows, any range of which can be streamed."""

import bisect
import copy
import hashlib
import json
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.audio import is_audio_name
from pipeline.data.arrow.batches import by_pixels, resized
from pipeline.data.arrow.images import is_image_name
from pipeline.data.arrow.schemas import CATEGORIES, CLASSES, LOADED, is_struct_of, is_text, joined, stored_name
from pipeline.data.sources.base import FAULTS, Source
from pipeline.data.sources.files import Folder
from pipeline.data.sources.named_files import portable, with_images
from pipeline.data.sources.selection import Selection
from pipeline.errors import JobFailed, JobRefused

_PATHS_AT_ONCE = 4096
_HEAD_ROWS = 64
_HEAD_BYTES = 32 << 20
_HEAD_PIXELS = 32 << 20
_SHOWN_COLUMNS = 12
_USUAL_PLACES = (".", "images", "audio", "clips", "../images", "../audio")
"""Where to look for the files that a table names, relative to the table's folder."""


class DataSet:
    """Made by the driver from metadata, and pickled to the workers."""

    def __init__(
        self,
        source: Source,
        limit: int | None = None,
        pictures: Folder | None = None,
        has_audio: bool = False,
        exif: bool = True,
        home: Folder | None = None,
    ) -> None:
        """A `limit` takes the first rows. Paths of audio files are followed only for a job that `has_audio`.

        `home` is the folder of data that may gain files.
        """
        self._home = home
        self._source = source
        self._pictures = pictures or source.folder
        self._has_audio = has_audio
        self.rows = min(source.rows, limit or source.rows)
        self.format = source.format
        self.schema = pa.schema(field for field in source.schema if field.name != FAULTS)
        self.is_positional = source.is_positional
        self.names_its_files = source.names_its_files
        self.warnings = source.warnings
        self.is_in_memory = source.is_in_memory
        self.open_questions = source.open_questions
        self.exif = exif
        self.stages = source.stages
        self.row_ids = source.row_ids
        self.annotations = ["label"] * source.is_annotated
        self._is_folder_given = pictures is not None
        self.missing_files: str | None = None
        """A sentence, if a column names pictures or audio files of which none is there."""
        self._image_paths = self._find_image_paths()
        self._pictures_named = {name: self._paths_in(name) for name in self._image_paths}
        self._salt = uuid.uuid4().bytes if self.is_in_memory else b""
        self.first_stamp = self.stamp()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pictures_named": {}}  # only the driver watches the files

    def selection(self, places: Array, name: str, *, but: bool = False) -> Self:
        """The rows at those places, or all `but` those. `name` stands for the choice in the `identity`."""
        some = copy.copy(self)
        some._pictures_named = self._pictures_named
        source = self._source if self.rows == self._source.rows else Selection(self._source, np.arange(self.rows), name)
        some._source = Selection(source, places, name, but=but)
        some.rows = some._source.rows
        return some

    def numbers(self, places: Array) -> Array:
        """The row numbers at those places.

        Rows that were drawn keep the numbers that they have in the whole data set.
        """
        return self._source.numbers(places)

    def place_of_row(self, row: int) -> int:
        return self._source.place_of_row(row)

    def source_at(self, place: int) -> str:
        return self.source_of(int(self.numbers(np.array([place]))[0]))

    def is_read_like(self, other: "DataSet") -> bool:
        """Whether a plan for one of them suits the other."""
        return bool(self.schema.equals(other.schema)) and self._image_paths.keys() >= other._image_paths.keys()

    def require(self, column: str, flag: str) -> None:
        """Raises `JobRefused` if there is no such column."""
        names = self.schema.names
        if column not in names:
            folded = {name.lower(): name for name in names}
            nearest = "".join(
                f" (the nearest is {folded[name]!r})" for name in get_close_matches(column.lower(), folded, n=1)
            )
            more = f" and {len(names) - _SHOWN_COLUMNS:,} more" if len(names) > _SHOWN_COLUMNS else ""
            listed = ", ".join(map(repr, names[:_SHOWN_COLUMNS]))
            raise JobRefused(f"{flag}: the data has no column {column!r}{nearest}; it has {listed}{more}")

    def seams(self) -> list[int]:
        """The rows at which reading starts cheaply, in order, from 0 to `rows`."""
        seams = self._source.seams()
        return [*seams[: bisect.bisect_left(seams, self.rows)], self.rows]

    def identity(self) -> dict[str, Any]:
        """JSON that changes when the data does, but not when it is only moved. Of much data it reads samples."""
        identity: dict[str, Any] = {"the number of rows": self.rows, **self._source.identity()}
        for name in self._image_paths:
            paths = [portable(path) for path in self.head([name])[name].to_pylist() if path]
            identity[f"the images of {name}"] = self._pictures.digest(pa.array(paths))
        return identity

    def named_files(self) -> list[tuple[Folder, list[str]]]:
        """All the files that its rows come from."""
        named = [*self._source.named_files(), *((self._pictures, paths) for paths in self._pictures_named.values())]
        return [(folder, names.to_pylist()) for folder, names in named]

    def _paths_in(self, column: str) -> pa.Array:
        paths = list[str]()
        with suppress(JobFailed):  # a damaged file stops the job when its turn comes
            for batch in self.read(0, self.rows, [column], _PATHS_AT_ONCE):
                paths += [path.replace("\\", "/") for path in batch[column].to_pylist() if path]
        return pa.array(paths, pa.large_string())

    def stamp(self) -> str:
        """Equal only while no file was written, touched or copied. Data from Python is new each time it is opened."""
        stamps = [folder.stamp(names) for folder, names in self.named_files()]
        return hashlib.sha256(self._salt + "".join(stamps).encode()).hexdigest()

    def file_stamps(self) -> dict[str, str | None]:
        """The stamps of all `named_files` in the order of their rows, by their names relative to the data's folder."""
        assert self._home
        stamps: dict[str, str | None] = {}
        for folder, names in self.named_files():
            seen_from_home = names
            if folder.root != self._home.root:
                seen_from_home = [posixpath.relpath(folder.path_of(name), self._home.root) for name in names]
            stamps |= dict(zip(seen_from_home, folder.stamps(names, by_listing=True)))
        return stamps

    def digest_of(self, names: Sequence[str]) -> str:
        """A digest of those `file_stamps` whose files lie in the data's folder."""
        assert self._home
        return self._home.digest(pa.array([name for name in names if not name.startswith("../")], pa.string()))

    @property
    def can_grow(self) -> bool:
        return self._home is not None

    def is_reachable(self) -> bool:
        """Whether this process can read the data."""
        found = (self._pictures.size_of(path) is not None for path in self._image_paths.values())
        return self._source.is_reachable() and all(found)

    def source_of(self, row: int) -> str:
        """Where a row is, in words for an error."""
        return self._source.source_of(row)

    def classes(self, column: str) -> list[str] | None:
        """All the names in a column that comes from class folders, sorted."""
        names: list[str] | None = json.loads((self.schema.field(column).metadata or {}).get(CLASSES, "null"))
        return names

    def categories(self, column: str) -> dict[int, str]:
        """The names that the data gives to the numbers in a column of labels."""
        return {int(number): name for number, name in self._told(column).get("names", {}).items()}

    def numbers_its_categories(self, column: str) -> bool:
        return bool(self._told(column).get("numbered"))

    def _told(self, column: str) -> dict[str, Any]:
        return dict(json.loads((self.schema.field(column).metadata or {}).get(CATEGORIES, "{}")))

    def loaded(self, column: str) -> str:
        """The name under which `read` gives the images whose paths `column` holds; for any other column its own."""
        is_image = column in self._image_paths or is_struct_of(self.schema.field(column).type, "bytes", "path")
        return column + LOADED if is_image else column

    def head(self, columns: Sequence[str]) -> pa.RecordBatch:
        """The first rows, for what can be refused before any work."""
        batches = []
        size = 0
        try:
            for batch in self.read(0, min(self.rows, _HEAD_ROWS), columns, _HEAD_ROWS // 4):
                batches.append(batch)
                if (size := size + batch.nbytes) > _HEAD_BYTES:
                    break
        except (JobFailed, OSError) as error:
            raise JobRefused(str(error)) from error
        return next(by_pixels(joined(batches), columns, _HEAD_PIXELS))

    def read(
        self, start: int, stop: int, columns: Sequence[str], batch_rows: int, fed_bytes: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows at the places `start` to `stop`, in batches of up to `batch_rows`.

        Large rows come in smaller batches, unless a batch is within `fed_bytes`, which the models' inputs take anyway.
        A batch may have the extra column `FAULTS`. Continuing where the last read ended is always cheap. Raises
        `JobFailed` for a damaged file.
        """
        stored = list(dict.fromkeys(map(stored_name, columns)))
        faults = [FAULTS] if FAULTS in self._source.schema.names else []
        for batch in resized(self._source.read(start, stop, stored + faults, batch_rows), batch_rows, fed_bytes):
            yield from with_images(batch, columns, self._pictures)

    def _find_image_paths(self) -> dict[str, str]:
        """The text columns that name image files, each with one of its files that exists."""
        texts = [field.name for field in self.schema if is_text(field.type)]
        if not texts or self.names_its_files:
            return {}
        head = self.head(texts)
        found = {}
        named = {
            name: [portable(text) for text in head[name].to_pylist() if text and self._is_media(text)] for name in texts
        }
        home = self._pictures
        for place in (".",) if self._is_folder_given else _USUAL_PLACES:
            folder = home if place == "." else replace(home, root=posixpath.normpath(home.path_of(place)))
            for name, paths in named.items():
                if path := next((path for path in paths if folder.size_of(path) is not None), None):
                    found[name] = path
            if found:
                self._pictures = folder
                return found
        self.missing_files = next(
            (
                f"column {name!r} names files such as {paths[0]!r}, which are not in {home.root}; "
                "name their folder by --images"
                for name, paths in named.items()
                if paths
            ),
            None,
        )
        return found

    def _is_media(self, text: str) -> bool:
        return is_image_name(text) or (self._has_audio and is_audio_name(text))
