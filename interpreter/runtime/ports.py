"""A model's inputs and outputs as its users see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from interpreter.ir.graph import Graph, Value
from interpreter.ir.types import Array, DType, Quantization, Shape
from interpreter.ops.contract.context import Rows, Tensor
from interpreter.trace.calls import Trace
from interpreter.trace.shapes import DATA_SIZES, FREE_SIZES, common_signature, has_free_dimensions, input_shapes
from interpreter.trace.tracer import Tracer


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: Shape
    """One sample's stored sizes."""
    shape_signature: Shape
    """-1 for a dimension that is free, or that follows from a free one or from the data."""
    dtype: np.dtype[Any]
    quantization: Quantization | None
    ragged: bool = False
    """Whether the data decides the shape, so that this output is a list of arrays."""

    def dequantize(self, codes: Array) -> Array:
        """Real values as float32; a tensor that is not quantized stays as it is."""
        return codes if self.quantization is None else self.quantization.dequantize(codes, len(self.shape))

    def quantize(self, real: Array) -> tuple[Array, int]:
        """The nearest codes, and how many values lay outside their range."""
        if self.quantization is None:
            raise ValueError(f"{self.name!r} is not quantized")
        if np.isnan(real).any():
            raise ValueError(f"NaN has no code in {self.name!r}")
        codes = self.quantization.unclipped_codes(real, len(self.shape))
        clipped = np.clip(codes if self.dtype.itemsize <= 2 else codes.astype(float), *DType.of(self.dtype).bounds)
        return clipped.astype(self.dtype), int(np.count_nonzero(clipped != codes))


def input_spec(name: str, value: Value) -> TensorSpec:
    kind = value.type
    return TensorSpec(name, kind.shape, kind.signature, kind.dtype.numpy, Tensor.of(value, None).quantization)


def result_tensors(trace: Trace, captured: Sequence[Value]) -> list[Tensor]:
    return [*trace.outputs, *(trace.tensors[value] for value in captured)]


def result_specs(
    names: Sequence[str], graph: Graph, captured: Sequence[Value], tracer: Tracer, trace: Trace
) -> list[TensorSpec]:
    """Specs of the outputs, then of the captured tensors, by the rules where the file is silent or wrong."""

    def shapes(probe: Trace) -> list[Shape | None]:
        return [tensor.known_shape for tensor in result_tensors(probe, captured)]

    by_data = [shapes(trace)]
    if None in by_data[0]:
        by_data = [shapes(tracer.trace([tensor.shape for tensor in trace.inputs], guess)) for guess in DATA_SIZES]
    by_input = []
    if has_free_dimensions(graph):
        by_input = [shapes(tracer.trace(input_shapes(graph, size), DATA_SIZES[1])) for size in FREE_SIZES]
    specs = []
    for at, (name, value) in enumerate(zip(names, [*graph.outputs, *captured])):
        kind = value.type
        probes = [probe[at] for probe in by_data]
        fixed = common_signature(probes)
        # One lone probe that got through says nothing about the others.
        ragged = fixed is None or -1 in fixed or (len(probes) > 1 and probes.count(None) == len(probes) - 1)
        signature = common_signature(probe[at] for probe in by_data + by_input)
        if signature is None or (ragged and -1 not in signature):
            signature = (-1,) * len(kind.shape if signature is None else signature)
        stored = kind.shape
        if len(stored) == len(signature):
            signature = tuple(
                -1 if -1 in pair and (ragged or by_input) else pair[0] for pair in zip(signature, kind.signature)
            )
        else:
            stored = (1,) * len(signature)
        shape = tuple(size if dim < 0 else dim for dim, size in zip(signature, stored))
        specs.append(TensorSpec(name, shape, signature, kind.dtype.numpy, Tensor.of(value, None).quantization, ragged))
    return specs


def checked_inputs(specs: Sequence[TensorSpec], given: Mapping[str, npt.ArrayLike]) -> tuple[list[Rows], int]:
    """The rows of each input, in the model's shapes, and their number."""
    _check_names(specs, given)
    inputs: list[Rows] = []
    for spec in specs:
        rows = given[spec.name]
        if isinstance(rows, (list, tuple)) and len({np.shape(row) for row in rows}) > 1:
            inputs.append([_checked(spec, np.asarray(row)[None])[0, ...] for row in rows])
        else:
            inputs.append(_checked(spec, np.asarray(rows)))
    counts = set(map(len, inputs)) or {1}
    if len(counts) > 1:
        lengths = {spec.name: len(rows) for spec, rows in zip(specs, inputs)}
        raise ValueError(f"the inputs have different numbers of rows: {lengths}")
    return inputs, counts.pop()


def checked_sequences(
    specs: Sequence[TensorSpec], given: Mapping[str, Any], count: int
) -> tuple[list[list[Array]], Array]:
    """Returns each input's steps for each of `count` rows, in the model's shapes; and how many steps each row has."""
    _check_names(specs, given)
    inputs = []
    for spec in specs:
        if (found := row_count(spec, given[spec.name])) != count:
            raise ValueError(f"input {spec.name!r} has {found} rows, not {count}")
        rows = map(np.asarray, given[spec.name])
        inputs.append([row if row.shape[:1] == (0,) else _checked(spec, row, "steps") for row in rows])
    lengths = np.array([list(map(len, rows)) for rows in inputs], np.int64)
    for row in np.flatnonzero((lengths != lengths[0]).any(axis=0)):
        steps = {spec.name: int(length) for spec, length in zip(specs, lengths[:, row])}
        raise ValueError(f"the inputs of row {row} have different numbers of steps: {steps}")
    return inputs, lengths[0]


def row_count(spec: TensorSpec, sequences: Any) -> int:
    if not isinstance(sequences, (list, tuple)) and not np.ndim(sequences):
        raise ValueError(f"input {spec.name!r} must be (rows, steps, *shape), or a list of (steps, *shape)")
    return len(sequences)


def _check_names(specs: Sequence[TensorSpec], given: Mapping[str, Any]) -> None:
    if set(given) != {spec.name for spec in specs}:
        raise ValueError(f"the model's inputs are {[spec.name for spec in specs]}, but {list(given)} were given")


def _checked(spec: TensorSpec, rows: Array, axis: str = "rows") -> Array:
    if rows.shape[1:] == spec.shape and rows.ndim and rows.dtype == spec.dtype and not spec.dtype.hasobject:
        return rows
    if spec.dtype.hasobject and rows.dtype.kind in "OSU":
        encoded = [text.encode() if isinstance(text, str) else text for text in rows.reshape(-1).tolist()]
        rows = np.array(encoded, object).reshape(rows.shape)
    elif rows.dtype.newbyteorder("=") != spec.dtype:
        remedy = "quantize real values with spec.quantize" if spec.quantization else "convert it with astype"
        raise ValueError(f"input {spec.name!r} must be {spec.dtype}, not {rows.dtype}; {remedy}")
    sample = rows.shape[1:]
    if len(sample) == len(spec.shape) - 1 and spec.shape[0] == 1:
        sample = (1, *sample)
    wanted = spec.shape_signature
    if not rows.ndim or len(sample) != len(wanted) or any(dim not in (-1, size) for dim, size in zip(wanted, sample)):
        raise ValueError(f"input {spec.name!r} must have the shape ({axis}, *{list(wanted)}), not {rows.shape}")
    return rows.astype(spec.dtype, copy=False).reshape(len(rows), *sample)
