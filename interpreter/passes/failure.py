"""Which nodes can fail a row. An exact pass leaves those in place even when nothing reads their results."""

from interpreter.ir.graph import Node
from interpreter.ir.types import DType
from interpreter.ops.contract.registry import Trait, has_trait, is_pure
from interpreter.passes.facts import Facts


def can_fail(node: Node, facts: Facts) -> bool:
    if not is_pure(node) or has_trait(node, Trait.PARTIAL):
        return True
    if has_trait(node, Trait.PARTIAL_ON_CODES) and node.outputs[0].type.dtype is not DType.FLOAT32:
        return True
    _, *others = node.inputs or (None,)
    computed = [value for value in others if value is not None and not value.is_constant]
    if (has_trait(node, Trait.UNARY) or node.op in ("TRANSPOSE", "SHAPE", "RANK")) and not computed:
        return facts.rank(node.outputs[0]) is None  # these take any size
    if any(facts.shape(value) is None for value in node.outputs):
        return True
    positions = any(value.type.dtype.is_integer and not value.type.is_quantized for value in computed)
    return positions and not has_trait(node, Trait.BINARY | Trait.JOINS)
