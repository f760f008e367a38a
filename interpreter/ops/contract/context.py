"""The argument of an operator's configure function, and the kernel that it returns.

    @operator("RESHAPE", dtypes=ANY)
    def reshape(op: Op) -> Execute:
        shape = op.input(1).ints()                           # check and infer, in one sample's shapes
        op.returns(shape)                                    # the shape rule ends here
        return lambda x, _: x.reshape(len(x), *shape)        # then prepare, and return what runs per batch

`execute` gets one array for each input of the node, None for an omitted one. Each has a leading row axis: of length
n, or of length 1 where all rows share the value, as they do a constant. Results have n rows, or 1 if every operand
had 1. Operands may have any strides and must not be written to; a result may be a view of one.
The order of a float sum must not follow the strides, because exact passes change those.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from interpreter.errors import ModelError, UnsupportedError
from interpreter.ir.deferred import Stored, part_of, whole_of
from interpreter.ir.graph import Node, Value
from interpreter.ir.module import WeightMode
from interpreter.ir.types import Array, DType, Quantization, Shape, TensorType
from interpreter.ops.contract.numerics import Numerics, Rounding

Rows: TypeAlias = Array | list[Array]
"""One value for a batch: an array with a row axis, or an array for each row where their shapes differ."""
Execute: TypeAlias = Callable[..., Rows | tuple[Rows, ...]]
"""Returns a tuple if, and only if, there is not exactly one result."""

DATA_DEPENDENT = -1
"""Marks a dimension of a result's shape that only the data decides. That result is a list of rows."""


class NeedsValue(Exception):
    """Configure asked for the value of an operand that is computed at run time."""

    def __init__(self, tensor: "Tensor") -> None:
        self.tensor = tensor


class NoIntegerKernel(Exception):
    """Raised ahead of `Op.returns` to run this node as dequantize, compute in float, quantize."""


@dataclass(eq=False)
class Tensor:
    """An operand as it is known before any row is seen. Shapes are one sample's."""

    name: str
    dtype: DType
    quantization: Quantization | None
    known_shape: Shape | None
    stored: Stored | None = None
    """A constant's `data`, which may not have been worked out yet. Asking for this reads nothing."""
    shared: bool = False
    """Computed at run time, but alike in all rows, as a loop's counter is. Only speed depends on this."""

    @classmethod
    def of(cls, value: Value, shape: Shape | None, data: Stored | None = None) -> Self:
        kind = value.type
        return cls(value.name, kind.dtype, kind.quantization if kind.is_quantized else None, shape, data)

    def specialized(self, shape: Shape | None, data: Stored | None = None) -> Self:
        return replace(self, known_shape=shape, stored=data)

    def part(self, axis: int, span: slice) -> Self:
        """A slice of this constant along an axis, with the limits of `Quantization.part`."""
        assert self.stored is not None
        data = part_of(self.stored, axis, span)
        quantization = self.quantization
        return replace(
            self.specialized(data.shape, data), quantization=quantization and quantization.part(self.rank, axis, span)
        )

    @property
    def data(self) -> Array | None:
        return whole_of(self.stored)

    @property
    def shape(self) -> Shape:
        assert self.known_shape is not None, "operators and backends are only shown tensors of known shape"
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.stored is not None

    @property
    def varies_by_row(self) -> bool:
        return self.stored is None and not self.shared

    @property
    def is_quantized(self) -> bool:
        return self.quantization is not None

    def constant(self) -> Array:
        """The operand's value, without a row axis.

        This works on any operand. If the operand is computed at run time, the node is configured once for each value
        that occurs, and runs on the rows that have that value. Calling this before `Op.returns` declares that the
        result's shape depends on the value.
        """
        if self.data is None:
            raise NeedsValue(self)
        return self.data

    def ints(self) -> tuple[int, ...]:
        """`constant()` of a shape, axis or size operand, flattened."""
        if not self.dtype.is_integer:
            raise ModelError(f"{self.name!r} must hold integers, not {self.dtype}")
        return tuple(self.constant().reshape(-1).tolist())

    def real(self, array: Array) -> Array:
        """The real numbers that `array`, this tensor's constant or its rows, stands for, as float32."""
        if self.quantization is None:
            return array.astype(np.float32, copy=False)
        return self.quantization.dequantize(array, self.rank)

    @property
    def scale(self) -> np.float32:
        """The one scale. Arithmetic on it stays in float32, as LiteRT's does until it casts: `float()` widens."""
        return np.float32(self._per_tensor().scale[()])

    @property
    def zero_point(self) -> int:
        return int(self._per_tensor().zero_point)

    def _per_tensor(self) -> Quantization:
        if self.quantization is None or not self.quantization.per_tensor:
            raise UnsupportedError(f"{self.name!r} ({self.dtype}) needs one scale and one zero point here")
        return self.quantization


@dataclass(frozen=True)
class Inferred:
    """The outcome of a shape rule."""

    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...] | None
    macs: int
    simulated: bool = False


@dataclass(eq=False)
class Op:
    """A node with operands of known shape."""

    node: Node
    operands: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    """Only their type and quantization are to be read: finding their shapes is the rule's job."""
    weight_mode: WeightMode
    numerics: Numerics = field(default_factory=Numerics)
    on_returns: Callable[[Inferred], None] = field(default=lambda inferred: None, repr=False)

    @property
    def options(self) -> dict[str, Any]:
        return self.node.options

    @property
    def rounding(self) -> Rounding:
        return self.numerics.rounding

    @property
    def depends_on_position(self) -> bool:
        """Whether the last elements of an elementwise operator's result round otherwise than the others."""
        return self.numerics.in_vectors(self.input(0).size) != self.input(0).size

    @property
    def inputs(self) -> list[Tensor]:
        """All operands of an operator that has no optional ones."""
        return [self.input(position) for position in range(len(self.operands))]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def declared(self) -> list[TensorType]:
        """The results' types as the file stores them."""
        return [value.type for value in self.node.outputs]

    def input(self, position: int) -> Tensor:
        if (operand := self.optional(position)) is None:
            raise ModelError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def seen_as(self, builtin: str, **options: Any) -> Self:
        """The same operands and results under another operator, or other options."""
        return replace(self, node=Node(builtin, self.node.inputs, self.node.outputs, options))

    def returns(self, *shapes: Sequence[int], dtype: DType | Sequence[DType] | None = None, macs: int = 0) -> None:
        """Declares the results' shapes. Call it once, after all checks: shape inference runs nothing beyond this call.

        `dtype` is one type for all results, or a type for each. The default is the type of the operator's `typed_by`
        operand. `macs` is the number of multiply-adds for one row.
        """
        dtypes = (dtype,) * len(shapes) if isinstance(dtype, DType) else None if dtype is None else tuple(dtype)
        self.on_returns(Inferred(tuple(tuple(map(int, shape)) for shape in shapes), dtypes, int(macs)))


def require(condition: object, problem: str) -> None:
    """Refuse a malformed node. The runtime adds which node it is."""
    if not condition:
        raise ModelError(problem)


def require_supported(condition: object, what: str) -> None:
    """Refuse a sound node that there is no kernel for."""
    if not condition:
        raise UnsupportedError(what)
