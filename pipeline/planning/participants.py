"""Builds a job's participants, which are its models and any columns of saved outputs."""

from collections.abc import Sequence
from dataclasses import replace

from interpreter import TensorSpec
from pipeline.choices import Choices
from pipeline.data.binding.binding import Binding
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.planning.output_pairs import pair_outputs
from pipeline.predictors.invoker import Invoker
from pipeline.predictors.predictor import Participant
from pipeline.predictors.saved import saved_invokers
from pipeline.runners.outputs import Output


def unpaired_participants(
    options: EvaluationOptions, invokers: Sequence[Invoker], dataset: DataSet, binding: Binding
) -> list[Participant]:
    """The baseline first, and each with its outputs under their own names."""
    models = [
        Participant(invoker, _outputs_of(invoker, binding), 0, captured=_captured(options.capture, invoker, binding))
        for invoker in invokers
    ]
    for name in options.capture:
        if all(spec.name != name for model in models for spec in model.captured):
            raise JobRefused(f"there is no tensor {name!r} to capture; `circleval inspect --ir` lists them")
    saved = [
        Participant(invoker, {output.name: output for output in invoker.outputs}, 0)
        for invoker in saved_invokers(options, models[0].model, models[0].outputs, dataset)
    ]
    if clash := {stand_in.name for stand_in in saved} & {model.name for model in models}:
        raise JobRefused(f"a model and the saved outputs are both called {clash.pop()!r}; rename the model")
    if options.saved_role == "baseline" and not saved:
        raise JobRefused("--saved-role baseline needs a column of outputs: give --saved")
    ordered = [*saved, *models] if options.saved_role == "baseline" else [*models, *saved]
    return [replace(participant, index=index) for index, participant in enumerate(ordered)]


def _outputs_of(invoker: Invoker, binding: Binding) -> dict[str, Output]:
    return {out.name: replace(out, spec=binding.result_spec(invoker.name, out.spec)) for out in invoker.outputs}


def _captured(wanted: Sequence[str], invoker: Invoker, binding: Binding) -> list[TensorSpec]:
    """The tensors to capture from one model. A tensor is captured in all the models that have it."""
    if not wanted:
        return []
    outputs = [output.spec for output in invoker.outputs if output.name in wanted]
    inner = map(invoker.row_spec, invoker.model.runtime.inner_tensors(invoker.model, wanted))
    return [binding.result_spec(invoker.name, spec) for spec in (*outputs, *inner)]


def paired_participants(
    options: EvaluationOptions, participants: Sequence[Participant], choices: Choices, *, keep_all: bool
) -> list[Participant]:
    """The participants, with the candidates' outputs under the baseline's names.

    With `keep_all`, outputs that do not pair stay too.
    """
    baseline, *candidates = participants
    named = {candidate.name: candidate.outputs for candidate in candidates}
    pairs = pair_outputs(options, baseline.outputs, named, choices, strict=not keep_all)
    paired = []
    for candidate in candidates:
        name_of = pairs[candidate.name]
        surplus = [name for name in candidate.outputs if name not in name_of.values()]
        if keep_all:
            keys = {name: key for key, name in name_of.items()} | {
                name: name + "_" * (name in name_of) for name in surplus
            }
            outputs = {keys[name]: output for name, output in candidate.outputs.items()}
        else:
            outputs = {key: candidate.outputs[name] for key, name in name_of.items()}
        paired.append(replace(candidate, outputs=outputs, surplus=surplus, compared=list(name_of)))
    explained = {key: _explained(key, output, paired) for key, output in baseline.outputs.items()}
    return [replace(baseline, outputs=explained), *paired]


def _explained(key: str, output: Output, candidates: Sequence[Participant]) -> Output:
    """An output that says nothing of its meaning, as a function's, means what its conversion's does."""
    twins = (candidate.outputs[key] for candidate in candidates if key in candidate.compared)
    twin = next((twin for twin in twins if twin.last_op), None)
    return replace(twin, spec=output.spec, tensor=output.tensor) if twin and output == Output(output.spec) else output
