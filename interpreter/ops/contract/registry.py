"""The table of operators, which the runtime, the refusal of a model and the docs all read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import TypeAlias

from interpreter.ir.graph import Node, Value
from interpreter.ir.types import DType
from interpreter.ops.contract.context import Execute, Op

Configure: TypeAlias = Callable[[Op], Execute]

F32 = DType.FLOAT32
I8 = DType.INT8
U8 = DType.UINT8
I16 = DType.INT16
I32 = DType.INT32
I64 = DType.INT64
BOOL = DType.BOOL
QUANTIZED = (I8, U8, I16)
ANY = tuple(DType)


class Trait(Flag):
    """What passes and backends may know of a builtin operator without naming it."""

    NONE = 0
    UNARY = auto()
    """Each element of the result is a function of that element of the one operand."""
    BINARY = auto()
    """The same of two operands, which are broadcast."""
    COMMUTES = auto()
    MOVES = auto()
    """It only moves or repeats the elements of the input that it is typed by, whose scale they keep."""
    JOINS = auto()
    """It moves the elements of all its inputs."""
    PRODUCT = auto()
    """It sums products of its input and weights."""
    CLAMPS = auto()
    """A fused activation clamps its result, whether floats or codes."""
    CLAMPS_FLOATS = auto()
    PARTIAL = auto()
    """Some values of its operands fail their row, as an index out of range does."""
    PARTIAL_ON_CODES = auto()
    DRAWS = auto()
    """It gives random numbers, and others each time that it runs."""
    RESCALES = auto()
    """TFLite's quantization rules give it codes, and its result a scale of its own. That holds for a `PRODUCT` too."""
    PICKS = auto()
    """They give its operands and results one scale, as it picks among or between them. So too for `MOVES`, `JOINS`."""
    LOOKS_UP = auto()
    """It reads entries of a table."""
    WEIGHS = auto()
    """Its constant matrices are learned weights, though it is no plain `PRODUCT`."""
    KEEPS_ROWS = auto()
    """It keeps values from row to row and from call to call. No file holds such an operator; see `decoding.py`."""
    ELEMENTWISE = UNARY | BINARY


@dataclass(frozen=True)
class Operator:
    name: str
    configure: Configure
    dtypes: tuple[DType, ...]
    typed_by: int | None
    updates: Callable[[Node], tuple[int, ...]]
    own_state: bool
    shape_only: bool
    traits: Trait
    bias: int | None
    result_range: tuple[float, float] | None
    custom: bool
    note: str


_OPERATORS: dict[tuple[str, bool], Operator] = {}


def operator(
    *names: str,
    dtypes: Iterable[DType],
    typed_by: int | None = 0,
    updates: tuple[int, ...] | Callable[[Node], tuple[int, ...]] = (),
    own_state: bool = False,
    shape_only: bool = False,
    traits: Trait = Trait.NONE,
    bias: int | None = None,
    result_range: tuple[float, float] | None = None,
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
            A fed or computed tensor in such a place is overwritten, for the nodes and outputs of its graph that follow.
            `Op.returns` may give their shapes after those of the results, if they change. A function of the node where
            its options decide which inputs they are.
        own_state: The node keeps state that no tensor of the file holds. The kernel gets it as one more operand, a
            resource that starts `UNSET`, and updates it as it does those of `updates`.
        shape_only: The result does not depend on the operands' values, so `execute` is called with None for each.
        bias: The input that is added to a `Trait.PRODUCT`'s sums.
        result_range: What the codes of a quantized result must cover, where TFLite's rules fix that.
        note: A remark for the operator table in the docs.
    """

    def updated(node: Node) -> tuple[int, ...]:
        declared = updates(node) if callable(updates) else updates
        return (*declared, len(node.inputs)) if own_state else declared

    def register(configure: Configure) -> Configure:
        for name in names:
            if not custom and (name, custom) in _OPERATORS:
                raise ValueError(f"{name} is registered twice")
            facts = typed_by, updated, own_state, shape_only, traits, bias, result_range, custom, note
            _OPERATORS[name, custom] = Operator(name, configure, tuple(dtypes), *facts)
        return configure

    return register


def find_operator(node: Node) -> Operator | None:
    return _OPERATORS.get((node.label, node.op == "CUSTOM"))


def has_trait(node: Node, traits: Trait) -> bool:
    """Whether its operator has any of them."""
    return (entry := find_operator(node)) is not None and bool(entry.traits & traits)


def operators_with(traits: Trait, *, without: Trait = Trait.NONE) -> tuple[str, ...]:
    return tuple(entry.name for entry in registered_operators() if entry.traits & traits and not entry.traits & without)


def bias_of(node: Node) -> Value | None:
    at = entry.bias if (entry := find_operator(node)) else None
    return node.inputs[at] if at is not None and at < len(node.inputs) else None


def is_pure(node: Node) -> bool:
    """Whether its results follow from its operands' values alone, so that it may be moved, merged or run early."""
    entry = find_operator(node)
    if entry is None or entry.custom or not node.outputs or entry.traits & (Trait.DRAWS | Trait.KEEPS_ROWS):
        return False
    values = filter(None, (*node.inputs, *node.outputs))
    if any(value.is_variable or value.type.dtype is DType.RESOURCE for value in values):
        return False
    return not any(map(_is_written_in_place, filter(None, node.inputs)))


def _is_written_in_place(value: Value) -> bool:
    uses = () if value.is_constant else value.uses
    return any((entry := find_operator(user)) and position in entry.updates(user) for user, position in uses)


def registered_operators() -> list[Operator]:
    """The registered operators that a model file can hold."""
    stored = (entry for entry in _OPERATORS.values() if not entry.traits & Trait.KEEPS_ROWS)
    return sorted(stored, key=lambda entry: (entry.custom, entry.name))
