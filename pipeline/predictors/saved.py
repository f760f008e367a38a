"""Columns of saved outputs, which take part in a job in place of a model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.arrow.schemas import is_bytes
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.predictors.invoker import Call, Invoked, Invoker
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output, require_output
from pipeline.tensors import Rows, sample_shape, squeezed


@dataclass(frozen=True)
class SavedInvoker(Invoker):
    """An invoker that reads saved columns and runs nothing.

    Its `model` is the job's first, whose outputs the columns resemble.
    """

    title: str
    saved_outputs: Sequence[Output]
    column_of: Mapping[str, str]
    """The column of the data that holds each output, by the output's name."""

    @property
    def name(self) -> str:
        return self.title

    @property
    def description(self) -> str:
        return f"never: its outputs are read from {', '.join(map(repr, self.columns))}"

    @property
    def outputs(self) -> Sequence[Output]:
        return self.saved_outputs

    @property
    def entries(self) -> Sequence[Model]:
        return []

    @property
    def columns(self) -> Sequence[str]:
        return list(self.column_of.values())

    @property
    def working_bytes(self) -> int:
        return 0

    def invoke(self, call: Call) -> Invoked:
        return Invoked(
            {out.name: read_saved(call.records, self.column_of[out.name], out.spec) for out in self.outputs}, {}
        )

    def warm_up(self, call: Call) -> None:
        """There is nothing to warm up."""


def saved_invokers(
    options: EvaluationOptions, model: Model, outputs: Mapping[str, Output], dataset: DataSet
) -> list[SavedInvoker]:
    """A lone column stands for a model by itself. The columns that name their outputs stand for one together."""
    groups: dict[str, dict[str, str]] = {}
    named = {}
    for output, column in options.saved_columns(dataset.schema.names):
        dataset.require(column, "--saved")
        if output:
            named[require_output(output, list(outputs), "--saved")] = column
        elif len(outputs) > 1:
            raise JobRefused(f"say which output {column!r} holds, as --saved OUTPUT={column}; there are {[*outputs]}")
        else:
            groups[column] = {next(iter(outputs)): column}
    if named:
        groups["saved"] = named
    return [
        SavedInvoker(model, title, [_as_saved(outputs[key], dataset, columns[key]) for key in columns], columns)
        for title, columns in groups.items()
    ]


def _as_saved(output: Output, dataset: DataSet, column: str) -> Output:
    """Integers for a quantized output are its codes; floats are real values; bytes are the memory of its array."""
    spec = output.spec
    field = dataset.schema.field(column)
    dtype = spec.dtype if is_bytes(field.type) and output.is_numeric else element_dtype(field)
    if dtype is None:
        raise JobRefused(f"--saved: column {column!r} holds {field.type}, not numbers")
    if dtype.kind != "f" and spec.quantization is None and spec.dtype.kind == "f":
        raise JobRefused(
            f"--saved: column {column!r} holds integers, and {spec.name!r} is float; "
            "save real values, or name first the quantized model whose codes they are"
        )
    if dtype.kind == "f" or spec.quantization is None:
        spec = replace(spec, dtype=dtype, quantization=None)
    head = dataset.head([column])
    try:
        read_saved(head, column, spec)
    except RowError as error:
        if len(error.rows) == head.num_rows:
            raise JobRefused(f"--saved: {error.reasons[0]}") from None
    return replace(output, spec=spec)


def read_saved(batch: pa.RecordBatch, column: str, spec: TensorSpec) -> Rows:
    rows = arrays_of(batch, column, raw=spec.dtype)
    faults = dict[int, str]()
    shaped = []
    for position, group in enumerate([row[None] for row in rows] if isinstance(rows, list) else [rows]):
        try:
            shaped.append(_in_shape(group, spec))
        except ValueError as error:
            positions = [position] if isinstance(rows, list) else range(len(rows))
            faults |= dict.fromkeys(positions, f"column {column!r} {error}")
    if not faults and rows[0].dtype != spec.dtype:
        wrapped = (position for position, row in enumerate(rows) if (row.astype(spec.dtype) != row).any())
        faults = dict.fromkeys(wrapped, f"column {column!r} has values that are not {spec.dtype} codes")
    if faults:
        raise RowError(faults)
    return [group[0] for group in shaped] if isinstance(rows, list) else shaped[0]


def _in_shape(rows: Array, spec: TensorSpec) -> Array:
    given = rows.shape[1:]
    signature = spec.shape_signature
    if -1 not in sample_shape(spec):
        fits = squeezed(given) in (sample_shape(spec), (math.prod(spec.shape),))
        shape = spec.shape
    else:
        shape = (1,) * (len(signature) - len(given)) + given
        fits = len(shape) == len(signature) and all(wanted in (-1, size) for wanted, size in zip(signature, shape))
    if not fits:
        raise ValueError(f"has the shape {list(given)}, and the output {spec.name!r} {list(signature)}")
    return rows.reshape(len(rows), *shape).astype(spec.dtype, copy=False)
