"""A shard's files, and the one step that commits them.

A shard is finished once its last file is there, which has the shard's tally in its footer. That file is the results
part. A shard with no good row has no results part, and its errors part takes that role.
"""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NotRequired, TypeAlias, TypedDict

import pyarrow as pa

from pipeline.errors import Damaged, JobError, JobRefused
from pipeline.results.columns import conformed
from pipeline.results.layout import FOLDERS, FORMAT, STAMPS, is_part
from pipeline.storage import seal
from pipeline.storage.claim import require_claim
from pipeline.storage.location import is_uri
from pipeline.storage.store import Store

Stamps: TypeAlias = dict[str, str | None]
"""The stamps that parts had when they were last known to be sound."""

ERROR_SCHEMA = pa.schema({"row": pa.int64(), "source": pa.string(), "reason": pa.string()})
FOOTER_KEY = "circleval"
ALWAYS_CHECKED_BYTES = 256 << 20
"""So many bytes of a folder are checked even if their stamps are unchanged, since a failing disk changes no stamp."""

log = logging.getLogger(__name__)


class ShardTally(TypedDict):
    """A shard's tally, as the JSON in a part's footer has it."""

    rows: dict[str, int]
    """How many are `ok`, and how many `failed`."""
    seconds: dict[str, float]
    timings: Mapping[str, object]
    binding: Mapping[str, object]
    consumed: Mapping[str, object]
    """This and the two fields above are stored accumulators."""
    blamed: NotRequired[Mapping[str, int]]
    digest: NotRequired[int]
    """A digest of the rows that were read."""
    stamps: NotRequired[Stamps]
    """The stamps of the shard's parts. Only the driver gets them."""


@dataclass(frozen=True)
class ShardOutput:
    index: int
    results: pa.Table | None
    errors: pa.Table | None
    tally: ShardTally


@dataclass(frozen=True)
class Destination:
    """Where shards are committed, and by what right."""

    location: str
    plan_id: str
    claim: str
    schema: pa.Schema | None = None
    """The schema of the results that the folder already has, if any."""

    def is_reachable(self) -> bool:
        """Whether this process can write to the very folder that the driver holds, and not only to one of its name."""
        with suppress(OSError, JobError):
            writable = is_uri(self.location) or os.access(self.location, os.W_OK)
            return writable and Store(self.location).exists(self.claim)
        return False

    def commit(self, output: ShardOutput, *, repeated: bool) -> None:
        """Adds the time that it took, and the stamps of the parts, to the tally."""
        store = Store(self.location)
        since = time.perf_counter()
        store.fence = partial(require_claim, store, self.claim)
        store.fence()
        if self.schema and output.results is not None:
            output = replace(output, results=conformed(output.results, self.schema))
        commit(store, self.plan_id, output, repeated=repeated)
        output.tally["stamps"] = {name: store.stamp(name) for name in _parts_of(output.index, output.tally)}
        output.tally["seconds"]["write"] = time.perf_counter() - since


def part_name(folder: str, index: int) -> str:
    return f"{folder}/part-{index:06}.parquet"


def part_number(name: str) -> int:
    return int(name.removesuffix(".parquet").rpartition("-")[2])


def stored_indices(store: Store, folder: str) -> set[int]:
    return {part_number(name) for name in store.parts(folder) if is_part(name)}


def results_schema(store: Store) -> pa.Schema | None:
    """The schema of the first results part that can be read."""
    for part in store.parts("results"):
        with suppress(pa.ArrowInvalid), store.open_table(part) as reader:
            return reader.schema_arrow.remove_metadata()
    return None


def _parts_of(index: int, tally: ShardTally) -> list[str]:
    return [part_name(folder, index) for folder, rows in zip(FOLDERS, ("ok", "failed")) if tally["rows"].get(rows)]


def commit(store: Store, plan_id: str, output: ShardOutput, *, repeated: bool) -> None:
    """`repeated` says that an earlier attempt at this shard may have left files."""
    origin = {"format": FORMAT, "plan": plan_id, "shard": output.index}
    footer = {FOOTER_KEY: json.dumps(origin | {"tally": output.tally})}
    results, errors = (part_name(folder, output.index) for folder in FOLDERS)
    for name, table in ((results, output.results), (errors, output.errors)):
        if repeated and table is None:
            store.delete(name)
    if output.errors is not None:
        store.write_table(errors, output.errors, footer if output.results is None else {FOOTER_KEY: json.dumps(origin)})
    if output.results is not None:
        store.write_table(results, output.results, footer)


def stored_stamps(store: Store, plan_id: str) -> tuple[str | None, Stamps]:
    """The stored stamps of the data and of the parts.

    Without them everything is read, so a missing or damaged file costs only time.
    """
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if (stored := store.read_json(STAMPS))["plan"] == plan_id:
            return stored["data"], dict(stored["parts"])
    return None, {}


def recover(store: Store, plan_id: str, stamps: Stamps) -> Iterator[tuple[int, ShardTally]]:
    """The finished shards among `stored_shards`. The files of all others are deleted."""
    for index, found in stored_shards(store, plan_id, stamps):
        if isinstance(found, dict):
            yield index, found
            continue
        if found:
            log.warning("%s, so its rows are run again", found)
        delete_shard(store, index, stamps)


def delete_shard(store: Store, index: int, stamps: Stamps) -> None:
    for name in (part_name(folder, index) for folder in FOLDERS):
        store.delete(name)
        stamps.pop(name, None)


def stored_shards(store: Store, plan_id: str, stamps: Stamps) -> Iterator[tuple[int, ShardTally | Damaged | None]]:
    """Yields each shard in order: with its tally, with its damage, or with None if it is unfinished.

    It also updates `stamps`.
    """
    indices = {folder: stored_indices(store, folder) for folder in FOLDERS}
    known = dict(stamps)
    stamps.clear()
    budget = ALWAYS_CHECKED_BYTES

    def origin_of(name: str, index: int) -> dict[str, Any]:
        nonlocal budget
        stamp = stamps[name] = store.stamp(name)
        budget -= int((stamp or "0").split()[0])
        footer = None
        if budget < 0 and stamp == known.get(name):
            with suppress(OSError, ValueError):
                footer = store.read_footer(name)
        footer = footer or store.checked_footer(name)
        try:
            origin = dict(json.loads(footer.get(FOOTER_KEY.encode(), b"{}")))
            if origin and seal.KEY.encode() not in footer:
                raise ValueError("it has lost its checksum")
        except (ValueError, TypeError, RecursionError) as error:
            raise Damaged(f"{store.location_of(name)} is damaged") from error
        if (origin or name.startswith("results/")) and (origin.get("plan"), origin.get("shard")) != (plan_id, index):
            raise JobRefused(
                f"{store.location_of(name)} is not that shard of this job; move it away, or use --overwrite"
            )
        return origin

    def state_of(index: int) -> ShardTally | Damaged | None:
        names = [part_name(folder, index) for folder in FOLDERS if index in indices[folder]]
        try:
            first, *others = [origin_of(name, index) for name in names]
        except Damaged as damage:
            return damage
        if "tally" not in first:
            return None
        tally: ShardTally = first["tally"]
        if _parts_of(index, tally) != names or not all(others):
            return Damaged(f"{store.location_of(part_name('errors', index))} is missing, or not of that shard")
        return tally

    stored = sorted(set[int]().union(*indices.values()))
    return zip(stored, store.each(state_of, stored))


def changed_part(store: Store, plan_id: str, stamps: Stamps) -> str | None:
    """The name of a part that is missing, damaged or another job's.

    A new stamp alone is no fault, since a shard may have run twice.
    """

    def has_changed(name: str) -> bool:
        try:
            if store.stamp(name) == stamps[name]:
                return False
            # The last request of a replaced driver's worker may arrive long after it was sent.
            origin = json.loads(store.checked_footer(name).get(FOOTER_KEY.encode(), b"{}"))
            return bool(origin.get("plan", plan_id) != plan_id)
        except (FileNotFoundError, ValueError):
            return True

    names = sorted(stamps)
    return next((name for name, changed in zip(names, store.each(has_changed, names)) if changed), None)


def first_error(store: Store, index: int) -> str:
    error = store.read_table(part_name("errors", index)).slice(0, 1).to_pylist()[0]
    return f"row {error['row']} ({error['source']}): {error['reason']}"
