"""Traces the steps of a stream. Each trace takes the state as inputs, and returns the new state.

The first step has a trace of its own: only it runs CALL_ONCE, and sees the cells of a fresh interpreter. A second trace
serves all later steps. Like the body of a WHILE, it assumes only what is true of the state at every step.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from interpreter.ir.clone import clone_value
from interpreter.ir.graph import Graph, Node, Value, reachable_graphs
from interpreter.ir.types import Shape
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import Op, Tensor
from interpreter.ops.contract.registry import Trait, has_trait
from interpreter.trace.calls import Call, Trace
from interpreter.trace.tracer import Tracer, either, knowledge


@dataclass(frozen=True)
class StepTrace:
    trace: Trace
    """Its inputs are those that are fed, then the state. The first step's state is only the carried inputs."""
    state: list[Tensor]
    """The state for the next step."""


def drawing_node(graph: Graph) -> Node | None:
    """A node that draws random numbers, which would have to go on from step to step. None if there is none."""
    return next(
        (node for reached in reachable_graphs([graph]) for node in reached if has_trait(node, Trait.DRAWS)), None
    )


def trace_steps(
    tracer: Tracer, graph: Graph, shapes: Sequence[Shape], carry: Mapping[int, int]
) -> tuple[StepTrace, StepTrace]:
    """Traces the first step and the later ones.

    `carry` maps an input's position to that of the output which feeds it. `shapes` has the shapes of the fed inputs,
    and then those of the carried inputs at the first step.
    """
    fed = [at for at in range(len(graph.inputs)) if at not in carry]
    carried = sorted(carry)
    shapes = [shape for _, shape in sorted(zip((*fed, *carried), shapes))]
    first = tracer.trace(shapes)
    cells = [cell for cell in first.cells if cell in first.accesses.inherited]

    def left_by(trace: Trace) -> list[Tensor]:
        returned = [_requantized(trace, carry[at], graph.outputs[carry[at]], graph.inputs[at]) for at in carried]
        return [*returned, *(trace.cells[cell] for cell in cells)]

    known = after_first = left_by(first)
    while True:  # each round forgets something, so this ends
        state = [replace(tensor, shared=False) for tensor in known]  # rows need not be at the same step
        inputs = {at: Tensor.of(graph.inputs[at], shapes[at]) for at in fed} | dict(zip(carried, state))
        later = tracer.resume([inputs[at] for at in sorted(inputs)], dict(zip(cells, state[len(carried) :])))
        known = list(map(either, state, after_later := left_by(later)))
        if list(map(knowledge, known)) == list(map(knowledge, state)):
            break
    changing = [at for at, tensor in enumerate(state) if not tensor.is_constant]
    first.inputs = [first.inputs[at] for at in (*fed, *carried)]
    later.inputs = [*(inputs[at] for at in fed), *(state[at] for at in changing)]
    left = [_without_resource(later, len(fed) + number, after_later[at]) for number, at in enumerate(changing)]
    return StepTrace(first, [after_first[at] for at in changing]), StepTrace(later, left)


def _without_resource(trace: Trace, position: int, new: Tensor) -> Tensor:
    """Passes a resource's value in place of the resource, if the step only reads it and then assigns it.

    A backend can then take the whole step. `position` is the state's place among the inputs. Returns the tensor that
    holds the state after the step.
    """
    users = [call for call in trace.calls if trace.inputs[position] in call.inputs]
    if [call.node.op for call in users] != ["READ_VARIABLE", "ASSIGN_VARIABLE"] or users[1].outputs != [new]:
        return new
    old, assigned = users[0].outputs[0], users[1].inputs[1]
    if old.known_shape is None or old.dtype is not assigned.dtype or any(new in call.inputs for call in trace.calls):
        return new
    trace.inputs[position], trace.calls = old, [call for call in trace.calls if call not in users]
    return assigned


def _requantized(trace: Trace, position: int, output: Value, taker: Value) -> Tensor:
    """An output in the codes of the input that it feeds."""
    source = trace.outputs[position]
    result = Tensor.of(taker, source.known_shape)
    if result.quantization == source.quantization:
        return source
    node = Node("QUANTIZE", [clone_value(output)], [clone_value(taker)])
    op = Op(node, [source], [result], "dynamic-range")
    trace.calls.append(Call(node, op, [result], None if source.known_shape is None else infer(op)))
    return result
