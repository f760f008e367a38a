"""The labelling tools' own formats: CVAT's XML, and Label Studio's JSON."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

from pipeline.data.arrow.audio import is_audio_name
from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.layouts.boxes import starts_of_json_files
from pipeline.data.sources.layouts.layout import Box, Export, Listing, boxes_listing, classes_listing, layout
from pipeline.errors import JobRefused

_SKEWED = "has a rotated box, and only upright ones are scored; export the labels as COCO"


@layout("CVAT's XML", "any")
def cvat(export: Export) -> Listing | None:
    if not (names := export.side_files(r"annotations\.xml")):
        return None
    name = export.only(names)
    if (root := ElementTree.fromstring(export.text(name).lstrip())).tag != "annotations":
        return None
    if not (images := root.findall("image")):
        raise JobRefused(f"{name} lists no pictures; export the task as 'CVAT for images'")
    paths = export.find([image.attrib["name"] for image in images], name)
    boxes = [[_cvat_box(shape, name) for shape in image if shape.tag in ("box", "polygon")] for image in images]
    tags = [[tag.attrib["label"] for tag in image.findall("tag")] for image in images]
    if _are_classes(export, tags, boxes):
        return classes_listing(paths, tags)
    if export.labels == "masks" or (not any(boxes) and root.find("image/*") is not None):
        raise JobRefused(f"of {name}, only tags and boxes are read; for masks export 'Segmentation mask 1.1'")
    sizes = {at: [int(image.attrib["height"]), int(image.attrib["width"])] for at, image in enumerate(images)}
    return boxes_listing(paths, boxes, "voc", sizes)


def _cvat_box(shape: ElementTree.Element, name: str) -> Box:
    if float(shape.get("rotation") or 0):
        raise JobRefused(f"{name} {_SKEWED}")
    if shape.tag == "box":
        return shape.attrib["label"], [float(shape.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr")]
    xs, ys = zip(*(map(float, point.split(",")) for point in shape.attrib["points"].split(";")))
    return shape.attrib["label"], (min(xs), min(ys), max(xs), max(ys))


def _are_classes(export: Export, classes: Sequence[Sequence[str]], boxes: Sequence[Sequence[Box]]) -> bool:
    return any(classes) and (export.labels == "classes" or not any(boxes))


@layout("Label Studio's JSON", "any")
def label_studio(export: Export) -> Listing | None:
    """Reads Label Studio's full JSON or its JSON-MIN.

    If a task has several annotations, the first that was not cancelled counts.
    """
    marks = (b'"from_name"', b'"annotation_id"')
    starts = starts_of_json_files(export).items()
    if not (names := [name for name, start in starts if start.startswith(b"[") and any(m in start for m in marks)]):
        return None
    name = export.only(names)
    values_of: dict[str, list[dict[str, Any]]] = {}
    for task in json.loads(export.text(name)):
        if (values := _values(task)) is not None:
            values_of.setdefault(_file_of(task.get("data", task)), values)
    paths = export.find(list(values_of), name)
    boxes = [
        [_studio_box(value, name) for value in values if value.get("rectanglelabels")] for values in values_of.values()
    ]
    choices = [
        [str(choice) for value in values for choice in value.get("choices", ())] for values in values_of.values()
    ]
    if _are_classes(export, choices, boxes):
        return classes_listing(paths, choices)
    if export.labels == "masks" or (not any(boxes) and any(values_of.values())):
        raise JobRefused(
            f"of {name}, only choices and rectangles are read; save each picture's mask as one PNG under the picture's "
            "name, and give their folder by --masks"
        )
    return boxes_listing(paths, boxes, "yolo")


def _values(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The marks that were made in a task, or None if nobody has finished it."""
    if "data" in task:
        finished = [annotation for annotation in task.get("annotations", ()) if not annotation.get("was_cancelled")]
        return [result["value"] for result in finished[0]["result"] if "value" in result] if finished else None
    if task.get("annotation_id") is None:
        return None
    choice = task.get("choice")
    chosen = [choice if isinstance(choice, dict) else {"choices": [choice]}] if choice else []
    return chosen + [
        value for values in task.values() if isinstance(values, list) for value in values if isinstance(value, dict)
    ]


def _file_of(data: dict[str, Any]) -> str:
    """The file's name, taken from an upload's path, from a local file's `?d=`, or from a URL."""
    texts = (unquote(text.rpartition("?d=")[2].partition("?")[0]) for text in data.values() if isinstance(text, str))
    if (path := next((text for text in texts if is_image_name(text) or is_audio_name(text)), None)) is None:
        raise ValueError("a task names no picture and no audio file")
    return path


def _studio_box(value: dict[str, Any], name: str) -> Box:
    """Converts a box of Label Studio's, which has its corner and its size in percent."""
    if value.get("rotation"):
        raise JobRefused(f"{name} {_SKEWED}")
    x, y, width, height = (value[key] / 100 for key in ("x", "y", "width", "height"))
    return str(value["rectanglelabels"][0]), (x + width / 2, y + height / 2, width, height)
