"""Times each operator as a model of its own. The runtimes' Python packages have no profiler."""

from collections.abc import Hashable
from dataclasses import replace

from interpreter.costs import OperatorCost, is_unpacking, stored_source
from interpreter.ir import DType, Graph, Module, Node, TensorType, Value
from interpreter.ir.clone import clone_node, clone_value
from interpreter.ir.graph import reachable_graphs
from interpreter.ir.types import Array
from interpreter.targets.xnnpack import unpacks_at_load
from pipeline.metrics.intervals import FEWEST_ROWS
from pipeline.profiling.stopwatch import RUNTIME_FAULTS, Measured, Stopwatch
from pipeline.profiling.subject import Subject, made_up

_LARGEST_SHAPE_OPERAND = 16
_NO_TIME = Measured(0.0, 0.0, 0.0)


def time_operators(subject: Subject, stopwatch: Stopwatch, seconds: float) -> dict[Node, Measured]:
    """Times the entry point's operators that can run alone, within about `seconds`.

    A loop's time includes its body's.
    """
    costs = [cost for cost in subject.costs if cost.op.node.graph is subject.graph]
    # A node that unpacks weights is timed with their reader, or is done once at loading.
    times = {cost.op.node: _NO_TIME for cost in costs if is_unpacking(cost.op)}
    alike: dict[Hashable, list[OperatorCost]] = {}
    for cost in costs:
        if cost.op.node not in times:
            alike.setdefault(_kind_of(cost), []).append(cost)
    seconds_per_part = seconds / FEWEST_ROWS / (len(alike) + 1)
    overhead = _time(subject, stopwatch, *_empty_part(subject.module), seconds_per_part) or _NO_TIME
    for group in alike.values():
        part = _part_of(subject.module, group[0])
        if measured := part and _time(subject, stopwatch, *part, seconds_per_part):
            net = Measured(*(max(end - overhead.value, 0.0) for end in measured))
            times |= dict.fromkeys((cost.op.node for cost in group), net)
    return times


def _time(subject: Subject, stopwatch: Stopwatch, part: Module, row: list[Array], seconds: float) -> Measured | None:
    try:
        loaded = stopwatch.load_part(subject, part, row)
        samples = [loaded.clock(seconds) for _ in range(FEWEST_ROWS)]
        loaded.unload()
    except RUNTIME_FAULTS:
        return None
    return Measured.of(samples)


def _kind_of(cost: OperatorCost) -> Hashable:
    """Equal for nodes that take the same time."""
    node = cost.op.node
    operands = [
        (
            (stored_source(value) or value).type.dtype,
            operand.dtype,
            operand.shape,
            value.is_constant or unpacks_at_load(value),
            operand.is_constant and operand.size <= _LARGEST_SHAPE_OPERAND and _is_index(value) and operand.ints(),
        )
        for value, operand in zip(node.inputs, cost.op.operands)
        if value and operand
    ]
    results = [value.type.dtype for value in node.outputs], cost.result_shapes
    return repr((node.label, node.options, list(map(id, node.subgraphs)), operands, results, cost.why_slow))


def _is_index(value: Value) -> bool:
    return value.type.dtype.is_integer and not value.type.is_quantized


def _part_of(module: Module, cost: OperatorCost) -> tuple[Module, list[Array]] | None:
    """The node alone, and a row for it. None for one that cannot stand alone, as the reader of a variable cannot."""
    node = cost.op.node
    tensors = [value for value in (*node.inputs, *node.outputs) if value]
    if not node.outputs or any(value.type.dtype is DType.RESOURCE for value in tensors):
        return None
    graph = Graph("part")
    copies: dict[Value, Value] = {}
    row = []

    def copy_weights(value: Value) -> None:
        if value.producer and (source := value.producer.inputs[0]):
            copy_weights(source)
            graph.insert(clone_node(value.producer, copies, {}))
        else:
            copies[value] = clone_value(value)

    for value, operand in zip(node.inputs, cost.op.operands):
        if value is None or operand is None or value in copies:
            continue
        if value.is_variable or stored_source(value):
            copy_weights(value)
        else:
            copies[value] = Value(value.name, value.type.with_shape(operand.shape))
            graph.inputs.append(copies[value])
            row.append(made_up(value, operand.shape) if operand.data is None else operand.data.copy())
    graph.outputs = list(graph.insert(clone_node(node, copies, {})).outputs)
    for result, shape in zip(graph.outputs, cost.result_shapes):
        result.type = result.type.with_shape(shape)
    return _alone(module, graph), row


def _empty_part(module: Module) -> tuple[Module, list[Array]]:
    """A model that does next to nothing. Its time is the overhead of any call into the runtime."""
    x, y = (Value(name, TensorType(DType.FLOAT32, (1,))) for name in "xy")
    graph = Graph("empty", [x])
    graph.insert(Node("NEG", [x], [y]))
    graph.outputs = [y]
    return _alone(module, graph), [made_up(x, (1,))]


def _alone(module: Module, graph: Graph) -> Module:
    return replace(module, graphs=reachable_graphs([graph]), signatures=[], metadata={}, attachments={})
