"""COCO's JSON: a row for each image, in the order of their ids."""

import json
import posixpath
from collections import defaultdict
from typing import Any

import pyarrow as pa

from pipeline.data.sources.annotated import OBJECTS, find_pictures, objects_field
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.image_folder import ListedPictures
from pipeline.data.sources.named_files import portable
from pipeline.errors import JobRefused


@source_format("coco", suffixes=("json",), in_folders=False, is_meant=lambda request: not request.may_take_text)
def open_coco(request: Request) -> ListedPictures:
    name = request.files.name(0)
    try:
        stored = json.loads(request.files.text(0), object_hook=_without_outlines)
        if not isinstance(stored, dict) or "images" not in stored:
            raise ValueError(
                "it has no `images`; for another tool's export, give --data the folder with it and the pictures"
            )
        images = sorted(stored["images"], key=lambda image: image["id"])
        paths = [
            portable(
                image["file_name"]
                if "coco_url" not in image
                else image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:])
            )
            for image in images
        ]
        annotations = stored.get("annotations") or []
        names = _categories(stored.get("categories") or [], annotations)
        objects = _objects(images, annotations, names)
        labels, ids = pa.array(objects, OBJECTS), pa.array([image["id"] for image in images])
        "".join([*paths, *names.values()]).encode()  # JSON can spell half a character
    except KeyError as error:
        raise JobRefused(f"cannot read {name} as COCO's annotations: an entry has no {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise JobRefused(f"cannot read {name} as COCO's annotations: {error}") from None
    split = posixpath.splitext(name)[0].rpartition("_")[2]
    places = [
        place for up in ("", "../") for place in (f"{up}images", f"{up}images/{split}", f"{up}{split}", up or ".")
    ]
    folder, paths = find_pictures(request, paths, [*places, "data"])
    known = pa.record_batch({"path": pa.array(paths, pa.large_string()), "image_id": ids})
    if "annotations" in stored:
        known = known.append_column(objects_field("coco", names), labels)
    source = ListedPictures(request, folder, known, ["path", "image_id"])
    if unused := len(annotations) - sum(len(picture_objects["bbox"]) for picture_objects in objects):
        source.warnings = [
            f"{unused:,} of the {len(annotations):,} annotations in {name} are left out, since it does not list their "
            "image or their category"
        ]
    return source


def _categories(categories: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> dict[int, str]:
    """The categories' names.

    It leaves out the empty category that Roboflow puts first, often under the name of another.
    """
    above = {category.get("supercategory") for category in categories}
    used = {int(annotation["category_id"]) for annotation in annotations}
    if len({int(category["id"]) for category in categories}) < len(categories):
        raise ValueError("two of its categories have the same id")
    return {
        int(category["id"]): str(category.get("name", ""))
        for category in categories
        if int(category["id"]) in used or category.get("supercategory") != "none" or category.get("name") not in above
    }


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """Drops an annotation's polygons. They are most of the file, and would take gigabytes as Python lists."""
    entry.pop("segmentation", None)
    return entry


def _box(stored: object) -> list[float]:
    if not isinstance(stored, list):
        raise ValueError(f"the bbox {stored!r:.60} is no list of numbers")
    return list(map(float, stored))


def _objects(
    images: list[dict[str, Any]], annotations: list[dict[str, Any]], names: dict[int, str]
) -> list[dict[str, Any]]:
    by_image = defaultdict(list)
    ids = {image["id"] for image in images}
    if len(ids) < len(images):
        raise ValueError("two of its images have the same id")
    for annotation in annotations:
        by_image[annotation["image_id"]].append(annotation)
    if by_image and ids.isdisjoint(by_image):
        raise ValueError(f"no annotation belongs to an image; the first has the image_id {next(iter(by_image))!r}")
    rows = []
    for image in images:
        # pycocotools, too, passes over the categories that a file does not list.
        picture_objects = [
            annotation for annotation in by_image[image["id"]] if not names or int(annotation["category_id"]) in names
        ]
        rows.append(
            {
                "bbox": [_box(annotation["bbox"]) for annotation in picture_objects],
                "category": [int(annotation["category_id"]) for annotation in picture_objects],
                "area": [
                    None if annotation.get("area") is None else float(annotation["area"])
                    for annotation in picture_objects
                ],
                "iscrowd": [bool(int(annotation.get("iscrowd") or 0)) for annotation in picture_objects],
                "keypoints": [annotation.get("keypoints") for annotation in picture_objects],
                "picture_size": [int(image["height"]), int(image["width"])]
                if image.get("height") and image.get("width")
                else None,
            }
        )
    return rows
