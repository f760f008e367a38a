"""Computes the head of TFLite Micro's arena, which holds a model's tensors and its kernels' scratch memory.

The layout depends on the order of the file's tensors, and even on unused ones. So this reads the file, and not the IR.
"""

import bisect
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from interpreter.formats import load
from interpreter.formats.dialect import TFLITE, schema_class
from interpreter.formats.mapping import Content
from interpreter.ir.graph import Graph, Node
from interpreter.ir.module import Module
from interpreter.ir.types import DType, TensorType
from interpreter.limits import Limits
from interpreter.ops.contract.custom_options import flex_map

_ALIGNMENT = 16
_POINTER_BYTES = 8
"""The size of a pointer in the Python wheel. Only ADD_N's scratch memory depends on it."""
_NEVER = -1
_UNPLANNED = -1
_OFFLINE_PLAN = "OfflineMemoryAllocation"


class Arena(NamedTuple):
    head_bytes: int
    live_bytes: dict[tuple[int, int], int]
    """The memory in use while an operator runs, by the indices of its subgraph and of the operator."""


@dataclass
class _Buffer:
    size: int
    offset: int = _UNPLANNED
    first: int = _NEVER
    last: int = _NEVER
    """The steps from which and until which it is needed."""

    def use(self, step: int, *, makes: bool) -> None:
        self.last = step
        if makes and self.first == _NEVER:
            self.first = step


def plan_arena(content: Content, limits: Limits) -> Arena:
    """`content` is a `.tflite` file that TFLite Micro loads."""
    lifetimes = _Lifetimes(schema_class("Model").GetRootAs(content), load(memoryview(content), limits=limits))
    lifetimes.walk(0)
    tensors = (buffer for of_subgraph in lifetimes.tensors for buffer in of_subgraph)
    scratch = (buffer for place in sorted(lifetimes.scratch) for buffer in lifetimes.scratch[place])
    buffers = [buffer for buffer in (*tensors, *scratch) if buffer.size]
    live = {
        place: sum(buffer.size for buffer in buffers if buffer.first <= step <= buffer.last)
        for place, step in lifetimes.steps.items()
    }
    return Arena(_place(buffers), live)


class _Lifetimes:
    def __init__(self, file: Any, module: Module) -> None:
        self._file = file
        self._graphs = module.graphs
        self._step = 0
        stated = module.metadata.get(_OFFLINE_PLAN, b"")
        offsets = iter([offset for (offset,) in struct.iter_unpack("<i", stated[12:])])
        self.tensors = [
            [
                _buffer_of(file, subgraph.Tensors(at), next(offsets, _UNPLANNED))
                for at in range(subgraph.TensorsLength())
            ]
            for subgraph in map(file.Subgraphs, range(file.SubgraphsLength()))
        ]
        self.scratch: dict[tuple[int, int], list[_Buffer]] = {}
        self.steps: dict[tuple[int, int], int] = {}

    def walk(self, index: int) -> None:
        subgraph = self._file.Subgraphs(index)
        nodes = {node.origins[0]: node for node in self._graphs[index] if node.origins}
        self._use(index, _inputs(subgraph), makes=True)
        for at in range(subgraph.OperatorsLength()):
            operator = subgraph.Operators(at)
            self._step += 1
            start = self.steps[index, at] = self._step
            self._use(index, _outputs(operator), makes=True)
            if nodes[at].op == "VAR_HANDLE":  # its result points into the kernel's own data
                self.tensors[index][operator.Outputs(0)].size = 0
            for body in _bodies(nodes[at]):
                self._step += 1
                self.walk(self._graphs.index(body))
            self._use(index, [*_inputs(operator), *_outputs(operator)], makes=False)
            self.scratch[index, at] = [
                _Buffer(_aligned(size), first=start, last=self._step) for size in _scratch_sizes(nodes[at])
            ]
        self._use(index, _outputs(subgraph), makes=True)

    def _use(self, subgraph: int, tensors: list[int], *, makes: bool) -> None:
        for tensor in tensors:
            if tensor >= 0:
                self.tensors[subgraph][tensor].use(self._step, makes=makes)


def _inputs(table: Any) -> list[int]:
    return [table.Inputs(at) for at in range(table.InputsLength())]


def _outputs(table: Any) -> list[int]:
    return [table.Outputs(at) for at in range(table.OutputsLength())]


def _bodies(node: Node) -> list[Graph]:
    order = ("then_subgraph", "else_subgraph", "cond_subgraph", "body_subgraph", "init_subgraph")
    return [node.options[name] for name in order if name in node.options]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _buffer_of(file: Any, tensor: Any, offset: int) -> _Buffer:
    """Constants stay in the file, and variables go to the arena's tail unless an offline plan places them."""
    if file.Buffers(tensor.Buffer()).DataLength() or (tensor.IsVariable() and offset == _UNPLANNED):
        return _Buffer(0)
    dtype = next(dtype for dtype, code in TFLITE.type_codes.items() if code == tensor.Type())
    width = 4 if dtype is DType.RESOURCE else dtype.numpy.itemsize
    return _Buffer(_aligned(width * math.prod(map(tensor.Shape, range(tensor.ShapeLength())))), offset)


def _place(buffers: list[_Buffer]) -> int:
    """The largest first, and among equals the latest first, each in the lowest gap that is free for its whole life."""
    placed = sorted((buffer for buffer in buffers if buffer.offset != _UNPLANNED), key=lambda buffer: buffer.offset)
    for buffer in sorted((buffer for buffer in buffers[::-1] if buffer.offset == _UNPLANNED), key=lambda b: -b.size):
        buffer.offset = 0
        for other in placed:
            if other.first <= buffer.last and buffer.first <= other.last:
                if other.offset - buffer.offset >= buffer.size:
                    break
                buffer.offset = max(buffer.offset, other.offset + other.size)
        bisect.insort(placed, buffer, key=lambda other: other.offset)
    return max((buffer.offset + buffer.size for buffer in placed), default=0)


def _scratch_sizes(node: Node) -> Iterator[int]:
    """The sizes of the scratch buffers, in the order in which the portable kernel asks for them."""
    name = node.label
    operands = [value.type if value else TensorType(DType.INT8, ()) for value in node.inputs]
    if name == "ADD_N":
        yield _POINTER_BYTES * len(operands)
    elif name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED") and operands[1].dtype is DType.INT4:
        yield operands[1].size
    elif name == "TRANSPOSE_CONV" and operands[2].dtype.is_integer:
        if len(operands) > 3 and operands[3].dtype is DType.INT16:
            yield 8 * operands[3].size
        yield 4 * operands[2].dtype.numpy.itemsize * node.outputs[0].type.size
    elif name == "MIRROR_PAD":
        yield from [4 * len(operands[0].shape)] * 2
    elif name in ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN"):
        if name in ("MEAN", "SUM") and operands[0].dtype.is_integer:
            yield 4 * node.outputs[0].type.size
        yield from (4 * len(operands[0].shape), 4 * operands[1].size)
    elif name == "SVDF":
        yield 4 * operands[0].shape[0] * operands[1].shape[0]
        if operands[0].dtype.is_integer:
            yield 4 * node.outputs[0].type.size
    elif name == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        cell_state = operands[19]
        yield from [cell_state.size * cell_state.dtype.numpy.itemsize] * 4
    elif name == "SignalRfft":
        yield flex_map(node.options["data"], "its options")["fft_length"] * operands[0].dtype.numpy.itemsize
    elif name == "TFLite_Detection_PostProcess":
        options = flex_map(node.options["data"], "its options")
        boxes = operands[0].shape[1]
        kept = options["max_detections"]
        yield boxes
        counts = (
            4,
            operands[1].shape[2],
            1,
            1,
            kept,
            kept,
            1,
            kept,
            max(options["num_classes"], kept),
            min(boxes, kept),
        )
        yield from (4 * boxes * count for count in counts)
