"""All that is settled before any work: what the workers get, and what a resume must find unchanged."""

import hashlib
from dataclasses import dataclass
from typing import Any

from pipeline.data.binding.binding import bind
from pipeline.data.dataset import DataSet, open_dataset
from pipeline.errors import JobRefused, cause_of
from pipeline.evaluation.choice import choose_inference
from pipeline.evaluation.conclusion import check_requirements
from pipeline.evaluation.evaluation import Evaluation, plan_evaluation
from pipeline.execution.sizing import row_bytes_of
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.job.fields import Options, Trait, map_texts
from pipeline.job.model_options import ModelOptions
from pipeline.job.plugins import Plugins, portable
from pipeline.job.spec import Job
from pipeline.models.model import read_model
from pipeline.results.plan import Fingerprint, was_begun_in_format_1
from pipeline.storage.location import read_bytes, require_atomic_writes

_OPERATORS_SHOWN = 3
_LARGE_RESULTS = 10e9


@dataclass(frozen=True)
class Prepared:
    job: Job
    plugins: Plugins
    evaluation: Evaluation
    sweep: Sweep
    """Without its destination."""
    as_format_1: bool
    """Whether it goes on in a folder of that format, and so must read models and name columns as that did."""

    def fingerprint(self) -> Fingerprint:
        """Paths are no part of it, so that a job can be moved; nor are defaults, so that a release can add keys."""
        options = _deciding_keys(
            self.job, Job.model_fields.keys() - {"models", *Job.keys_with(Trait.DATA), *ModelOptions.model_fields}
        )
        for model in self.sweep.models:
            suffix = f" of {model.name}" if len(self.sweep.models) > 1 else ""
            own = _deciding_keys(
                model.spec, set(ModelOptions.model_fields) - ({"metadata"} if self.as_format_1 else set())
            )
            if reader := self.sweep.binding.tokenized.get(model.name):
                own["tokenizer"] = f"one with the SHA-256 {reader.tokenizer.digest[:16]}"
            own |= {"runtime": f"{model.spec.runtime} {model.runtime_version}"} if model.spec.is_hosted else {}
            options |= {key + suffix: value for key, value in own.items()}
        if len(self.sweep.models) > 1:
            options["models"] = [model.name for model in self.sweep.models]
        return {
            "model": {model.name: model.file.sha256 for model in self.sweep.models},
            "data": self.sweep.dataset.identity(),
            "module": {name: _digest(source.text) for name, source in self.plugins.sources.items()},
            "option": options,
            "reading": dict.fromkeys(self.evaluation.corrections, True),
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
            found += [f"{model.name} is not what LiteRT would run: {departure}" for departure in model.departures]
            found += [f"{model.name}: {model.metadata.problem}; it is not used"] * bool(model.metadata.problem)
        if (size := self.sweep.dataset.rows * row_bytes_of(self.sweep.stored)) > _LARGE_RESULTS:
            found.append(
                f"results/ will take about {size / 1e9:,.0f} GB; store fewer outputs with --outputs, or --outputs none"
            )
        return [*found, *self.evaluation.warnings, *self.sweep.binding.warnings(total.binding)]

    def notes(self) -> list[str]:
        """What was taken from the models and the data that the job does not say."""
        notes = [*self.sweep.binding.notes(), *self.evaluation.notes]
        for model in self.sweep.models:
            if model.depends_on_weight_mode and not (model.spec.weight_mode or model.spec.fake_quantize):
                other = "dynamic-range" if model.weight_mode == "xnnpack" else "xnnpack"
                notes.append(
                    f"{model.name}: integer weights under float activations run as {model.weight_mode}; --weight-mode "
                    f"{other} gives what LiteRT's {'default' if other == 'xnnpack' else 'reference'} kernels compute"
                )
        notes += [f"{model.name} runs on {model.hosted_on}" for model in self.sweep.models if model.spec.is_hosted]
        if self.as_format_1:
            notes.append(
                "the folder goes on as an earlier release began it: with its columns, and without the models' metadata"
            )
        if self.sweep.dataset.annotations and not self.job.label:
            notes.append("the data has labels; --label label scores the models against them")
        return notes


def prepare(job: Job, dataset: DataSet | None = None) -> Prepared:
    """Refuses whatever can be refused from the job alone. `dataset` is its data, if that is open already."""
    for location in filter(None, (job.out, job.junit)):
        require_atomic_writes(location)
    job.check_runtimes()
    plugins = job.plugins()
    plugins.load()
    as_format_1 = not job.overwrite and was_begun_in_format_1(job.out)
    specs = job.resolved_models(by_folder=not as_format_1)
    models = [read_model(spec.model_copy(update={"metadata": False}) if as_format_1 else spec) for spec in specs]
    try:
        dataset = dataset or open_dataset(job, models, job.out)
    except OSError as error:
        raise JobRefused(f"cannot read the data {job.data}: {cause_of(error)}") from error
    if dataset.annotations and not job.label and (job.masks or (job.task and len(models) == 1)):
        job = job.model_copy(update={"label": "label"})
    task, inference = (job.task, None) if as_format_1 else choose_inference(job, models, dataset)
    if inference:
        job, models = job.model_copy(update={"task": task}), list(inference.models)
    binding = bind(job, models, dataset)
    models = binding.settled(models)
    evaluation = plan_evaluation(job, models, dataset, binding, inference, as_format_1=as_format_1)
    outputs, ids = evaluation.outputs, [] if as_format_1 else dataset.row_ids
    if evaluation.task and evaluation.task.finds_objects:
        ids = [*ids, *({"image_id"} & set(dataset.schema.names))]
    stored = [spec for index in range(len(evaluation.lineup.names)) for spec in outputs.stored(index).values()]
    stored += [spec for specs in outputs.captured.values() for spec in specs]
    keep = list(dict.fromkeys([*job.keep, *ids, *job.group_by]))
    sweep = Sweep(dataset, binding, models, evaluation.consumers, outputs.captured, keep, stored, inference=inference)
    check_requirements(evaluation, sweep.start().consumed)
    return Prepared(job, plugins, evaluation, sweep, as_format_1)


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
