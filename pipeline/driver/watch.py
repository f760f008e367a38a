"""Checks that the data has not changed, while a job runs and when it resumes.

A file's stamp is cheap to get. It changes with every write, but also with a `touch` or a copy. So an equal stamp means
that the content need not be read, and a new stamp only means that it must be. The content decides: a part's checksum,
or the digest of a shard's rows.
"""

import json
import logging
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress

from pipeline.data.sources.digest import RowDigest
from pipeline.driver.growth import Growth
from pipeline.errors import JobFailed, JobRefused, cause_of, listed
from pipeline.execution.sizing import batch_rows
from pipeline.planning.plan import Plan
from pipeline.results.layout import STAMPS
from pipeline.results.parts import ShardTally, Stamps, changed_part, delete_shard, recover, stored_stamps
from pipeline.results.plan import Shard, ShardPlan, changes_between
from pipeline.results.strays import set_strays_aside
from pipeline.storage.store import Store

_MIXED = "changed during a run"
"""Stored in place of the data's stamp if the data changed while a job ran."""
_LEAST_PAUSE_SECONDS = 5.0
_PAUSE_PER_LOOK = 100

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, store: Store, shard_plan: ShardPlan, plan: Plan) -> None:
        self._store = store
        self._shard_plan = shard_plan
        self._plan = plan
        self._dataset = plan.sweep.dataset
        self._data_stamp = self._last_seen = self._dataset.first_stamp
        self._parts: Stamps = {}
        self._digests: dict[Shard, int] = {}
        self._next_look = time.monotonic() + _LEAST_PAUSE_SECONDS
        self._glancing: Future[None] | None = None

    def recover(self, growth: Growth) -> Iterator[tuple[int, ShardTally]]:
        """The shards of earlier runs that still hold. Raises `JobRefused` if the data was edited since."""
        set_strays_aside(self._store)
        (data_stamp, self._parts), shards = stored_stamps(self._store, self._shard_plan.id), self._shard_plan.shards
        if growth.vouches_for_data and data_stamp != _MIXED:
            data_stamp = self._data_stamp
        has_said = False
        for number, tally in recover(self._store, self._shard_plan.id, self._parts):
            shard = shards[number]
            if data_stamp != self._data_stamp and "digest" in tally:
                if not has_said:
                    log.info("the data may have changed, so the finished rows are checked against it")
                    has_said = True
                if not self._reads_as(shard, tally["digest"]):
                    if data_stamp != _MIXED:
                        written = f"; written since: {listed(growth.touched)}" if growth.touched else ""
                        raise JobRefused(
                            f"cannot resume in {self._store.location}: the data changed in {self._place(shard)}"
                            f"{written}. "
                            "Use --overwrite to start afresh, or another --out"
                        )
                    log.warning("other data was read for %s; running that shard again", self._place(shard))
                    delete_shard(self._store, number, self._parts)
                    continue
            self.add(shard, tally)
            yield number, tally

    def add(self, shard: Shard, tally: ShardTally) -> None:
        self._parts |= tally.get("stamps", {})
        if "digest" in tally:
            self._digests[shard] = tally["digest"]

    def accept_rewritten(self, parts: Iterable[str]) -> None:
        """The driver itself has changed these."""
        self._parts |= {name: self._store.stamp(name) for name in parts}

    def glance(self) -> None:
        """Checks the stamps now and then, so that a job on replaced data ends early, and a killed job resumes quickly.

        The check runs in a thread, so that work is still handed out while a store is unreachable. Raises the error that
        the previous check found, if any.
        """
        if self._glancing and self._glancing.done():
            self.finish_glancing()
        if self._glancing is None and time.monotonic() >= self._next_look:
            self._glancing = outcome = Future[None]()
            threading.Thread(target=self._glance, args=(outcome,), name="watch", daemon=True).start()

    def finish_glancing(self) -> None:
        glancing = self._glancing
        self._glancing = None
        if glancing:
            glancing.result()

    def _glance(self, outcome: Future[None]) -> None:
        since = time.monotonic()
        try:
            with suppress(OSError):  # a store that stays away shows in the workers' reads
                self.look()
                self.save()
        except Exception as error:
            outcome.set_exception(error)
        else:
            now = time.monotonic()
            self._next_look = now + max(_LEAST_PAUSE_SECONDS, _PAUSE_PER_LOOK * (now - since))
            outcome.set_result(None)

    def look(self) -> None:
        """Raises `JobFailed` if the data no longer has the plan's fingerprint."""
        if (stamp := self._dataset.stamp()) != self._last_seen:
            self._data_stamp = _MIXED
            planned = {"data": self._shard_plan.fingerprint["data"]}
            now = planned if self._shard_plan.has_grown else {"data": self._dataset.identity()}
            if changes := changes_between(planned, now):
                raise self._changed(changes[0])
            self._last_seen = stamp

    def check(self) -> None:
        """Before the job is called complete. Raises `JobFailed`."""
        self.look()
        if self._data_stamp == _MIXED:
            for shard, digest in sorted(self._digests.items()):
                if not self._reads_as(shard, digest):
                    raise self._changed(f"in {self._place(shard)}")
            self._data_stamp = self._dataset.first_stamp
        set_strays_aside(self._store)
        if name := changed_part(self._store, self._shard_plan.id, self._parts):
            raise JobFailed(f"{self._store.location_of(name)} was damaged or deleted while the job ran")

    def save(self) -> None:
        stamps = {"plan": self._shard_plan.id, "data": self._data_stamp, "parts": dict(self._parts)}
        self._store.write(STAMPS, json.dumps(stamps).encode())

    def _reads_as(self, shard: Shard, digest: int) -> bool:
        sweep = self._plan.sweep
        rows = RowDigest()
        try:
            for batch in sweep.read(shard, batch_rows(self._plan.job, sweep)):
                rows.add(batch)
        except OSError as error:
            raise JobFailed(f"cannot read the data {self._plan.job.data}: {cause_of(error)}") from error
        return rows.value() == digest

    def _place(self, shard: Shard) -> str:
        return f"{shard} (from {self._dataset.source_at(shard.start)})"

    def _changed(self, how: str) -> JobFailed:
        return JobFailed(
            f"the data {self._plan.job.data} changed while the job ran: {how}; "
            "put it back as it was before you resume, or start afresh with --overwrite"
        )
