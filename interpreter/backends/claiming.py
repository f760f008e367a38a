"""The base class of backends. It looks each node up in a table of the operators that the backend can run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

from interpreter.backends.base import Region
from interpreter.errors import ModelError
from interpreter.ops.contract.context import NeedsValue, NoIntegerKernel, Op
from interpreter.trace.calls import Call


class _Lowered(Protocol):
    @property
    def gains(self) -> bool: ...


L = TypeVar("L", bound=_Lowered)


class Lowerings(Generic[L]):
    """A lowering returns None, or asks for the value of an operand that is no constant, to pass a node on."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[Callable[[Op], L | None]]] = {}

    def __call__(self, *names: str) -> Callable[[Callable[[Op], L | None]], Callable[[Op], L | None]]:
        """Register a way to run these builtin operators. The first that accepts a node has it."""

        def register(function: Callable[[Op], L | None]) -> Callable[[Op], L | None]:
            for name in names:
                self._by_name.setdefault(name, []).append(function)
            return function

        return register

    def first(self, op: Op) -> L | None:
        for function in self._by_name.get(op.node.op, ()):
            try:
                if lowered := function(op):
                    return lowered
            except (NeedsValue, NoIntegerKernel, ModelError):  # if the node is at fault, numpy's kernel says so
                continue
        return None


class Claiming(ABC, Generic[L]):
    """The part of a `Backend` that keeps each claimed call's lowering until its region is compiled."""

    def __init__(self) -> None:
        self._claimed: WeakKeyDictionary[Call, L] = WeakKeyDictionary()

    @abstractmethod
    def _lower(self, call: Call) -> L | None: ...

    def claims(self, call: Call) -> bool:
        if (lowered := self._lower(call)) is not None:
            self._claimed[call] = lowered
        return lowered is not None

    def pays_off(self, region: Region) -> bool:
        return any(self._claimed[call].gains for call in region.calls)

    def _take(self, region: Region) -> list[L]:
        return [self._claimed.pop(call) for call in region.calls]
