"""What the formats of annotated pictures share: the column of objects, and the search for the pictures."""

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
_TRIED = 8


def objects_field(box_format: str, names: Mapping[int, str], *, numbered: bool = True) -> pa.Field:
    """Unless the data has `numbered` its categories, their numbers are only the order of their names."""
    categories = json.dumps({"names": dict(names), "numbered": numbered})
    return pa.field("label", OBJECTS, metadata={BOX_FORMAT: box_format, CATEGORIES: categories})


def picture_folder(request: Request, names: Sequence[str], places: Sequence[str]) -> Folder:
    """`--images`, or else the first of the `places`, seen from the data's folder, with one of the first pictures."""
    home = request.files.folder
    folders = [Folder(home.location, posixpath.normpath(home.path_of(place))) for place in dict.fromkeys(places)]
    folders = [folder_at(request.job.images)] if request.job.images else folders
    for folder in folders:
        if not names or any(folder.size_of(name) is not None for name in names[:_TRIED]):
            return folder
    tried = " or ".join(folder.root for folder in folders)
    raise JobRefused(f"there is no picture {names[0]!r} in {tried}; name their folder by --images")
