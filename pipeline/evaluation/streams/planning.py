"""Whether a job's rows are sequences, and how each model is to get through them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from interpreter.ir.effects import shared_state
from interpreter.runtime.carrying import carried_positions
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.binding.feed import plain_name
from pipeline.data.binding.matching import input_called
from pipeline.data.binding.trial import holds_audio
from pipeline.data.dataset import DataSet
from pipeline.data.forms import Form
from pipeline.errors import JobRefused
from pipeline.evaluation.refusals import listed, require_output
from pipeline.evaluation.streams.stepping import Stepping, Way
from pipeline.evaluation.task import TASKS
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models.model import Model


def plan_stepping(options: EvaluationOptions, models: Sequence[Model], dataset: DataSet) -> Stepping | None:
    """Raises `JobRefused`."""
    for model in (model for model in models if model.spec.carry and not model.spec.stream):
        raise JobRefused(f"--carry passes state from step to step; add --stream for {model.name}")
    ways = [_way(options, model, dataset) for model in models]
    if not any(way.stepped for way in ways):
        return None
    notes = [
        f"the outputs of {way.whole.name} are pooled by their {way.reduce} over each row; --reduce chooses otherwise"
        for way in ways
        if way.reduce and not way.whole.spec.reduce
    ]
    seen = [_as_seen(options, way, dataset) for way in ways]
    first = dataset.head([dataset.loaded(name) for name in dataset.schema.names])
    return Stepping(seen, ways, notes=notes, row_bytes=first.nbytes // first.num_rows)


def on_lost_state(model: Model) -> str:
    unit, remedy = ("window", "") if model.stepped else ("row", "make each clip a row, or give --clip-id, and ")
    return (
        f"{model.name} keeps state from call to call, and here each {unit} starts afresh; "
        f"if they follow one another, {remedy}add --stream"
    )


def takes_whole_sequences(model: Model) -> bool:
    """Whether its only state is that of recurrent layers over many steps a call, which are meant to start afresh."""
    holders = [node for graph in model.module().graphs for node in graph if shared_state(node)]
    inputs = [node.inputs[0] if "SEQUENCE" in node.op else None for node in holders]
    return bool(inputs) and all(x and math.prod(x.type.shape[:2]) > 1 for x in inputs)


def _way(options: EvaluationOptions, model: Model, dataset: DataSet) -> Way:
    spec, carry = model.spec, _carried(model)
    is_asked = spec.stream or spec.hop or spec.reduce
    if not is_asked and not _takes_windows_of_audio(options, model, dataset):
        return Way(model, (), {}, None)
    for output in (output for output in model.outputs if output.ragged):
        raise JobRefused(
            f"the data decides the shape of {output.name!r} of {model.name}, so its steps cannot be joined"
        )
    try:
        carried_positions(model.inputs, model.outputs, carry)
    except ValueError as error:
        raise JobRefused(f"{model.name}: {error}") from None
    stepped = [own.name for own in model.inputs if own.name not in carry.values()]
    way = Way(model, stepped, carry, spec.reduce or _usual_pooling(options, model, carry, dataset))
    for output in model.outputs if way.reduce in ("mean", "max") else ():
        if output.dtype.kind not in "biuf":
            raise JobRefused(
                f"--reduce {way.reduce} needs numbers, and {output.name!r} is {output.dtype}; give --reduce last"
            )
    return way


def _takes_windows_of_audio(options: EvaluationOptions, model: Model, dataset: DataSet) -> bool:
    if not model.sample_rate or model.spec.preprocess or None in [Form.of(spec).size for spec in model.inputs]:
        return False
    named = set(model.spec.input.values()) or set(dataset.schema.names) - {options.label}
    return any(holds_audio(dataset, name, is_expected=True) for name in dataset.schema.names if name in named)


def _usual_pooling(
    options: EvaluationOptions, model: Model, carry: dict[str, str], dataset: DataSet
) -> Literal["last", "mean"] | None:
    """Steps are pooled only where one answer for the row is needed, or where the job has not spoken of steps at all."""
    sizes = [math.prod(spec.shape) for spec in model.outputs if spec.name not in carry]
    if options.task in TASKS:
        is_needed = not TASKS[options.task].takes_steps
    elif options.label and options.label in dataset.schema.names:
        is_series = holds_audio(dataset, options.label, is_expected=True) or _is_long_list(dataset, options.label)
        is_needed = not is_series and sizes != [1]
    else:
        gives_audio = any(size == math.prod(spec.shape) for size in sizes for spec in model.inputs)
        is_needed = not (model.spec.stream or model.spec.hop or gives_audio)
    return ("last" if model.spec.stream else "mean") if is_needed else None


def _is_long_list(dataset: DataSet, column: str) -> bool:
    """Whether it has real numbers for each step, as a regression's targets may."""
    field = dataset.schema.field(column)
    if not field.type.num_fields or (dtype := element_dtype(field)) is None or dtype.kind != "f":
        return False
    return len({len(row) for row in dataset.head([column])[column] if row.is_valid}) > 1


def _carried(model: Model) -> dict[str, str]:
    carry, names = {}, [spec.name for spec in model.outputs]
    for output, word in model.spec.carry.items():
        if (taker := input_called(model, word)) is None:
            inputs = listed([spec.name for spec in model.inputs])
            raise JobRefused(f"--carry OUTPUT=INPUT: {model.name} has no input {word!r}; it has {inputs}")
        carry[
            names[int(output)]
            if output not in names and output in map(str, range(len(names)))
            else require_output(output, names, "--carry")
        ] = taker.name
    return carry


def _as_seen(options: EvaluationOptions, way: Way, dataset: DataSet) -> Model:
    """Without the state that it passes itself, unless the data has its first value or the job asks to store it."""
    model, asked = way.whole, {name.strip() for entry in options.outputs for name in (entry, *entry.split(","))}
    fed = {spec.name for word in model.spec.input if (spec := input_called(model, word))}
    inputs = [
        spec
        for spec in model.inputs
        if spec.name not in way.carry.values()
        or spec.name in fed
        or {spec.name, plain_name(spec)} & {*dataset.schema.names}
    ]
    outputs = [spec for spec in model.outputs if spec.name not in way.carry or spec.name in asked] or model.outputs
    return replace(model, inputs=inputs, outputs=list(map(way.seen, outputs)), stepped=way.stepped)
