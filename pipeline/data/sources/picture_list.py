"""A text file with a picture and its class on each line, as Caffe, ImageNet and MXNet have it."""

import posixpath
import re
from collections.abc import Mapping

import pyarrow as pa

from pipeline.data.arrow.images import IMAGE_SUFFIXES, is_image_name
from pipeline.data.sources.csv_numbers import is_number
from pipeline.data.sources.named_files import portable
from pipeline.errors import JobRefused

_PICTURE = rf"\.(?i:{'|'.join(IMAGE_SUFFIXES)})"
_FORMS = (
    re.compile(rf"[0-9]+\t(?P<label>[^\t]+)\t(?P<path>[^\t]+{_PICTURE})"),  # MXNet's
    re.compile(rf"(?P<path>\S+{_PICTURE})[ \t,;|]+(?P<label>\S+{_PICTURE})"),  # with its mask
    re.compile(rf"[\"']?(?P<path>[^\t]+{_PICTURE})[\"']?[ \t,;|:]+(?P<label>[^ \t,;|:].*?)[ \t,;|]*"),
    re.compile(rf"(?P<label>[^\t,;|]+?) *[\t,;|] *\"?(?P<path>[^\t]+{_PICTURE})\"?"),
    re.compile(rf"(?P<label>[^\s/\\]+) +\"?(?P<path>[^\t]+{_PICTURE})\"?"),
)
_WHOLE = re.compile(r"([-+]?[0-9]{1,18})(\.0*)?")


def labelled_pictures(name: str, lines: Mapping[int, str]) -> tuple[list[str], pa.Array] | None:
    """The paths and their labels, from the lines by their numbers. None if they are not of this kind."""
    numbers = [number for number, line in lines.items() if not line.startswith("# ")]
    if len(numbers) > 1 and not re.search(_PICTURE, lines[numbers[0]]):
        del numbers[0]  # a heading, or their count
    for form in _FORMS:
        matches = {number: form.fullmatch(lines[number]) for number in numbers}
        found = {number: match for number, match in matches.items() if match}
        if not found or 2 * len(found) < len(numbers):
            continue
        if odd := [number for number in numbers if number not in found]:
            raise JobRefused(
                f"{name}, line {odd[0]}: {lines[odd[0]][:200]!r} is not a picture with its label, as line "
                f"{next(iter(found))} is; correct it or take it out"
            )
        labels = {number: match["label"].strip().strip("\"'") for number, match in found.items()}
        return [posixpath.normpath(portable(match["path"])) for match in found.values()], _column(name, labels)
    return None


def _column(name: str, labels: Mapping[int, str]) -> pa.Array:
    parts = {number: re.split(r"[\s,;]+", label) for number, label in labels.items()}
    words = [number for number, fields in parts.items() if not all(map(is_number, fields))]
    if 2 * len(words) >= len(labels) and words:
        return pa.array([portable(label) if is_image_name(label) else label for label in labels.values()], pa.string())
    wholes = [_WHOLE.fullmatch(label) for label in labels.values()]
    if all(wholes):
        return pa.array([int(match[1]) for match in wholes if match], pa.int64())
    width = len(next(iter(parts.values())))
    for number, fields in parts.items():
        # `1,5` may be one number or two.
        if (
            len(fields) != width
            or "," in labels[number]
            or not all(re.fullmatch(r"-?[0-9]*\.?[0-9]+", x) for x in fields)
        ):
            raise JobRefused(
                f"{name}, line {number}: the label {labels[number][:40]!r} is not plain numbers, as many as on the "
                "other lines; correct it, or if the file is a table add --data-format csv"
            )
    return pa.array([float(fields[0]) if width == 1 else list(map(float, fields)) for fields in parts.values()])
