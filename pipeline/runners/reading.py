"""Finds the runtime of each model of a job, and has it read the model."""

from collections.abc import Callable

import pipeline.runners.catalog  # noqa: F401 - registers the runtimes
from interpreter import ModelError
from pipeline.errors import JobRefused, cause_of
from pipeline.job.model_options import INTERPRETER_KEYS, OWN_RUNTIME, ModelSpec
from pipeline.runners.model import RUNTIMES, Model, Runtime, SuggestedInputs


def runtime_of(spec: ModelSpec) -> tuple[Runtime, str]:
    """Returns the runtime for that model, and the reason for the choice. Raises `JobRefused`."""
    for runtime in RUNTIMES.values():
        if reason := runtime.claims(spec):
            return runtime, reason
    if spec.runtime not in RUNTIMES:
        raise JobRefused(f"there is no runtime {spec.runtime!r}; choose from {', '.join(RUNTIMES)}")
    return RUNTIMES[spec.runtime], "--runtime" if spec.given(["runtime"]) else "the default"


def _no_suggestion() -> SuggestedInputs:
    raise ValueError("it does not say what its inputs are")


def read_model(spec: ModelSpec, suggest_inputs: Callable[[], SuggestedInputs] = _no_suggestion) -> Model:
    """Refuses a model that cannot run, so that no actor starts for it."""
    runtime, _ = runtime_of(spec)
    spec = spec.without(set(INTERPRETER_KEYS) - runtime.accepted_keys).model_copy(update={"runtime": runtime.name})
    if runtime.name != OWN_RUNTIME:
        spec = spec.without(["target"])
    try:
        return runtime.read(spec, suggest_inputs)
    except (ModelError, OSError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else str(error).removeprefix(f"{spec.path}: ")
        raise JobRefused(f"cannot use the model {spec.path}: {cause}") from error
