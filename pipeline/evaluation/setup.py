"""What a task is planned from: the models' outputs and the first labels."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.arrow.columns import arrays_of, element_dtype, holds_encoded
from pipeline.data.arrow.schemas import is_text
from pipeline.data.arrow.tensor_columns import without_rows
from pipeline.data.binding.binding import Binding
from pipeline.data.binding.trial import holds_audio
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.evaluation.class_names import name_classes
from pipeline.evaluation.embeddings import is_embedding
from pipeline.evaluation.heads import Output
from pipeline.evaluation.labels import Classes, is_one_hot
from pipeline.evaluation.masks import WHITE, without_colours
from pipeline.evaluation.predictors import Predictor
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import sample_shape, squeezed
from pipeline.execution.inference import Inference
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models.model import Model

NEEDS_THRESHOLD = "is not a sigmoid's; give --threshold, as a rule 0 for a logit and 0.5 for a probability"


@dataclass(frozen=True)
class LabelSample:
    """The first sound labels, as far as they have one shape."""

    values: Array

    @property
    def shape(self) -> Shape:
        return squeezed(self.values.shape[1:])

    @property
    def is_text(self) -> bool:
        return self.values.dtype.hasobject

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def is_whole(self) -> bool:
        return not self.is_float or bool((self.values == np.floor(self.values)).all())

    @property
    def is_binary(self) -> bool:
        return bool(np.isin(self.values, (0, 1)).all())

    @property
    def is_one_hot(self) -> bool:
        return bool(self.shape) and bool(is_one_hot(self.values.reshape(-1, *self.shape)).all())


@dataclass(frozen=True)
class TaskSetup:
    """Its properties raise `JobRefused`."""

    options: EvaluationOptions
    predictors: Sequence[Predictor]
    dataset: DataSet
    binding: Binding
    models: Sequence[Model]
    inference: Inference | None = None
    """If it is not the plain one."""
    keeps_format_1: bool = False
    """Whether it goes on in a folder of that format, and so must come to the task that that did."""
    notes: list[str] = field(default_factory=list)
    """What was taken from a model or the data that the job does not say."""
    warnings: list[str] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)
    """How labels are read otherwise than format 1 read them, so that such a folder is not resumed."""

    def model_of(self, predictor: int) -> Model:
        """Saved outputs stand for the first."""
        return self.models[self.predictors[predictor].model or 0]

    @property
    def is_reduced(self) -> bool:
        return bool(self.inference and self.inference.is_a_tasks_own)

    @property
    def has_steps(self) -> bool:
        """Whether the baseline's outputs are those of a sequence's steps."""
        return bool(self.model_of(0).stepped) and all(spec.ragged for spec in self.model_of(0).outputs)

    @cached_property
    def has_audio_for_labels(self) -> bool:
        return bool(self.options.label) and holds_audio(
            self.dataset, str(self.options.label), is_expected=self.binding.has_audio
        )

    @property
    def has_pictures_for_labels(self) -> bool:
        return holds_encoded(self.first_labels.schema.field(self.column).type)

    @property
    def column(self) -> str:
        return self.dataset.loaded(self.options.label) if self.options.label else ""

    @cached_property
    def first_labels(self) -> pa.RecordBatch:
        return self.dataset.head([self.column])

    @cached_property
    def sample(self) -> LabelSample:
        """For labels that are numbers, names or masks."""
        if self.has_audio_for_labels:
            raise JobRefused("the labels are audio; give --task enhancement, with --sample-rate")
        return _sample(self.first_labels, self.column)

    @cached_property
    def output(self) -> Output:
        """The one that such labels are for."""
        output = self.predictors[0].outputs[_labelled_output(self.options, self.predictors, self.sample)]
        if not output.is_numeric:
            raise JobRefused(f"labels cannot be compared with the output {output.spec.name!r} of {output.spec.dtype}")
        return output

    @property
    def shape(self) -> Shape:
        return sample_shape(self.output.spec)

    @property
    def is_for_an_embedding(self) -> bool:
        """Whether the labels name groups of rows, and no place in the output."""
        are_groups = not self.sample.shape and self.sample.is_whole
        return are_groups and not self.keeps_format_1 and is_embedding(self.output, self.model_of(0))

    @property
    def decides(self) -> bool:
        """Whether each of the output's values names a class."""
        return self.output.is_decision or self.output.last_op == "LOGISTIC" or self.options.threshold is not None

    def classes(self, count: int | None, output: Output) -> Classes:
        lists = [
            output.metadata.labels,
            *(out.metadata.labels for each in self.predictors for out in each.outputs.values()),
        ]
        stated = next((labels for labels in lists if len(labels) == count or (labels and count is None)), ())
        found = name_classes(self.options, self.dataset, count, stated)
        self.notes.extend(found.notes)
        self.warnings.extend(found.warnings)
        self.corrections.extend(["of labels by their names"] * bool(found.by_number))
        return Classes(count, self.options.label_offset, found.names, found.by_number)

    def try_labels(self, read: Callable[[pa.RecordBatch], object]) -> None:
        """Wrong names or widths are the job's fault; a number out of range may be its row's alone."""
        try:
            read(self.first_labels)
        except RowError as error:
            if len(error.rows) == self.first_labels.num_rows and (self.sample.is_text or self.sample.shape):
                raise JobRefused(f"--label {self.options.label}: {error.reasons[0]}") from None

    def refuse_keys(self, keys: Sequence[str], why: str) -> None:
        for key in self.options.given(keys):
            raise JobRefused(f"--{key.replace('_', '-')} {why}")

    def __str__(self) -> str:
        spec, values = self.output.spec, self.sample.values
        labels = "names" if self.sample.is_text else f"{values.dtype} {list(values.shape[1:])}"
        return f"the output {spec.name!r} ({spec.dtype} {list(spec.shape_signature)}) and labels of {labels}"


def _sample(head: pa.RecordBatch, column: str) -> LabelSample:
    field = head.schema.field(column)
    if is_text(field.type):
        return LabelSample(np.empty(0, object))
    if element_dtype(field) is None and not holds_encoded(field.type):
        raise JobRefused(f"the labels are {field.type}; they must be numbers, names or masks, or go to a --metric")
    try:
        rows = arrays_of(head, column)
    except RowError as error:
        if len(error.rows) < head.num_rows:
            return _sample(without_rows(head, error.rows), column)
        if field.type.num_fields or holds_encoded(field.type):
            raise JobRefused(f"none of the first labels can be read: {error.reasons[0]}") from None
        return LabelSample(np.empty(0, element_dtype(field)))
    if holds_encoded(field.type):
        rows = list(map(_as_mask, rows))
    values = np.stack([row for row in rows if row.shape == rows[0].shape])
    return LabelSample(values[np.isfinite(values).reshape(len(values), values[0].size).all(axis=1)])


def _as_mask(picture: Array) -> Array:
    with suppress(ValueError):  # its row will say why not
        return without_colours(picture, WHITE)
    return picture


def _labelled_output(job: EvaluationOptions, predictors: Sequence[Predictor], sample: LabelSample) -> str:
    outputs = predictors[0].outputs
    if job.label_output is not None:
        fitting = [require_output(job.label_output, list(outputs), "--label-output")]
    elif len(outputs) == 1:
        fitting = list(outputs)
    else:
        # Any vector could be scores, so only a lone one, or a lone softmax, leaves no doubt.
        fitting = [key for key, output in outputs.items() if could_fit(output, sample)]
        if len(fitting) > 1 and not sample.shape and not sample.is_float:
            fitting = [key for key in fitting if outputs[key].is_probability or outputs[key].is_decision]
    if len(fitting) != 1:
        raise JobRefused(f"say which output the labels are for with --label-output; there are {listed(list(outputs))}")
    for predictor in predictors:
        if fitting[0] not in predictor.outputs:
            if len(sample.shape) > 1:
                continue  # its mask may be of another size or kind
            raise JobRefused(f"{predictor.name} lacks the output {fitting[0]!r}, which the labels are for")
        if not sample.shape and -1 in sample_shape(predictor.outputs[fitting[0]].spec):
            raise JobRefused(
                f"the output {fitting[0]!r} of {predictor.name} varies in size, and each row has one label"
            )
    return fitting[0]


def could_fit(output: Output, sample: LabelSample) -> bool:
    shape = sample_shape(output.spec)
    if not sample.shape:
        return output.is_numeric and len(shape) <= 1
    return output.is_numeric and (shapes_fit(sample.shape, shape) or class_axis(shape, sample) is not None)


def shapes_fit(label: Shape, output: Shape) -> bool:
    if len(label) == len(output):
        return all(size in (-1, given) for given, size in zip(label, output))
    return label == (math.prod(output),)


def class_axis(shape: Shape, sample: LabelSample) -> int | None:
    """The axis of the output that a mask lacks."""
    if len(shape) > 1 and shape[-1] > 0 and shapes_fit(sample.shape, shape[:-1]):
        return -1
    return 0 if len(shape) > 1 and shape[0] > 0 and shapes_fit(sample.shape, shape[1:]) else None
