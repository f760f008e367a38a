"""The interface of a layout: a function that recognizes a folder by its side files, and lists its samples."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.sources.annotated import OBJECTS, objects_field
from pipeline.data.sources.base import Request
from pipeline.data.sources.files import Files, Folder
from pipeline.data.sources.named_files import portable
from pipeline.data.sources.sample_files import FileColumn, SampleFiles
from pipeline.errors import JobRefused

Labels: TypeAlias = Literal["classes", "boxes", "masks", "any"]


@dataclass(frozen=True)
class Listing:
    """The samples of a folder. All layouts give this, so all give the same columns."""

    known: pa.RecordBatch
    """`path`, from the folder of the media, and the columns that need no further reading."""
    loaded: Sequence[FileColumn] = ()
    """The columns that have a file for each sample."""
    masks: Collection[str] = ()
    """The pictures that are labels, and no samples."""
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, paths: Iterable[str], *columns: tuple[pa.Field | str, pa.Array]) -> Self:
        known = pa.record_batch({"path": pa.array(paths, pa.large_string())})
        for field, values in columns:
            known = known.append_column(field, values)
        return cls(known)


@dataclass(frozen=True)
class Export:
    """A folder that may have a layout."""

    request: Request
    folder: Folder
    """The folder of the pictures or audio files: the data's own, or `--images`."""
    media: Sequence[str]
    """The pictures, or the audio files."""
    labels: Labels
    """The kind of labels that suits the job's first model. An export may have several kinds."""

    def side_files(self, pattern: str) -> list[str]:
        names = self.request.files.names
        return list(names.filter(pc.match_substring_regex(names, f"(^|/)({pattern})$", ignore_case=True)).to_pylist())

    def only(self, names: Sequence[str]) -> str:
        """Raises `JobRefused` if there are several."""
        if len(names) > 1:
            raise JobRefused(
                f"the data has several files of labels, such as {names[0]} and {names[1]}; "
                f"give --data one of them, or the folder of one split"
            )
        return names[0]

    def request_for(self, name: str) -> Request:
        """The request that the job would have made if it had named that side file."""
        home = self.request.files.folder
        return replace(self.request, files=Files.single(home, posixpath.normpath(home.path_of(name))))

    def text(self, name: str) -> str:
        return self.request_for(name).files.text(0)

    def find(self, stated: Sequence[str | None], side_file: str) -> list[str]:
        """The media that a side file names. One that is missing keeps its name, and will make a bad row."""
        found = [self.locate(name or "", side_file) for name in stated]
        if stated and not any(found):
            raise JobRefused(
                f"{side_file} names files that are not in {self.folder.root}, such as {stated[0]!r}; "
                "put them there, or name their folder by --images"
            )
        return [path or portable(name or "(no name)") for path, name in zip(found, stated)]

    def locate(self, name: str, side_file: str) -> str | None:
        """Tools write the paths of their own machine, so a name may also count by its last part, if that is unique."""
        name = portable(name.strip())
        for path in (posixpath.join(posixpath.dirname(side_file), name), name):
            if (path := posixpath.normpath(path)) in self._all:
                return path
        last = posixpath.basename(name)
        # Label Studio puts eight hexadecimal digits ahead of the name of each upload.
        matches = self._by_last_part.get(last) or self._by_last_part.get(re.sub(r"^[0-9a-f]{8}-", "", last), [])
        return matches[0] if len(matches) == 1 else None

    def listing_of(self, source: SampleFiles) -> Listing:
        """The listing of a side file that has its own reader."""
        paths = (
            posixpath.relpath(source.folder.path_of(path), self.folder.root)
            for path in source.known["path"].to_pylist()
        )
        known = source.known.set_column(0, "path", pa.array(paths, pa.large_string()))
        return Listing(known, source.loaded[1:], warnings=source.warnings)

    @cached_property
    def _all(self) -> set[str]:
        return set(self.media)

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        """The files by the last part of their path, both with its suffix and without."""
        found = defaultdict(list)
        for path in self.media:
            last = posixpath.basename(path)
            for key in {last, posixpath.splitext(last)[0]}:
                found[key].append(path)
        return found


@dataclass(frozen=True)
class Layout:
    name: str
    labels: Labels
    read: Callable[[Export], Listing | None]
    """None if the folder has another layout. Raises `JobRefused`, or one of `MALFORMED`."""


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, SyntaxError)
"""The exceptions from reading a side file that lacks a field, or has one of another type."""
LAYOUTS: list[Layout] = []
Reader: TypeAlias = Callable[[Export], Listing | None]


def layout(name: str, labels: Labels) -> Callable[[Reader], Reader]:
    def register(read: Reader) -> Reader:
        LAYOUTS.append(Layout(name, labels, read))
        return read

    return register


Box: TypeAlias = tuple[str, Sequence[float]]
"""The name of its class, and its four numbers."""


def boxes_listing(
    paths: Sequence[str],
    boxes: Sequence[Sequence[Box]],
    box_format: str,
    sizes: Mapping[int, Sequence[int]] | None = None,
) -> Listing:
    """`sizes` has the height and width that a picture was labelled at, by its position."""
    numbers = {name: at for at, name in enumerate(sorted({name for of_picture in boxes for name, _ in of_picture}))}
    objects = [
        {
            "bbox": [list(map(float, box)) for _, box in of_picture],
            "category": [numbers[name] for name, _ in of_picture],
            "picture_size": (sizes or {}).get(at),
        }
        for at, of_picture in enumerate(boxes)
    ]
    field = objects_field(box_format, dict(enumerate(numbers)), numbered=False)
    return Listing.of(paths, (field, pa.array(objects, OBJECTS)))


def classes_listing(paths: Sequence[str], names: Sequence[Sequence[str]]) -> Listing:
    """The label is a name, or a list of names if any sample has several."""
    if any(len(of_sample) > 1 for of_sample in names):
        return Listing.of(paths, ("label", pa.array(names, pa.list_(pa.string()))))
    return Listing.of(paths, ("label", pa.array([next(iter(of_sample), None) for of_sample in names], pa.string())))
