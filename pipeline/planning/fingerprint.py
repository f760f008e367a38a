"""Records everything that decides a job's results. A resume is refused if any of it has changed."""

import hashlib

from pydantic import JsonValue

from pipeline.job.fields import KeyMark, Options, map_texts
from pipeline.job.model_options import ModelOptions
from pipeline.job.plugins import portable
from pipeline.job.spec import Job
from pipeline.planning.plan import Plan
from pipeline.results.plan import Fingerprint
from pipeline.storage.location import read_bytes


def fingerprint_of(plan: Plan, data: dict[str, JsonValue]) -> Fingerprint:
    """The facts that must be the same for a job to resume. `data` is the data's identity.

    Paths are left out, so that a job can be moved. Keys at their defaults are left out, so that a release can add keys.
    """
    sweep = plan.sweep
    model_keys = set(ModelOptions.model_fields)
    options = _deciding_keys(plan.job, Job.model_fields.keys() - {"models", *Job.keys_with(KeyMark.DATA), *model_keys})
    for invoker in sweep.invokers:
        model = invoker.model
        keys = _deciding_keys(model.spec, model_keys) | dict(invoker.settings)
        if not model.spec.stream:  # to say so only confirms the default
            keys.pop("stream", None)
        if reader := sweep.binding.tokenized.get(model.name):
            keys["tokenizer"] = reader.tokenizer.identity
        if model.runtime_version:
            keys["runtime"] = f"{model.runtime.name} {model.runtime_version}"
        elif model.target:
            keys["target"] = model.target
        suffix = f" of {model.name}" if len(sweep.models) > 1 else ""
        options |= {key + suffix: value for key, value in keys.items()}
    if len(sweep.models) > 1:
        options["models"] = [model.name for model in sweep.models]
    return {
        "model": {model.name: model.file.sha256 for model in sweep.models},
        "data": data,
        "module": {name: _digest(source.text) for name, source in plan.plugins.sources.items()},
        "option": options,
        "reading": dict.fromkeys(plan.choices.readings, True),
    }


def _deciding_keys(options: Options, keys: set[str]) -> dict[str, JsonValue]:
    wanted = keys - options.keys_with(KeyMark.OPERATIONAL)
    values = options.model_dump(mode="json", include=wanted, exclude_defaults=True)
    for key in values.keys() & options.keys_with(KeyMark.CODE):
        values[key] = map_texts(values[key], portable)
    for key in values.keys() & options.keys_with(KeyMark.PATH):
        values[key] = map_texts(values[key], lambda path: f"a file with the SHA-256 {_digest(read_bytes(path))[:16]}")
    return values


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
