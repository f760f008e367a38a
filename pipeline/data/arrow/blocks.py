"""Groups a batch's rows by shape, so that each transform can work on many rows at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from interpreter.ir.types import Array

Faults: TypeAlias = dict[int, str]
"""Why rows are bad, by their position in the batch. Each stage adds to it and goes on with the other rows."""

_GATHERED_BYTES = 8 << 20


class Block(NamedTuple):
    rows: Array
    """Ascending positions in the batch."""
    values: Array
    """`(len(rows), *shape)`."""


def gathered(samples: Iterable[tuple[int, Array]]) -> Iterator[Block]:
    """Single rows as blocks. Only a few megabytes are held, so that large images can be shrunk as they come."""
    groups = dict[object, list[tuple[int, Array]]]()
    size = 0
    for row, sample in samples:
        groups.setdefault((sample.shape, sample.dtype), []).append((row, sample))
        if (size := size + sample.nbytes) > _GATHERED_BYTES:
            yield from map(_as_block, groups.values())
            groups = {}
            size = 0
    yield from map(_as_block, groups.values())


def _as_block(group: Sequence[tuple[int, Array]]) -> Block:
    rows, samples = zip(*group)
    return Block(np.array(rows), stacked(samples))


def stacked(samples: Sequence[Array]) -> Array:
    """Like `np.stack`, but a single sample is not copied."""
    return samples[0][None] if len(samples) == 1 else np.stack(samples)


def merged(blocks: Sequence[Block]) -> Array | list[Array]:
    """The rows of a whole batch in order: one array, or a list where their shapes differ."""
    if len(blocks) == 1:
        return blocks[0].values
    rows = np.concatenate([block.rows for block in blocks])
    if len({block.values.shape[1:] for block in blocks}) > 1:
        samples = [block.values[index, ...] for block in blocks for index in range(len(block.rows))]
        return [samples[index] for index in np.argsort(rows)]
    in_order = np.sort(rows)
    dtype = np.result_type(*{block.values.dtype for block in blocks})
    values = np.empty((len(rows), *blocks[0].values.shape[1:]), dtype)
    for block in blocks:
        values[in_order.searchsorted(block.rows)] = block.values
    return values
