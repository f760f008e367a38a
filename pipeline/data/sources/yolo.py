"""YOLO's `data.yaml`: the pictures of its validation split, each with a text file of its objects."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.annotated import objects_field
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.files import Files, Folder, files_in, folder_at, spread
from pipeline.data.sources.image_folder import ListedPictures
from pipeline.data.sources.named_files import portable
from pipeline.data.sources.sample_files import FileColumn
from pipeline.errors import JobRefused
from pipeline.storage.text import decoded

_TRIED = 256


@source_format("yolo", suffixes=("yaml", "yml"), in_folders=False)
def open_yolo(request: Request) -> ListedPictures:
    name = request.files.name(0)
    home = request.files.folder
    stored = read_data_file(request.files)
    names, points = names_in(stored, name)
    with _refusing(name):
        # An export from a labelling tool has one split, which it calls `train`.
        split = (
            stored.get("val") or stored.get("valid") or stored.get("test") or request.job.images or stored.get("train")
        )
        if not split:
            raise ValueError("it names no `val` or `test` pictures; add `val:`, or give their folder by --images")
        root = str(stored.get("path") or ".")
        entries = [split] if isinstance(split, str) else list(map(str, split))
        if not "".join([root, *entries]).isprintable():
            raise ValueError("a backslash in double quotes has garbled a path; use / or single quotes")
    if request.job.images:
        home = folder_at(request.job.images)
        root = "."
        entries = ["."]
    found = [path for entry in entries for path in _pictures(home, portable(root), portable(entry))]
    folder = Folder(home.location, posixpath.dirname(posixpath.commonprefix(found)))
    paths = pa.array([posixpath.relpath(path, folder.root) for path in found], pa.large_string())
    labels = pa.array(map(label_file, found), pa.large_string())
    if not any(
        folder.size_of(label_file) is not None for label_file in labels.take(spread(len(labels), _TRIED)).to_pylist()
    ):
        raise JobRefused(f"{name}: the pictures have no labels; those of the first would be in {labels[0]}")
    return ListedPictures(
        request, folder, pa.record_batch({"path": paths}), ["path"], label_column(labels, names, points)
    )


@contextmanager
def _refusing(name: str) -> Iterator[None]:
    import yaml

    try:
        yield
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise JobRefused(f"cannot read {name} as YOLO's data file: {' '.join(str(error).split())}") from None


def read_data_file(file: Files) -> dict[str, Any]:
    import yaml

    with _refusing(file.name(0)):
        stored = yaml.load(file.text(0), yaml.BaseLoader)  # all as text: a class may be called `no` or `010`
    return stored if isinstance(stored, dict) else {}


def names_in(stored: dict[str, Any], name: str) -> tuple[dict[int, str], tuple[int, int]]:
    """The classes of a data file, and its `kpt_shape`."""
    with _refusing(name):
        if isinstance(given := stored.get("names") or [""] * min(int(stored.get("nc") or 0), 1 << 16), str):
            raise ValueError("its `names` are no list; write them as [cat, dog]")
        names = {int(at): str(name) for at, name in (given.items() if isinstance(given, dict) else enumerate(given))}
        points, values = map(int, stored.get("kpt_shape") or (0, 3))
        if points < 0 or values not in (2, 3):
            raise ValueError("its `kpt_shape` is not a number of points, and 2 or 3")
    return names, (points, values)


def label_column(files: pa.Array, names: dict[int, str], points: tuple[int, int]) -> FileColumn:
    return FileColumn(files, objects_field("yolo", names), _Labels(frozenset(names), *points), absent=b"")


def _pictures(home: Folder, root: str, entry: str) -> list[str]:
    """The file often comes from another machine, or from an exporter that counts from a folder below it."""
    roots = root, ".", posixpath.join("..", posixpath.basename(root.rstrip("/"))), posixpath.basename(root.rstrip("/"))
    places = [posixpath.join(base, spelling) for spelling in (entry, entry.removeprefix("../")) for base in roots]
    for place in (posixpath.normpath(home.path_of(place)) for place in places):
        if place.endswith(".txt") and home.size_of(place) is not None:
            found = _listed(Files.single(home, place))
        else:
            found = [posixpath.join(place, name) for name in files_in(replace(home, root=place)) if is_image_name(name)]
        if found:
            return found
    raise JobRefused(
        f"there are no pictures at {posixpath.normpath(home.path_of(places[0]))}; correct `path`, or give --images"
    )


def _listed(listing: Files) -> list[str]:
    """Darknet and CVAT start each path with `data/`, their name for the list's own folder."""
    lines = [portable(line.strip()) for line in listing.text(0).splitlines() if line.strip()]
    folder = listing.folder
    if lines and folder.size_of(lines[0]) is None and folder.size_of(lines[0].removeprefix("data/")) is not None:
        lines = [line.removeprefix("data/") for line in lines]
    return [posixpath.normpath(folder.path_of(line)) for line in lines]


def label_file(picture: str) -> str:
    return posixpath.splitext(re.sub(r"(.*)/images/", r"\1/labels/", picture))[0] + ".txt"


@dataclass(frozen=True)
class _Labels:
    classes: frozenset[int]
    points: int
    values: int
    """How many values each point has: 2, or 3 with its visibility."""

    def __call__(self, content: bytes, name: str) -> dict[str, Any]:
        objects: dict[str, list[Any]] = {"bbox": [], "category": [], "keypoints": []}
        for number, line in enumerate(decoded(content, name).splitlines(), 1):
            try:
                if line.strip():
                    for column, part in zip(objects.values(), self._object(list(map(float, line.split())))):
                        column.append(part)
            except ValueError as error:
                raise ValueError(f"{name}, line {number}: {error}") from None
        return objects

    def _object(self, numbers: list[float]) -> tuple[list[float], int, list[float] | None]:
        kind = numbers[0]
        box = numbers[1:5]
        rest = numbers[5:]
        if not kind.is_integer() or not 0 <= kind < 1 << 31 or (self.classes and kind not in self.classes):
            raise ValueError(f"the class {kind:g} is not among those that the data file names")
        if len(box) < 4 or (len(rest) != self.points * self.values if self.points else len(rest) % 2):
            raise ValueError(f"it has {len(numbers)} numbers, which are no class with a box, an outline or keypoints")
        if rest and not self.points:
            xs, ys = numbers[1::2], numbers[2::2]
            box = [(min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2, max(xs) - min(xs), max(ys) - min(ys)]
        if not all(-0.5 <= share <= 1.5 for share in (box if self.points else numbers[1:])):
            raise ValueError("its box is not in fractions of the picture; divide by the width and the height")
        points = [rest[at : at + self.values] for at in range(0, len(rest), self.values)] if self.points else []
        return (
            box,
            int(kind),
            [x for point in points for x in (point if self.values == 3 else [*point, float(min(point) > 0)])] or None,
        )
