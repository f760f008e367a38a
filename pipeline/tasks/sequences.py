"""Decides whether a job's rows are sequences, and whether each model takes them as streams or as windows."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from interpreter.ir import Node
from interpreter.ir.effects import shared_state
from interpreter.passes.operators import unmarked_state
from interpreter.runtime.carrying import carried_positions
from pipeline.data.arrow.columns import element_dtype
from pipeline.data.binding.feed import plain_name
from pipeline.data.binding.matching import input_called
from pipeline.data.binding.trial import holds_audio
from pipeline.data.dataset import DataSet
from pipeline.data.forms import Form
from pipeline.errors import JobRefused, listed
from pipeline.predictors.invoker import Invoker
from pipeline.predictors.steps import KeptState, Pooling, StepInvoker
from pipeline.runners.model import Model
from pipeline.runners.outputs import require_output
from pipeline.tasks.setup import JobSetup

_ReasonToReduce: TypeAlias = Callable[[Model, dict[str, str]], str | None]
"""Takes a model and what it carries, and says why its steps need pooling."""


def pooling_invokers(setup: JobSetup) -> list[Invoker]:
    """The invokers for a task that needs one answer for each row."""
    return _invokers(setup, lambda *_: "the task needs one answer for each row")


def stepwise_invokers(setup: JobSetup) -> list[Invoker]:
    """The invokers for a task that takes the outputs of all steps."""
    return _invokers(setup, lambda *_: None)


def likely_invokers(setup: JobSetup) -> list[Invoker]:
    """While the task is not known."""
    return _invokers(setup, partial(_why_pool, setup))


def _invokers(setup: JobSetup, why_pool: _ReasonToReduce) -> list[Invoker]:
    invokers = [_invoker(setup, model, why_pool) for model in setup.models]
    is_stepped = [isinstance(invoker, StepInvoker) for invoker in invokers]
    for model, stepped in zip(setup.models, is_stepped) if setup.dataset.rows > 1 or any(is_stepped) else ():
        if model.has_state and model.spec.stream is None and (holders := _state_holders(model)):
            unit, remedy = ("window", "") if stepped else ("row", "make each clip a row, or give --clip-id, and ")
            message = (
                f"{model.name} keeps state from call to call; if the {unit}s follow one another, {remedy}add --stream"
            )
            if _takes_whole_sequences(holders):
                setup.choices.notes.append(f"{message}. Here each {unit} starts afresh")
            else:
                setup.choices.open_questions.append(f"{message}. If each {unit} is to start afresh, add --no-stream")
    return invokers


def _invoker(setup: JobSetup, model: Model, why_pool: _ReasonToReduce) -> Invoker:
    spec = model.spec
    if spec.carry and not spec.stream:
        raise JobRefused(f"--carry passes state from step to step; add --stream for {model.name}")
    if spec.stream or spec.hop or spec.reduce:
        setup.choices.add(f"rows of {model.name}", "sequences", "--stream, --hop or --reduce")
    elif _takes_windows_of_audio(setup, model):
        setup.choices.add(f"rows of {model.name}", "sequences", "the data is audio, and the model takes a fixed length")
    else:
        return Invoker(model)
    for output in model.outputs:
        if output.spec.ragged:
            raise JobRefused(
                f"the data decides the shape of {output.name!r} of {model.name}, so its steps cannot be joined"
            )
    carry = _carried(model)
    pooling = _pooling(setup, model, why_pool(model, carry))
    first = setup.dataset.head([setup.dataset.loaded(name) for name in setup.dataset.schema.names])
    return StepInvoker(model, carry, pooling, _kept_state(setup, model, carry), first.nbytes // first.num_rows)


def _pooling(setup: JobSetup, model: Model, reason: str | None) -> Pooling | None:
    pooling = model.spec.reduce
    if reason and not pooling:
        pooling = "last" if model.spec.stream else "mean"
        value = f"pooled by their {pooling} over each row"
        setup.choices.add(f"outputs of {model.name}", value, f"{reason}; --reduce chooses otherwise", announce=True)
    for output in model.outputs if pooling in ("mean", "max") else ():
        if not output.is_numeric:
            raise JobRefused(
                f"--reduce {pooling} needs numbers, and {output.name!r} is {output.spec.dtype}; give --reduce last"
            )
    return pooling


def _why_pool(setup: JobSetup, model: Model, carry: dict[str, str]) -> str | None:
    label = setup.options.label
    dataset = setup.dataset
    sizes = [math.prod(spec.shape) for spec in model.output_specs if spec.name not in carry]
    if label and label in dataset.schema.names:
        is_series = holds_audio(dataset, label, is_expected=True) or _is_long_list(dataset, label)
        return "each row has one label" if not is_series and sizes != [1] else None
    gives_audio = any(size == math.prod(spec.shape) for size in sizes for spec in model.inputs)
    return None if model.spec.stream or model.spec.hop or gives_audio else "the job says nothing of steps"


def _state_holders(model: Model) -> list[Node]:
    return [node for graph in model.module().graphs for node in graph if shared_state(node) or unmarked_state(node)]


def _takes_whole_sequences(holders: list[Node]) -> bool:
    """Whether all state is that of recurrent layers over many steps a call, which are meant to start afresh."""
    inputs = [node.inputs[0] if "SEQUENCE" in node.op else None for node in holders]
    return all(x and math.prod(x.type.shape[:2]) > 1 for x in inputs)


def _takes_windows_of_audio(setup: JobSetup, model: Model) -> bool:
    if not model.sample_rate or model.spec.preprocess or None in [Form.of(spec).size for spec in model.inputs]:
        return False
    columns = setup.dataset.schema.names
    named = set(model.spec.input.values()) or set(columns) - {setup.options.label}
    return any(holds_audio(setup.dataset, name, is_expected=True) for name in columns if name in named)


def _is_long_list(dataset: DataSet, column: str) -> bool:
    """Whether it has real numbers for each step, as a regression's targets may."""
    field = dataset.schema.field(column)
    if not field.type.num_fields or (dtype := element_dtype(field)) is None or dtype.kind != "f":
        return False
    return len({len(row) for row in dataset.head([column])[column] if row.is_valid}) > 1


def _carried(model: Model) -> dict[str, str]:
    """`--carry`, by the names that the model has for its outputs and inputs."""
    carry = {}
    names = [output.name for output in model.outputs]
    by_position = {str(position): name for position, name in enumerate(names) if str(position) not in names}
    for output, word in model.spec.carry.items():
        if (taker := input_called(model.inputs, word)) is None:
            inputs = listed([spec.name for spec in model.inputs])
            raise JobRefused(f"--carry OUTPUT=INPUT: {model.name} has no input {word!r}; it has {inputs}")
        carry[require_output(by_position.get(output, output), names, "--carry")] = taker.name
    try:
        carried_positions(model.inputs, model.output_specs, carry)
    except ValueError as error:
        raise JobRefused(f"{model.name}: {error}") from None
    return carry


def _kept_state(setup: JobSetup, model: Model, carry: dict[str, str]) -> KeptState:
    asked = {name.strip() for entry in setup.options.outputs for name in (entry, *entry.split(","))}
    fed = {spec.name for word in model.spec.input if (spec := input_called(model.inputs, word))}
    fed |= {spec.name for spec in model.inputs if {spec.name, plain_name(spec)} & {*setup.dataset.schema.names}}
    return KeptState(fed & {*carry.values()}, asked & {*carry})
