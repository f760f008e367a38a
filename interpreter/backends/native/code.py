"""One generated function: its arguments, loops and variables, and the expressions that append its instructions.

    @dataclass(frozen=True)
    class Double(Routine):
        size: int

        def emit(self, code: Code) -> None:
            x, y = code.arguments(FLOAT32, FLOAT32)
            for at in code.loop(code.rows * self.size):
                (y + at).store((x + at).load() * 2)

The body of a `code.loop` runs once in Python and is repeated at run time; a plain Python loop unrolls.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeAlias

from interpreter.backends.native.targets import Target
from interpreter.backends.native.types import BIT, INT64, Type

Operand: TypeAlias = "Expr | int | float"
"""A Python number or a scalar is repeated in every lane."""
CACHE_LINE = 64
"""The bytes that one `Pointer.prefetch` brings."""
_LARGEST_LITERAL = 24


@dataclass(eq=False, slots=True)
class Expr:
    """Integer arithmetic wraps around, and float arithmetic is never reordered or fused unless asked for."""

    code: "Code"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def lanes(self) -> int:
        return self.type.lanes

    def like(self, other: Operand) -> "Expr":
        """`other` in this value's type."""
        if not isinstance(other, Expr):
            return self.code.constant(self.type, other)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def _binary(self, on_integers: str, on_floats: str, other: Operand) -> "Expr":
        opcode = on_floats if self.type.is_float else on_integers
        return self.code.value(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _compare(self, on_integers: str, on_floats: str, other: Operand) -> "Expr":
        opcode = f"fcmp {on_floats}" if self.type.is_float else f"icmp {on_integers}"
        return self.code.value(BIT.times(self.lanes), f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> "Expr":
        return self._binary("add", "fadd", other)

    def __sub__(self, other: Operand) -> "Expr":
        return self._binary("sub", "fsub", other)

    def __mul__(self, other: Operand) -> "Expr":
        return self._binary("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> "Expr":
        """Integers are truncated towards zero, and their divisor must not be 0."""
        return self._binary("sdiv", "fdiv", other)

    def __neg__(self) -> "Expr":
        return self.code.value(self.type, f"fneg {self}") if self.type.is_float else self.like(0) - self

    def __and__(self, other: Operand) -> "Expr":
        return self._binary("and", "", other)

    def __or__(self, other: Operand) -> "Expr":
        return self._binary("or", "", other)

    def __xor__(self, other: Operand) -> "Expr":
        return self._binary("xor", "", other)

    def __lshift__(self, other: Operand) -> "Expr":
        """The count must be less than the width, here and in `>>`."""
        return self._binary("shl", "", other)

    def __rshift__(self, other: Operand) -> "Expr":
        return self._binary("ashr", "", other)

    def __lt__(self, other: Operand) -> "Expr":
        return self._compare("slt", "olt", other)

    def __le__(self, other: Operand) -> "Expr":
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Operand) -> "Expr":
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Operand) -> "Expr":
        return self._compare("sge", "oge", other)

    def equals(self, other: Operand) -> "Expr":
        return self._compare("eq", "oeq", other)

    def select(self, if_true: "Expr", if_false: Operand) -> "Expr":
        return self.code.value(if_true.type, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def intrinsic(self, name: str, *others: Operand) -> "Expr":
        """Calls one of LLVM's functions whose operands and result all have this type, such as `sqrt` or `fmuladd`."""
        return self.code.call(f"llvm.{name}.{self.type.suffix}", self.type, self, *map(self.like, others))

    def at_least(self, bound: Operand) -> "Expr":
        """A NaN stays one, here and in `at_most`."""
        return (self < bound).select(self.like(bound), self) if self.type.is_float else self.intrinsic("smax", bound)

    def at_most(self, bound: Operand) -> "Expr":
        return (self > bound).select(self.like(bound), self) if self.type.is_float else self.intrinsic("smin", bound)

    def to(self, element: Type, *, unsigned: bool = False) -> "Expr":
        """Convert each lane. A float is truncated towards zero, and must fit the integer that it becomes."""
        source = self.type
        result = element.times(self.lanes)
        if source == result:
            return self
        if source.is_float != result.is_float:
            opcode = "fptosi" if source.is_float else "uitofp" if unsigned else "sitofp"
        elif result.bits < source.bits:
            opcode = "fptrunc" if source.is_float else "trunc"
        else:
            opcode = "fpext" if source.is_float else "zext" if unsigned else "sext"
        return self.code.value(result, f"{opcode} {self} to {result}")

    def reinterpreted(self, element: Type) -> "Expr":
        """The same bits as lanes of another type."""
        result = element.times(self.lanes * self.type.bits // element.bits)
        return self.code.value(result, f"bitcast {self} to {result}")

    def shuffle(self, picks: Iterable[int], other: "Expr | None" = None) -> "Expr":
        """Lanes by number. Those of `other`, by default zeros, follow this vector's."""
        mask = [f"i32 {pick}" for pick in picks]
        second = self.like(0) if other is None else other
        text = f"shufflevector {self}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
        return self.code.value(self.type.times(len(mask)), text)

    def resized(self, lanes: int) -> "Expr":
        """Cut short, or filled up with zeros."""
        return self if lanes == self.lanes else self.shuffle(min(lane, self.lanes) for lane in range(lanes))

    def splat(self, lanes: int) -> "Expr":
        first = vector_of([self])
        kind = self.type.times(lanes)
        return self.code.value(kind, f"shufflevector {first}, {first}, <{lanes} x i32> zeroinitializer")

    def lane(self, index: int) -> "Expr":
        return self.code.value(self.type.times(0), f"extractelement {self}, i32 {index}")


def vector_of(scalars: Sequence[Expr]) -> Expr:
    code = scalars[0].code
    kind = scalars[0].type.times(len(scalars))
    vector = Expr(code, kind, "poison")
    for lane, scalar in enumerate(scalars):
        vector = code.value(kind, f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def concatenated(vectors: Sequence[Expr]) -> Expr:
    """Joins vectors of one type. Their number must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    low, high = concatenated(vectors[: len(vectors) // 2]), concatenated(vectors[len(vectors) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


@dataclass(eq=False, slots=True)
class Pointer:
    """Adding to it steps over elements. It needs no alignment."""

    code: "Code"
    element: Type
    name: str

    def __add__(self, offset: Expr | int) -> "Pointer":
        index = offset.to(INT64) if isinstance(offset, Expr) else f"i64 {offset}"
        return Pointer(
            self.code, self.element, self.code.assign(f"getelementptr {self.element}, ptr {self.name}, {index}")
        )

    def unless(self, condition: Expr, other: "Pointer") -> "Pointer":
        return replace(self, name=self.code.assign(f"select {condition}, ptr {other.name}, ptr {self.name}"))

    def cast(self, element: Type) -> "Pointer":
        return Pointer(self.code, element, self.name)

    def load(self, lanes: int = 0, count: int | None = None) -> Expr:
        """A scalar or a vector. With `count` only so many elements are read, and the other lanes are 0."""
        kind = self.element.times(lanes if count is None else count)
        return self.code.value(kind, f"load {kind}, ptr {self.name}, align 1").resized(lanes)

    def store(self, value: Expr, count: int | None = None) -> None:
        """Stores the value. With `count`, only the first so many lanes are written."""
        assert value.type.times(0) == self.element, f"{value.type} stored through a pointer to {self.element}"
        self.code.do(f"store {value if count is None else value.resized(count)}, ptr {self.name}, align 1")

    def scalars(self, element: Type, count: int) -> list[Expr]:
        return [(self.cast(element) + at).load() for at in range(count)]

    def lookup(self, indices: Expr) -> Expr:
        """The elements at a vector of offsets, which may be negative. Every lane must lie within the table."""
        return vector_of([(self + indices.lane(lane)).load() for lane in range(indices.lanes)])

    def prefetch(self) -> None:
        """Ask for this line in the second-level cache. Any address will do: nothing is read."""
        self.code.call_for_effect("llvm.prefetch.p0", f"ptr {self.name}", "i32 0", "i32 2", "i32 1")

    def follow(self, element: Type) -> "Pointer":
        """The pointer that is stored here."""
        return Pointer(self.code, element, self.code.assign(f"load ptr, ptr {self.name}"))


class Routine(ABC):
    """The description of one generated function.

    It is a frozen dataclass, and its fields must decide the code entirely, since they are its key in the cache.
    Weights, multipliers and tables are passed as arguments, so one routine serves all the nodes of one shape.
    """

    @abstractmethod
    def emit(self, code: "Code") -> None: ...


@dataclass(frozen=True)
class Variable:
    """Carries a value around a loop. It ends up in a register."""

    code: "Code"
    type: Type
    slot: str

    def get(self) -> Expr:
        return self.code.value(self.type, f"load {self.type}, ptr {self.slot}")

    def set(self, value: Expr) -> None:
        self.code.do(f"store {value}, ptr {self.slot}")


class Code:
    """Collects the LLVM IR of `void f(void **arguments, int64 rows)`, where `rows` is at least 1."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.rows = Expr(self, INT64, "%rows")
        self._numbers = itertools.count()
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._positions = itertools.count()
        self.sizes: list[int] = []
        """The caller puts them ahead of the arguments, the first nearest."""

    def arguments(self, *elements: Type) -> list[Pointer]:
        """The next ones."""
        table = Pointer(self, INT64, "%arguments")
        return [(table + next(self._positions)).follow(element) for element in elements]

    def named_arguments(self, elements: Mapping[str, Type]) -> dict[str, Pointer]:
        """The next ones, in the order of their names."""
        return dict(zip(elements, self.arguments(*elements.values())))

    def size(self, number: int) -> Expr:
        """A number that is read at run time unless it is small, so that other shapes come to the same machine code."""
        return self.index(number) if abs(number) <= _LARGEST_LITERAL else self.passed(number)

    def passed(self, number: int) -> Expr:
        """A number that is read at run time, however small it is."""
        self.sizes.append(int(number))
        return (Pointer(self, INT64, "%arguments") + -len(self.sizes)).load()

    def constant(self, kind: Type, number: float) -> Expr:
        return Expr(self, kind, kind.literal(number))

    def index(self, number: Operand) -> Expr:
        return self.rows.like(number)

    def variable(self, initial: Expr) -> Variable:
        variable = Variable(self, initial.type, f"%v{next(self._numbers)}")
        self._slots.append(f"{variable.slot} = alloca {initial.type}")
        variable.set(initial)
        return variable

    def loop(self, stop: Expr | int, step: Expr | int = 1, start: Expr | int = 0) -> Iterator[Expr]:
        """Like `range`, with a positive step. How often it goes round is not compiled in."""
        if isinstance(stop, int) and isinstance(start, int) and isinstance(step, int) and stop - start <= step:
            yield from map(self.index, range(start, stop, step))
            return
        counter = self.variable(self.index(start))
        body = self._label()
        end = self._label()
        entered = "i1 true" if isinstance(stop, int) and isinstance(start, int) else counter.get() < stop
        stop = self.passed(stop) if isinstance(stop, int) else stop
        self.do(f"br {entered}, label %{body}, label %{end}\n{body}:")
        yield (at := counter.get())
        counter.set(following := at + step)
        self.do(f"br {following < stop}, label %{body}, label %{end}\n{end}:")

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        """Like `if`. Values leave it only through variables or memory."""
        body, end = self._label(), self._label()
        self.do(f"br {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.do(f"br label %{end}\n{end}:")

    def pieces(self, size: int, step: int) -> Iterator[tuple[Expr, int]]:
        """The start and length of each piece of `size`: a loop over the whole steps, and then the remainder."""
        whole = size - size % step
        for at in self.loop(whole, step):
            yield at, step
        if whole < size:
            yield self.size(whole), size - whole

    def overlapping(self, size: int, step: int, unit: int) -> Iterator[tuple[Expr, int, Expr | None]]:
        """Like `pieces`, but rounds the last piece up to a multiple of `unit`, so that more sizes share their code.

        That piece then starts earlier, and overlaps the one before it. The third value that is yielded is the length of
        the overlap, or None for the other pieces.
        """
        if size < step:
            yield self.index(0), size, None
            return
        for at in self.loop(self.passed(size - size % step), step):
            yield at, step, None
        if count := -(-(size % step) // unit) * unit:
            yield self.passed(size - count), count, self.passed(count - size % step)

    def call(self, function: str, result: Type, *operands: Expr) -> Expr:
        self._declarations[function] = f"declare {result} @{function}({', '.join(str(x.type) for x in operands)})"
        return self.value(result, f"call {result} @{function}({', '.join(map(str, operands))})")

    def call_for_effect(self, function: str, *operands: str) -> None:
        self._declarations[function] = f"declare void @{function}({', '.join(x.split()[0] for x in operands)})"
        self.do(f"call void @{function}({', '.join(operands)})")

    def value(self, kind: Type, instruction: str) -> Expr:
        return Expr(self, kind, self.assign(instruction))

    def assign(self, instruction: str) -> str:
        name = f"%t{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def module(self, symbol: str) -> str:
        attributes = f'nounwind "prefer-vector-width"="{self.target.lanes * 32}"'
        head = f"define void @{symbol}(ptr %arguments, i64 %rows) {attributes} align 64 {{"
        return "\n".join([*self._declarations.values(), head, *self._slots, *self._lines, "ret void", "}"])

    def _label(self) -> str:
        return f"b{next(self._numbers)}"
