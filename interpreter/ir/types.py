"""Element types, quantization parameters and tensor types."""

import math
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType(Enum):
    """An element type, under its name in the schemas. Packed types are held unpacked, one number an element."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    FLOAT64 = "float64"
    BFLOAT16 = "bfloat16"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    BOOL = "bool"
    COMPLEX64 = "complex64"
    COMPLEX128 = "complex128"
    INT2 = "int2"
    INT4 = "int4"
    UINT4 = "uint4"
    GGML_Q4_0 = "ggml_q4_0"
    GGML_Q4_1 = "ggml_q4_1"
    GGML_Q8_0 = "ggml_q8_0"
    GGML_Q8_1 = "ggml_q8_1"
    MXFP4 = "mxfp4"
    MXINT8 = "mxint8"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2"
    STRING = "string"
    RESOURCE = "resource"
    VARIANT = "variant"

    def __str__(self) -> str:
        return self.value

    @classmethod
    def of(cls, dtype: npt.DTypeLike) -> "DType":
        native = np.dtype(dtype)
        return cls.STRING if native.kind in "OSU" else cls(native.name)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of the arrays that hold this type. Strings are `bytes` objects."""
        return _NUMPY[self]

    @property
    def is_integer(self) -> bool:
        return self.numpy.kind in "iu" and self not in (DType.FLOAT8_E4M3FN, DType.FLOAT8_E5M2)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        return _NARROW_BOUNDS.get(self) or (int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max))


_HELD_AS = {
    "int8": ("int2", "int4", "ggml_q8_0", "ggml_q8_1"),
    "uint8": ("uint4", "ggml_q4_0", "ggml_q4_1", "float8_e4m3fn", "float8_e5m2"),
    "float32": ("bfloat16", "mxfp4", "mxint8"),
    "object": ("string", "resource", "variant"),
}
_NUMPY: dict[DType, np.dtype[Any]] = {
    dtype: np.dtype(next((held for held, names in _HELD_AS.items() if dtype.value in names), dtype.value))
    for dtype in DType
}
_NARROW_BOUNDS = {DType.INT2: (-2, 1), DType.INT4: (-8, 7), DType.UINT4: (0, 15)}


class Quantization:
    """real = scale * (code - zero_point) + offset.

    Per tensor, `scale` and `zero_point` have no dimensions. Per channel they are vectors along `axis`. Blockwise
    they have the tensor's shape, with the last axis divided by `block_size`. Only GGML's Q4_1 has an `offset`.

    With a `block_shape`, blocks span every axis and the last ones may be short. `scale` and `zero_point` then have the
    tensor's rank, with a length of 1 wherever all blocks share them, and `zero_point` may hold fractions.
    """

    __slots__ = ("_scale", "axis", "block_shape", "block_size", "offset", "stored_scale", "zero_point")

    def __init__(
        self,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike = 0,
        axis: int = 0,
        block_size: int = 0,
        offset: Array | None = None,
    ) -> None:
        lasting = (
            isinstance(scale, np.ndarray) and scale.dtype in (np.float16, np.float32) and not scale.flags.writeable
        )
        scales = np.asarray(scale) if lasting else np.array(scale, np.float32)
        zero_points = np.broadcast_to(np.asarray(zero_point, np.int64), np.broadcast(scales, zero_point).shape)
        if not block_size and zero_points.size == 1:
            scales = scales.reshape(())
            zero_points = zero_points.reshape(())
            axis = 0
        self.stored_scale: Array = np.broadcast_to(scales, zero_points.shape)
        """The scales stay where and how a file has them until `scale` is read, since blocks have many."""
        self._scale: Array | None = None
        self.zero_point: Array = zero_points
        self.axis = axis
        self.block_size = block_size
        self.offset = offset
        self.block_shape: Shape | None = None

    @classmethod
    def in_blocks(cls, scale: npt.ArrayLike, zero_point: npt.ArrayLike, block_shape: Shape) -> Self:
        quantization = cls(scale, block_size=block_shape[-1])
        zero_points = np.array(zero_point, ndmin=len(block_shape))
        quantization.zero_point = zero_points.astype(np.float32 if zero_points.dtype.kind == "f" else np.int64)
        quantization.block_shape = block_shape
        return quantization

    @classmethod
    def microscaled(cls, axis: int) -> Self:
        """The quantization of the MX types, which find their scales at run time, in blocks along `axis`."""
        quantization = cls(1)
        quantization.axis = axis
        return quantization

    @property
    def scale(self) -> Array:
        if self._scale is None:
            self._scale = self.stored_scale.astype(np.float32, copy=False)
        return self._scale

    @scale.setter
    def scale(self, scales: Array) -> None:
        self.stored_scale = self._scale = scales

    @property
    def per_tensor(self) -> bool:
        return self.stored_scale.ndim == 0 and self.block_shape is None

    def part(self, rank: int, axis: int, span: slice) -> "Quantization":
        """The quantization of a slice of the tensor along an axis.

        The span must not cut a block, and there is no `block_shape`.
        """
        if self.per_tensor or not (self.block_size or axis == self.axis):
            return self
        if self.block_size and axis == rank - 1:
            span = slice(span.start // self.block_size, span.stop // self.block_size)
        where = (*[slice(None)] * axis, span) if self.block_size else span
        offset = None if self.offset is None else self.offset[where]
        return Quantization(self.stored_scale[where], self.zero_point[where], self.axis, self.block_size, offset)

    def _key(self) -> tuple[object, ...]:
        offset = None if self.offset is None else self.offset.tobytes()
        blocks = self.block_shape and (self.block_shape, self.scale.shape, self.zero_point.shape)
        scales = self.stored_scale.astype(np.float32, copy=False)
        return scales.tobytes(), self.zero_point.tobytes(), self.axis, self.block_size, blocks, offset

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Quantization) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        if self.per_tensor:
            return f"scale={self.scale[()]!s} zero={int(self.zero_point)}"
        if self.block_size:
            return f"blocks of {'x'.join(map(str, self.block_shape or [self.block_size]))}"
        return f"{self.scale.size} scales on axis {self.axis}"

    def _spread(self, parameter: Array, over: Array, rank: int) -> Array:
        if self.block_shape:
            for axis, (block, size) in enumerate(zip(self.block_shape, over.shape[-rank:])):
                if block > 1 and parameter.shape[axis] > 1:
                    parameter = parameter.take(np.arange(size) // block, axis)
            return parameter
        if self.block_size:
            return np.repeat(parameter, self.block_size, axis=-1)
        return parameter if self.per_tensor else parameter.reshape(-1, *[1] * (rank - self.axis - 1))

    def centered(self, codes: Array, rank: int) -> Array:
        """`code - zero_point`, without overflow. `rank` is the tensor's: `codes` may have a row axis in front."""
        wide = np.float64 if self.zero_point.dtype.kind == "f" else np.int64 if codes.itemsize > 2 else np.int32
        return np.asarray(np.subtract(codes, self._spread(self.zero_point.astype(wide), codes, rank), dtype=wide))

    def scaled(self, steps: Array, rank: int) -> Array:
        """Float `steps` times their scales, at the width of `steps`."""
        return np.asarray(steps * self._spread(self.scale, steps, rank))

    def dequantize(self, codes: Array, rank: int) -> Array:
        """Real values as float32."""
        real: Array = np.multiply(self.centered(codes, rank), self._spread(self.scale, codes, rank), dtype=np.float32)
        return np.asarray(real if self.offset is None else real + self._spread(self.offset, codes, rank))

    def unclipped_codes(self, real: Array, rank: int) -> Array:
        """The nearest codes as floats, halves away from zero, with the division in float32 as in LiteRT."""
        with np.errstate(all="ignore"):
            codes = round_half_away(np.divide(real, self._spread(self.scale, real, rank), dtype=np.float32))
        codes += self._spread(self.zero_point.astype(np.float32), real, rank)
        return codes

    def fits(self, shape: Shape) -> bool:
        """Whether it has a scale for each element of a tensor of that shape."""
        if blocks := self.block_shape:
            grid = [-(-size // block) for size, block in zip(shape, blocks) if block > 0]
            return len(grid) == len(shape) == len(blocks) and all(
                parameter.ndim == len(grid) and all(size in (1, count) for size, count in zip(parameter.shape, grid))
                for parameter in (self.scale, self.zero_point)
            )
        if self.block_size:
            grid = list(self.stored_scale.shape)
            return bool(grid) and (*grid[:-1], grid[-1] * self.block_size) == shape
        return self.per_tensor or (self.axis >= 0 and self.scale.shape == shape[self.axis : self.axis + 1])

    def quantize(self, real: Array, rank: int, dtype: DType) -> Array:
        codes = self.unclipped_codes(real, rank)
        if dtype.numpy.itemsize > 2:
            codes = codes.astype(np.float64)
        codes.clip(*dtype.bounds, out=codes)
        return (np.nan_to_num(codes) if np.isnan(codes.max(initial=0)) else codes).astype(dtype.numpy)


def round_half_away(x: npt.ArrayLike) -> Array:
    """C's `round`. The largest float below one half is added, since one half itself would carry 0.49999997 up."""
    floats = np.asarray(x)
    almost_half = np.nextafter(floats.dtype.type(0.5), floats.dtype.type(0))
    rounded: Array = np.asarray(np.copysign(almost_half, floats))
    rounded += floats
    return np.trunc(rounded, out=rounded)


@dataclass(frozen=True)
class TensorType:
    """A value's type for one sample."""

    dtype: DType
    shape: Shape
    """The stored sizes; a free dimension usually stores 1."""
    quantization: Quantization | None = None
    shape_signature: Shape | None = None
    """`shape` with -1 for each free dimension; None where the file marks none."""
    has_rank: bool = False
    """Set by converters that know the rank, and so also mark every free dimension."""

    @property
    def signature(self) -> Shape:
        return self.shape if self.shape_signature is None else self.shape_signature

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None and self.dtype.is_integer

    def with_shape(self, signature: Shape) -> Self:
        """The same element type under another shape, in which -1 marks a free dimension."""
        stored = tuple(1 if dim < 0 else dim for dim in signature)
        return replace(self, shape=stored, shape_signature=signature if -1 in signature else None)

    def __str__(self) -> str:
        dims = ",".join("?" if dim < 0 else str(dim) for dim in self.signature)
        return f"{self.dtype}[{dims}]" + (f"{{{self.quantization}}}" if self.quantization else "")


@dataclass(frozen=True, eq=False)
class Sparsity:
    """How a constant is stored in its file. The IR holds it dense."""

    traversal_order: Shape
    block_map: Shape
    levels: tuple[int | tuple[Array, Array], ...]
    """For each dimension in traversal order: its size if dense, else its segments and indices."""
