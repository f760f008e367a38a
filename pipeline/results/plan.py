"""`plan.json`: how a job was cut into shards, and a fingerprint of all that decides its results."""

import itertools
import json
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, TypeAlias

from pydantic import JsonValue

from pipeline.errors import JobRefused
from pipeline.results.layout import CONCLUSIONS, FOLDERS, FORMAT, PLAN, SUMMARY, detections_name, is_ours
from pipeline.results.parts import FOOTER_KEY, part_name, stored_indices
from pipeline.storage.store import Store

_CHANGES_SHOWN = 4

Fingerprint: TypeAlias = dict[str, dict[str, JsonValue]]
"""For each kind of thing (a model, a data file, an option), JSON for each thing of that kind."""


class Shard(NamedTuple):
    number: int
    start: int
    stop: int

    def __str__(self) -> str:
        return f"row {self.start}" if self.stop - self.start == 1 else f"rows {self.start} to {self.stop - 1}"


@dataclass(frozen=True)
class ShardPlan:
    id: str
    fingerprint: Fingerprint
    bounds: list[int]
    """The first row of each shard, and then the number of rows."""
    begun_as: JsonValue = None
    """For a folder that an earlier release began: the migration's notes on how it must go on."""
    has_grown: bool = False
    """Whether rows were appended. The data's fingerprint is then in pieces, and the list of files vouches for it."""

    @property
    def shards(self) -> list[Shard]:
        return shards_between(self.bounds)


def shards_between(bounds: Sequence[int]) -> list[Shard]:
    return [Shard(number, *ends) for number, ends in enumerate(itertools.pairwise(bounds))]


def plan_to_resume(store: Store, fingerprint: Fingerprint, *, overwrite: bool) -> ShardPlan | None:
    """The folder's plan, or None if the job starts afresh. Changes nothing, and refuses what would lose results."""
    if not store.exists(PLAN):
        if found := [
            *filter(is_ours, store.files()),
            *(name for sub in FOLDERS for name in store.parts(sub)),
        ]:
            raise _foreign(store, found[0])
        return None
    try:
        stored = store.read_json(PLAN)
    except ValueError:
        stored = None
    is_ours_by_content = isinstance(stored, dict) and isinstance(stored.get("format"), int) and "fingerprint" in stored
    if not (is_ours_by_content or (stored is None and _has_signs_of_a_job(store))):
        raise _foreign(store, PLAN)
    if overwrite or (stored and not any(stored_indices(store, folder) for folder in FOLDERS)):
        return None
    if stored is None or (stored["format"] == FORMAT and not _is_whole(stored)):
        obstacle = f"its {PLAN} is damaged"
    elif stored["format"] != FORMAT:
        obstacle = f"it is of format {stored['format']}, and this circleval writes {FORMAT}"
    elif changes := changes_between(stored["fingerprint"], json.loads(json.dumps(fingerprint))):
        more = f"; and {len(changes) - _CHANGES_SHOWN} more" if len(changes) > _CHANGES_SHOWN else ""
        obstacle = "; ".join(changes[:_CHANGES_SHOWN]) + more
    else:
        return ShardPlan(
            stored["id"],
            stored["fingerprint"],
            stored["bounds"],
            stored.get("begun_as"),
            stored.get("has_grown", False),
        )
    raise JobRefused(
        f"cannot resume in {store.location}: {obstacle}. Use --overwrite to start afresh, or another --out"
    )


def open_plan(store: Store, fingerprint: Fingerprint, cut: Callable[[], list[int]], *, overwrite: bool) -> ShardPlan:
    """Resume the folder's plan, or store a new one. Only for the holder of the folder's claim."""
    plan = plan_to_resume(store, fingerprint, overwrite=overwrite)
    if plan is None:
        # The summary goes first, and the old plan last: at no moment does the folder claim more than it holds.
        store.delete(SUMMARY)
        delete_conclusions(store)
        for folder in FOLDERS:
            for index in stored_indices(store, folder):
                store.delete(part_name(folder, index))
        plan = ShardPlan(uuid.uuid4().hex, fingerprint, cut())
    # Also on a resume, so that an older release does not take new parts for its own.
    write_plan(store, plan)
    return plan


def write_plan(store: Store, plan: ShardPlan) -> None:
    store.write(PLAN, json.dumps({"format": FORMAT, **asdict(plan)}).encode())


def delete_conclusions(store: Store) -> None:
    """The files that only a complete job has."""
    models = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        models = list(store.read_json(PLAN)["fingerprint"]["model"])
    for name in (*CONCLUSIONS, *map(detections_name, [None, "saved", *models])):
        store.delete(name)


def _has_signs_of_a_job(store: Store) -> bool:
    """Whether a folder whose plan cannot be read looks like ours.

    The plan may be damaged, or someone else's file of that name.
    """
    for part in (name for folder in FOLDERS for name in store.parts(folder)[:1]):
        with suppress(OSError, ValueError):
            if FOOTER_KEY.encode() in store.read_footer(part):
                return True
    return re.match(rb'{"format": \d+, "id": "', store.read(PLAN)) is not None


def _is_whole(stored: dict[str, Any]) -> bool:
    try:
        bounds, rows = stored["bounds"], stored["fingerprint"]["data"]["the number of rows"]
        return "id" in stored and bounds == sorted(set(map(int, bounds))) and (bounds[0], bounds[-1]) == (0, rows)
    except (LookupError, TypeError, ValueError):
        return False


def _foreign(store: Store, name: str) -> JobRefused:
    return JobRefused(f"{store.location} holds {name}, which no circleval job there wrote; choose another --out")


def changes_between(old: Fingerprint, new: Fingerprint) -> list[str]:
    changes = []
    for kind in old | new:
        before, after = old.get(kind, {}), new.get(kind, {})
        for name in before | after:
            if before.get(name) == after.get(name):
                continue
            if kind == "option":
                was, now = (json.dumps(side[name]) if name in side else "its default" for side in (before, after))
                changes.append(f"the option {name} changed from {was} to {now}")
            else:
                how = "is new" if name not in before else "is gone" if name not in after else "changed"
                changes.append(f"in the data, {name} {how}" if kind == "data" else f"the {kind} {name} {how}")
    return changes
