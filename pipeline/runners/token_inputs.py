"""Which of a text model's inputs take the tokens' ids, their mask, their segments and their positions."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

from interpreter import TensorSpec
from interpreter.ir import Value
from interpreter.ir.module import EntryPoint

Role: TypeAlias = Literal["ids", "mask", "segments", "positions"]

_NAMED: dict[Role, str] = {
    "mask": "mask",
    "segments": "segment|type_?id",
    "positions": r"position|(^|_)pos($|[_:])",
    "ids": r"(^|_)(ids?|tokens?)($|[_:])",
}
_TABLE_AND_INDEX = {"GATHER": (0, 1), "GATHER_ND": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
_MOST_SEGMENTS = 16
_MOST_STEPS = 12


class TokenInputs(NamedTuple):
    names: Mapping[Role, str]
    vocabulary: int | None
    """The rows of the table that the ids look up, if it can be found."""


def role_called(name: str) -> Role | None:
    return next((role for role, pattern in _NAMED.items() if re.search(pattern, name, re.IGNORECASE)), None)


def token_inputs_by_name(inputs: Sequence[TensorSpec]) -> TokenInputs | None:
    """Finds the token inputs by their names alone, for a model whose graph we cannot read."""
    sequences = [spec.name for spec in inputs if spec.dtype.kind in "biu" and spec.shape[:-1] in ((), (1,))]
    names = {role: name for name in reversed(sequences) if (role := role_called(name))}
    return TokenInputs(names, None) if "ids" in names else None


def token_inputs(entry: EntryPoint) -> TokenInputs | None:
    """Finds the token inputs by their names.

    If the names say nothing, as with `args_0`, it goes by the embedding tables that the inputs index.
    """
    values = {name: value for name, value in zip(entry.input_names, entry.graph.inputs) if _is_sequence(value)}
    tables = {name: _table_rows(value) for name, value in values.items()}
    names = dict[Role, str]()
    for name in values:
        if role := role_called(name):
            names.setdefault(role, name)
    unnamed = sorted((name for name in values if not role_called(name)), key=lambda name: -tables[name])
    if "ids" not in names and unnamed and (tables[unnamed[0]] or len(values) == 1):
        names["ids"] = unnamed.pop(0)
    if "ids" not in names:
        return None
    alike = [name for name in unnamed if values[name].type.signature == values[names["ids"]].type.signature]
    guesses: dict[Role, list[str]] = {
        "mask": [name for name in alike if not tables[name]],
        "segments": [name for name in alike if 0 < tables[name] <= _MOST_SEGMENTS],
    }
    found = {role: candidates[0] for role, candidates in guesses.items() if len(candidates) == 1} | names
    return TokenInputs(found, tables[names["ids"]] or None)


def _is_sequence(value: Value) -> bool:
    kind = value.type
    return (
        not kind.is_quantized and kind.dtype.numpy.kind in "biuf" and kind.shape[:-1] in ((), (1,)) and bool(kind.shape)
    )


def _table_rows(index: Value) -> int:
    """The number of rows in the largest constant table that this input indexes, or 0.

    It looks past the operators that converters put between the input and the table.
    """
    reached = {index}
    rows = 0
    for _ in range(_MOST_STEPS):
        uses = [use for value in reached for use in value.uses]
        reached = set()
        for node, position in uses:
            table_at, index_at = _TABLE_AND_INDEX.get(node.op, (0, None))
            if position == index_at and (table := node.inputs[table_at]) and _is_weights(table):
                rows = max(rows, table.type.shape[0])
            else:
                reached |= {
                    value
                    for value in node.outputs
                    if value.type.dtype.numpy.kind in "biu" and not value.type.is_quantized
                }
    return rows


def _is_weights(value: Value) -> bool:
    stored = value.producer.inputs[0] if value.producer and value.producer.op == "DEQUANTIZE" else value
    return bool(stored and stored.stored is not None and len(value.type.shape) == 2)
