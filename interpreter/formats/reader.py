"""Parses the bytes of a `.circle` or `.tflite` file into a `Module`."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast, get_args

import numpy as np

from interpreter.errors import ModelError, UnsupportedError
from interpreter.formats.attachments import read_attachments
from interpreter.formats.dialect import (
    CIRCLE,
    DIALECTS,
    OPERATOR_NAMES,
    WEIGHT_MODE_KEY,
    Dialect,
    schema_class,
)
from interpreter.formats.fields import checked, later_vector, require_known
from interpreter.formats.mapping import Content
from interpreter.formats.options import read_options
from interpreter.formats.packing import GGML_LAYOUTS, unpack, unpack_ggml, unpacked
from interpreter.formats.sparsity import dense_positions, read_sparsity
from interpreter.ir.clone import clone_value
from interpreter.ir.collector import collector_paused
from interpreter.ir.deferred import Stored
from interpreter.ir.forms import form_of
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module, Signature, WeightMode
from interpreter.ir.types import Array, DType, Quantization, TensorType
from interpreter.ir.verifier import verify
from interpreter.limits import Limits

# What the generated bindings raise when an offset points outside the file or at something else.
_DAMAGE = (struct.error, IndexError, TypeError, ValueError, OverflowError, AttributeError)
_STRING_SLOTS = {
    "Model": 10,
    "OperatorCode": 6,
    "SubGraph": 12,
    "Tensor": 10,
    "Metadata": 4,
    "SignatureDef": 8,
    "TensorMap": 4,
}
_CUSTOM_TAG = 1
_MX_TAG = 2
_MULTI_AXIS_TAG = 3
_TENSOR_SLOT_10 = 24  # compression in Circle, an external buffer in TFLite


@collector_paused()
def read_module(content: Content, limits: Limits) -> Module:
    dialect = next((dialect for dialect in DIALECTS if content[4:8] == dialect.identifier), None)
    if dialect is None:
        raise ModelError(_describe_stranger(bytes(content[:64])))
    try:
        module = _Reader(content, dialect, limits).module()
    except ModelError as error:
        if isinstance(error.__cause__, _DAMAGE):
            raise ModelError(
                f"{error}; the file has {len(content):,} bytes, so copy or export it again"
            ) from error.__cause__
        raise
    module.attachments = read_attachments(content)
    verify(module, limits)
    module.file_suffix = dialect.suffix
    module.file_forms = frozenset(form_of(node, module.weight_mode) for graph in module.graphs for node in graph)
    return module


def _describe_stranger(content: bytes) -> str:
    if content.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer, not the model; fetch it with `git lfs pull`"
    if content[:1] == b"\x08" and content[2:3] in (b"\x12", b"\x1a", b"\x22", b"\x28", b"\x3a"):
        return "this looks like an ONNX model; convert it to .circle or .tflite first"
    return "the file is empty" if not content else "not a .circle or .tflite model: bytes 4 to 7 are not CIR0 or TFL3"


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise type(error)(f"{where}: {error}") from error.__cause__
    except _DAMAGE as error:
        raise ModelError(f"{where} is truncated or damaged") from error


def _text(owner: Any) -> str:
    """A table's one string: its name, key, code or description. The bindings would not notice it being cut short."""
    table = owner._tab
    if not (slot := table.Offset(_STRING_SLOTS[type(owner).__name__])):
        return ""
    text: bytes = table.String(table.Pos + slot)
    if len(text) != table.VectorLen(slot):
        raise ValueError("a string runs past the end")
    return text.decode(errors="replace")


def _ints(table: Any, field: str) -> tuple[int, ...]:
    vector = getattr(table, f"{field}AsNumpy")()
    return tuple(vector.tolist()) if isinstance(vector, np.ndarray) else ()


def _in_range(index: int, count: int, what: str) -> int:
    if not 0 <= index < count:
        raise ModelError(f"it refers to {what} {index}, but there are {count}")
    return index


class _Reader:
    def __init__(self, content: Content, dialect: Dialect, limits: Limits) -> None:
        self.content = content
        self.dialect = dialect
        self.limits = limits
        with _reading("the header"):
            self.model = checked(schema_class("Model").GetRootAs(content, 0))
        with _reading("the list of operator codes"):
            self.codes = [self._operator_code(code) for code in self._tables(self.model, "OperatorCodes")]
        with _reading("the list of subgraphs"):
            self.subgraphs = self._tables(self.model, "Subgraphs")
            self.graphs = [Graph(_text(stored), origin=index) for index, stored in enumerate(self.subgraphs)]

    def module(self) -> Module:
        for graph, stored in zip(self.graphs, self.subgraphs):
            with _reading(f"subgraph {graph.origin}"):
                self._fill_graph(graph, stored)
        with _reading("the list of signatures"):
            listed = self._tables(self.model, "SignatureDefs")
            # LiteRT looks at a signature only when it is asked to run it.
            signatures = [self._signature(stored) for stored in listed if stored.SubgraphIndex() < len(self.graphs)]
        with _reading("the metadata"):
            entries = self._tables(self.model, "Metadata")
            # LiteRT runs a model whose metadata has lost its buffer.
            buffers = [entry.Buffer() if entry.Buffer() < self.model.BuffersLength() else None for entry in entries]
            contents = [b"" if at is None else self._buffer(at).tobytes() for at in buffers]
            metadata = dict(zip(map(_text, entries), contents))
            mode = metadata.pop(WEIGHT_MODE_KEY, b"").decode(errors="replace") or self.dialect.weight_mode
            if mode not in get_args(WeightMode):
                raise ModelError(f"{WEIGHT_MODE_KEY} has the unknown value {mode!r}")
            return Module(self.graphs, signatures, metadata, _text(self.model), cast(WeightMode, mode))

    def _tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, f"{field}Length")()
        if 4 * count > len(self.content):
            raise ValueError(f"{count} {field}")
        return [checked(getattr(owner, field)(index)) for index in range(count)]

    def _operator_code(self, stored: Any) -> tuple[str, str, int]:
        # Old files have only the signed byte, in which Circle's own operators are negative.
        wide, byte = stored.BuiltinCode(), stored.DeprecatedBuiltinCode()
        code = max(wide, byte) if min(wide, byte) >= 0 else wide or byte
        return OPERATOR_NAMES.get(code, f"BUILTIN_{code}"), _text(stored), stored.Version()

    def _file_range(self, offset: int, size: int) -> Array:
        if offset + size > len(self.content):
            raise ModelError(f"its data ends at byte {offset + size:,} of a file of {len(self.content):,}")
        return np.frombuffer(self.content, np.uint8, size, offset)

    def _buffer(self, index: int) -> Array:
        if index == 0 and not self.model.BuffersLength():
            return self._file_range(0, 0)
        stored = checked(self.model.Buffers(_in_range(index, self.model.BuffersLength(), "buffer")))
        if stored.Offset() > 1:
            return self._file_range(stored.Offset(), stored.Size())
        return stored.DataAsNumpy() if stored.DataLength() else self._file_range(0, 0)

    def _fill_graph(self, graph: Graph, stored: Any) -> None:
        tensors = self._tables(stored, "Tensors")
        operators = self._tables(stored, "Operators")
        computed = {*_ints(stored, "Inputs"), *(at for operator in operators for at in _ints(operator, "Outputs"))}
        values: dict[int, Value] = {}

        def value_at(index: int) -> Value:
            """Read at its first use: what is wrong with a tensor that nothing uses does not matter."""
            if _in_range(index, len(tensors), "tensor") not in values:
                with _reading(f"tensor {index}"):
                    value = values[index] = self._value(tensors[index], stored)
                if index in computed:
                    # Runtimes overwrite whatever a converter left in the buffer of a computed tensor.
                    value.data = None
                    value.is_variable = False
                elif value.stored is None and value.type.size == 0:
                    value.data = np.zeros(value.type.shape, value.type.dtype.numpy)
            return values[index]

        def result_at(index: int) -> Value:
            """A tensor that is written again becomes a new value."""
            if (value := value_at(index)).producer is not None or value in graph.inputs:
                values[index] = clone_value(value)
            return values[index]

        graph.inputs = list(map(value_at, _ints(stored, "Inputs")))
        for index, operator in enumerate(operators):
            with _reading(f"operator {index}"):
                op, custom_code, version = self.codes[_in_range(operator.OpcodeIndex(), len(self.codes), "opcode")]
                node = Node(
                    op,
                    [None if at == -1 else value_at(at) for at in _ints(operator, "Inputs")],
                    list(map(result_at, _ints(operator, "Outputs"))),
                    self._options(op, custom_code, operator),
                    origins=(index,),
                    version=version,
                    intermediates=map(value_at, _ints(operator, "Intermediates")),
                )
                try:
                    graph.insert(node)
                except ValueError as error:
                    raise ModelError(f"{error}; the operators are out of order or form a cycle") from None
        graph.outputs = list(map(value_at, _ints(stored, "Outputs")))

    def _options(self, op: str, custom_code: str, operator: Any) -> dict[str, Any]:
        if op != "CUSTOM":
            return read_options(op, operator, self.dialect, self._graph_at)
        if operator.LargeCustomOptionsOffset() > 1:
            data = self._file_range(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()).tobytes()
        else:
            data = operator.CustomOptionsAsNumpy().tobytes() if operator.CustomOptionsLength() else b""
        return {"code": custom_code, "data": data}

    def _graph_at(self, index: int) -> Graph:
        return self.graphs[_in_range(index, len(self.graphs), "subgraph")]

    def _value(self, tensor: Any, subgraph: Any | None) -> Value:
        """`subgraph` is where blockwise scales are found; None while reading those scales themselves."""
        name = _text(tensor)
        shape = _ints(tensor, "Shape")
        if (dtype := self.dialect.types.get(tensor.Type())) is None:
            raise UnsupportedError(f"{name!r} has the unknown element type {tensor.Type()}")
        if (slot := tensor._tab.Offset(_TENSOR_SLOT_10)) and self._slot_is_set(tensor._tab.Pos + slot):
            storage = "is Huffman-compressed" if self.dialect is CIRCLE else "is stored in another file"
            raise UnsupportedError(f"{name!r} {storage}; export the model with plain weights")
        signature = _ints(tensor, "ShapeSignature")
        if len(signature) != len(shape):
            signature = shape
        signature = tuple(-1 if min(free, dim) < 0 else dim for free, dim in zip(signature, shape))
        shape = tuple(1 if dim == -1 else dim for dim in shape)
        if min(shape, default=0) < 0:
            raise ModelError(f"{name!r} has the impossible shape {list(shape)}")
        self.limits.check_tensor(name, shape, dtype.numpy.itemsize)

        parameters = checked(tensor.Quantization())
        quantization = parameters and subgraph and self._quantization(parameters, dtype, len(shape), subgraph)
        data: Stored | None
        raw = self._buffer(tensor.Buffer())
        data = None
        sparsity = read_sparsity(tensor.Sparsity()) if tensor.Sparsity() else None
        if sparsity is not None:
            positions = dense_positions(sparsity, shape)
            data = np.zeros(shape, dtype.numpy)
            data.reshape(-1)[positions] = unpack(raw, dtype, positions.size)
        elif raw.size and dtype in GGML_LAYOUTS:
            data, quantization = unpack_ggml(raw, dtype, shape)
        elif raw.size and dtype is not DType.RESOURCE:
            data = unpacked(raw, dtype, shape)
        if isinstance(data, np.ndarray):
            data.flags.writeable = False
        kind = TensorType(dtype, shape, quantization, signature if -1 in signature else None, bool(tensor.HasRank()))
        value = Value(name, kind, data, is_variable=bool(tensor.IsVariable()))
        value.sparsity = sparsity
        if parameters and parameters.MinLength() and parameters.MaxLength():
            value.recorded_range = parameters.MinAsNumpy(), parameters.MaxAsNumpy()
        return value

    def _slot_is_set(self, position: int) -> bool:
        return any(self.content[position : position + (1 if self.dialect is CIRCLE else 4)])

    def _quantization(self, stored: Any, dtype: DType, rank: int, subgraph: Any) -> Quantization | None:
        if dtype in (DType.MXFP4, DType.MXINT8):
            # ONE has a table for the axis; TICO puts it where other quantization has its own.
            if stored.DetailsType() != _MX_TAG:
                return Quantization.microscaled(stored.QuantizedDimension())
            require_known("MXQuantization", table := stored.Details())
            return Quantization.microscaled(
                schema_class("MXQuantization", "T").InitFromBuf(table.Bytes, table.Pos).axis
            )
        if stored.DetailsType() == self.dialect.blockwise_tag:
            return self._blockwise(stored.Details(), stored.QuantizedDimension(), subgraph)
        if (tag := stored.DetailsType()) > _CUSTOM_TAG or (tag and not stored.ScaleLength()):
            kind = {_CUSTOM_TAG: "custom", _MULTI_AXIS_TAG: "multi-axis"}.get(tag, f"unknown (kind {tag})")
            raise UnsupportedError(f"it has {kind} quantization, for which LiteRT has no reference kernel either")
        if not stored.ScaleLength():
            return None
        scale = stored.ScaleAsNumpy()
        zero_point = stored.ZeroPointAsNumpy() if stored.ZeroPointLength() else np.zeros(1, np.int64)
        if zero_point.size not in (1, scale.size):
            raise ModelError(f"it has {scale.size} scales and {zero_point.size} zero points")
        if scale.size == 1 and scale[0] == 0:
            return None  # how older converters say "not quantized"
        # A vector has one axis to mean; widely shipped models give their biases the axis of the weights.
        return Quantization(scale, zero_point, 0 if rank == 1 else stored.QuantizedDimension())

    def _blockwise(self, table: Any, axis: int, subgraph: Any) -> Quantization:
        require_known("BlockwiseQuantization", table)
        details = schema_class("BlockwiseQuantization", "T").InitFromBuf(table.Bytes, table.Pos)
        block_shape = tuple(later_vector("BlockwiseQuantization", table).tolist())

        def constant(index: int) -> Array:
            value = self._value(subgraph.Tensors(_in_range(index, subgraph.TensorsLength(), "tensor")), None)
            if value.data is None or min(block_shape, default=details.blockSize) <= 0:
                raise ModelError("its blockwise quantization has no scales or no block size")
            return value.data

        zero_point = 0 if details.zeroPoints == -1 else constant(details.zeroPoints)
        if block_shape:
            return Quantization.in_blocks(constant(details.scales), zero_point, block_shape)
        if np.any(np.mod(zero_point, 1)):
            raise ModelError("its zero points are fractions, which only a block_shape allows")
        return Quantization(constant(details.scales), zero_point, axis, details.blockSize)

    def _signature(self, stored: Any) -> Signature:
        graph = self.graphs[stored.SubgraphIndex()]
        subgraph = self.subgraphs[stored.SubgraphIndex()]
        stale: dict[tuple[str, str], str] = {}

        def positions(field: str) -> dict[str, int]:
            listed = _ints(subgraph, field)
            found = dict[str, int]()
            for entry in self._tables(stored, field):
                places = [place for place, index in enumerate(listed) if index == entry.TensorIndex()]
                if places:
                    found[_text(entry)] = next((p for p in places if p not in found.values()), places[0])
                else:
                    exists = entry.TensorIndex() < subgraph.TensorsLength()
                    stale[field.lower(), _text(entry)] = _text(subgraph.Tensors(entry.TensorIndex())) if exists else ""
            return found

        return Signature(_text(stored), graph, positions("Inputs"), positions("Outputs"), stale)
