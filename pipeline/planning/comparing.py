"""Plans how the models' outputs are compared: value by value, along their steps, and layer by layer."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from interpreter import TensorSpec
from pipeline.errors import JobRefused
from pipeline.layers.study import Study
from pipeline.measuring.differences import Difference
from pipeline.measuring.steps import StepFollower
from pipeline.predictors.heads import Head, OutputMeaning, head_of
from pipeline.predictors.predictor import Participant, Predictor
from pipeline.predictors.steps import StepInvoker
from pipeline.runners.language import scores_tokens
from pipeline.tasks.embeddings import why_an_embedding
from pipeline.tasks.setup import TaskSetup
from pipeline.tensors import sample_shape


def meanings_of_outputs(setup: TaskSetup, predictor: Predictor[Any]) -> dict[str, OutputMeaning]:
    """The meaning of each of the baseline's outputs that can be compared."""
    meanings = {}
    for key, output in setup.outputs.items():
        is_index = output.is_decision and output.spec.dtype.kind != "b"
        by_token = scores_tokens(setup.baseline.model, output.spec) and len(output.shape) > 1
        head = _likely_head(setup, key)
        is_told = output.is_probability or output.is_decision or bool(output.metadata.labels)
        if meaning := predictor.meaning(key, OutputMeaning(head, not is_index, by_token, bool(head and is_told))):
            meanings[key] = meaning
    return meanings


def _likely_head(setup: TaskSetup, key: str) -> Head | None:
    output = setup.outputs[key]
    head = head_of(output, setup.options.threshold)
    may_be_a_count = head and head.kind == "index" and not output.is_decision
    varies = any(
        -1 in participant.outputs[key].shape for participant in setup.participants if key in participant.outputs
    )
    return None if may_be_a_count or varies or why_an_embedding(output, setup.baseline.model) else head


def plan_differences(setup: TaskSetup, meanings: dict[str, OutputMeaning]) -> Iterator[Difference]:
    for candidate in setup.participants[1:]:
        for key in filter(meanings.__contains__, candidate.compared):
            specs = setup.outputs[key].spec, candidate.outputs[key].spec
            yield Difference(
                candidate.name,
                key,
                meanings[key],
                is_numeric=not specs[0].dtype.hasobject,
                is_float=all(spec.dtype.kind in "fc" for spec in specs),
                has_top5=_fewest_values(specs[0]) >= 5,
                parts=setup.outputs[key].parts,
            )


def _fewest_values(spec: TensorSpec) -> int:
    return 0 if spec.ragged else math.prod(map(abs, sample_shape(spec)))


def unpaired_output_warnings(participants: Sequence[Participant]) -> Iterator[str]:
    baseline, *candidates = participants
    for candidate in candidates:
        for key in baseline.outputs:
            if key not in candidate.outputs:
                yield f"{candidate.name} has no output to compare with the baseline's {key!r}"
        for name in candidate.surplus:
            yield f"the baseline has no output to compare with {name!r} of {candidate.name}"


def plan_follower(setup: TaskSetup, key: str, *, is_scored: bool, plots_loudness: bool) -> StepFollower | None:
    """Where the baseline goes step by step, and there is a candidate that does too, or a score to show."""
    specs = {
        participant.index: spec
        for participant in setup.participants
        if isinstance(participant.invoker, StepInvoker)
        and (output := participant.outputs.get(key))
        and output.is_numeric
        for spec in participant.model.output_specs
        if spec.name == output.name
    }
    is_worth_it = 0 in specs and (len(specs) > 1 or (is_scored and len(setup.participants) == 1))
    return StepFollower(key, specs, plots_loudness) if is_worth_it else None


def plan_studies(setup: TaskSetup) -> list[Study]:
    if not setup.options.layers:
        return []
    baseline = setup.baseline
    candidates = [participant for participant in setup.participants[1:] if participant.invoker.entries]
    if not candidates or not baseline.invoker.entries:
        raise JobRefused("--layers needs a model for a baseline and another for a candidate; use `compare`")
    studies = []
    for candidate in candidates:
        sides = baseline, candidate
        ours, theirs = ([output.name for output in side.model.outputs] for side in sides)
        outputs = [(ours.index(key), theirs.index(candidate.outputs[key].name)) for key in candidate.compared]
        stepped = [side.invoker for side in sides if isinstance(side.invoker, StepInvoker)]
        if (
            len(stepped) == 1
            or len({(bool(invoker.model.spec.stream), invoker.model.spec.hop) for invoker in stepped}) > 1
        ):
            raise JobRefused(f"--layers needs the same --stream and --hop for {baseline.name} and {candidate.name}")
        studies.append(Study(baseline.model, candidate.model, outputs, stepped))
    return studies
