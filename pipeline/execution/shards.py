"""Units of work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shard:
    index: int
    start: int
    stop: int


def plan_shards(rows: int, shard_rows: int) -> list[Shard]:
    return [
        Shard(index, start, min(start + shard_rows, rows)) for index, start in enumerate(range(0, rows, shard_rows))
    ]
