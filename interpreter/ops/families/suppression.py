"""Non-maximum suppression: the best box is picked, those that overlap it are struck out, and so on."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from interpreter.ir.types import Array
from interpreter.ops.contract.batching import reject_rows, same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import F32, I32, Trait, operator
from interpreter.ops.families.padding import per_row
from interpreter.ops.families.reshaping import single_int

STRUCK = np.float32(-np.inf)
"""The score of a box that is no candidate."""

Rescore: TypeAlias = Callable[[Array, Array, Array], Array]
"""New scores from the scores, the overlaps with the box just picked, and that box's index; for each row."""


class Ranked(float):
    """A heap entry that is ordered by its number alone.

    `heapq` then orders equal entries as the heap of GCC's C++ library does, which is how LiteRT breaks ties.
    """

    __slots__ = ("index",)
    index: int

    @classmethod
    def of(cls, number: float, index: int) -> Self:
        entry = cls(number)
        entry.index = index
        return entry


@dataclass(frozen=True)
class Picks:
    """Each field but the last two is [rows, limit], with zeros behind a row's picks."""

    boxes: Array
    classes: Array
    scores: Array
    counts: Array
    tied: Array
    """Whether a row ever had two best boxes of one class to choose from."""

    @classmethod
    def none(cls, rows: int, limit: int) -> Self:
        boxes, classes = np.zeros((2, rows, limit), np.intp)
        return cls(boxes, classes, np.zeros((rows, limit), np.float32), np.zeros(rows, np.intp), np.zeros(rows, bool))


def _planes(boxes: Array) -> Array:
    """Turns [..., 4], with any two opposite corners, into [5, ...]: top, left, bottom, right and area."""
    y1, x1, y2, x2 = np.moveaxis(boxes, -1, 0)
    top = np.minimum(y1, y2)
    left = np.minimum(x1, x2)
    bottom = np.maximum(y1, y2)
    right = np.maximum(x1, x2)
    return np.stack([top, left, bottom, right, (bottom - top) * (right - left)])


def _overlaps(planes: Array, picked: Array) -> Array:
    """Intersection over union, which is 0 where a box is empty."""
    sides = np.maximum(np.minimum(planes[2:4], picked[2:4]) - np.maximum(planes[:2], picked[:2]), 0)
    shared = sides[0] * sides[1]
    return np.where(shared == 0, 0, shared / (planes[4] + picked[4] - shared))


def pick_greedily(boxes: Array, scores: Array, limit: int, rescore: Rescore, per_class: int | None = None) -> Picks:
    """Non-maximum suppression on `boxes` [rows, count, 4] by `scores` [rows, classes, count].

    A box only suppresses boxes of its own class. Ties go to the lower class, then to the lower box.
    """
    row = np.arange(len(scores))
    picks = Picks.none(len(row), limit)
    # Most boxes are no candidates from the start, so the others are moved to the front and the rest cut off.
    wanted = (scores > STRUCK).any(axis=1)
    kept = np.argsort(~wanted, kind="stable")[:, : wanted.sum(axis=1).max()]
    planes = _planes(boxes[row[:, None], kept])
    scores = np.take_along_axis(scores, kept[:, None], 2)
    best = scores.max(axis=2, initial=STRUCK)
    taken = np.zeros(scores.shape[:2], np.intp)
    for step in range(limit):
        kind = best.argmax(axis=1)
        top = best[row, kind]
        if not (live := top > STRUCK).any():
            break
        rivals = scores[row, kind]
        box = rivals.argmax(axis=1)
        for field, value in zip((picks.boxes, picks.classes, picks.scores), (kept[row, box], kind, top)):
            field[live, step] = value[live]
        picks.counts[live] += 1
        picks.tied[live & ((rivals == top[:, None]).sum(axis=1) > 1)] = True
        scores[row, kind] = rivals = rescore(rivals, _overlaps(planes, planes[:, row, box, None]), box)
        taken[row, kind] += 1
        best[row, kind] = np.where(taken[row, kind] >= (per_class or limit), STRUCK, rivals.max(axis=1))
    return picks


def _pick_by_heap(
    boxes: Array, scores: Array, limit: int, max_overlap: float, floor: float, softness: np.float32
) -> list[Ranked]:
    """One row's picks, by their negated scores, with a queue whose history decides ties as it does in LiteRT."""
    candidates = np.flatnonzero(scores > floor)
    planes = _planes(boxes[candidates])
    struck = np.zeros(len(candidates), bool)
    queue: list[Ranked] = []
    for index, score in enumerate(scores[candidates].tolist()):
        heapq.heappush(queue, Ranked.of(-score, index))
    picked: list[Ranked] = []
    decays: list[Array] = []
    decays_applied = [0] * len(candidates)
    while queue and len(picked) < limit:
        entry = heapq.heappop(queue)
        if struck[index := entry.index]:
            continue
        score = np.float32(-entry)
        for decay in reversed(decays[decays_applied[index] :]):
            score *= decay[index]
        decays_applied[index] = len(decays)
        if score == -entry:
            picked.append(Ranked.of(entry, candidates[index]))
            overlaps = _overlaps(planes, planes[:, index, None])
            struck |= overlaps >= max_overlap
            decays += [np.exp(softness * overlaps * overlaps)] if softness else []
        if score > floor:
            heapq.heappush(queue, Ranked.of(-score, index))
    return picked


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", dtypes=(F32,), traits=Trait.PARTIAL)
def non_max_suppression(op: Op) -> Execute:
    soft = op.node.op.endswith("V5")
    settings = op.inputs[3:]
    fits = op.input(1).rank == 1 and op.input(0).shape == (op.input(1).size, 4) and op.input(1).dtype is F32
    require(fits, "it needs boxes of shape [count, 4], and a float32 score for each")
    fits = len(settings) == 2 + soft and all(x.size == 1 and x.dtype is F32 for x in settings)
    require(fits, f"it needs {2 + soft} float32 scalars as its last inputs")
    limit = single_int(op.input(2))
    require(limit >= 0, f"it is to pick {limit} boxes")
    op.returns(*[[limit]] * (1 + soft), (), dtype=(I32, F32, I32) if soft else I32)
    no_sigma = np.zeros(1, np.float32)

    def execute(
        boxes: Array, scores: Array, _: Array, max_overlap: Array, floor: Array, sigma: Array = no_sigma
    ) -> tuple[Array, ...]:
        reject_rows(sigma < 0, "its sigma is negative")
        scalars = (per_row(x, 1) for x in (max_overlap, floor, np.where(sigma > 0, -0.5 / sigma, 0)))
        boxes, scores, max_overlap, floor, softness = same_rows(boxes, scores, *scalars)

        def rescore(rivals: Array, overlaps: Array, _: Array) -> Array:
            # As in LiteRT, only its overlap with itself strikes a picked box out, so an empty one is picked again.
            rivals = rivals * np.exp(softness * overlaps * overlaps) if softness.any() else rivals
            return np.where((overlaps >= max_overlap) | ~(rivals > floor), STRUCK, rivals)

        candidates = scores > floor
        most = np.minimum(candidates.sum(axis=1), limit)
        picks = pick_greedily(boxes, np.where(candidates, scores, STRUCK)[:, None], limit, rescore)
        # Decay raises a negative score, and then too the order depends on the queue.
        by_heap = picks.tied | (picks.counts > most) | (candidates & (scores < 0) & (softness < 0)).any(axis=1)
        for row in np.flatnonzero(by_heap):
            picked = _pick_by_heap(
                boxes[row], scores[row], most[row], max_overlap[row, 0], floor[row, 0], softness[row, 0]
            )
            spare = [0] * (limit - len(picked))
            picks.boxes[row] = [entry.index for entry in picked] + spare
            picks.scores[row] = [-entry for entry in picked] + spare
            picks.counts[row] = len(picked)
        return picks.boxes.astype(np.int32), *[picks.scores] * soft, picks.counts.astype(np.int32)

    return execute
