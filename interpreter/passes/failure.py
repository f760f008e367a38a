"""Which nodes can fail a row. An exact pass leaves those in place even when nothing reads their results."""

from interpreter.ir.effects import is_pure
from interpreter.ir.graph import Node
from interpreter.ir.types import DType
from interpreter.passes.facts import Facts
from interpreter.passes.operators import BINARY, UNARY

_INDEXING = ("GATHER", "EMBEDDING_LOOKUP", "HASHTABLE", "SCATTER_ND", "SPARSE_TO_DENSE", "SEGMENT", "SUPPRESSION")
_PARTIAL = {"FLOOR_DIV", "FLOOR_MOD"}
_PARTIAL_ON_INTEGERS = {"DIV", "LOG", "POW", "RSQRT", "SQRT"}


def can_fail(node: Node, facts: Facts) -> bool:
    if not is_pure(node) or node.op in _PARTIAL or any(word in node.op for word in _INDEXING):
        return True
    if node.op in _PARTIAL_ON_INTEGERS and node.outputs[0].type.dtype is not DType.FLOAT32:
        return True
    _, *others = node.inputs or (None,)
    computed = [value for value in others if value is not None and not value.is_constant]
    if node.op in (*UNARY, "TRANSPOSE", "SHAPE", "RANK") and not computed:
        return facts.rank(node.outputs[0]) is None  # these take any size
    if any(facts.shape(value) is None for value in node.outputs):
        return True
    positions = any(value.type.dtype.is_integer and not value.type.is_quantized for value in computed)
    return positions and node.op not in (*BINARY, "CONCATENATION", "PACK")
