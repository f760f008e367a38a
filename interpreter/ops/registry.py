"""The table of operators, which the runtime, the refusal of a model and the docs all read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from interpreter.ir.graph import Node
from interpreter.ir.types import DType
from interpreter.ops.context import Execute, Op

Configure: TypeAlias = Callable[[Op], Execute]

F32, I8, U8, I16, I32, I64 = DType.FLOAT32, DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64
BOOL = DType.BOOL
QUANTIZED = (I8, U8, I16)
ANY = tuple(DType)


@dataclass(frozen=True)
class Operator:
    name: str
    configure: Configure
    dtypes: tuple[DType, ...]
    typed_by: int | None
    updates: Callable[[Node], tuple[int, ...]]
    shape_only: bool
    custom: bool
    note: str


_OPERATORS: dict[tuple[str, bool], Operator] = {}


def operator(
    *names: str,
    dtypes: Iterable[DType],
    typed_by: int | None = 0,
    updates: tuple[int, ...] | Callable[[Node], tuple[int, ...]] = (),
    shape_only: bool = False,
    custom: bool = False,
    note: str = "",
) -> Callable[[Configure], Configure]:
    """Register a configure function.

    Args:
        names: Builtin names, or custom codes if `custom`.
        dtypes: What input `typed_by` may be. Quantized types that are not listed run in float, if float32 is.
        typed_by: The input that selects the kernel; None for the first result.
        updates: Inputs that hold state: variables, or resources, whose content the kernel gets in place of the
            handle. `execute` returns their new values after its results, and the runtime keeps them for each row.
            `Op.returns` may give their shapes after those of the results, if they change. A function of the node where
            its options decide which inputs they are.
        shape_only: The result does not depend on the operands' values, so `execute` is called with None for each.
        note: A remark for the operator table in the docs.
    """

    updated = updates if callable(updates) else lambda _: updates

    def register(configure: Configure) -> Configure:
        for name in names:
            if not custom and (name, custom) in _OPERATORS:
                raise ValueError(f"{name} is registered twice")
            entry = Operator(name, configure, tuple(dtypes), typed_by, updated, shape_only, custom, note)
            _OPERATORS[name, custom] = entry
        return configure

    return register


def find_operator(node: Node) -> Operator | None:
    return _OPERATORS.get((node.label, node.op == "CUSTOM"))


def registered_operators() -> list[Operator]:
    return sorted(_OPERATORS.values(), key=lambda entry: (entry.custom, entry.name))
