"""`TaskSetup` has all that a task's plan may look at.

A method that cannot decide something raises `JobRefused`, and names the flag that settles it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from interpreter import RowError
from interpreter.ir.types import Array, Shape
from pipeline.choices import Choices
from pipeline.data.arrow.columns import holds_encoded
from pipeline.data.arrow.tensor_columns import without_rows
from pipeline.data.binding.binding import Binding
from pipeline.data.binding.feed import Feed
from pipeline.data.binding.trial import holds_audio
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused, flag_of, listed
from pipeline.job.data_options import TextOptions
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.labels.class_indices import ClassReader
from pipeline.labels.class_names import name_classes
from pipeline.labels.sample import LabelSample, sample_labels
from pipeline.predictors.invoker import Call
from pipeline.predictors.predictor import Participant
from pipeline.runners.model import Model
from pipeline.runners.outputs import Output, require_output
from pipeline.tensors import Rows, real_values

NEEDS_THRESHOLD = "is not a sigmoid's; give --threshold, as a rule 0 for a logit and 0.5 for a probability"
_MOST_SHADES_OF_A_MASK = 16


@dataclass(frozen=True)
class JobSetup:
    """The facts about a job that are known before its data is bound to the models' inputs."""

    options: EvaluationOptions
    text: TextOptions
    models: Sequence[Model]
    dataset: DataSet
    choices: Choices


@dataclass(frozen=True)
class TaskSetup:
    options: EvaluationOptions
    participants: Sequence[Participant]
    dataset: DataSet
    binding: Binding
    choices: Choices

    @property
    def baseline(self) -> Participant:
        return self.participants[0]

    @property
    def outputs(self) -> Mapping[str, Output]:
        """The baseline's."""
        return self.baseline.outputs

    def picture_feed(self, participant: Participant) -> Feed:
        return self.binding.picture_feed(participant.model.name)

    @property
    def takes_pictures(self) -> bool:
        return any(feed.form.picture() for feed in self.binding.feeds[self.baseline.model.name])

    def first_inputs(self, participant: Participant) -> Rows:
        """The values that a model's picture input gets for the first good rows."""
        records = self.dataset.head(self.binding.columns)
        while records.num_rows:
            try:
                return self.binding.inputs(records).inputs[participant.model.name][
                    self.picture_feed(participant).spec.name
                ]
            except RowError as error:
                records = without_rows(records, error.rows)
        raise JobRefused(f"none of the first rows suits {participant.name}")

    def first_outputs(self, participant: Participant) -> Iterator[dict[str, Array]]:
        """Yields a model's real outputs for each of the first good rows.

        This uses numpy, as the driver may lack a GPU.
        """
        invoker = participant.invoker
        on_numpy = (
            replace(model, spec=model.spec.model_copy(update={"backend": "numpy"})) for model in invoker.entries
        )
        runners = [model.open() for model in on_numpy]
        head = self.dataset.head([*self.binding.columns, *invoker.columns])
        for records in (head.slice(row, 1) for row in range(head.num_rows)):
            with suppress(RowError), np.errstate(all="ignore"):
                inputs = self.binding.inputs(records).inputs[participant.model.name]
                tensors = invoker.invoke(Call(runners, inputs, records, lambda _: nullcontext())).tensors
                outputs = participant.outputs.items()
                yield {key: real_values(output.spec, tensors[output.name])[0] for key, output in outputs}

    def outputs_that(self, suits: Callable[[Output], bool]) -> list[Output]:
        """The baseline's outputs that suit. If `--label-output` names one, only that is considered."""
        if (name := self.options.label_output) is not None:
            return list(filter(suits, [self.outputs[require_output(name, list(self.outputs), "--label-output")]]))
        return list(filter(suits, self.outputs.values()))

    def choose_output(self, purpose: str, *preferences: Callable[[Output], bool]) -> Output:
        """The output that `--label-output` names, or the only one, or the only one that the `preferences` leave.

        `purpose` ends the sentence "say which output ...".
        """
        left = self.outputs_that(lambda _: True)
        reason = "--label-output" if self.options.label_output else "it is the only output"
        for suits in preferences:
            if len(left) > 1:
                left = list(filter(suits, left))
                reason = "no other output fits"
        if len(left) != 1:
            raise JobRefused(f"say which output {purpose} with --label-output; there are {listed(list(self.outputs))}")
        self.choices.add("output", repr(left[0].name), reason)
        return left[0]

    def counterpart(self, participant: Participant, first: Output, what: str, suits: Callable[[Output], bool]) -> str:
        """The key of its output that is paired with the baseline's `first`, or else of its only one that suits."""
        suiting = [key for key, output in participant.outputs.items() if suits(output)]
        if len(keys := [first.name] if first.name in participant.outputs else suiting) != 1:
            raise JobRefused(
                f"cannot tell which output of {participant.name} is its {what}; give --label-output or --pair-output"
            )
        return keys[0]

    def require_of_all(self, output: Output) -> None:
        for participant in self.participants:
            if output.name not in participant.outputs:
                raise JobRefused(f"{participant.name} lacks the output {output.name!r}, which this task needs")

    def choose_threshold(self, default: float, reason: str) -> float:
        given = self.options.threshold
        threshold = default if given is None else given
        self.choices.add("threshold", f"{threshold:g}", reason if given is None else "--threshold")
        return threshold

    def class_reader(self, count: int | None, output: Output) -> ClassReader:
        """Makes the reader of class labels, with the classes' names.

        Converters often drop those, so they may come from another model's metadata.
        """
        others = (other for participant in self.participants for other in participant.outputs.values())
        name_lists = [output.metadata.labels, *(other.metadata.labels for other in others)]
        stated = next((names for names in name_lists if len(names) == count or (names and count is None)), ())
        naming = name_classes(self.options, self.dataset, count, stated, self.choices)
        return ClassReader(count, self.options.label_offset, naming.names, naming.by_number)

    def refuse_keys(self, keys: Sequence[str], why: str) -> None:
        for key in self.options.given(keys):
            raise JobRefused(f"{flag_of(key)} {why}")

    @property
    def has_steps(self) -> bool:
        """Whether the baseline's outputs have an entry for each step of a sequence."""
        return bool(self.baseline.invoker.request.stepped) and all(out.spec.ragged for out in self.outputs.values())

    @property
    def label(self) -> str:
        """The column to read the labels from; empty without labels."""
        return self.dataset.loaded(self.options.label) if self.options.label else ""

    @cached_property
    def first_labels(self) -> pa.RecordBatch:
        return self.dataset.head([self.label])

    @cached_property
    def has_audio_for_labels(self) -> bool:
        label = self.options.label
        return label is not None and holds_audio(self.dataset, label, is_expected=self.binding.has_audio)

    @property
    def has_pictures_for_labels(self) -> bool:
        return holds_encoded(self.first_labels.schema.field(self.label).type)

    @property
    def has_photographs_for_labels(self) -> bool:
        """Whether they are pictures with more shades than a mask for the output would have classes."""
        output = self.labelled_output
        is_picture = len(output.shape) == 2 or (len(output.shape) == 3 and 3 in (output.shape[0], output.shape[-1]))
        is_grey_score = len(output.shape) == 2 and self.decides(output)
        gives_indices = output.is_decision or (output.is_discrete and len(output.shape) == 2)
        if not is_picture or is_grey_score or gives_indices or output.last_op == "SOFTMAX":
            return False
        return self.has_pictures_for_labels and len(np.unique(self.sample.values)) > _MOST_SHADES_OF_A_MASK

    @cached_property
    def sample(self) -> LabelSample:
        """The first labels, if they are numbers, names or pictures."""
        if self.has_audio_for_labels:
            raise JobRefused("the labels are audio; give --task enhancement, with --sample-rate")
        return sample_labels(self.first_labels, self.label)

    @cached_property
    def labelled_output(self) -> Output:
        """The one that the labels of the `sample` are for."""
        sample = self.sample
        are_classes = not sample.shape and not sample.is_float
        # Any vector could be scores, so only a lone one, or a lone softmax, leaves no doubt.
        output = self.choose_output(
            "the labels are for",
            lambda output: _could_fit(output, sample),
            lambda output: not are_classes or output.is_probability or output.is_decision,
        )
        if len(sample.shape) <= 1:  # a candidate's mask may be of another size or kind
            self.require_of_all(output)
        for participant in self.participants if not sample.shape else ():
            if -1 in participant.outputs[output.name].shape:
                raise JobRefused(
                    f"the output {output.name!r} of {participant.name} varies in size, and each row has one label"
                )
        if not output.is_numeric:
            raise JobRefused(f"labels cannot be compared with the output {output.name!r} of {output.spec.dtype}")
        return output

    def decides(self, output: Output) -> bool:
        """Whether each of its values names a class."""
        return output.is_decision or output.last_op == "LOGISTIC" or self.options.threshold is not None

    def try_labels(self, read: Callable[[pa.RecordBatch], object]) -> None:
        """Refuses the job if `read` turns down all the first labels."""
        try:
            read(self.first_labels)
        except RowError as error:
            if len(error.rows) == self.first_labels.num_rows:
                raise JobRefused(f"--label {self.options.label}: {error.reasons[0]}") from None

    def describe_labels(self) -> str:
        spec = self.labelled_output.spec
        values = self.sample.values
        labels = "names" if self.sample.is_text else f"{values.dtype} {list(values.shape[1:])}"
        return f"the output {spec.name!r} ({spec.dtype} {list(spec.shape_signature)}) and labels of {labels}"


def _could_fit(output: Output, sample: LabelSample) -> bool:
    if not sample.shape:
        return output.is_numeric and len(output.shape) <= 1
    return output.is_numeric and (
        shapes_fit(sample.shape, output.shape) or class_axis(output.shape, sample) is not None
    )


def shapes_fit(label: Shape, output: Shape) -> bool:
    if len(label) == len(output):
        return all(size in (-1, given) for given, size in zip(label, output))
    return label == (math.prod(output),)


def class_axis(shape: Shape, sample: LabelSample) -> int | None:
    """The axis of the output that a mask lacks."""
    if len(shape) > 1 and shape[-1] > 0 and shapes_fit(sample.shape, shape[:-1]):
        return -1
    return 0 if len(shape) > 1 and shape[0] > 0 and shapes_fit(sample.shape, shape[1:]) else None


def is_vector(output: Output) -> bool:
    """Whether it is a fixed number of values, two or more, for each row."""
    return output.is_numeric and not output.spec.ragged and len(output.shape) == 1 and output.shape[0] > 1


def is_map(output: Output) -> bool:
    """Whether it could have a height and a width."""
    return output.is_numeric and len(output.shape) in (2, 3)
