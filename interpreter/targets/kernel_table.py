"""A runtime's kernels, as a table of operators and the types that each takes."""

from collections.abc import Mapping

from interpreter.ir.types import DType
from interpreter.ops.contract.context import Op
from interpreter.ops.contract.registry import registered_operators

_OUR_CUSTOM_OPERATORS = frozenset(entry.name for entry in registered_operators() if entry.custom)
"""Any other custom operator comes from a plugin, whose author is taken to bring it to the device too."""
_DATA_POSITIONS = {
    **dict.fromkeys(("SPLIT", "SELECT", "SELECT_V2", "FILL", "EMBEDDING_LOOKUP", "SCATTER_ND"), 1),
    **dict.fromkeys(("TRANSPOSE_CONV", "ONE_HOT", "SPARSE_TO_DENSE"), 2),
}
ANY_TYPE = "any"


def data_type(op: Op) -> DType | None:
    """The type by which a runtime picks the kernel."""
    data = op.optional(_DATA_POSITIONS.get(op.node.op, 0))
    return data.dtype if data else None


def is_from_plugin(op: Op) -> bool:
    return op.node.op == "CUSTOM" and op.node.label not in _OUR_CUSTOM_OPERATORS


class KernelTable:
    def __init__(self, operators_by_types: Mapping[str, str]) -> None:
        """Both the types and the operators are names with spaces between them."""
        self.rows = operators_by_types
        self._types = {name: types.split() for types, names in operators_by_types.items() for name in names.split()}

    def __contains__(self, operator: str) -> bool:
        return operator in self._types

    def lacks(self, op: Op) -> str | None:
        name = op.node.label
        if name not in self._types:
            return None if is_from_plugin(op) else f"the operator {name}"
        types = self._types[name]
        return None if types == [ANY_TYPE] or str(data_type(op)) in types else f"{name} on {data_type(op)}"
