"""Views of tensors between kernels, and the arena that holds them.

8-bit codes are held as int16 less their zero point. So padding is 0, int8 and uint8 are one case, and their products
are exact. All other types are held as they are.
"""

import bisect
import contextlib
import math
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from interpreter.backends.native.types import INT16, Type
from interpreter.ir.types import Array, DType, Shape
from interpreter.ops.contract.context import Tensor

ALIGNMENT = 64
OVERREAD = 4
"""So many bytes past the end of a block may be read, since products take their narrow operands a word at a time."""
_LEAST_BORROWED_BYTES = 1 << 16
_MAX_ELEMENTS = 1 << 26
_HUGE_PAGE = 2 << 20
_LEAST_RECYCLED_BYTES = 16 << 20
"""The allocator itself keeps smaller blocks."""
_BYTE_CODES = (DType.INT8, DType.UINT8)
_HELD_AS_THEY_ARE = (DType.FLOAT32, DType.INT16, DType.INT32, DType.INT64, DType.BOOL, *_BYTE_CODES)


def can_hold(tensor: Tensor) -> bool:
    if tensor.dtype not in _HELD_AS_THEY_ARE or not 0 < tensor.size <= _MAX_ELEMENTS:
        return False
    if tensor.quantization is None:
        return True
    low, high = tensor.dtype.bounds
    return tensor.quantization.per_tensor and low <= tensor.zero_point <= high


def is_byte_coded(tensor: Tensor) -> bool:
    return tensor.is_quantized and tensor.dtype in _BYTE_CODES


def held_type(tensor: Tensor) -> Type:
    return INT16 if is_byte_coded(tensor) else Type.of(tensor.dtype.numpy)


def held_offset(tensor: Tensor) -> int:
    """The zero point that has been subtracted from each element as it is held."""
    return tensor.zero_point if is_byte_coded(tensor) else 0


def held_alike(*tensors: Tensor) -> bool:
    """Whether a code can go from one to another as it is held."""
    return all(map(can_hold, tensors)) and len({(x.dtype, held_type(x), held_offset(x)) for x in tensors}) == 1


def as_held(tensor: Tensor, values: Array) -> Array:
    if is_byte_coded(tensor):
        return np.asarray(values.astype(np.int16) - np.int16(tensor.zero_point))
    return values.view(held_type(tensor).numpy)


class Border(NamedTuple):
    """Pixels of zeros around each image of an NHWC tensor."""

    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0

    def union(self, other: "Border") -> "Border":
        return Border(*map(max, self, other))


NO_BORDER = Border()


@dataclass(eq=False)
class Block:
    """Memory for a slice of rows."""

    element: Type
    size: int
    """Elements in a row."""
    data: Array | None = None
    shared: bool = False
    """There is one for all rows: a constant, or a routine's scratch memory."""

    @property
    def row_stride(self) -> int:
        return 0 if self.shared else self.size

    def bytes_for(self, rows: int) -> int:
        return ((rows - 1) * self.row_stride + self.size) * self.element.bytes + OVERREAD


@dataclass(frozen=True)
class Layout:
    """All that generated code knows of an operand. Strides count elements."""

    element: Type
    shape: Shape
    strides: Shape
    row_stride: int

    @property
    def is_dense(self) -> bool:
        """Within a row."""
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense_strides(self.shape)))

    def with_lines(self, count: int) -> "Layout":
        """The same layout of images, with another height."""
        return replace(self, shape=(self.shape[0], count, *self.shape[2:]))

    def offsets(self, positions: Sequence[Array], rows: int) -> Array:
        """Where each combination of positions along the leading axes lies, row after row."""
        offsets = np.arange(rows, dtype=np.int64) * self.row_stride
        for along_axis, stride in zip(positions, self.strides):
            offsets = np.add.outer(offsets, along_axis * stride)
        return offsets.ravel()


@dataclass(frozen=True)
class View:
    """A tensor's place in a block. No view can be made that reaches outside its block."""

    block: Block
    shape: Shape
    strides: Shape
    offset: int = 0
    border: Border = NO_BORDER

    def __post_init__(self) -> None:
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first, last = (self.offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        if min(self.shape, default=1) < 1 or first < 0 or last >= self.block.size:
            raise ValueError(f"a view of elements {first} to {last} does not fit a block of {self.block.size}")

    @classmethod
    def allocate(cls, element: Type, shape: Shape, border: Border = NO_BORDER) -> Self:
        if border == NO_BORDER:
            return cls(Block(element, math.prod(shape)), shape, dense_strides(shape))
        images, height, width, channels = shape
        outer = (images, border.top + height + border.bottom, border.left + width + border.right, channels)
        strides = dense_strides(outer)
        offset = border.top * strides[1] + border.left * strides[2]
        return cls(Block(element, math.prod(outer)), shape, strides, offset, border)

    @classmethod
    def of_constant(cls, held: Array) -> Self:
        """A large one that cannot change stays where it is, which may be the model's file."""
        lasting = held.flags.c_contiguous and not held.flags.writeable and held.itemsize >= OVERREAD
        if lasting and held.nbytes >= _LEAST_BORROWED_BYTES:
            return cls.over(held)
        data = aligned_bytes(held.nbytes + OVERREAD)[: held.nbytes].view(held.dtype).reshape(held.shape)
        data[...] = held
        return cls.over(data)

    @classmethod
    def over(cls, data: Array) -> Self:
        """A constant as it lies."""
        block = Block(Type.of(data.dtype), data.size, data.reshape(-1), shared=True)
        return cls(block, data.shape, dense_strides(data.shape))

    @classmethod
    def scratch(cls, element: Type, size: int) -> Self:
        """Memory for one call of a routine, which starts with any content."""
        return cls(Block(element, size, shared=True), (size,), (1,))

    @property
    def element(self) -> Type:
        return self.block.element

    @property
    def layout(self) -> Layout:
        return Layout(self.element, self.shape, self.strides, self.block.row_stride)

    def strided(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> "View":
        """Other elements of the same block, from `skip` elements past this view's first."""
        return View(self.block, tuple(shape), tuple(strides), self.offset + skip)

    def reshaped(self, shape: Shape) -> "View":
        assert self.layout.is_dense and math.prod(shape) == math.prod(self.shape)
        return self.strided(shape, dense_strides(shape))

    def regrouped(self, shape: Shape) -> "View | None":
        """A view of any strides in another shape, unless that would merge axes across a gap."""
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides) if size > 1]
        strides = []
        left = 1
        step = 1
        for wanted in reversed(shape):
            while left % wanted:
                size, stride = axes.pop()
                if left > 1 and stride != left * step:
                    return None
                left, step = left * size, step if left > 1 else stride
            strides.append(step)
            left = left // wanted
            step = step * wanted
        return self if shape == self.shape else self.strided(shape, strides[::-1])

    def broadcast_to(self, shape: Shape) -> "View":
        missing = len(shape) - len(self.shape)
        sizes = (1,) * missing + self.shape
        strides = (0,) * missing + self.strides
        assert all(size in (1, wanted) for size, wanted in zip(sizes, shape, strict=True))
        return replace(self, shape=shape, strides=tuple(s * (n > 1) for n, s in zip(sizes, strides)), border=NO_BORDER)

    def transposed(self, *axes: int) -> "View":
        return self.strided([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def sliced(self, axis: int, start: int, stop: int) -> "View":
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self.strided(shape, self.strides, start * self.strides[axis])

    def values(self) -> Array:
        """The values, if it is a constant."""
        assert self.block.data is not None
        offsets = self.layout.offsets(list(map(np.arange, self.shape)), 1)
        return np.asarray(self.block.data[self.offset + offsets]).reshape(self.shape)

    def with_border(self, border: Border) -> "View":
        """The images together with so much of their border."""
        assert self.border.union(border) == self.border
        images, height, width, channels = self.shape
        shape = (images, border.top + height + border.bottom, border.left + width + border.right, channels)
        return self.strided(shape, self.strides, -border.top * self.strides[1] - border.left * self.strides[2])


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def aligned_bytes(size: int) -> Array:
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def arrange(lifetimes: Mapping[Block, range], rows: Callable[[Block], int]) -> tuple[dict[Block, int], int]:
    """Each block's offset in an arena, and the arena's size. Blocks that are never alive together share memory."""
    offsets: dict[Block, int] = {}
    alive: list[tuple[int, int, int]] = []  # start, end and death, in the order of the addresses
    total = 0
    for block, life in sorted(lifetimes.items(), key=lambda item: item[1].start):
        size = -(-block.bytes_for(rows(block)) // ALIGNMENT) * ALIGNMENT
        start = 0
        alive = [span for span in alive if span[2] > life.start]
        for taken_from, taken_to, _ in alive:
            if start + size <= taken_from:
                break
            start = taken_to
        bisect.insort(alive, (start, start + size, life.stop))
        offsets[block], total = start, max(total, start + size)
    return offsets, total


class Arena:
    """The memory of all the programs of one backend. They take turns, and none leaves anything in it for later."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._memory = np.zeros(0, np.uint8)
        self._spare: deque[Array] = deque(maxlen=1)

    def for_caller(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """A large result takes the memory of one that the caller has dropped, since fresh pages must be cleared."""
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_RECYCLED_BYTES:
            return np.empty(shape, dtype)
        spare = self._spare.pop() if self._spare else None
        raw = spare if spare is not None and size <= len(spare) <= 2 * size else np.empty(size, np.uint8)
        owner = np.frombuffer(raw.data, np.uint8, size)  # the base of every view that the caller may take
        weakref.finalize(owner, self._spare.append, raw).atexit = False
        return owner.view(dtype).reshape(shape)

    def allocate(self, lifetimes: Mapping[Block, range], rows: Callable[[Block], int]) -> dict[Block, Array]:
        offsets, total = arrange(lifetimes, rows)
        if total > len(self._memory):  # earlier programs keep the old one, so it has to double to bound them all
            self._memory = _in_huge_pages(max(total, 2 * len(self._memory)))
        return {
            block: self._memory[offset : offset + block.bytes_for(rows(block))] for block, offset in offsets.items()
        }


def _in_huge_pages(size: int) -> Array:
    """Where the system grants them: a tile's pixels lie pages apart, and small pages would collide in the caches."""
    if size < _HUGE_PAGE // 8:
        return aligned_bytes(size)
    try:
        pages = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError as error:
        raise MemoryError(f"no room for {size:,} bytes of activations") from error
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(pages, np.uint8)
    return raw[-raw.ctypes.data % _HUGE_PAGE :][:size]
