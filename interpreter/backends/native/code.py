"""One generated function: its arguments, loops and variables.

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
from collections.abc import Iterator
from dataclasses import dataclass

from interpreter.backends.native.targets import Target
from interpreter.backends.native.values import INT64, Operand, Pointer, Type, Value


class Routine(ABC):
    """A frozen dataclass whose fields decide the code entirely, since they are the key of the compiled code.

    Weights, multipliers and tables are arguments, so equal routines serve all the nodes of one shape.
    """

    @abstractmethod
    def emit(self, code: "Code") -> None: ...


@dataclass(frozen=True)
class Variable:
    """Carries a value around a loop. It ends up in a register."""

    code: "Code"
    type: Type
    slot: str

    def get(self) -> Value:
        return self.code.value(self.type, f"load {self.type}, ptr {self.slot}")

    def set(self, value: Value) -> None:
        self.code.do(f"store {value}, ptr {self.slot}")


class Code:
    """Collects the LLVM IR of `void f(void **arguments, int64 rows)`, where `rows` is at least 1."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.rows = Value(self, INT64, "%rows")
        self._numbers = itertools.count()
        self._declarations: dict[str, str] = {}
        self._slots: list[str] = []
        self._lines: list[str] = []

    def arguments(self, *elements: Type) -> list[Pointer]:
        table = Pointer(self, INT64, "%arguments")
        return [(table + position).follow(element) for position, element in enumerate(elements)]

    def constant(self, kind: Type, number: float) -> Value:
        return Value(self, kind, kind.literal(number))

    def index(self, number: Operand) -> Value:
        return self.rows.like(number)

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self, initial.type, f"%v{next(self._numbers)}")
        self._slots.append(f"{variable.slot} = alloca {initial.type}")
        variable.set(initial)
        return variable

    def loop(self, stop: Value | int, step: int = 1, start: Value | int = 0) -> Iterator[Value]:
        """Like `range`, with a positive step."""
        if isinstance(stop, int) and isinstance(start, int) and stop - start <= step:
            yield from map(self.index, range(start, stop, step))
            return
        counter, body, end = self.variable(self.index(start)), self._label(), self._label()
        entered = "i1 true" if isinstance(stop, int) and isinstance(start, int) else counter.get() < stop
        self.do(f"br {entered}, label %{body}, label %{end}\n{body}:")
        yield (at := counter.get())
        counter.set(following := at + step)
        self.do(f"br {following < stop}, label %{body}, label %{end}\n{end}:")

    def pieces(self, size: int, step: int) -> Iterator[tuple[Value, int]]:
        """The start and length of each piece of `size`: a loop over the whole steps, and then the remainder."""
        whole = size - size % step
        for at in self.loop(whole, step):
            yield at, step
        if whole < size:
            yield self.index(whole), size - whole

    def call(self, function: str, result: Type, *operands: Value) -> Value:
        self._declarations[function] = f"declare {result} @{function}({', '.join(str(x.type) for x in operands)})"
        return self.value(result, f"call {result} @{function}({', '.join(map(str, operands))})")

    def call_for_effect(self, function: str, *operands: str) -> None:
        self._declarations[function] = f"declare void @{function}({', '.join(x.split()[0] for x in operands)})"
        self.do(f"call void @{function}({', '.join(operands)})")

    def value(self, kind: Type, instruction: str) -> Value:
        return Value(self, kind, self.assign(instruction))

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
