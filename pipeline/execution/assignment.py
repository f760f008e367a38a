"""All that is settled before any work: what the workers get, and what a resume must find unchanged."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.data.binding import Binding, bind
from pipeline.data.dataset import DataSet, open_dataset
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.evaluation import Evaluation, plan_evaluation
from pipeline.job.fields import Options, Trait, map_texts
from pipeline.job.spec import Job, ModelOptions
from pipeline.location import read_bytes
from pipeline.models import Model, read_model
from pipeline.plugins import Plugins, gather_plugins, portable
from pipeline.results.plan import Fingerprint
from pipeline.tally import Tally

_OPERATORS_SHOWN = 3


@dataclass(frozen=True)
class Assignment:
    """Made by the driver, and pickled to the workers."""

    job: Job
    plugins: Plugins
    models: Sequence[Model]
    dataset: DataSet
    binding: Binding
    evaluation: Evaluation

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.binding.columns, *self.evaluation.columns, *self.job.keep]))

    def fingerprint(self) -> Fingerprint:
        """Paths are no part of it, so that a job can be moved; nor are defaults, so that a release can add keys."""
        options = _deciding_keys(self.job, Job.model_fields.keys() - {"data", "models", *ModelOptions.model_fields})
        for model in self.models:
            suffix = f" of {model.name}" if len(self.models) > 1 else ""
            own = _deciding_keys(model.spec, set(ModelOptions.model_fields))
            options |= {key + suffix: value for key, value in own.items()}
        if len(self.models) > 1:
            options["models"] = [model.name for model in self.models]
        return {
            "model": {model.name: model.sha256 for model in self.models},
            "data": self.dataset.identity(),
            "module": {name: _digest(source.text) for name, source in self.plugins.sources.items()},
            "option": options,
        }

    def warnings(self, total: Tally) -> list[str]:
        found = []
        for model in self.models:
            if count := len(model.simulated):
                more = f" and {count - _OPERATORS_SHOWN} more" if count > _OPERATORS_SHOWN else ""
                found.append(
                    f"{model.name}: with no integer definition, and so run as dequantize, compute, quantize: "
                    f"{', '.join(model.simulated[:_OPERATORS_SHOWN])}{more}"
                )
        return [*found, *self.binding.warnings(total.get("binding", {}))]


def prepare(job: Job) -> Assignment:
    """Refuses whatever can be refused from the job alone."""
    plugins = gather_plugins(job)
    plugins.load()
    models = [read_model(spec) for spec in job.resolved_models()]
    try:
        dataset = open_dataset(job, models)
    except OSError as error:
        raise JobRefused(f"cannot read the data {job.data}: {cause_of(error)}") from error
    binding = bind(job, models, dataset)
    models = binding.settled(models)
    return Assignment(job, plugins, models, dataset, binding, plan_evaluation(job, models, dataset, binding))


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
