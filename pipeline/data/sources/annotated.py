"""Helpers for all formats of annotated pictures: they build the column of objects, and find the pictures."""

import json
import posixpath
from collections.abc import Mapping, Sequence

import pyarrow as pa

from pipeline.data.arrow.schemas import BOX_FORMAT, CATEGORIES
from pipeline.data.sources.base import Request
from pipeline.data.sources.files import Folder, folder_at
from pipeline.errors import JobRefused

OBJECTS = pa.struct(
    {
        "bbox": pa.list_(pa.list_(pa.float64())),
        "category": pa.list_(pa.int64()),
        "area": pa.list_(pa.float64()),
        "iscrowd": pa.list_(pa.bool_()),
        "difficult": pa.list_(pa.bool_()),
        "keypoints": pa.list_(pa.list_(pa.float64())),
        "picture_size": pa.list_(pa.int64()),
    }
)
_TRIED = 64


def objects_field(box_format: str, names: Mapping[int, str], *, numbered: bool = True) -> pa.Field:
    """Unless the data has `numbered` its categories, their numbers are only the order of their names."""
    categories = json.dumps({"names": dict(names), "numbered": numbered})
    return pa.field("label", OBJECTS, metadata={BOX_FORMAT: box_format, CATEGORIES: categories})


def find_pictures(request: Request, names: list[str], places: Sequence[str]) -> tuple[Folder, list[str]]:
    """Finds the pictures' folder: `--images`, or else the first of `places` that has one of the first pictures.

    The places are relative to the data's folder. Labelling tools write the paths of their own machine, so the names may
    be returned without their folders.
    """
    home = request.files.folder
    folders = [Folder(home.location, posixpath.normpath(home.path_of(place))) for place in dict.fromkeys(places)]
    folders = [folder_at(request.job.images)] if request.job.images else folders
    bare = list(map(posixpath.basename, names))
    for paths in [names, bare] if len(set(bare)) == len(set(names)) else [names]:
        for folder in folders:
            if not paths or any(folder.size_of(path) is not None for path in paths[:_TRIED]):
                return folder, paths
    tried = " or ".join(dict.fromkeys(folder.root for folder in folders))
    raise JobRefused(f"there is no picture {names[0]!r} in {tried}; name their folder by --images")
