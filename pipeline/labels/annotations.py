"""A column of labelled objects: a struct of lists as Hugging Face stores them, or a list of structs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.class_labels import CATEGORY_FIELDS
from pipeline.data.arrow.schemas import is_list
from pipeline.errors import JobRefused
from pipeline.metrics.object_matching import Objects

_BODY_SHARE = 0.53
"""The share of its box that a body covers.

Poses are scored by the body's area, and Ultralytics assumes this where the labels have none.
"""
_NAMES = {
    "bbox": ("bbox", "bboxes", "box", "boxes"),
    "category": CATEGORY_FIELDS,
    "area": ("area", "areas"),
    "iscrowd": ("iscrowd", "is_crowd"),
    "difficult": ("difficult", "is_difficult"),
    "keypoints": ("keypoints",),
    "size": ("picture_size",),
}
_SLACK = 1.02
"""Labels may jut out of their picture a little."""


def fields_of(kind: pa.DataType) -> dict[str, str]:
    """The column's own names for the parts that it has; none unless it has boxes."""
    struct = kind.value_type if is_list(kind) else kind
    field_names = [field.name for field in struct] if pa.types.is_struct(struct) else []
    found = {part: name for part, names in _NAMES.items() for name in reversed(names) if name in field_names}
    return found if "bbox" in found else {}


@dataclass(frozen=True)
class Annotations:
    fields: Mapping[str, str]
    box_format: str
    ids: Mapping[str, int]
    """The id of each category that the labels give by name."""
    keypoints: int | None

    def parts(self, cell: Any) -> dict[str, Any]:
        """Raises ValueError."""
        if cell is None:
            raise ValueError("the label is null; a picture without objects has an empty list")
        if isinstance(cell, list):
            return {part: [item and item[name] for item in cell] for part, name in self.fields.items()}
        return {part: cell[name] or [] for part, name in self.fields.items()}

    def objects(self, cell: Any, height: int, width: int) -> Objects:
        """Reads a row's labelled objects, in the picture's pixels. Raises ValueError."""
        parts = self.parts(cell)
        if (size := parts.get("size")) and tuple(size) != (height, width):
            is_turned = tuple(size) == (width, height)
            raise ValueError(
                f"its labels are for a picture of {size[0]}x{size[1]}, and it is {height}x{width} when turned upright; "
                + "if the boxes were drawn before its EXIF rotation, add --no-exif; otherwise " * is_turned
                + "use the pictures that were labelled"
            )
        count = len(parts["bbox"])
        scale = (width, height) if self.box_format == "yolo" else (1, 1)
        try:
            boxes = np.array(parts["bbox"], np.float64).reshape(count, 4) * (*scale, *scale)
            named = [
                self.ids[category] if isinstance(category, str) else category
                for category in parts.get("category", [0] * count)
            ]
            categories = np.array(named, np.int64).reshape(count)
            crowd, difficult = (
                np.array(parts.get(part) or [0] * count, bool).reshape(count) for part in ("iscrowd", "difficult")
            )
            areas = np.array(parts.get("area") or [None] * count, np.float64).reshape(count)
            points = self._points(parts, count) * (*scale, 1) if self.keypoints else None
        except KeyError as error:
            raise ValueError(f"the category {error} is not among the classes' names; add it to --labels-file") from None
        except (TypeError, ValueError):
            raise ValueError(
                "its objects do not each have four numbers for a box, a category, and all their keypoints"
            ) from None
        if self.box_format == "voc":
            boxes[:, 2:] -= boxes[:, :2]
        elif self.box_format == "yolo":
            boxes[:, :2] -= boxes[:, 2:] / 2
        if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= 0).all()):
            raise ValueError(
                f"one of its boxes is not finite, or has a negative size as --box-format {self.box_format}"
            )
        ignored = crowd | difficult | (False if points is None else ~(points[..., 2] > 0).any(axis=1))
        of_boxes = boxes[:, 2] * boxes[:, 3] * (1 if points is None else _BODY_SHARE)
        return Objects(boxes, categories, np.where(np.isnan(areas), of_boxes, areas), crowd, ignored, points)

    def _points(self, parts: Mapping[str, Any], count: int) -> Any:
        size = 3 * (self.keypoints or 0)
        return np.array([np.ravel(keypoints or [0] * size) for keypoints in parts["keypoints"]], np.float64).reshape(
            count, size // 3, 3
        )

    @classmethod
    def of(
        cls,
        field: pa.Field,
        box_format: str | None = None,
        ids: Mapping[str, int] | None = None,
        keypoints: int | None = None,
    ) -> Self:
        if not (fields := fields_of(field.type)):
            raise JobRefused(
                f"the labels are {field.type}, and objects need a `bbox` and a `category`; "
                "give a COCO, YOLO or Pascal VOC data set, or a column of such structs"
            )
        return cls(fields, box_format or "coco", ids or {}, keypoints)

    def all_of(self, part: str, cells: Iterable[Any]) -> list[Any]:
        return [
            value for cell in cells if cell is not None for value in self.parts(cell).get(part, []) if value is not None
        ]

    def possible_formats(self, cells: Sequence[Any], sizes: Sequence[tuple[int, int]]) -> list[str]:
        """The box formats in which all these boxes lie within their pictures."""
        shares = [
            np.divide(box, (width, height, width, height))
            for cell, (height, width) in zip(cells, sizes)
            for box in self.all_of("bbox", [cell])
            if len(box) == 4 and None not in box and height
        ]
        boxes = np.reshape(shares, (-1, 4))
        numbers = [x for box in self.all_of("bbox", cells) for x in box if x]
        if numbers and max(numbers) <= _SLACK:
            return []
        fits = {
            "coco": boxes[:, :2] + boxes[:, 2:] <= _SLACK,
            "voc": (boxes[:, 2:] >= boxes[:, :2]) & (boxes[:, 2:] <= _SLACK),
        }
        return [name for name, inside in fits.items() if inside.all()] or ["coco"]
