"""Works out from the graph what each operator costs on its target: multiply-adds, weights and memory."""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, groupby

from interpreter.errors import ModelError
from interpreter.ir.graph import Graph, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.binding import KERNEL_FAULTS, infer
from interpreter.ops.contract.context import NeedsValue, Op
from interpreter.targets import target_of
from interpreter.trace.departures import traced_ops

_NARROW_BITS = {DType.INT4: 4, DType.UINT4: 4, DType.INT2: 2}


@dataclass
class OperatorCost:
    op: Op
    """The operator, with its operands' shapes for one row."""
    result_shapes: list[Shape]
    macs: int
    why_slow: str | None
    live_bytes: int = 0
    """The bytes of its subgraph's tensors that are needed while it runs. Weights are not among them."""

    @property
    def weights(self) -> list[Value]:
        """The constants that it reads, also through a node that unpacks them."""
        sources = (stored_source(value) for value in self.op.node.inputs if value and not is_unpacking(self.op))
        return list(dict.fromkeys(source for source in sources if source))


def operator_costs(module: Module, signature: str | None, limits: Limits) -> list[OperatorCost]:
    """The costs of the entry point's operators in order, and then of those in the subgraphs that it calls."""
    target = target_of(module)
    costs = []
    for op in traced_ops(module, module.entry_point(signature).graph, limits):
        cost = OperatorCost(op, [value.type.shape for value in op.node.outputs], 0, None)
        with suppress(ModelError, NeedsValue, *KERNEL_FAULTS):  # then the file's own shapes stand
            cost.why_slow = target.why_slow(op)
            inferred = infer(op)
            cost.macs = inferred.macs
            cost.result_shapes = [tuple(map(abs, shape)) for shape in inferred.shapes[: len(op.node.outputs)]]
        costs.append(cost)
    for graph, of_graph in groupby(costs, lambda cost: cost.op.node.graph):
        assert graph is not None
        _count_live_bytes(graph, list(of_graph))
    return costs


def stored_source(value: Value) -> Value | None:
    """The constant that it is, or that it is unpacked from."""
    node = value.producer
    if node and node.op in ("DEQUANTIZE", "DENSIFY") and (source := node.inputs[0]):
        return stored_source(source)
    return value if value.is_constant else None


def is_unpacking(op: Op) -> bool:
    return bool(op.node.outputs) and stored_source(op.node.outputs[0]) is not None


def tensor_bytes(dtype: DType, shape: Shape) -> int:
    return math.ceil(math.prod(shape) * _NARROW_BITS.get(dtype, 8 * dtype.numpy.itemsize) / 8)


def _count_live_bytes(graph: Graph, costs: list[OperatorCost]) -> None:
    shapes = {value: value.type.shape for value in graph.inputs}
    first_step = dict.fromkeys(graph.inputs, 0)
    last_step = dict(first_step)
    for step, cost in enumerate(costs):
        for value, operand in zip(cost.op.node.inputs, cost.op.operands):
            if value and operand and value in first_step:
                shapes[value] = operand.shape
                last_step[value] = step
        for value, shape in zip(() if is_unpacking(cost.op) else cost.op.node.outputs, cost.result_shapes):
            shapes[value] = shape
            first_step[value] = last_step[value] = step
    last_step |= dict.fromkeys(graph.outputs, len(costs) - 1)
    changes = [0] * (len(costs) + 1)
    for value, step in first_step.items():
        size = tensor_bytes(value.type.dtype, shapes[value])
        changes[step] += size
        changes[last_step[value] + 1] -= size
    for cost, live in zip(costs, accumulate(changes)):
        cost.live_bytes = live
