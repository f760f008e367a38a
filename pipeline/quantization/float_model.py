"""Prepares the float model for calibration and rewriting: it makes all weights constants, and all names unique."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from interpreter import infer_shapes, optimize
from interpreter.errors import shortened
from interpreter.ir import DType, Graph, Module, Node, Value
from interpreter.ir.clone import clone_module
from interpreter.limits import Limits
from pipeline.errors import JobRefused

_PASSES = "exact,fuse_scale,fuse_shift,recognize_clamps,fuse_float_dilation"
"""Each fusion saves a rounding. Those that make Circle's own operators would leave them in float."""
_LEAST_ENTRY = 32
"""The length of a table's entries from which each is worth a scale."""


def float_model(module: Module, name: str, limits: Limits, warn: Callable[[str], None], *, has_lookups: bool) -> Module:
    """`has_lookups` if the target gains from EMBEDDING_LOOKUP. Raises `JobRefused` for a model that is quantized."""
    for value in (value for graph in module.graphs for value in graph.values()):
        if value.type.is_quantized and _is_read_as_codes(value):
            raise JobRefused(
                f"{name} is already quantized: its tensor {shortened(value.name)!r} is {value.type.dtype}, "
                "and rounding it again "
                "would add to its error; give the float model that it was made from"
            )
    module = clone_module(module)
    if sum(_unpack_weights(graph) for graph in module.graphs):
        warn(f"{name} is already quantized to float16; its weights are rounded again from those")
    module = optimize(module, _PASSES, limits=limits)
    if sum(_matrices_to_dense_layers(graph) for graph in module.graphs):
        module = optimize(module, _PASSES, limits=limits)
    _state_ranks(module, limits)
    taken = {name for signature in module.signatures for name in signature.outputs}
    for graph in module.graphs:
        _whole_pools_to_means(graph)
        if has_lookups:
            _gathers_to_lookups(graph)
        _name_uniquely(graph, taken)
    return module


def _is_read_as_codes(value: Value) -> bool:
    """Converters leave scales on indices and shapes too."""
    return value.type.dtype.numpy.itemsize <= 2


def _unpack_weights(graph: Graph) -> int:
    """Makes sparse and float16 constants plain ones, and counts the latter."""
    widened = 0
    for node in graph:
        stored = next(iter(node.inputs), None)
        result = next(iter(node.outputs), None)
        if node.op not in ("DENSIFY", "DEQUANTIZE") or not (stored and result and stored.is_constant):
            continue
        if result not in graph.outputs:
            graph.replace_uses(result, Value.constant(result.name, np.asarray(stored.data), result.type.dtype))
            graph.erase(node)
            widened += node.op == "DEQUANTIZE"
    return widened


def _matrices_to_dense_layers(graph: Graph) -> int:
    """Turns products with a constant matrix into FULLY_CONNECTED.

    Only that operator takes a scale for each channel, a bias, and 4-bit weights.
    """
    count = 0
    for node in graph:
        if node.op != "BATCH_MATMUL" or node.options["adj_x"] or (matrix := node.inputs[1]) is None:
            continue
        if matrix.is_constant and matrix.type.dtype is DType.FLOAT32 and len(matrix.type.shape) == 2:
            data = np.asarray(matrix.data)
            weights = Value.constant(matrix.name, data if node.options["adj_y"] else np.ascontiguousarray(data.T))
            inputs = [node.inputs[0], weights, None]
            options = {"keep_num_dims": True}
            graph.replace_node(node, Node("FULLY_CONNECTED", inputs, node.outputs, options, origins=node.origins))
            count += 1
    return count


def _state_ranks(module: Module, limits: Limits) -> None:
    """Old converters state no shapes behind control flow, and XNNPACK's quantized layers then fail to load."""
    if any(not value.type.shape for graph in module.graphs for node in graph for value in node.outputs):
        for graph, inferred in zip(module.graphs, infer_shapes(module, limits=limits).graphs):
            for value, twin in zip(graph.values(), inferred.values()):
                if value.producer and not value.type.shape:
                    value.type = twin.type


def _whole_pools_to_means(graph: Graph) -> None:
    """A pool must keep its input's scale, of which an average over a whole picture uses only a few codes."""
    for node in graph:
        if node.op != "AVERAGE_POOL_2D" or (x := node.inputs[0]) is None or x.type.dtype is not DType.FLOAT32:
            continue
        options = node.options
        is_sure = not any(-1 in value.type.signature[1:] for value in graph.inputs)
        is_whole = x.type.signature[1:3] == (options["filter_height"], options["filter_width"])
        if is_sure and is_whole and (options["padding"], options["fused_activation_function"]) == ("VALID", "NONE"):
            inputs = [x, Value.constant("axes", [1, 2], DType.INT32)]
            graph.replace_node(node, Node("MEAN", inputs, node.outputs, {"keep_dims": True}, origins=node.origins))


def _gathers_to_lookups(graph: Graph) -> None:
    """Turns GATHERs from tables into EMBEDDING_LOOKUP, whose indices must be a vector of int32.

    Only that operator takes a scale for each entry, or for each block.
    """
    for node in graph:
        if node.op != "GATHER" or node.options["axis"] or node.options["batch_dims"]:
            continue
        table, indices = node.inputs
        (result,) = node.outputs
        if not (table and indices and table.is_constant and table.type.dtype is DType.FLOAT32):
            continue
        shape = (*indices.type.signature, *table.type.shape[1:])
        is_sure = indices.type.has_rank or -1 in shape or (indices in graph.inputs and indices.type.shape)
        if len(table.type.shape) != 2 or shape[-1] < _LEAST_ENTRY or shape.count(-1) > 1 or not is_sure:
            continue
        count = -1 if -1 in shape else indices.type.size
        flat = Value(f"{result.name}/indices", indices.type.with_shape((count,)))
        steps = [("RESHAPE", [indices, Value.constant("flat", [-1], DType.INT32)], flat)]
        if flat.type.dtype is not DType.INT32:
            steps.append(("CAST", [flat], flat := Value(flat.name, replace(flat.type, dtype=DType.INT32))))
        entries = Value(f"{result.name}/entries", result.type.with_shape((count, shape[-1])))
        for op, inputs, output in [*steps, ("EMBEDDING_LOOKUP", [flat, table], entries)]:
            graph.insert(Node(op, inputs, [output], origins=node.origins), before=node)
        restored = [entries, Value.constant("shape", shape, DType.INT32)]
        graph.replace_node(node, Node("RESHAPE", restored, [result], origins=node.origins))


def _name_uniquely(graph: Graph, taken: set[str]) -> None:
    """Calibration and recipes go by names. Those of inputs and outputs must stay."""
    ends = {*graph.inputs, *graph.outputs}
    taken.update(value.name for value in ends)
    for value in graph.values():
        if value.type.dtype.numpy.kind == "f":
            value.type = replace(value.type, quantization=None)
            value.recorded_range = None
        if value not in ends and value.producer:
            value.name = unused_name(value.name or value.producer.label.lower(), taken)


def unused_name(stem: str, taken: set[str]) -> str:
    """Adds it to `taken`."""
    name = stem
    count = 1
    while name in taken:
        name, count = f"{stem}#{count + 1}", count + 1
    taken.add(name)
    return name
