"""Whatever gives outputs: a model, or columns of saved outputs. The first is the baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of, element_dtype
from pipeline.data.arrow.schemas import is_bytes
from pipeline.data.binding.binding import Arrays, Binding
from pipeline.data.dataset import DataSet
from pipeline.data.transforms.base import Placement
from pipeline.errors import JobRefused
from pipeline.evaluation.heads import Output
from pipeline.evaluation.output_pairs import pair_outputs
from pipeline.evaluation.refusals import require_output
from pipeline.evaluation.rows import Rows, real_values, sample_shape, squeezed
from pipeline.execution.sweep import Batch
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.measures.accumulators import Columns
from pipeline.models.metadata import NOTHING
from pipeline.models.model import Model
from pipeline.results.columns import column_name


@dataclass(frozen=True)
class Predictor:
    name: str
    outputs: Mapping[str, Output]
    """Under the names of the baseline's outputs that they are compared with."""
    model: int | None = None
    columns: Mapping[str, str] | None = None
    """For saved outputs, the column of each, by its spec's name."""
    surplus: Sequence[str] = ()
    """Its outputs that the baseline lacks."""
    compared: Sequence[str] = ()
    """The keys of `outputs` whose values are compared with the baseline's."""

    def results(self, batch: pa.RecordBatch, of_models: Sequence[Arrays]) -> dict[str, Rows]:
        if self.columns is not None:
            columns = self.columns
            return {key: _saved(batch, columns[out.spec.name], out.spec) for key, out in self.outputs.items()}
        return {key: of_models[self.model or 0][output.spec.name] for key, output in self.outputs.items()}


@dataclass(frozen=True)
class Lineup:
    """What consumers know of a batch's outputs. Each form of them is worked out once."""

    predictors: Sequence[Predictor]
    binding: Binding
    raw: bool

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.predictors]

    def codes(self, batch: Batch) -> list[dict[str, Rows]]:
        if "codes" not in batch.shared:
            batch.shared["codes"] = [each.results(batch.records, batch.outputs) for each in self.predictors]
        return list(batch.shared["codes"])

    def real(self, batch: Batch) -> list[dict[str, Rows]]:
        if "real" not in batch.shared:
            batch.shared["real"] = [
                {key: real_values(output.spec, own[key]) for key, output in each.outputs.items()}
                for each, own in zip(self.predictors, self.codes(batch))
            ]
        return list(batch.shared["real"])

    def calibrated(self, batch: Batch) -> list[dict[str, Rows]]:
        """Real values, with the calibration that the metadata states for a vector of scores."""
        if "calibrated" not in batch.shared:
            batch.shared["calibrated"] = [
                own | {key: how(own[key]) for key, output in each.outputs.items() if (how := output.calibration)}
                for each, own in zip(self.predictors, self.real(batch))
            ]
        return list(batch.shared["calibrated"])

    def reduced(self, batch: Batch) -> list[Any]:
        return [
            None if each.model is None or not batch.reduced else batch.reduced[each.model] for each in self.predictors
        ]

    def shown(self, batch: Batch) -> list[dict[str, Rows]]:
        return self.codes(batch) if self.raw else self.real(batch)

    def placements(self, batch: Batch, predictor: int) -> list[Placement]:
        model = self.predictors[predictor].model or 0
        feed = self.binding.picture_feed(model)
        return [
            feed.placement(*size) if all(size) else Placement.of(0, 0)
            for size in batch.bound.picture_sizes[model].tolist()
        ]

    def write(
        self,
        batch: Batch,
        columns: Columns,
        predictor: int = 0,
        output: str | None = None,
        notes: dict[str, str] | None = None,
    ) -> None:
        """Add those to the results whose names do not start with `_`."""
        candidate, several = self.predictors[predictor].name if predictor else None, len(self.predictors[0].outputs) > 1
        for stem in (stem for stem in columns if not stem.startswith("_")):
            name = column_name(stem, output if several else None, candidate)
            while name in batch.results or name == "row":
                name += "_"
            batch.results[name] = columns[stem]
            batch.notes.update({name: notes} if notes else {})


def line_up(job: EvaluationOptions, models: Sequence[Model], dataset: DataSet) -> list[Predictor]:
    """The baseline first, and each with its outputs under their own names."""
    found = []
    for index, model in enumerate(models):
        entry = model.module().entry_point(model.spec.signature)
        values = dict(zip(entry.output_names, entry.graph.outputs))
        outputs = [
            Output.of(spec, values[spec.name], model.metadata.outputs.get(spec.name, NOTHING)) for spec in model.outputs
        ]
        found.append(Predictor(model.name, {output.spec.name: output for output in outputs}, index))
    saved = _stand_ins(job, found, dataset)
    if job.saved_role == "baseline" and not saved:
        raise JobRefused("--saved-role baseline needs a column of outputs: give --saved")
    return [*saved, *found] if job.saved_role == "baseline" else [*found, *saved]


def paired(job: EvaluationOptions, predictors: Sequence[Predictor], *, keep_all: bool) -> list[Predictor]:
    """With the candidates' outputs under the baseline's names. With `keep_all` they need not pair, and all stay."""
    baseline, *candidates = predictors
    pairs, found = (
        pair_outputs(job, baseline.outputs, {each.name: each.outputs for each in candidates}, strict=not keep_all),
        [baseline],
    )
    for each in candidates:
        own = pairs[each.name]
        surplus = [name for name in each.outputs if name not in own.values()]
        if keep_all:
            keys = {name: key for key, name in own.items()} | {name: name + "_" * (name in own) for name in surplus}
            outputs = {keys[name]: output for name, output in each.outputs.items()}
        else:
            outputs = {key: each.outputs[name] for key, name in own.items()}
        found.append(replace(each, outputs=outputs, surplus=surplus, compared=list(own)))
    return found


def _stand_ins(job: EvaluationOptions, models: Sequence[Predictor], dataset: DataSet) -> list[Predictor]:
    """Each lone column is one stand-in; the columns that name their outputs are one together."""
    outputs, groups, named = models[0].outputs, dict[str, dict[str, str]](), {}
    for output, column in job.saved_columns(dataset.schema.names):
        dataset.require(column, "--saved")
        if output:
            named[require_output(output, list(outputs), "--saved")] = column
        elif len(outputs) > 1:
            raise JobRefused(f"say which output {column!r} holds, as --saved OUTPUT={column}; there are {[*outputs]}")
        else:
            groups[column] = {next(iter(outputs)): column}
    if named:
        groups["saved"] = named
    if clash := groups.keys() & {model.name for model in models}:
        raise JobRefused(f"a model and the saved outputs are both called {clash.pop()!r}; rename the model")
    return [
        Predictor(name, {key: _as_saved(outputs[key], dataset, col) for key, col in columns.items()}, None, columns)
        for name, columns in groups.items()
    ]


def _as_saved(output: Output, dataset: DataSet, column: str) -> Output:
    """Integers for a quantized output are its codes; floats are real values; bytes are the memory of its array."""
    spec, field = output.spec, dataset.schema.field(column)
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
        _saved(head, column, spec)
    except RowError as error:
        if len(error.rows) == head.num_rows:
            raise JobRefused(f"--saved: {error.reasons[0]}") from None
    return replace(output, spec=spec)


def _saved(batch: pa.RecordBatch, column: str, spec: TensorSpec) -> Rows:
    rows = arrays_of(batch, column, raw=spec.dtype)
    faults, shaped = dict[int, str](), []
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
    given, signature = rows.shape[1:], spec.shape_signature
    if -1 not in sample_shape(spec):
        fits = squeezed(given) in (sample_shape(spec), (math.prod(spec.shape),))
        shape = spec.shape
    else:
        shape = (1,) * (len(signature) - len(given)) + given
        fits = len(shape) == len(signature) and all(wanted in (-1, size) for wanted, size in zip(signature, shape))
    if not fits:
        raise ValueError(f"has the shape {list(given)}, and the output {spec.name!r} {list(signature)}")
    return rows.reshape(len(rows), *shape).astype(spec.dtype, copy=False)
