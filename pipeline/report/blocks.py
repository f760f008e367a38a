"""Finds a model's repeated blocks from its tensors' names, and sums up the layers of each."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipeline.report.layer_names import NUMBER, path_of
from pipeline.report.sections import Row, grouped

_LEAST_LAYERS = 3
"""The fewest layers that a block has on average. Keras numbers single layers too, and those are not blocks."""
_ROLES_LISTED = 10


class _Place(NamedTuple):
    stem: str
    number: str
    role: str
    """The path within the block."""


def block_section(layers: Sequence[Row]) -> dict[str, Any] | None:
    """Each block in the graph's order, and the layers that recur in them, worst first."""
    placed = _placed(layers)
    if not placed:
        return None
    blocks = [
        {
            "name": name,
            "layers": len(block_layers),
            "worst": _worst(block_layers),
            "sqnr_db": block_layers[-1]["sqnr_db"],
        }
        for name, block_layers in grouped(placed, lambda layer: layer["block"]).items()
    ]
    roles: list[Row] = [
        {"layers": len(alike), "worst": worst, "median": statistics.median(map(_quality, alike))}
        for alike in grouped(
            [layer for layer in placed if layer["rank"]], lambda layer: (layer["op"], layer["role"])
        ).values()
        if len({layer["block"] for layer in alike}) > 1 and (worst := _worst(alike))
    ]
    return {"blocks": blocks, "roles": sorted(roles, key=lambda role: _quality(role["worst"]))[:_ROLES_LISTED]}


def _placed(layers: Sequence[Row]) -> list[Row]:
    """The layers that are in a block. The first number in a layer's path that counts blocks decides which."""
    places = [_places(layer["name"]) for layer in layers]
    sizes = defaultdict[str, Counter[str]](Counter)
    for place in (place for of_role in places for place in of_role):
        sizes[place.stem][place.number] += 1
    stems = [
        stem
        for stem, stem_sizes in sizes.items()
        if len(stem_sizes) > 1 and stem_sizes.total() >= _LEAST_LAYERS * len(stem_sizes)
    ]
    firsts = [next((place for place in of_role if place.stem in stems), None) for of_role in places]
    titles = _titles({place.stem for place in firsts if place})
    return [
        {**layer, "block": titles[place.stem] + place.number, "role": place.role}
        for layer, place in zip(layers, firsts)
        if place
    ]


def _places(name: str) -> list[_Place]:
    path = "/".join(path_of(name))
    return [_Place(path[: at.start()], at[0], path[at.end() :].lstrip("/_.")) for at in NUMBER.finditer(path)]


def _titles(stems: set[str]) -> dict[str, str]:
    """A title for each block, from as many last parts of its path as tell it from the others."""
    for steps in range(1, max(stem.count("/") for stem in stems) + 1 if stems else 0):
        titles = {stem: "/".join(stem.split("/")[-steps:]) for stem in stems}
        if all(titles.values()) and len(set(titles.values())) == len(stems):
            return titles
    return {stem: stem for stem in stems}


def _worst(layers: Sequence[Row]) -> Row | None:
    inexact = [layer for layer in layers if layer["rank"] and layer["own_sqnr_db"] != math.inf]
    return min(inexact, key=_quality, default=None)


def _quality(layer: Row) -> float:
    return -math.inf if math.isnan(layer["own_sqnr_db"]) else float(layer["own_sqnr_db"])
