"""Which task the labels are for. It is inferred only where the model and the first labels leave no doubt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.data.columns import arrays_of, element_dtype, holds_encoded
from pipeline.data.dataset import DataSet
from pipeline.data.schemas import is_text
from pipeline.errors import JobRefused
from pipeline.evaluation.contenders import Contender
from pipeline.evaluation.heads import Head, Output
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.rows import sample_shape, squeezed
from pipeline.evaluation.tasks.base import Task
from pipeline.evaluation.tasks.class_names import class_names
from pipeline.evaluation.tasks.classification import Classification
from pipeline.evaluation.tasks.labels import Classes, is_one_hot
from pipeline.evaluation.tasks.masks import MaskGeometry
from pipeline.evaluation.tasks.regression import MOST_TARGETS, Regression
from pipeline.evaluation.tasks.segmentation import Segmentation
from pipeline.job.spec import Job

_LABEL_KEYS = ("task", "label_output", "labels_file", "label_offset", "ignore_label", "top_k")
_FOREIGN_KEYS = {
    "classification": ("ignore_label",),
    "regression": ("labels_file", "label_offset", "ignore_label", "top_k", "threshold"),
    "segmentation": ("top_k",),
}
_NEEDS_THRESHOLD = "is not a sigmoid's; give --threshold, as a rule 0 for a logit and 0.5 for a probability"


@dataclass(frozen=True)
class _Sample:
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


def choose_task(job: Job, contenders: Sequence[Contender], dataset: DataSet, geometry: MaskGeometry) -> Task | None:
    if job.label is None:
        _refuse_keys(job, _LABEL_KEYS, "needs --label")
        return None
    column = dataset.loaded(job.label)
    head = dataset.head([column])
    try:
        sample = _sample(head, column)
        key = _labelled_output(job, contenders, sample)
        output = contenders[0].outputs[key]
        name = job.task or _inferred(output, sample, job) or _ask(output, sample)
    except JobRefused:
        if job.metric and not _given(job, _LABEL_KEYS):
            return None  # the labels are for the user's metric alone
        raise
    _refuse_keys(job, _FOREIGN_KEYS[name], f"has no meaning for {name}")
    if not output.is_numeric or (sample.is_text and name != "classification"):
        raise JobRefused(f"{name} cannot measure {_described(output, sample)}")
    if name == "segmentation":
        task = _segmentation(job, dataset, key, output, sample, geometry)
    else:
        task = (_classification if name == "classification" else _regression)(job, dataset, key, output, sample)
    try:
        task.truth(head)
    except RowError as error:
        # Wrong names or widths are the job's fault; a number out of range may be its row's alone.
        if len(error.rows) == head.num_rows and (sample.is_text or sample.shape):
            raise JobRefused(f"--label {job.label}: {error.reasons[0]}") from None
    return task


def _given(job: Job, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if getattr(job, key) != Job.model_fields[key].default]


def _refuse_keys(job: Job, keys: Sequence[str], why: str) -> None:
    for key in _given(job, keys):
        raise JobRefused(f"--{key.replace('_', '-')} {why}")


def _sample(head: pa.RecordBatch, column: str) -> _Sample:
    field = head.schema.field(column)
    if is_text(field.type):
        return _Sample(np.empty(0, object))
    if element_dtype(field) is None and not holds_encoded(field.type):
        raise JobRefused(f"the labels are {field.type}; they must be numbers, names or masks, or go to a --metric")
    try:
        rows = arrays_of(head, column)
    except RowError as error:
        if len(error.rows) < head.num_rows:
            return _sample(head.take(np.delete(np.arange(head.num_rows), error.rows)), column)
        if field.type.num_fields or holds_encoded(field.type):
            raise JobRefused(f"none of the first labels can be read: {error.reasons[0]}") from None
        return _Sample(np.empty(0, element_dtype(field)))
    values = np.stack([row for row in rows if row.shape == rows[0].shape])
    return _Sample(values[np.isfinite(values).reshape(len(values), values[0].size).all(axis=1)])


def _labelled_output(job: Job, contenders: Sequence[Contender], sample: _Sample) -> str:
    outputs = contenders[0].outputs
    if job.label_output is not None:
        fitting = [require_output(job.label_output, list(outputs), "--label-output")]
    elif len(outputs) == 1:
        fitting = list(outputs)
    else:
        # Any vector could be scores, so only a lone one, or a lone softmax, leaves no doubt.
        fitting = [key for key, output in outputs.items() if _could_fit(output, sample)]
        if len(fitting) > 1 and not sample.shape and not sample.is_float:
            fitting = [key for key in fitting if outputs[key].is_probability or outputs[key].is_decision]
    if len(fitting) != 1:
        raise JobRefused(f"say which output the labels are for with --label-output; there are {listed(list(outputs))}")
    for contender in contenders:
        if fitting[0] not in contender.outputs:
            raise JobRefused(f"{contender.name} lacks the output {fitting[0]!r}, which the labels are for")
        if not sample.shape and -1 in sample_shape(contender.outputs[fitting[0]].spec):
            raise JobRefused(
                f"the output {fitting[0]!r} of {contender.name} varies in size, and each row has one label"
            )
    return fitting[0]


def _could_fit(output: Output, sample: _Sample) -> bool:
    shape = sample_shape(output.spec)
    if not sample.shape:
        return output.is_numeric and len(shape) <= 1
    return output.is_numeric and (_fits(sample.shape, shape) or _class_axis(shape, sample) is not None)


def _fits(label: Shape, output: Shape) -> bool:
    if len(label) == len(output):
        return all(size in (-1, given) for given, size in zip(label, output))
    return label == (math.prod(output),)


def _class_axis(shape: Shape, sample: _Sample) -> int | None:
    """The axis of the output that a mask lacks."""
    if len(shape) > 1 and shape[-1] > 0 and _fits(sample.shape, shape[:-1]):
        return -1
    return 0 if len(shape) > 1 and shape[0] > 0 and _fits(sample.shape, shape[1:]) else None


def _inferred(output: Output, sample: _Sample, job: Job) -> str | None:
    shape = sample_shape(output.spec)
    decides = output.is_decision or output.last_op == "LOGISTIC" or job.threshold is not None
    if sample.is_text:
        return "classification"
    if not sample.shape and shape:
        return "classification" if sample.is_whole and len(shape) == 1 else None
    if len(shape) == 1 and sample.is_one_hot and not output.is_decision:
        return "classification"
    if _fits(sample.shape, shape):
        if sample.is_one_hot and not decides:
            return "segmentation"
        if decides and sample.is_whole and (len(shape) != 1 or output.is_decision):
            return "segmentation" if shape else "classification"
        # Two whole numbers may be two classes, and a map of them a mask.
        are_amounts = sample.is_float or (
            len(shape) <= 1 and len(np.unique(sample.values)) > 2 and not output.is_discrete
        )
        in_doubt = not are_amounts or sample.is_binary or output.last_op == "SOFTMAX" or output.is_decision
        return None if in_doubt else "regression"
    # A mask of another size is still a mask, and its rows will say so.
    return "segmentation" if sample.is_whole and (len(shape) > 1 and len(sample.shape) > 0) else None


def _ask(output: Output, sample: _Sample) -> str:
    raise JobRefused(
        f"cannot tell what to measure from {_described(output, sample)}; "
        "give --task classification, regression or segmentation, or a --metric of your own"
    )


def _described(output: Output, sample: _Sample) -> str:
    labels = "names" if sample.is_text else f"{sample.values.dtype} {list(sample.values.shape[1:])}"
    spec = output.spec
    return f"the output {spec.name!r} ({spec.dtype} {list(spec.shape_signature)}) and labels of {labels}"


def _classes(job: Job, dataset: DataSet, head: Head) -> Classes:
    return Classes(head.classes, job.label_offset, class_names(job, dataset, head.classes))


def _classification(job: Job, dataset: DataSet, key: str, output: Output, sample: _Sample) -> Task:
    if (head := output.head(job.threshold)) is None:
        why = (
            "is not one score for each class" if sample_shape(output.spec) else f"is one value, and {_NEEDS_THRESHOLD}"
        )
        raise JobRefused(f"the output {key!r} {list(output.spec.shape_signature)} {why}")
    if head.kind == "scores":
        _refuse_keys(job, ["threshold"], f"is for an output of one value, and {key!r} has {head.classes}")
    if head.kind == "index":
        _refuse_keys(job, ["top_k"], f"needs scores, and the output {key!r} is a class")
    tops = [1] if head.kind == "index" else sorted({1, 5, job.top_k or 1})
    column = dataset.loaded(str(job.label))
    return Classification(key, column, head, _classes(job, dataset, head), tops, output.is_probability)


def _regression(job: Job, dataset: DataSet, key: str, output: Output, sample: _Sample) -> Task:
    shape = sample_shape(output.spec)
    if -1 not in shape and not _fits(sample.shape, shape):
        raise JobRefused(f"regression needs one shape for {_described(output, sample)}")
    targets = math.prod(shape) if -1 not in shape and 0 < math.prod(shape) <= MOST_TARGETS else 1
    centres = (
        np.median(sample.values.reshape(-1, targets).astype(float), 0) if sample.values.size else np.zeros(targets)
    )
    return Regression(key, dataset.loaded(str(job.label)), centres, not shape)


def _segmentation(
    job: Job, dataset: DataSet, key: str, output: Output, sample: _Sample, geometry: MaskGeometry
) -> Task:
    shape, head = sample_shape(output.spec), output.one_unit_head(job.threshold)
    if sample.values.size and not _could_fit(output, sample):
        sample = _Sample(geometry.applied(sample.values[0])[None])
    axis = None if output.is_discrete else _class_axis(shape, sample)
    if axis is None and head is None and len(shape) > 1 and shape[-1] > 0 and sample.is_one_hot:
        axis = -1
    if axis is not None:
        head = Head("scores", shape[axis])
    elif not (_fits(sample.shape, shape) or (-1 in shape and len(shape) == len(sample.shape))):
        raise JobRefused(
            f"the masks do not fit: {_described(output, sample)}; "
            "store them at the output's size, with one class number for each pixel"
        )
    if head is None:
        raise JobRefused(f"the output {key!r} has one value for each pixel, and {_NEEDS_THRESHOLD}")
    column = dataset.loaded(str(job.label))
    return Segmentation(key, column, head, _classes(job, dataset, head), axis == 0, job.ignore_label, geometry)
