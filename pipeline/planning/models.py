"""Reads a job's models, and opens its data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from interpreter import RowError, TensorSpec
from interpreter.ir.types import Shape
from pipeline.choices import Choices
from pipeline.data.arrow.columns import arrays_of, element_dtype, holds_encoded
from pipeline.data.dataset import DataSet
from pipeline.data.opening import open_dataset
from pipeline.data.transforms.vocabularies import settings_beside
from pipeline.errors import JobRefused, cause_of, flag_of
from pipeline.job.model_options import INTERPRETER_KEYS, OWN_RUNTIME, ModelSpec
from pipeline.job.spec import Job
from pipeline.results.file_list import FileList
from pipeline.runners.model import Model, SuggestedInputs
from pipeline.runners.reading import read_model, runtime_of
from pipeline.storage.store import Store


def read_models_and_data(job: Job, dataset: DataSet | None, choices: Choices) -> tuple[list[Model], DataSet]:
    """`dataset` is the job's data, if that is open already."""
    specs = job.resolved_models()
    _refuse_idle_keys(job, specs)
    _refuse_idle_targets(job, specs)
    specs = [_with_target_of_twin(spec, specs) for spec in specs]
    models = {
        spec.name: _with_stated_rate(read_model(spec), choices) for spec in specs if runtime_of(spec)[0].states_inputs
    }
    stating = list(models.values())

    @cache
    def data() -> DataSet:
        try:
            return dataset or open_dataset(job, stating, job.out, None if job.overwrite else _earlier_files(job))
        except OSError as error:
            raise JobRefused(f"cannot read the data {job.data}: {cause_of(error)}") from error

    for spec in specs:
        runtime, reason = runtime_of(spec)
        choices.add(f"runtime of {spec.name}", runtime.name, reason)
        if runtime.name == OWN_RUNTIME:
            why = "--target, or the runtime that it is compared with" if spec.target else "its format and its operators"
            choices.add(f"target of {spec.name}", str(models[spec.name].target), why)
        if not runtime.states_inputs:
            suggested = _inputs_like(stating[0]) if stating else _inputs_from(data(), job, spec)
            model = models[spec.name] = read_model(spec, lambda: suggested)  # noqa: B023 - it is called at once
            shapes = ", ".join(f"{port.dtype}{list(port.shape_signature)}" for port in model.inputs)
            choices.add(f"inputs of {spec.name}", shapes, f"it ran on those, which follow from {suggested.source}")
    choices.add("format of the data", data().format, "--data-format" if job.data_format else "its files or its type")
    return [models[spec.name] for spec in specs], data()


def _with_stated_rate(model: Model, choices: Choices) -> Model:
    """A speech model's tokenizer may have the audio's rate beside it."""
    takes_signal = any(port.dtype.kind == "f" or port.quantization for port in model.inputs[:1])
    if model.sample_rate or model.spec.preprocess or not takes_signal:
        return model
    if not isinstance(
        rate := settings_beside(model.spec.tokenizer, "preprocessor_config.json").get("sampling_rate"), int
    ):
        return model
    choices.add(f"sample rate of {model.name}", f"{rate:,} Hz", "preprocessor_config.json, beside the tokenizer")
    return replace(model, spec=model.spec.model_copy(update={"sample_rate": rate}))


def _earlier_files(job: Job) -> FileList | None:
    with suppress(OSError, ValueError):  # whatever is wrong with the folder shows later
        return FileList.read(Store(job.out))
    return None


def _refuse_idle_keys(job: Job, specs: Sequence[ModelSpec]) -> None:
    """Some keys need our own interpreter. As the job's, they must reach a model on it; `layers` must reach all."""
    runtimes = [runtime_of(spec)[0] for spec in specs]
    accepted_by_any = {key for runtime in runtimes for key in runtime.accepted_keys}
    of_the_job = job.given([*INTERPRETER_KEYS, "capture"]).keys() - accepted_by_any
    for given, spec, runtime in zip(job.models, specs, runtimes):
        for key in sorted(
            {*given.given(INTERPRETER_KEYS), *job.given(["layers"]), *of_the_job} - runtime.accepted_keys
        ):
            raise JobRefused(
                f"{flag_of(key)} needs circleval's own interpreter, and {spec.name} runs on {runtime.name}; "
                "leave it out"
            )


def _refuse_idle_targets(job: Job, specs: Sequence[ModelSpec]) -> None:
    """Another runtime gives its own numbers. The job's target must reach a model that can follow it."""
    runtimes = [runtime_of(spec)[0] for spec in specs]
    follows = [runtime.name == OWN_RUNTIME or runtime.target == spec.target for spec, runtime in zip(specs, runtimes)]
    for given, spec, runtime, is_followed in zip(job.models, specs, runtimes, follows):
        if spec.target and not (is_followed if given.target else any(follows)):
            raise JobRefused(
                f"--target {spec.target} needs circleval's own interpreter, and {spec.name} runs on {runtime.name}; "
                "leave it out"
            )


def _with_target_of_twin(spec: ModelSpec, specs: Sequence[ModelSpec]) -> ModelSpec:
    """A file that the job also runs on one other runtime takes that one's target, so that each confirms the other."""
    targets = {runtime_of(other)[0].target for other in specs if other.path == spec.path} - {None}
    return spec.model_copy(update={"target": targets.pop()}) if len(targets) == 1 and not spec.target else spec


def _inputs_like(model: Model) -> SuggestedInputs:
    """An original takes real values where its conversion takes codes."""
    specs = [
        replace(spec, dtype=np.dtype(np.float32), quantization=None) if spec.quantization else spec
        for spec in model.inputs
    ]
    return SuggestedInputs(specs, f"the inputs of {model.name}", model.tokens, model.spec.layout)


def _inputs_from(dataset: DataSet, job: Job, spec: ModelSpec) -> SuggestedInputs:
    """Suggests an input for each entry of `--input`, or else one for the only column of pictures or tensors."""
    others = {job.label, *job.side_columns, *dataset.annotations}
    fitting = [name for name in dataset.schema.names if name not in others and _holds_tensors(dataset, name)]
    if not spec.input and len(fitting) != 1:
        raise JobRefused(f"{spec.name} does not say what it takes; name its column with --input x=COLUMN")
    specs = []
    for name, column in (spec.input or {"x": fitting[0]}).items():
        dataset.require(column, "--input")
        specs.append(_input_for(name, dataset, column, spec))
    return SuggestedInputs(specs, "the data's first rows")


def _holds_tensors(dataset: DataSet, column: str) -> bool:
    field = dataset.schema.field(column)
    is_picture = dataset.loaded(column) != column or holds_encoded(field.type)
    return is_picture or (element_dtype(field) is not None and field.type.num_fields > 0)


def _input_for(name: str, dataset: DataSet, column: str, spec: ModelSpec) -> TensorSpec:
    loaded = dataset.loaded(column)
    head = dataset.head([loaded])
    try:
        rows = list(arrays_of(head, loaded))
    except RowError as error:
        raise JobRefused(f"cannot tell what {spec.name} takes: {error.reasons[error.rows[0]]}") from None
    dtype = np.dtype(np.float32)
    if holds_encoded(head.schema.field(loaded).type):
        channels = 1 if all(row.ndim == 2 for row in rows) else 3
        signature: Shape = (*_picture_size(spec), channels)
    else:
        signature = tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*(row.shape for row in rows)))
        dtype = dtype if spec.normalizes or rows[0].dtype.kind == "f" else rows[0].dtype
    shape = tuple(size if size > 0 else first for size, first in zip(signature, (*rows[0].shape, 1)))
    return TensorSpec(name, (1, *shape), (1, *signature), dtype, None)


def _picture_size(spec: ModelSpec) -> tuple[int, int]:
    """The picture's height and width, as far as `--crop` or `--resize` fix them."""
    sides = [int(side) for side in (spec.crop or spec.resize or "").split("x") if side.isdecimal()]
    return (sides[0], sides[-1]) if len(sides) == 2 or (sides and spec.crop) else (-1, -1)
