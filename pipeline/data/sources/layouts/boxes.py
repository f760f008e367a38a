"""Boxes in COCO's, YOLO's or CreateML's form, as Roboflow, CVAT, Label Studio and labelImg export them."""

import json
import posixpath
from typing import Any

import pyarrow as pa

from pipeline.data.sources.coco import open_coco
from pipeline.data.sources.files import spread
from pipeline.data.sources.layouts.layout import Box, Export, Listing, boxes_listing, layout
from pipeline.data.sources.yolo import label_column, label_file, names_in, open_yolo, read_data_file

_MOST_JSON_FILES = 16
_HEAD_BYTES = 1 << 16
_TRIED = 256
_NAMES_FILES = r"classes\.txt|obj\.names|_darknet\.labels"
_DATA_FILES = r"data(set)?\.ya?ml"


def starts_of_json_files(export: Export) -> dict[str, bytes]:
    """Enough of the first few to tell their kind."""
    starts = {}
    for name in export.side_files(r"[^/]*\.json")[:_MOST_JSON_FILES]:
        with export.request.files.folder.open(name) as file:
            starts[name] = bytes(file.read(_HEAD_BYTES)).removeprefix(b"\xef\xbb\xbf").lstrip()
    return starts


@layout("COCO", "boxes")
def coco(export: Export) -> Listing | None:
    names = [
        name
        for name, start in starts_of_json_files(export).items()
        if start.startswith(b"{") and any(key in start for key in (b'"images"', b'"image_id"'))
    ]
    with_boxes = [name for name in names if not posixpath.basename(name).startswith(("person_keypoints", "captions"))]
    if not names:
        return None
    return export.listing_of(open_coco(export.request_for(export.only(with_boxes or names))))


@layout("CreateML", "boxes")
def create_ml(export: Export) -> Listing | None:
    """Reads CreateML's JSON, which is one file for all pictures or one for each."""
    if not any(start.startswith(b"[") and b'"coordinates"' in start for start in starts_of_json_files(export).values()):
        return None
    paths: list[str] = []
    boxes: list[list[Box]] = []
    for name in export.side_files(r"[^/]*\.json"):
        for entry in json.loads(export.text(name)):
            paths += export.find([entry.get("image") or entry["imagefilename"]], name)
            boxes.append(list(map(_create_ml_box, entry.get("annotations", entry.get("annotation")))))
    return boxes_listing(paths, boxes, "coco")


def _create_ml_box(annotation: dict[str, Any]) -> Box:
    x, y, width, height = (float(annotation["coordinates"][key]) for key in ("x", "y", "width", "height"))
    return str(annotation["label"]), (x - width / 2, y - height / 2, width, height)


@layout("YOLO", "boxes")
def yolo(export: Export) -> Listing | None:
    """Recognizes a `data.yaml`, or else a text file for each picture, beside it or in `labels` next to `images`."""
    if data_files := export.side_files(_DATA_FILES):
        return export.listing_of(open_yolo(export.request_for(export.only(data_files))))
    folder = export.folder
    home = export.request.files.folder

    def file_of(picture: str) -> str:
        if export.request.job.images:
            return home.path_of(posixpath.splitext(picture)[0] + ".txt")
        return label_file(folder.path_of(picture))

    if "/images/" not in folder.path_of("") and not export.side_files(r"[^/]*\.txt"):
        return None
    tried = folder.read_each([file_of(export.media[at]) for at in spread(len(export.media), _TRIED)], absent=b"")
    words = next((content.split() for content in tried if isinstance(content, bytes) and content.strip()), [])
    if len(words) < 5 or not (words[0].isdigit() and words[1].replace(b".", b"").lstrip(b"-").isdigit()):
        return None
    names, points = _yolo_names(export)
    listing = Listing.of(export.media)
    return Listing(
        listing.known, [label_column(pa.array(map(file_of, export.media), pa.large_string()), names, points)]
    )


def _yolo_names(export: Export) -> tuple[dict[int, str], tuple[int, int]]:
    """The folder of one split has its data file above it."""
    if files := export.side_files(_NAMES_FILES):
        return dict(enumerate(line.strip() for line in export.text(files[0]).strip().splitlines())), (0, 3)
    home = export.request.files.folder
    for name in ("../data.yaml", "../../data.yaml"):
        if home.size_of(posixpath.normpath(home.path_of(name))) is not None:
            return names_in(read_data_file(export.request_for(name).files), name)
    return {}, (0, 3)
