"""Runs the shape rules through a graph, and the kernels too wherever all their operands are known."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from interpreter.errors import ModelError, RowError, UnsupportedError
from interpreter.ir.deferred import Stored
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module
from interpreter.ir.types import DType, Shape
from interpreter.limits import Limits
from interpreter.ops.contract.binding import infer
from interpreter.ops.contract.context import DATA_DEPENDENT, NeedsValue, Op, Tensor, require, require_supported
from interpreter.ops.contract.registry import Trait, find_operator, has_trait
from interpreter.targets import target_of
from interpreter.trace.calls import Call, Trace, branch_taken
from interpreter.trace.cells import Accesses, Cell, Cells, fresh_cells
from interpreter.trace.folding import folded
from interpreter.trace.guessing import guess_shapes
from interpreter.trace.kernel import located

INLINED = ("CALL", "CALL_ONCE", "STABLEHLO_COMPOSITE")
CONTROL_FLOW = ("IF", "STABLEHLO_CASE", "WHILE", *INLINED)
_REHEARSAL_NODES = 50_000
_TRACED_NODES = 2_000_000


class Tracer:
    """Traces one graph of a module, any number of times.

    With a `guess`, the trace cannot be run, and only serves to find shapes. Each dimension that depends on the data is
    then assumed to have that size. Where a shape rule needs run-time values, the shape in the file is used.
    """

    def __init__(self, module: Module, graph: Graph, limits: Limits, *, max_folded_bytes: float = math.inf) -> None:
        """Constant results over `max_folded_bytes` are left to be computed at run time."""
        self._module = module
        self._graph = graph
        self._limits = limits
        self._max_folded_bytes = max_folded_bytes
        self._target = target_of(module)
        self._cells = fresh_cells(graph)
        self._folded: dict[Node, tuple[list[Stored | None], list[Stored]]] = {}

    def trace(self, shapes: Sequence[Shape | None], guess: int | None = None) -> Trace:
        """The first invocation of a fresh interpreter."""
        inputs = [Tensor.of(value, shape) for value, shape in zip(self._graph.inputs, shapes)]
        return self._invoke(inputs, {}, set(), guess)

    def resume(self, inputs: list[Tensor], cells: Cells) -> Trace:
        """A later invocation, which finds these cells so, and skips CALL_ONCE."""
        return self._invoke(inputs, cells, set(self._module.graphs), None)

    def _invoke(self, inputs: list[Tensor], cells: Cells, initialized: set[Graph], guess: int | None) -> Trace:
        self._guess = guess
        self._initialized = initialized
        self._depth = 0
        self._accesses = Accesses()
        self._nodes = 0
        self._rehearsal_budget = _REHEARSAL_NODES
        trace = Trace(inputs, cells=self._cells | cells, accesses=self._accesses)
        trace.outputs = self._inline(self._graph, inputs, trace.cells, trace)
        return trace

    def _inline(self, graph: Graph, arguments: Sequence[Tensor], cells: Cells, trace: Trace) -> list[Tensor]:
        require(len(arguments) == len(graph.inputs), f"it passes {len(arguments)} values to {len(graph.inputs)} inputs")
        self._nodes += len(graph) + 1
        if self._nodes > _TRACED_NODES:
            raise UnsupportedError("its subgraphs call one another so often that they cannot be planned")
        scope = {value: _seen_as(value, tensor, trace) for value, tensor in zip(graph.inputs, arguments)}

        def tensor_of(value: Value) -> Tensor:
            if value.is_variable:
                self._accesses.read(value)
                return cells[value]
            if value not in scope:
                scope[value] = Tensor.of(value, value.type.shape, value.stored)
            return scope[value]

        for node in graph:
            operands = [tensor_of(value) if value else None for value in node.inputs]
            try:
                if node.op in CONTROL_FLOW:
                    results = self._control_flow(node, [operand for operand in operands if operand], cells, trace)
                    require(len(results) == len(node.outputs), f"its subgraph has {len(results)} outputs")
                    results = [_seen_as(value, result, trace) for value, result in zip(node.outputs, results)]
                else:
                    results = self._kernel(node, operands, cells, scope, trace)
            except ModelError as error:
                if self._depth:
                    raise located(error, node) from error.__cause__
                trace.problems.append(located(error, node))
                results = [Tensor.of(value, None) for value in node.outputs]
            scope.update(zip(node.outputs, results))
        outputs = [tensor_of(value) for value in graph.outputs]
        trace.tensors.update(scope)
        return outputs

    def _kernel(
        self, node: Node, operands: list[Tensor | None], cells: Cells, scope: dict[Value, Tensor], trace: Trace
    ) -> list[Tensor]:
        keys: dict[int, Cell] = {at: value for at, value in enumerate(node.inputs) if value and value.is_variable}
        for position, operand in enumerate(operands):
            if operand is not None and operand.dtype is DType.RESOURCE:
                key = None if operand.data is None or operand.size != 1 else operand.data.item()
                require_supported(key in cells, "a resource handle that is chosen at run time")
                keys[position] = str(key)
                operands[position] = cells[str(key)]
                if node.op != "ASSIGN_VARIABLE":
                    self._accesses.read(str(key))
        entry = find_operator(node)
        if entry and entry.own_state:
            keys[len(operands)] = node
            operands.append(cells[node])
            self._accesses.read(node)
        require_supported(not (self._depth and has_trait(node, Trait.DRAWS)), "random numbers inside IF or WHILE")
        updates = entry.updates(node) if entry else ()
        op = self._target.bind(node, operands, self._module)
        call = Call(node, op, [*op.outputs, *(op.input(position).specialized(None) for position in updates)])
        try:
            folded = self._resolve(call, shape_only=entry is not None and entry.shape_only)
        except ModelError as error:
            if isinstance(error, UnsupportedError) or not self._depth:
                raise
            # Only the rows that come this way are at fault, and they find out when they do.
            folded = False
            call.inferred = None
            for output in call.outputs:
                output.known_shape = None
        if not folded:
            trace.calls.append(call)
            for output in call.outputs:
                output.shared = not call.varies_by_row
        for position, state in zip(updates, call.outputs[len(node.outputs) :]):
            if position in keys:
                cells[keys[position]] = state
                self._accesses.write(keys[position])
            elif (written := node.inputs[position]) and not written.is_constant:
                scope[written] = state  # in place, so later readers of an ordinary tensor see it too
        return call.outputs[: len(node.outputs)]

    def _resolve(self, call: Call, *, shape_only: bool) -> bool:
        """Find what can be known of the call's results, and say whether that is everything."""
        try:
            if all(operand.known_shape is not None for operand in call.inputs):
                call.inferred = infer(call.op)
        except NeedsValue:
            pass
        if call.inferred is None:
            if self._guess is not None:
                guess_shapes(call, self._guess)
            return False
        for output, shape in zip(call.outputs, call.inferred.shapes):
            self._limits.check_tensor(output.name, shape, output.dtype.numpy.itemsize)
            if DATA_DEPENDENT not in shape:
                output.known_shape = shape
            elif self._guess is not None:
                output.known_shape = tuple(self._guess if dim == DATA_DEPENDENT else dim for dim in shape)
        if not shape_only and not all(operand.is_constant for operand in call.inputs):
            return False
        sizes = (math.prod(shape) * t.dtype.numpy.itemsize for t, shape in zip(call.outputs, call.inferred.shapes))
        if sum(sizes) > self._max_folded_bytes:
            return False
        for output, data in zip(call.outputs, self._fold(call, shape_only)):
            output.known_shape = data.shape
            output.stored = data
        return True

    def _fold(self, call: Call, shape_only: bool) -> list[Stored]:
        # Weights that a node expands are the same for every input shape, so they are expanded once.
        data = [None if operand is None or shape_only else operand.stored for operand in call.op.operands]
        earlier = self._folded.get(call.node)
        if shape_only or earlier is None or not all(map(operator.is_, data, earlier[0])):
            assert call.inferred is not None
            try:
                earlier = self._folded[call.node] = data, folded(call.op, call.inferred, data, self._limits)
            except RowError as error:
                raise ModelError(error.reasons[0]) from None
        return earlier[1]

    def _control_flow(self, node: Node, operands: list[Tensor], cells: Cells, trace: Trace) -> list[Tensor]:
        if node.op == "CALL_ONCE":
            require_supported(not self._depth, "CALL_ONCE inside IF or WHILE")
            if node.subgraphs[0] not in self._initialized:
                self._initialized.add(node.subgraphs[0])
                with self._accesses.once():
                    self._inline(node.subgraphs[0], [], cells, trace)
            return []
        if node.op in INLINED:
            return self._inline(node.subgraphs[0], operands, cells, trace)
        operands = [*operands, *cells.values()]
        bodies, results = self._loop(node, operands) if node.op == "WHILE" else self._branch(node, operands)
        if (bodies[0].outputs[0] if node.op == "WHILE" else operands[0]).varies_by_row:  # the rows part ways
            for result in results:
                result.shared = False
        trace.calls.append(Call(node, Op(node, operands, results, self._module.weight_mode), results, bodies=bodies))
        first_cell = len(results) - len(cells)
        cells.update(zip(list(cells), results[first_cell:]))
        return results[:first_cell]

    def _body(self, graph: Graph, arguments: Sequence[Tensor]) -> Trace:
        trace = Trace([tensor.specialized(tensor.known_shape, tensor.stored) for tensor in arguments])
        first_cell = len(arguments) - len(self._cells)
        cells = dict(zip(self._cells, trace.inputs[first_cell:]))
        self._depth += 1
        try:
            with self._accesses.perhaps():
                trace.outputs = self._inline(graph, trace.inputs[:first_cell], cells, trace)
        finally:
            self._depth -= 1
        trace.outputs += cells.values()
        return trace

    def _branch(self, node: Node, operands: list[Tensor]) -> tuple[tuple[Trace, ...], list[Tensor]]:
        require(len(operands) > len(self._cells), "it has no condition")
        if node.op == "IF":
            _require_condition(operands[0])
            graphs = [node.options["then_subgraph"], node.options["else_subgraph"]]
        else:
            require(operands[0].dtype is DType.INT32 and (graphs := node.subgraphs), "it needs an index and branches")
        bodies = tuple(self._body(graph, operands[1:]) for graph in graphs)
        require(len({len(body.outputs) for body in bodies}) == 1, "its branches have different numbers of outputs")
        possible = bodies
        if (choice := operands[0].data) is not None and choice.size == 1:
            possible = (bodies[branch_taken(choice, len(bodies)).item()],)
        return bodies, [reduce(either, ways, ways[0]) for ways in zip(*(body.outputs for body in possible))]

    def _loop(self, node: Node, operands: list[Tensor]) -> tuple[tuple[Trace, ...], list[Tensor]]:
        carried = operands
        while True:  # each round forgets something, so this ends
            body = self._body(node.options["body_subgraph"], carried)
            require(len(body.outputs) == len(carried), "its body does not return as many values as it takes")
            before = carried
            carried = list(map(either, carried, body.outputs))
            if list(map(knowledge, before)) == list(map(knowledge, carried)):
                break
        condition = self._body(node.options["cond_subgraph"], carried)
        require(len(condition.outputs) == 1 + len(self._cells), "its condition must have one output")
        _require_condition(condition.outputs[0])
        pure = all(map(operator.is_, condition.outputs[1:], condition.inputs[len(carried) - len(self._cells) :]))
        require_supported(pure, "a loop condition that changes variables")
        if any(tensor.known_shape is None for tensor in carried):
            for result, final in zip(carried, self._rehearse(node, operands)):
                result.known_shape = final.known_shape
        return (condition, body), carried

    def _rehearse(self, node: Node, carried: list[Tensor]) -> list[Tensor]:
        """Follow a loop whose trip count does not depend on the data, to learn the shapes that it ends with."""
        condition = node.options["cond_subgraph"]
        body = node.options["body_subgraph"]
        while self._rehearsal_budget > 0:
            self._rehearsal_budget -= len(condition) + len(body) + 1
            again = self._body(condition, carried).outputs[0].data
            if again is None or again.size != 1:
                break
            if not again.item():
                return carried
            carried = self._body(body, carried).outputs
        return []


def _seen_as(value: Value, tensor: Tensor, trace: Trace) -> Tensor:
    """Bytes cross into and out of a subgraph as they are, and each side reads them with its own quantization."""
    seen = Tensor.of(value, tensor.known_shape, tensor.stored)
    require(seen.dtype is tensor.dtype, f"it passes {tensor.dtype} as {value.name!r}, which is {seen.dtype}")
    if seen.quantization == tensor.quantization:
        return tensor
    if not seen.is_constant:
        seen.shared = tensor.shared
        trace.calls.append(Call.permute(tensor, seen))
    return seen


def either(a: Tensor, b: Tensor) -> Tensor:
    """A tensor with only the facts that hold for both `a` and `b`, as after an IF."""
    require(a.dtype is b.dtype, f"it gives {a.dtype} one way and {b.dtype} the other")
    either = replace(a, shared=not (a.varies_by_row or b.varies_by_row))
    if a.known_shape != b.known_shape:
        return either.specialized(None)
    same = a.stored is b.stored or (a.is_constant and b.is_constant and _same_bits(a, b))
    return either.specialized(a.known_shape, a.stored if same else None)


def knowledge(tensor: Tensor) -> tuple[Shape | None, bool, bool]:
    return tensor.known_shape, tensor.is_constant, tensor.varies_by_row


def _same_bits(a: Tensor, b: Tensor) -> bool:
    x, y = a.constant(), b.constant()
    return x.dtype == y.dtype and (x.tolist() == y.tolist() if x.dtype.hasobject else x.tobytes() == y.tobytes())


def _require_condition(tensor: Tensor) -> None:
    single = tensor.known_shape is None or tensor.size == 1
    require(tensor.dtype is DType.BOOL and single, "its condition must be one bool")
