"""Operators that join tensors along an axis, and those that take them apart again."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from interpreter.ir.types import Array, Shape, round_half_away
from interpreter.ops.contract.batching import normal_axis, same_rows
from interpreter.ops.contract.context import Execute, NoIntegerKernel, Op, Tensor, require
from interpreter.ops.contract.registry import ANY, U8, Trait, operator
from interpreter.ops.families.reshaping import single_int
from interpreter.ops.numerics.epilogue import Clamp


@dataclass(frozen=True)
class Pieces:
    """How a whole tensor lies in pieces. For PACK and UNPACK each piece has size 1, and lacks the axis."""

    whole: Shape
    axis: int
    sizes: Shape

    @classmethod
    def of(cls, op: Op) -> Self:
        """Reads it from a CONCATENATION, PACK, SPLIT, SPLIT_V or UNPACK."""
        return cls(*(_joined(op) if op.node.op in ("CONCATENATION", "PACK") else _divided(op)))

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where each piece starts and stops along the axis."""
        return list(pairwise(accumulate(self.sizes, initial=0)))


def _joined(op: Op) -> tuple[Shape, int, Shape]:
    first = op.input(0)
    shapes = [piece.shape for piece in op.inputs]
    problem = f"it cannot join shapes {', '.join(str(list(shape)) for shape in dict.fromkeys(shapes))}"
    require(all(len(shape) == first.rank for shape in shapes), problem)
    if op.node.op == "PACK" or not first.rank:  # LiteRT concatenates scalars into a vector
        axis = normal_axis(op.options["axis"], first.rank + 1)
        shapes = [(*shape[:axis], 1, *shape[axis:]) for shape in shapes]
    else:
        axis = normal_axis(op.options["axis"], first.rank)
    require(len({(shape[:axis], shape[axis + 1 :]) for shape in shapes}) == 1, problem)
    sizes = tuple(shape[axis] for shape in shapes)
    return _resized(shapes[0], axis, sum(sizes)), axis, sizes


def _divided(op: Op) -> tuple[Shape, int, Shape]:
    kind = op.node.op
    count = len(op.outputs)
    whole = op.input(1 if kind == "SPLIT" else 0).shape
    given_axis = op.options["axis"] if kind == "UNPACK" else single_int(op.input(0 if kind == "SPLIT" else 2))
    axis = normal_axis(given_axis, len(whole))
    if kind == "SPLIT_V":
        given = op.input(1).ints()
        sizes = tuple(whole[axis] - sum(given) - 1 if size == -1 else size for size in given)
        fits = len(sizes) == count and given.count(-1) <= 1 and min(sizes, default=0) >= 0
        require(fits and sum(sizes) == whole[axis], f"it cannot cut {whole[axis]} into {count} of sizes {list(given)}")
    else:
        sizes = (1 if kind == "UNPACK" else whole[axis] // max(count, 1),) * count
        require(sum(sizes) == whole[axis], f"it cannot cut {whole[axis]} into {count} equal pieces")
    return whole, axis, sizes


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def rescaling_table(piece: Tensor, whole: Tensor) -> Array | None:
    """The table by which CONCATENATION rescales the uint8 codes of `piece`. None where the codes are just copied."""
    if not _needs_rescaling(piece, whole):
        return None
    ratio = piece.scale * (np.float32(1) / whole.scale)
    steps = np.arange(256, dtype=np.float32) * ratio + np.float32(-piece.zero_point) * ratio
    return np.asarray(np.clip(round_half_away(steps) + whole.zero_point, 0, 255).astype(np.uint8))


def _needs_rescaling(piece: Tensor, whole: Tensor) -> bool:
    # A whole with a scale for each channel has taken over those of its pieces.
    a, b = piece.quantization, whole.quantization
    return a is not None and b is not None and b.per_tensor and a != b


@operator(
    "CONCATENATION",
    "PACK",
    dtypes=ANY,
    note="pieces of other scales than the result's are rescaled",
    traits=Trait.JOINS,
)
def join(op: Op) -> Execute:
    pieces = Pieces.of(op)
    dtype = op.input(0).dtype
    if any(piece.dtype is not op.output.dtype for piece in op.inputs):
        raise NoIntegerKernel
    unlike = [piece.quantization for piece in op.inputs if _needs_rescaling(piece, op.output)]
    if not all(dtype is U8 and quantization and quantization.per_tensor for quantization in unlike):
        raise NoIntegerKernel
    clamp = Clamp.of(op) if op.options.get("fused_activation_function", "NONE") != "NONE" else None
    op.returns(pieces.whole)
    tables = [rescaling_table(piece, op.output) for piece in op.inputs]
    combine = np.concatenate if len(pieces.whole) == op.input(0).rank else np.stack

    def execute(*arrays: Array) -> Array:
        rescaled = (x if table is None else table.take(x) for x, table in zip(arrays, tables))
        whole = combine(same_rows(*rescaled), pieces.axis + 1)
        return clamp(whole) if clamp else whole

    return execute


def _cut(op: Op, position: int) -> Execute:
    pieces = Pieces.of(op)
    whole = pieces.whole
    axis = pieces.axis
    ahead = (slice(None),) * (axis + 1)
    indices: list[tuple[slice | int, ...]]
    if op.node.op == "UNPACK":
        op.returns(*[whole[:axis] + whole[axis + 1 :]] * len(pieces.sizes))
        indices = [(*ahead, start) for start, _ in pieces.spans]
    else:
        op.returns(*(_resized(whole, axis, size) for size in pieces.sizes))
        indices = [(*ahead, slice(*span)) for span in pieces.spans]
    if len(indices) == 1:
        return lambda *arrays: arrays[position][indices[0]]
    return lambda *arrays: tuple(arrays[position][index] for index in indices)


@operator("SPLIT", dtypes=ANY, typed_by=1, traits=Trait.MOVES)
def split(op: Op) -> Execute:
    return _cut(op, 1)


@operator("SPLIT_V", "UNPACK", dtypes=ANY, traits=Trait.MOVES)
def split_by_sizes(op: Op) -> Execute:
    return _cut(op, 0)
