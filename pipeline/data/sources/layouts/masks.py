"""Masks as pictures: Roboflow's `NAME_mask.png`, and a folder of masks as Pascal VOC and CVAT have it."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.data.arrow import images
from pipeline.data.arrow.schemas import CATEGORIES
from pipeline.data.sources.image_folder import by_stem
from pipeline.data.sources.layouts.layout import Export, Listing, layout
from pipeline.data.sources.sample_files import media_column

_SUFFIX = re.compile(r"_mask(?=\.png$)", re.IGNORECASE)
_MASK_FOLDERS = re.compile(r"(^|/)(SegmentationClass|masks?|annotations?|labels?)/", re.IGNORECASE)
_INSTANCE_MASKS = "SegmentationObject/"
_COLOUR_LINE = re.compile(r"^([^#:\n][^:\n]*):(\d+),(\d+),(\d+):", re.MULTILINE)


@layout("masks beside their pictures", "masks")
def masks_with_a_suffix(export: Export) -> Listing | None:
    masks = {_SUFFIX.sub("", path): path for path in export.media if _SUFFIX.search(path)}
    if not masks:
        return None
    pictures = [path for path in export.media if not _SUFFIX.search(path)]
    found = [masks.get(twin or "") for twin in by_stem(pictures, list(masks))]
    if 2 * sum(map(bool, found)) < len(pictures) or not pictures:
        return None
    names = {}
    for name in export.side_files(r"_classes\.csv")[:1]:
        lines = csv.reader(export.text(name).splitlines(), skipinitialspace=True)
        names = {int(line[0]): line[1].strip() for line in lines if len(line) > 1 and line[0].strip().isdigit()}
    return _listing(pictures, found, list(masks.values()), names)


@layout("a folder of masks", "masks")
def folder_of_masks(export: Export) -> Listing | None:
    if export.labels != "masks":
        return None
    masks = [path for path in export.media if _MASK_FOLDERS.search(path)]
    others = [path for path in export.media if _INSTANCE_MASKS in path]
    pictures = sorted(set(export.media) - {*masks, *others})
    found = by_stem(pictures, masks)
    if not any(found):
        return None
    lines = [
        line for name in export.side_files(r"labelmap\.txt")[:1] for line in _COLOUR_LINE.findall(export.text(name))
    ]
    listing = _listing(pictures, found, [*masks, *others], dict(enumerate(line[0].strip() for line in lines)))
    colours = tuple(int(red) << 16 | int(green) << 8 | int(blue) for _, red, green, blue in lines)
    return replace(listing, loaded=[replace(listing.loaded[0], cell=_InColours(colours))]) if colours else listing


def _listing(
    pictures: Sequence[str], found: Sequence[str | None], masks: Sequence[str], names: Mapping[int, str]
) -> Listing:
    known = Listing.of(picture for picture, mask in zip(pictures, found) if mask).known
    column = media_column("label", Listing.of(filter(None, found)).known["path"])
    if names:
        column = replace(column, field=column.field.with_metadata({CATEGORIES: json.dumps({"names": names})}))
    return Listing(known, [column], masks)


@dataclass(frozen=True)
class _InColours:
    """Turns a mask in the colours of a `labelmap.txt` into one of class numbers."""

    colours: tuple[int, ...]

    def __call__(self, content: bytes, name: str) -> tuple[bytes, str]:
        from PIL import Image

        stored = images.decode(content, images.MAX_PIXELS, stored=True)
        if stored.ndim == 2:  # grey, or with a palette: it has the numbers already
            return content, name
        used, which = np.unique(stored[..., :3].astype(np.int32) @ [1 << 16, 1 << 8, 1], return_inverse=True)
        if odd := [colour for colour in used.tolist() if colour not in self.colours]:
            raise ValueError(f"{name} has the colour #{odd[0]:06x}, which labelmap.txt lacks; add it there")
        numbers = np.array(
            list(map(self.colours.index, used.tolist())), np.uint8 if len(self.colours) < 256 else np.uint16
        )
        Image.fromarray(numbers[which].reshape(stored.shape[:2])).save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue(), name
