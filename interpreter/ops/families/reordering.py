"""Operators that reverse a tensor, or trade blocks of its spatial axes for depth or batch."""

import math

import numpy as np

from interpreter.ir.types import Array, Shape
from interpreter.ops.contract.batching import normal_axis, same_rows
from interpreter.ops.contract.context import Execute, Op, require
from interpreter.ops.contract.registry import ANY, Trait, operator
from interpreter.ops.families.gathering import reject_out_of_range, require_indices
from interpreter.ops.families.padding import Padding, zero_of


@operator("REVERSE_V2", dtypes=ANY, traits=Trait.MOVES)
def reverse(op: Op) -> Execute:
    x = op.input(0)
    axes = tuple(normal_axis(axis, x.rank) + 1 for axis in op.input(1).ints())
    require(len(set(axes)) == len(axes), "it names an axis twice")
    op.returns(x.shape)
    return lambda rows, _: np.flip(rows, axes)


@operator("REVERSE_SEQUENCE", dtypes=ANY)
def reverse_sequence(op: Op) -> Execute:
    x, lengths = op.inputs
    time, batch = (normal_axis(op.options[name], x.rank) for name in ("seq_dim", "batch_dim"))
    require_indices(lengths)
    require(time != batch, "its sequence and batch axes are the same")
    require(lengths.shape == (x.shape[batch],), f"it needs {x.shape[batch]} lengths, not {list(lengths.shape)}")
    op.returns(x.shape)
    steps = np.arange(x.shape[time])

    def execute(rows: Array, ends: Array) -> Array:
        reject_out_of_range(ends, len(steps) + 1, "sequence length")
        rows, sources = same_rows(rows, np.where(steps < ends[..., None], ends[..., None] - 1 - steps, steps))
        sequences = np.moveaxis(rows, (batch + 1, time + 1), (1, 2))
        mirrored: Array = sequences[(*np.indices(sources.shape, sparse=True)[:2], sources)]
        return np.moveaxis(mirrored, (1, 2), (batch + 1, time + 1))

    return execute


def _shuffled(x: Array, split: Shape, order: Shape, shape: Shape) -> Array:
    """View each row as `split`, put those axes in `order`, and merge them into `shape`."""
    return x.reshape(len(x), *split).transpose(0, *(axis + 1 for axis in order)).reshape(len(x), *shape)


@operator("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", dtypes=ANY, traits=Trait.MOVES)
def between_space_and_depth(op: Op) -> Execute:
    x = op.input(0)
    block = op.options["block_size"]
    require(x.rank == 4 and block > 0, "it needs an input of rank 4 and a positive block size")
    batch, height, width, depth = x.shape
    if op.node.op == "SPACE_TO_DEPTH":
        require(not height % block and not width % block, f"blocks of {block} do not tile {height} by {width}")
        split = (batch, height // block, block, width // block, block, depth)
        shape = (batch, height // block, width // block, depth * block**2)
    else:
        require(not depth % block**2, f"a depth of {depth} does not make blocks of {block} by {block}")
        split = (batch, height, width, block, block, depth // block**2)
        shape = (batch, height * block, width * block, depth // block**2)
    op.returns(shape)
    return lambda rows: _shuffled(rows, split, (0, 1, 3, 2, 4, 5), shape)


def _blocks_and_margins(op: Op) -> tuple[Shape, Padding]:
    """The block's sizes, and the paddings or crops extended to every axis."""
    rank = op.input(0).rank
    block = op.input(1).ints()
    require(len(block) < rank and min(block, default=1) > 0, f"blocks of {list(block)} do not suit rank {rank}")
    margins = Padding.given_by(op.input(2), len(block))
    rest = (0,) * (rank - len(block) - 1)
    return block, Padding((0, *margins.before, *rest), (0, *margins.after, *rest))


def _interleaved(a: Shape, b: Shape) -> Shape:
    return tuple(item for pair in zip(a, b) for item in pair)


@operator("SPACE_TO_BATCH_ND", dtypes=ANY, traits=Trait.MOVES)
def space_to_batch(op: Op) -> Execute:
    block, padding = _blocks_and_margins(op)
    zero = zero_of(op.output)
    batch, *padded = padding.around(op.input(0).shape)
    count = len(block)
    require(not any(dim % size for dim, size in zip(padded, block)), f"blocks of {list(block)} do not tile {padded}")
    grid = tuple(dim // size for dim, size in zip(padded, block))
    rest = padded[count:]
    shape = (batch * math.prod(block), *grid, *rest)
    op.returns(shape)
    split = (batch, *_interleaved(grid, block), math.prod(rest))
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return lambda x, *_: _shuffled(padding.apply(x, zero), split, order, shape)


@operator("BATCH_TO_SPACE_ND", dtypes=ANY, traits=Trait.MOVES)
def batch_to_space(op: Op) -> Execute:
    block, crops = _blocks_and_margins(op)
    count = len(block)
    stacked, *dims = op.input(0).shape
    batch, spare = divmod(stacked, math.prod(block))
    require(not spare, f"a batch of {stacked} does not make blocks of {list(block)}")
    whole = (batch, *(dim * size for dim, size in zip(dims, block)), *dims[count:])
    shape = [dim - before - after for dim, before, after in zip(whole, crops.before, crops.after)]
    require(min(shape) >= 0, f"it crops more than there is of {list(whole)}")
    op.returns(shape)
    split = (*block, batch, *dims[:count], math.prod(dims[count:]))
    order = (count, *_interleaved(tuple(range(count + 1, 2 * count + 1)), tuple(range(count))), 2 * count + 1)
    kept = (slice(None), *(slice(before, before + dim) for before, dim in zip(crops.before, shape)))
    return lambda x, *_: _shuffled(x, split, order, whole)[kept]
