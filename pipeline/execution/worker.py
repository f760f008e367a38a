"""The work on one shard. The same class runs in an actor and in the driver's own process."""

import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from interpreter import RowError
from pipeline.blame import BlamedRows
from pipeline.data.arrow.batches import by_pixels
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.binding.binding import Bound
from pipeline.data.sources.digest import RowDigest
from pipeline.errors import JobError
from pipeline.execution.pool import WorkItem
from pipeline.execution.sizing import batch_rows, has_spare_core
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.job.execution_options import ExecutionOptions
from pipeline.predictors.predictor import Batch, Participant
from pipeline.redaction import without_secrets
from pipeline.results.parts import ERROR_SCHEMA, ShardOutput, ShardTally
from pipeline.results.plan import Shard
from pipeline.results.timings import KernelTotals
from pipeline.runners.model import Model
from pipeline.runners.model_file import ModelFile
from pipeline.runners.runner import Runner

_BATCH_PIXELS = 4 << 20
"""The most pixels in a batch, of masks and images that keep their own size.

Each pixel is held as several wide numbers.
"""


class Worker:
    """Keeps its models open. For each sweep `join`; then for each shard `begin`, `feed` its rows in order, `finish`."""

    def __init__(self, options: ExecutionOptions) -> None:
        self._options = options
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._open: dict[tuple[str, ...], Runner] = {}
        self._mapped: dict[tuple[str, ...], tuple[ModelFile, os.stat_result]] = {}

    def join(self, sweep: Sweep, *, warms_up: bool = True) -> None:
        """Opens the sweep's models.

        With `warms_up`, the first rows are run once untimed, so that the timings do not show cold caches.
        """
        self._open = {key: runner for key, runner in self._open.items() if key[0] not in sweep.closes}
        self._mapped = {key: mapping for key, mapping in self._mapped.items() if key in self._open}
        self.sweep = sweep
        self._is_warm = not warms_up
        self._runners = [
            [self._opened(model, participant) for model in participant.invoker.entries]
            for participant in sweep.participants
        ]
        self.batch_rows = batch_rows(self._options, sweep)
        self._held_whole = list({*sweep.other_columns, *sweep.binding.unshrunk_columns})
        # Without a core of its own, decoding would only add to the kernels' times. Users' code need not suit threads.
        self._binds_ahead = has_spare_core(self._options) and not any(model.spec.preprocess for model in sweep.models)

    def _opened(self, model: Model, participant: Participant) -> Runner:
        capture = [spec.name for spec in participant.captured]
        if (key := (model.name, model.identity, *capture)) not in self._open:
            self._open[key] = model.open(capture)
            if mapped := model.file.mapped_file():
                self._mapped[key] = model.file, mapped
        return self._open[key]

    def process(self, item: WorkItem) -> ShardOutput:
        """All three steps, for a worker that can read the data itself."""
        self.begin(item)
        self.feed(self.sweep.read(item.shard, item.batch_rows(self.batch_rows)))
        return self.finish()

    def begin(self, item: WorkItem) -> None:
        self._work = _ShardWork(item.shard, item.shard.start, self.sweep.start())

    def feed(self, batches: Iterable[pa.RecordBatch]) -> None:
        """A second thread gets the next batch ready. That hides the network, and decoding if a core is spare."""
        pieces = (piece for batch in batches for piece in by_pixels(batch, self._held_whole, _BATCH_PIXELS))
        prepared = map(self._prepared, pieces)
        reader = ThreadPoolExecutor(1, "reader")
        try:
            coming = reader.submit(next, prepared, None)
            while True:
                with self._work.timing("read"):
                    ready = coming.result()
                if ready is None:
                    return
                coming = reader.submit(next, prepared, None)
                self._add(*ready)
        finally:
            reader.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt))  # a batch may decode for seconds

    def finish(self) -> ShardOutput:
        work = self._work
        del self._work
        if work.next_row != work.shard.stop:
            raise JobError(f"the data ended at row {work.next_row}; it has changed since the job was planned")
        for file, mapped in self._mapped.values():
            file.require_unwritten(mapped)
        source_of = self.sweep.dataset.source_of
        errors = [
            {"row": row, "source": without_secrets(source_of(row)), "reason": without_secrets(reason)}
            for row, reason in sorted(work.failures.items())
        ]
        rows = {"ok": sum(table.num_rows for table in work.results), "failed": len(errors)}
        return ShardOutput(
            work.shard.number,
            pa.concat_tables(work.results) if work.results else None,
            pa.Table.from_pylist(errors, ERROR_SCHEMA) if errors else None,
            ShardTally(
                rows=rows,
                seconds=dict(work.seconds),
                timings=work.kernels.stored(self._name),
                binding=work.tally.binding.stored(),
                consumed=work.tally.consumed.stored(),
                blamed=work.tally.blamed.stored(),
                digest=work.read.value(),
            ),
        )

    def _prepared(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Bound | RowError | None]:
        self._work.read.add(batch)
        try:
            return batch, self.sweep.binding.inputs(batch) if self._binds_ahead else None
        except RowError as error:
            return batch, error

    def _add(self, batch: pa.RecordBatch, bound: Bound | RowError | None) -> None:
        work = self._work
        rows = self.sweep.dataset.numbers(np.arange(work.next_row, work.next_row + batch.num_rows))
        work.next_row += batch.num_rows
        # Any stage may turn rows down; the batch then starts over without them.
        while rows.size:
            try:
                if isinstance(bound, RowError):
                    raise bound
                return self._run(batch, rows, bound)
            except RowError as error:
                work.failures |= error.renumbered(rows.tolist()).reasons
                if isinstance(error, BlamedRows):
                    work.tally.blamed.counts.update(error.candidates.values())
                good = np.delete(np.arange(rows.size), error.rows)
                batch = rows_at(batch, good)
                rows = rows[good]
                bound = None
        return None

    def _run(self, records: pa.RecordBatch, rows: np.ndarray, bound: Bound | None) -> None:
        """Keeps nothing but the time spent unless every stage succeeds."""
        sweep = self.sweep
        work = self._work
        with work.timing("bind"):
            bound = bound or sweep.binding.inputs(records)
        batch = Batch(records, rows, sweep.binding, bound, self._runners, work.timing)
        if not self._is_warm:
            self._is_warm = True  # Also if a row is bad: trying again would cost its time for every batch.
            for participant in sweep.participants:
                with suppress(RowError):  # the batch itself will tell whose fault that is
                    participant.invoker.warm_up(batch.call_for(participant))
        for runner in chain(*self._runners):
            runner.reset_timings()
        with np.errstate(all="ignore"):
            predictions = sweep.predictor.predict(sweep.participants, batch)
            with work.timing("evaluate"):
                results = sweep.consumer.consume(batch, predictions, work.tally.consumed)
                work.tally.binding.merge(bound.clipping.stored())
                work.results.append(results.table(rows, records, sweep.keep))
        for participant, runners in zip(sweep.participants, self._runners):
            work.kernels.add(participant.name, [kernel for runner in runners for kernel in runner.timings()])


@dataclass
class _ShardWork:
    shard: Shard
    next_row: int
    tally: SweepTally[Any]
    results: list[pa.Table] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    read: RowDigest = field(default_factory=RowDigest)
    kernels: KernelTotals = field(default_factory=KernelTotals)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        since = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - since
