"""A shard's files, and the one step that commits them.

The file that is written last carries the shard's tally in its footer, and the shard is finished once that file is
there. It is the results part; for a shard with no good row, which has none, it is the errors part.
"""

import json
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa

from pipeline.errors import JobError, JobRefused
from pipeline.results.format1 import upgraded_tally
from pipeline.results.layout import FORMAT
from pipeline.storage.claim import lost_claim
from pipeline.storage.location import is_uri
from pipeline.storage.store import Store

Stored: TypeAlias = dict[str, Any]
"""A shard's tally as JSON."""

ERROR_SCHEMA = pa.schema({"row": pa.int64(), "source": pa.string(), "reason": pa.string()})
FOLDERS = ("results", "errors")
_FOOTER_KEY = "circleval"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardOutput:
    index: int
    results: pa.Table | None
    errors: pa.Table | None
    tally: Stored


@dataclass(frozen=True)
class Destination:
    """Where shards are committed, and by what right."""

    location: str
    plan_id: str
    claim: str
    columns: Sequence[str] | None = None
    """Those of the results, in a folder that an earlier release began."""

    def is_reachable(self) -> bool:
        """Whether this process can write to the very folder that the driver holds, and not only to one of its name."""
        with suppress(OSError, JobError):
            writable = is_uri(self.location) or os.access(self.location, os.W_OK)
            return writable and Store(self.location).exists(self.claim)
        return False

    def commit(self, output: ShardOutput, *, repeated: bool) -> None:
        """Adds the time that it took to the tally."""
        store, since = Store(self.location), time.perf_counter()
        if not store.exists(self.claim):
            raise lost_claim(store)
        if self.columns and output.results is not None:
            output = replace(
                output,
                results=output.results.select([name for name in self.columns if name in output.results.column_names]),
            )
        commit(store, self.plan_id, output, repeated=repeated)
        output.tally["seconds"]["write"] = time.perf_counter() - since


def part_name(folder: str, index: int) -> str:
    return f"{folder}/part-{index:06}.parquet"


def stored_indices(store: Store, folder: str) -> set[int]:
    matches = (re.fullmatch(rf"{folder}/part-([0-9]+)\.parquet", name) for name in store.parts(folder))
    return {int(match[1]) for match in matches if match and match[0] == part_name(folder, int(match[1]))}


def commit(store: Store, plan_id: str, output: ShardOutput, *, repeated: bool) -> None:
    """`repeated` says that an earlier attempt at this shard may have left files."""
    footer = {
        _FOOTER_KEY: json.dumps({"format": FORMAT, "plan": plan_id, "shard": output.index, "tally": output.tally})
    }
    results, errors = (part_name(folder, output.index) for folder in FOLDERS)
    for name, table in ((results, output.results), (errors, output.errors)):
        if repeated and table is None:
            store.delete(name)
    if output.errors is not None:
        store.write_table(errors, output.errors, footer if output.results is None else None)
    if output.results is not None:
        store.write_table(results, output.results, footer)


def recover(store: Store, plan_id: str) -> Iterator[tuple[int, Stored]]:
    """`finished_shards`; the files of all others are then deleted."""
    unfinished = set[int]().union(*(stored_indices(store, folder) for folder in FOLDERS))
    for index, tally in finished_shards(store, plan_id):
        unfinished.remove(index)
        yield index, tally
    for name in (part_name(folder, index) for index in unfinished for folder in FOLDERS):
        store.delete(name)


def finished_shards(store: Store, plan_id: str) -> Iterator[tuple[int, Stored]]:
    """With their tallies, in order."""
    with_results, with_errors = (stored_indices(store, folder) for folder in FOLDERS)

    def tally_of(index: int) -> Stored | None:
        name = part_name("results" if index in with_results else "errors", index)
        try:
            stored = json.loads(store.read_footer(name).get(_FOOTER_KEY.encode(), b"{}"))
        except ValueError:
            log.warning("%s is damaged, so its rows are run again", name)
            return None
        if not stored and index not in with_results:
            return None
        if (stored.get("plan"), stored.get("shard")) != (plan_id, index):
            raise JobRefused(
                f"{store.location_of(name)} is not that shard of this job; move it away, or use --overwrite"
            )
        tally: Stored = stored["tally"] if "format" in stored else upgraded_tally(stored["tally"])
        return tally if bool(tally["rows"]["failed"]) == (index in with_errors) else None

    indices = sorted(with_results | with_errors)
    for index, tally in zip(indices, store.each(tally_of, indices)):
        if tally is not None:
            yield index, tally


def first_error(store: Store, index: int) -> str:
    error = store.read_table(part_name("errors", index)).slice(0, 1).to_pylist()[0]
    return f"row {error['row']} ({error['source']}): {error['reason']}"
