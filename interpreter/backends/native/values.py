"""Numbers, vectors and pointers of generated code. Arithmetic on them appends LLVM instructions to their function."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from interpreter.backends.native.code import Code

Operand: TypeAlias = "Value | int | float"
"""A Python number or a scalar is repeated in every lane."""


@dataclass(frozen=True)
class Type:
    """A scalar or, with `lanes`, a vector. Integers are signed unless an operation says otherwise."""

    bits: int
    is_float: bool = False
    lanes: int = 0

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> Self:
        return cls(dtype.itemsize * 8, dtype.kind == "f")

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"{'f' if self.is_float else 'i'}{self.bytes}")

    @property
    def bytes(self) -> int:
        """Of one lane."""
        return self.bits // 8

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic spells it."""
        return f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.bits}"

    def times(self, lanes: int) -> "Type":
        return Type(self.bits, self.is_float, lanes)

    def __str__(self) -> str:
        scalar = {32: "float", 64: "double"}[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {scalar}>" if self.lanes else scalar

    def literal(self, number: float) -> str:
        text = "0x" + struct.pack(">d", self.numpy.type(number)).hex() if self.is_float else str(int(number))
        return f"splat ({self.times(0)} {text})" if self.lanes else text


BIT, INT8, INT16, INT32, INT64 = (Type(bits) for bits in (1, 8, 16, 32, 64))
FLOAT32, FLOAT64 = Type(32, True), Type(64, True)


@dataclass(frozen=True, eq=False)
class Value:
    """Integer arithmetic wraps around, and float arithmetic is never reordered or fused unless asked for."""

    code: "Code"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: Operand) -> "Value":
        """`other` in this value's type."""
        if not isinstance(other, Value):
            return self.code.constant(self.type, other)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _binary(self, on_integers: str, on_floats: str, other: Operand) -> "Value":
        opcode = on_floats if self.type.is_float else on_integers
        return self.code.value(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _compare(self, on_integers: str, on_floats: str, other: Operand) -> "Value":
        opcode = f"fcmp {on_floats}" if self.type.is_float else f"icmp {on_integers}"
        return self.code.value(BIT.times(self.lanes), f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> "Value":
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> "Value":
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> "Value":
        """Integers are truncated towards zero, and their divisor must not be 0."""
        return self._binary("sdiv", "fdiv", other)

    def __neg__(self) -> "Value":
        return self.code.value(self.type, f"fneg {self}") if self.type.is_float else self.like(0) - self

    def __and__(self, other: Operand) -> "Value":
        return self._binary("and", "", other)

    def __or__(self, other: Operand) -> "Value":
        return self._binary("or", "", other)

    def __xor__(self, other: Operand) -> "Value":
        return self._binary("xor", "", other)

    def __lshift__(self, other: Operand) -> "Value":
        """The count must be less than the width, here and in `>>`."""
        return self._binary("shl", "", other)

    def __rshift__(self, other: Operand) -> "Value":
        return self._binary("ashr", "", other)

    def __lt__(self, other: Operand) -> "Value":
        return self._compare("slt", "olt", other)

    def __le__(self, other: Operand) -> "Value":
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> "Value":
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> "Value":
        return self._compare("sge", "oge", other)

    def equals(self, other: Operand) -> "Value":
        return self._compare("eq", "oeq", other)

    def select(self, if_true: "Value", if_false: Operand) -> "Value":
        return self.code.value(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """One of LLVM's functions whose operands and result all have this type: `sqrt`, `copysign`, `fmuladd`..."""
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def at_least(self, bound: Operand) -> "Value":
        """A NaN stays one, here and in `at_most`."""
        return (self < bound).select(self.like(bound), self) if self.type.is_float else self.intrinsic("smax", bound)

    def at_most(self, bound: Operand) -> "Value":
        return (self > bound).select(self.like(bound), self) if self.type.is_float else self.intrinsic("smin", bound)

    def to(self, element: Type, *, unsigned: bool = False) -> "Value":
        """Convert each lane. A float is truncated towards zero, and must fit the integer that it becomes."""
        source, result = self.type, element.times(self.lanes)
        if source == result:
            return self
        if source.is_float != result.is_float:
            opcode = "fptosi" if source.is_float else "uitofp" if unsigned else "sitofp"
        elif result.bits < source.bits:
            opcode = "fptrunc" if source.is_float else "trunc"
        else:
            opcode = "fpext" if source.is_float else "zext" if unsigned else "sext"
        return self.code.value(result, f"{opcode} {self} to {result}")

    def reinterpreted(self, element: Type) -> "Value":
        """The same bits as lanes of another type."""
        result = element.times(self.lanes * self.type.bits // element.bits)
        return self.code.value(result, f"bitcast {self} to {result}")

    def shuffle(self, picks: Iterable[int], other: "Value | None" = None) -> "Value":
        """Lanes by number. Those of `other`, by default zeros, follow this vector's."""
        mask = [f"i32 {pick}" for pick in picks]
        second = self.like(0) if other is None else other
        text = f"shufflevector {self}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
        return self.code.value(self.type.times(len(mask)), text)

    def resized(self, lanes: int) -> "Value":
        """Cut short, or filled up with zeros."""
        return self if lanes == self.lanes else self.shuffle(min(lane, self.lanes) for lane in range(lanes))

    def splat(self, lanes: int) -> "Value":
        return vector_of([self]).shuffle([0] * lanes)

    def lane(self, index: int) -> "Value":
        return self.code.value(self.type.times(0), f"extractelement {self}, i32 {index}")


def vector_of(scalars: Sequence[Value]) -> Value:
    code, kind = scalars[0].code, scalars[0].type.times(len(scalars))
    vector = Value(code, kind, "poison")
    for lane, scalar in enumerate(scalars):
        vector = code.value(kind, f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def concatenated(vectors: Sequence[Value]) -> Value:
    """Of one, two, four... vectors of one type."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenated(vectors[: len(vectors) // 2]), concatenated(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Adding to it steps over elements. It needs no alignment."""

    code: "Code"
    element: Type
    name: str

    def __add__(self, offset: Value | int) -> "Pointer":
        index = offset.to(INT64) if isinstance(offset, Value) else f"i64 {offset}"
        return replace(self, name=self.code.assign(f"getelementptr {self.element}, ptr {self.name}, {index}"))

    def cast(self, element: Type) -> "Pointer":
        return replace(self, element=element)

    def load(self, lanes: int = 0, count: int | None = None) -> Value:
        """A scalar or a vector. With `count` only so many elements are read, and the other lanes are 0."""
        kind = self.element.times(lanes if count is None else count)
        return self.code.value(kind, f"load {kind}, ptr {self.name}, align 1").resized(lanes)

    def store(self, value: Value, count: int | None = None) -> None:
        """With `count` only the first so many lanes are written."""
        assert value.type.times(0) == self.element, f"{value.type} stored through a pointer to {self.element}"
        self.code.do(f"store {value if count is None else value.resized(count)}, ptr {self.name}, align 1")

    def scalars(self, element: Type, count: int) -> list[Value]:
        return [(self.cast(element) + at).load() for at in range(count)]

    def lookup(self, indices: Value) -> Value:
        """The elements at a vector of offsets, which may be negative. Every lane must lie within the table."""
        return vector_of([(self + indices.lane(lane)).load() for lane in range(indices.lanes)])

    def prefetch(self) -> None:
        """Ask for this line in the second-level cache. Any address will do: nothing is read."""
        self.code.call_for_effect("llvm.prefetch.p0", f"ptr {self.name}", "i32 0", "i32 2", "i32 1")

    def follow(self, element: Type) -> "Pointer":
        """The pointer that is stored here."""
        return Pointer(self.code, element, self.code.assign(f"load ptr, ptr {self.name}"))
