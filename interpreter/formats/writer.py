"""Serializes a `Module` to the bytes of a `.circle` or `.tflite` file."""

from typing import Any

import flatbuffers
import numpy as np
from circle_schema import circle

from interpreter.errors import UnsupportedError
from interpreter.formats.dialect import CIRCLE, OPERATOR_CODES, WEIGHT_MODE_KEY, Dialect, schema_class
from interpreter.formats.fields import WithLaterVector
from interpreter.formats.options import write_options
from interpreter.formats.packing import GGML_LAYOUTS, pack, pack_ggml
from interpreter.formats.sparsity import dense_positions, write_sparsity
from interpreter.ir.graph import Graph, Node, Value
from interpreter.ir.module import Module, Signature
from interpreter.ir.types import Array, DType, Quantization

_ALIGNMENT = 16
_MX_TAG = 2
_MAX_INLINE_BYTES = (1 << 31) - (1 << 27)  # a flatbuffer ends at 2 GiB, and its tables need room too
_LEAST_OUTSIDE_BYTES = 256


def write_module(module: Module, dialect: Dialect) -> bytes:
    """The module node for node, whether or not the format's runtimes have kernels for it."""
    return b"".join(file_pieces(module, dialect))


def file_pieces(module: Module, dialect: Dialect, max_inline_bytes: int = _MAX_INLINE_BYTES) -> list[bytes]:
    """The flatbuffer and, if the constants are too large for it, those behind it."""
    model = _Writer(module, dialect).model()
    outside: list[_Buffer] = []
    if sum(len(buffer.content) for buffer in model.buffers) > max_inline_bytes:
        # Runtimes look for metadata only inside the flatbuffer.
        inside = {entry.buffer for entry in model.metadata}
        movable = (buffer for at, buffer in enumerate(model.buffers) if at not in inside)
        outside = [buffer for buffer in movable if len(buffer.content) >= _LEAST_OUTSIDE_BYTES]
    for buffer in outside:
        buffer.offset = 1  # any offset takes the same room, so a first packing tells where the flatbuffer ends
    head = _packed(model, dialect)
    end = len(head)
    tail = []
    for buffer in outside:
        gap = -end % _ALIGNMENT
        buffer.offset = end + gap
        tail += [bytes(gap), buffer.content]
        end = buffer.offset + len(buffer.content)
    return [_packed(model, dialect), *tail] if outside else [head]


def _packed(model: Any, dialect: Dialect) -> bytes:
    builder = flatbuffers.Builder(1 << 16)
    builder.Finish(model.Pack(builder), file_identifier=dialect.identifier)
    return bytes(builder.Output())


def _table(table_name: str, /, **fields: Any) -> Any:
    table = schema_class(table_name, "T")()
    vars(table).update(fields)
    return table


class _Buffer:
    """Stands in for the generated `BufferT`, which ignores the alignment that the schema asks for."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.offset = 0
        """Where in the file the content lies, if not in the flatbuffer."""

    def Pack(self, builder: Any) -> Any:
        inline = self.content and not self.offset
        if inline:
            builder.Prep(_ALIGNMENT, len(self.content))
            vector = builder.CreateByteVector(self.content)
        circle.Buffer.BufferStart(builder)
        if inline:
            circle.Buffer.BufferAddData(builder, vector)
        elif self.offset:
            circle.Buffer.BufferAddOffset(builder, self.offset)
            circle.Buffer.BufferAddSize(builder, len(self.content))
        return circle.Buffer.BufferEnd(builder)


class _Channels:
    """Replaces the schema's class for per-channel quantization, in order to store equal vectors only once.

    The zero points are nearly always all 0, and would otherwise take a tenth of a small quantized model.
    """

    def __init__(self, quantization: Quantization, vectors: dict[tuple[Any, ...], int]) -> None:
        self._quantization = quantization
        self._vectors = vectors

    def Pack(self, builder: Any) -> Any:
        def vector(array: Array) -> int:
            if (key := (builder, array.dtype, array.tobytes())) not in self._vectors:
                self._vectors[key] = builder.CreateNumpyVector(array.flatten())
            return self._vectors[key]

        scale, zero_point = vector(self._quantization.scale), vector(self._quantization.zero_point)
        table = circle.QuantizationParameters
        table.Start(builder)
        table.AddScale(builder, scale)
        table.AddZeroPoint(builder, zero_point)
        table.AddQuantizedDimension(builder, self._quantization.axis)
        return table.End(builder)


class _Writer:
    def __init__(self, module: Module, dialect: Dialect) -> None:
        self.module = module
        self.dialect = dialect
        self.graph_index = {graph: index for index, graph in enumerate(module.graphs)}
        self.tensor_index: dict[Graph, dict[Value, int]] = {}
        self.vectors: dict[tuple[Any, ...], int] = {}
        self.buffers = {b"": 0}
        self.codes: dict[tuple[str, str | None, int], int] = {}

    def model(self) -> Any:
        subgraphs = [self._subgraph(graph) for graph in self.module.graphs]
        entries = dict(self.module.metadata)
        if self.module.weight_mode != self.dialect.weight_mode:
            entries[WEIGHT_MODE_KEY] = self.module.weight_mode.encode()
        metadata = [_table("Metadata", name=name, buffer=self._buffer(content)) for name, content in entries.items()]
        return _table(
            "Model",
            version=self.dialect.version,
            description=self.module.description,
            subgraphs=subgraphs,
            operatorCodes=[self._operator_code(*key) for key in self.codes],
            signatureDefs=[self._signature(signature) for signature in self.module.signatures],
            metadata=metadata,
            buffers=[_Buffer(content) for content in self.buffers],
        )

    def _buffer(self, content: bytes) -> int:
        return self.buffers.setdefault(content, len(self.buffers))

    def _subgraph(self, graph: Graph) -> Any:
        values = list(dict.fromkeys([*graph.values(), *(value for node in graph for value in node.intermediates)]))
        index = self.tensor_index[graph] = {value: position for position, value in enumerate(values)}
        return _table(
            "SubGraph",
            name=graph.name,
            tensors=[self._tensor(value, values) for value in values],
            inputs=[index[value] for value in graph.inputs],
            outputs=[index[value] for value in graph.outputs],
            operators=[self._operator(node, index) for node in graph],
        )

    def _tensor(self, value: Value, values: list[Value]) -> Any:
        """Blockwise scales are tensors of their own, and are appended to `values`."""
        kind = value.type
        if kind.dtype not in self.dialect.type_codes:
            raise UnsupportedError(f"{self.dialect.suffix} has no type {kind.dtype}, which {value.name!r} has")
        return _table(
            "Tensor",
            name=value.name,
            type=self.dialect.type_codes[kind.dtype],
            shape=list(kind.shape),
            shapeSignature=None if kind.shape_signature is None else list(kind.shape_signature),
            hasRank=kind.has_rank,
            isVariable=value.is_variable,
            buffer=self._buffer(_content(value)),
            quantization=self._quantization(value, values),
            sparsity=value.sparsity and write_sparsity(value.sparsity),
        )

    def _quantization(self, value: Value, values: list[Value]) -> Any:
        quantization = None if value.type.dtype in GGML_LAYOUTS else value.type.quantization
        if quantization is None and value.recorded_range is None:
            return None
        stored = _table("QuantizationParameters")
        stored.min, stored.max = value.recorded_range or (None, None)
        if quantization and value.type.dtype in (DType.MXFP4, DType.MXINT8):
            stored.detailsType, stored.details = _MX_TAG, _table("MXQuantization", axis=quantization.axis)
        elif quantization and quantization.block_size:
            blocks = quantization.block_shape
            size = 0 if blocks else quantization.block_size
            details = _table("BlockwiseQuantization", scales=len(values), zeroPoints=-1, blockSize=size)
            with np.errstate(over="ignore"):
                halves = quantization.scale.astype(np.float16)
            scales = halves if np.array_equal(halves, quantization.scale) else quantization.scale
            values.append(Value.constant(f"{value.name}_scales", scales))
            if quantization.zero_point.any():
                details.zeroPoints = len(values)
                dtype = DType.FLOAT32 if quantization.zero_point.dtype.kind == "f" else DType.INT32
                values.append(Value.constant(f"{value.name}_zero_points", quantization.zero_point, dtype))
            stored.detailsType, stored.quantizedDimension = self.dialect.blockwise_tag, quantization.axis
            stored.details = WithLaterVector(details, np.array(blocks)) if blocks else details
        elif quantization and not quantization.per_tensor and value.recorded_range is None:
            return _Channels(quantization, self.vectors)
        elif quantization:
            stored.scale, stored.zeroPoint = quantization.scale.flatten(), quantization.zero_point.flatten()
            stored.quantizedDimension = quantization.axis
        return stored

    def _operator(self, node: Node, index: dict[Value, int]) -> Any:
        code = (node.op, node.label if node.op == "CUSTOM" else None, node.version)
        operator = _table(
            "Operator",
            opcodeIndex=self.codes.setdefault(code, len(self.codes)),
            inputs=[-1 if value is None else index[value] for value in node.inputs],
            outputs=[index[value] for value in node.outputs],
            intermediates=[index[value] for value in node.intermediates] or None,
        )
        if node.op == "CUSTOM":
            operator.customOptions = np.frombuffer(node.options["data"], np.uint8)
        write_options(node, operator, self.dialect, self.graph_index)
        return operator

    def _operator_code(self, op: str, custom_code: str | None, version: int) -> Any:
        code = OPERATOR_CODES.get(op)
        if code is None or (code < 0 and self.dialect is not CIRCLE):
            raise UnsupportedError(f"{self.dialect.suffix} has no operator {op}")
        return _table(
            "OperatorCode",
            builtinCode=code,
            deprecatedBuiltinCode=min(code, 127),
            customCode=custom_code,
            version=version,
        )

    def _signature(self, signature: Signature) -> Any:
        graph = signature.graph
        index = self.tensor_index[signature.graph]

        def entries(side: str) -> list[Any]:
            named = {name: getattr(graph, side)[at] for name, at in getattr(signature, side).items()}
            for (its_side, name), tensor in signature.stale.items():
                if its_side == side and (found := [value for value in index if value.name == tensor]):
                    named.setdefault(name, found[0])
            return [_table("TensorMap", name=name, tensorIndex=index[value]) for name, value in named.items()]

        return _table(
            "SignatureDef",
            signatureKey=signature.key,
            subgraphIndex=self.graph_index[graph],
            inputs=entries("inputs"),
            outputs=entries("outputs"),
        )


def _content(value: Value) -> bytes:
    kind = value.type
    data = value.data
    if data is None:
        return b""
    if kind.dtype in GGML_LAYOUTS and kind.quantization is not None:
        return pack_ggml(data, kind.dtype, kind.quantization)
    if value.sparsity is not None:
        data = data.reshape(-1)[dense_positions(value.sparsity, kind.shape)]
    return pack(data, kind.dtype)
