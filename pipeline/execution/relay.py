"""Passes rows and results through the driver, for an actor whose node cannot reach the data or the output folder."""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray

from pipeline.errors import JobFailed
from pipeline.execution.pool import Done, Failure, WorkItem
from pipeline.execution.ray_actor import Abilities
from pipeline.execution.sweep import Sweep
from pipeline.results.parts import ShardOutput

CHUNK_BYTES = 8 << 20


def relay(actor: Any, abilities: Abilities, sweep: Sweep, item: WorkItem) -> Done | Failure:
    """Blocks until the item has ended. Holds a few chunks of the shard at a time, and then its results."""
    if abilities.reads:
        outcome = ray.get(actor.run.remote(item))
    else:
        outcome = _feed(actor, item, _chunks(sweep.read(item.shard, item.batch_rows(abilities.batch_rows))))
    return Done.after_commit(sweep, item, outcome) if isinstance(outcome, ShardOutput) else outcome


def _feed(actor: Any, item: WorkItem, chunks: Iterator[bytes]) -> Any:
    outcome = None
    first = True
    chunk = next(chunks, None)
    if chunk is None:
        raise JobFailed("the data has changed since the job was planned")
    following = next(chunks, None)
    while chunk is not None and outcome is None:
        reply = actor.feed.remote(item, chunk, first, following is None)
        first = False
        chunk = following
        following = next(chunks, None)
        outcome = ray.get(reply)
    return outcome


def _chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[bytes]:
    """Arrow streams, because a pickled slice would carry all the memory that it was cut from."""
    for schema, alike in itertools.groupby(batches, lambda batch: batch.schema):
        for head in alike:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, schema) as writer:
                for batch in itertools.chain([head], alike):
                    writer.write_batch(batch)
                    if sink.tell() >= CHUNK_BYTES:
                        break
            yield sink.getvalue().to_pybytes()
