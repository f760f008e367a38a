"""All that is settled before any work: what the workers get, and what a resume must find unchanged."""

import hashlib
from dataclasses import dataclass
from typing import Any

from pipeline.data.binding.binding import bind
from pipeline.data.dataset import open_dataset
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.conclusion import measure
from pipeline.evaluation.evaluation import Evaluation, plan_evaluation
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.job.fields import Options, Trait, map_texts
from pipeline.job.model_options import ModelOptions
from pipeline.job.plugins import Plugins, portable
from pipeline.job.spec import Job
from pipeline.models import read_model
from pipeline.results.plan import Fingerprint
from pipeline.storage.location import read_bytes

_OPERATORS_SHOWN = 3


@dataclass(frozen=True)
class Prepared:
    job: Job
    plugins: Plugins
    evaluation: Evaluation
    sweep: Sweep
    """Without its destination."""

    def fingerprint(self) -> Fingerprint:
        """Paths are no part of it, so that a job can be moved; nor are defaults, so that a release can add keys."""
        options = _deciding_keys(self.job, Job.model_fields.keys() - {"data", "models", *ModelOptions.model_fields})
        for model in self.sweep.models:
            suffix = f" of {model.name}" if len(self.sweep.models) > 1 else ""
            own = _deciding_keys(model.spec, set(ModelOptions.model_fields))
            options |= {key + suffix: value for key, value in own.items()}
        if len(self.sweep.models) > 1:
            options["models"] = [model.name for model in self.sweep.models]
        return {
            "model": {model.name: model.file.sha256 for model in self.sweep.models},
            "data": self.sweep.dataset.identity(),
            "module": {name: _digest(source.text) for name, source in self.plugins.sources.items()},
            "option": options,
        }

    def warnings(self, total: SweepTally) -> list[str]:
        found = []
        for model in self.sweep.models:
            if count := len(model.simulated):
                more = f" and {count - _OPERATORS_SHOWN} more" if count > _OPERATORS_SHOWN else ""
                found.append(
                    f"{model.name}: with no integer definition, and so run as dequantize, compute, quantize: "
                    f"{', '.join(model.simulated[:_OPERATORS_SHOWN])}{more}"
                )
        return [*found, *self.sweep.binding.warnings(total.binding)]


def prepare(job: Job) -> Prepared:
    """Refuses whatever can be refused from the job alone."""
    plugins = job.plugins()
    plugins.load()
    models = [read_model(spec) for spec in job.resolved_models()]
    try:
        dataset = open_dataset(job, models, job.out)
    except OSError as error:
        raise JobRefused(f"cannot read the data {job.data}: {cause_of(error)}") from error
    binding = bind(job, models, dataset)
    models = binding.settled(models)
    evaluation = plan_evaluation(job, models, dataset, binding)
    sweep = Sweep(dataset, binding, models, evaluation.consumers, evaluation.captured, list(dict.fromkeys(job.keep)))
    measure(evaluation, sweep.start().consumed, None)
    return Prepared(job, plugins, evaluation, sweep)


def _deciding_keys(options: Options, keys: set[str]) -> dict[str, Any]:
    wanted = keys - options.keys_with(Trait.OPERATIONAL)
    values = options.model_dump(mode="json", include=wanted, exclude_defaults=True)
    for key in values.keys() & options.keys_with(Trait.CODE):
        values[key] = map_texts(values[key], portable)
    for key in values.keys() & options.keys_with(Trait.PATH):
        values[key] = map_texts(values[key], lambda path: f"a file with the SHA-256 {_digest(read_bytes(path))[:16]}")
    return values


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
