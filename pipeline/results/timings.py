"""Adds up kernel times for each shard, and writes them as `timings.parquet`."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from interpreter import KernelTiming

_KEYS = {
    "model": pa.string(),
    "subgraph": pa.int32(),
    "node": pa.int32(),
    "origins": pa.list_(pa.int32()),
    "op": pa.string(),
    "name": pa.string(),
    "backend": pa.string(),
}
_SUMS = {"calls": pa.int64(), "rows": pa.int64(), "seconds": pa.float64(), "macs": pa.int64()}


class KernelTotals:
    def __init__(self) -> None:
        self._sums: dict[tuple[Any, ...], tuple[int, int, float, int]] = {}

    def add(self, model: str, timings: Iterable[KernelTiming]) -> None:
        for t in timings:
            key = model, t.subgraph, t.node, t.origins, t.op, t.name, t.backend
            calls, rows, seconds, macs = self._sums.get(key, (0, 0, 0.0, 0))
            self._sums[key] = calls + t.calls, rows + t.rows, seconds + t.seconds, macs + t.macs

    def stored(self, worker: str) -> dict[str, Any]:
        return {worker: {json.dumps(key): dict(zip(_SUMS, sums)) for key, sums in self._sums.items()}}


def timings_table(tally: dict[str, Any]) -> pa.Table:
    rows = [
        dict(zip(_KEYS, json.loads(key)), worker=worker, **sums)
        for worker, kernels in tally.items()
        for key, sums in kernels.items()
    ]
    return pa.Table.from_pylist(rows, pa.schema(_KEYS | {"worker": pa.string()} | _SUMS))
