"""Matches a model's classes with the data's categories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from interpreter.ir.types import Array
from pipeline.errors import JobRefused, listed

NO_CATEGORY = -1
_VOC_SPELLINGS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_BACKGROUND = re.compile(r"\?*|_*(background|bg)_*|unlabell?ed", re.IGNORECASE)
_COCO_IDS = 90


@dataclass(frozen=True)
class Categories:
    table: Mapping[int, int] | None
    """The category of each class. Without it, a category is the class minus the `offset`."""
    offset: int
    how: str

    def of(self, classes: Array) -> Array:
        if self.table is None:
            return classes - self.offset
        return np.array([self.table.get(index, NO_CATEGORY) for index in classes.tolist()], np.int64)

    def class_names(self, category_names: Mapping[int, str]) -> dict[int, str]:
        """The classes' names from those of the categories, for a model that has no names itself."""
        if self.table is None:
            return {at + self.offset: name for at, name in category_names.items() if at + self.offset >= 0}
        return {index: category_names[category] for index, category in self.table.items()}


def plain(name: str) -> str:
    word = re.sub(r"[\s_-]", "", name).casefold()
    return _VOC_SPELLINGS.get(word, word)


def without_background(names: Mapping[int, str], classes: int | None) -> Mapping[int, str]:
    """A label map often lists or counts the background, which post-processing has left out."""
    is_surplus = classes is not None and max(names, default=0) == classes and _BACKGROUND.fullmatch(names.get(0, ""))
    counts_from_one = min(names, default=0) == 1 and classes != max(names) + 1
    return {index - 1: name for index, name in names.items() if index} if is_surplus or counts_from_one else names


def match_categories(
    model: str, classes: int | None, names: Mapping[int, str], known: Mapping[int, str], offset: int | None
) -> Categories:
    """`known` are the data's categories, if it lists them. `offset` is the user's word. Raises `JobRefused`."""
    if offset is not None or not known:
        return Categories(None, offset or 0, "by number")
    ids = sorted(known)
    if names and any(known.values()):
        by_name = {plain(name): category for category, name in reversed(list(known.items()))}
        table = {index: by_name[plain(name)] for index, name in names.items() if plain(name) in by_name}
        if not table:
            raise JobRefused(
                f"no class of {model} ({listed(list(names.values()))}) has the name of a category "
                f"({listed(list(known.values()))}); give its names in the data's words by --labels-file, or "
                "--label-offset 0 if a class's number is its category's"
            )
        return Categories(table, 0, "by name")
    if classes == len(ids):
        return Categories(dict(enumerate(ids)), 0, "in the order of their ids")
    if ids[0] == 0 or classes in (ids[-1] + 1, _COCO_IDS + 1):
        return Categories(None, 0, "by number")
    if classes in (None, ids[-1], _COCO_IDS):
        return Categories(None, -1, "as the class plus 1")
    raise JobRefused(
        f"{model} has {classes} classes without names, and the data {len(ids)} categories with ids up to {ids[-1]}; "
        "give the classes' names by --labels-file, or --label-offset -1 if a category is the class plus 1"
    )
