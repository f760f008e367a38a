"""Carries out `quantize`: calibrates, searches, writes the model, and compares it with the float one."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from interpreter import ModelError, save
from interpreter.formats.dialect import CIRCLE
from interpreter.ir import Module
from pipeline.driver.ledger import Progress
from pipeline.errors import JobRefused, cause_of
from pipeline.execution.group import WorkerGroup, worker_group
from pipeline.execution.ray_setup import cluster_to_join
from pipeline.execution.sizing import shard_bounds
from pipeline.interrupts import stopping_on_signals
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.profiling.gates import check_costs, gated_costs, profiles_for_gates
from pipeline.profiling.measure import BRIEF_SECONDS
from pipeline.profiling.subject import Subject
from pipeline.quantization.calibration.sweep import GRAM_BYTES, Calibration, Calibrator
from pipeline.quantization.data_warnings import warnings_on_data
from pipeline.quantization.delivery import Delivery
from pipeline.quantization.float_model import float_model
from pipeline.quantization.layers import Layers
from pipeline.quantization.outcome import exception_warnings, outcome
from pipeline.quantization.recipe import Recipe, recipe_text
from pipeline.quantization.request import check_request, deployment_of, first_plan, most_bytes
from pipeline.quantization.rewriting.builder import Builder, Built, Plan
from pipeline.quantization.search.search import Candidate, Search
from pipeline.quantization.split import Split
from pipeline.quantization.trials import Trials
from pipeline.results.plan import shards_between
from pipeline.results.profile import ModelProfile
from pipeline.results.summary import Quantization, Summary, UnprovenQuantization
from pipeline.runners.model import Model, limits_of
from pipeline.runners.reading import read_model

TIMING_SECONDS = BRIEF_SECONDS
"""How long each of the two models is timed, unless a gate bounds their time."""

log = logging.getLogger(__name__)


def quantize(
    job: Job, options: QuantizeOptions, has_data: bool, on_progress: Callable[[Progress], None] = lambda _: None
) -> Summary | UnprovenQuantization:
    """The proof's summary with its `quantization`, if there are rows for a proof."""
    recipe = Recipe.read(options.recipe) if options.recipe else Recipe()
    job, options = recipe.completing(job, options)
    check_request(job, options, has_data)
    with stopping_on_signals(), ExitStack() as stack:
        job.plugins().load()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="circleval-quantize-")))
        quantization = _Quantization(job, options, recipe, has_data, folder)
        if not has_data:
            return quantization.without_data()
        return quantization.with_data(stack, on_progress)


class _Quantization:
    def __init__(self, job: Job, options: QuantizeOptions, recipe: Recipe, has_data: bool, folder: Path) -> None:
        """`folder` is for files that are needed only while this runs."""
        self._job = job
        self._options = options
        self._folder = folder
        self._warnings: list[str] = []
        self._model = model = read_model(job.resolved_models()[0])
        self._limits = limits_of(model.spec)
        with _refusing_bad_model(model):
            self._deployment = deployment = deployment_of(options, recipe, model)
            self._module = float_model(
                model.module(), model.name, self._limits, self._warn, has_lookups=deployment.is_litert
            )
        self._layers = Layers(self._module)
        self._ladder = deployment.ladder(takes_tokens=bool(model.tokens and model.tokens.vocabulary))
        self._plan = first_plan(options, recipe, self._layers, deployment, has_data)
        self._delivery = Delivery(options, job.out)
        self._file = folder / "result" / options.file_name
        self._file.parent.mkdir()
        if deployment.dialect is CIRCLE and deployment.is_litert and not model.spec.target:
            log.info("ONE cannot run this file, so its target is %s", deployment.target.name)

    def without_data(self) -> UnprovenQuantization:
        built = self._write_result(self._builder(Calibration()), self._plan)
        return self._unproven(built, None, None, "it was made without data; give --data to measure what it loses")

    def with_data(self, stack: ExitStack, on_progress: Callable[[Progress], None]) -> Summary | UnprovenQuantization:
        options = self._options
        searches = self._options.scheme == "mixed"
        suffix = self._deployment.dialect.suffix
        self._save(self._module, float_file := self._folder / f"float{suffix}")
        trials = Trials(self._job, options.output, float_file, self._deployment)
        split = Split.of(trials.dataset, options.calibration_rows, searches=searches)
        if not split.proof.rows and trials.gates_on_rows:
            raise JobRefused("--require needs rows that do not calibrate; give more data, or fewer --calibration-rows")
        group = stack.enter_context(self._workers(trials, may_stay=not searches))
        builder = self._builder(self._calibrated(trials, split, group, on_progress))

        plan = self._plan
        searched = None
        if searches:
            file = self._folder / f"candidate{suffix}"
            search = Search(self._layers, self._ladder, plan, builder, self._save, file, trials, split, group)
            searched = search, search.best(most_bytes(self._job, options))
            plan = searched[1].plan
        built = self._write_result(builder, plan)

        if not split.proof.rows:
            for warning in trials.rehearsed.choices.warnings:
                self._warn(warning)
            why = "all rows were used to calibrate, so there is no proof; `circleval compare` gives one on others"
            return self._unproven(built, split, searched, why)
        profiles = self._profiles()
        section = self._outcome(built, profiles, split, searched)

        def deliver(proof: Summary) -> None:
            is_sound = proof.meets_requirements and not proof.models[1].broken
            self._deliver(section, built, split, searched is not None, is_sound=is_sound)
            section.proof = self._delivery.proof_folder if section.kept else self._job.out
            proof.warnings[:0] = self._warnings
            proof.quantization = section
            _name_final_places(proof, section)

        costs = gated_costs(profiles, self._job.require)
        summary = trials.prove(self._file, costs, self._delivery.proof_folder, split.proof, group, on_progress, deliver)
        self._delivery.settle_proof()
        return summary

    def _unproven(
        self, built: Built, split: Split | None, searched: tuple[Search, Candidate] | None, why: str
    ) -> UnprovenQuantization:
        profiles = self._profiles()
        section = self._outcome(built, profiles, split, searched)
        checks = check_costs(profiles, self._job.require)
        section.unmet += [
            f"{check.require}: {check.why or f'it is {check.value:,g}'}" for check in checks if not check.met
        ]
        self._warn(f"the file is unproven: {why}")
        self._deliver(section, built, split, searched is not None, is_sound=True)
        return UnprovenQuantization(warnings=self._warnings, quantization=section, requirements=checks)

    def _profiles(self) -> list[ModelProfile]:
        """Profiles the float model and the result, both on the result's target."""
        float_spec = self._model.spec.model_copy(update={"target": self._deployment.target.name})
        pair = [float_spec, float_spec.model_copy(update={"path": self._options.output, "name": None})]
        name = self._job.model_copy(update={"models": pair}).resolved_models()[1].name
        specs = float_spec, float_spec.model_copy(update={"path": str(self._file), "name": name})
        return profiles_for_gates(list(map(Subject.read, specs)), self._job.require, TIMING_SECONDS)

    def _outcome(
        self, built: Built, profiles: list[ModelProfile], split: Split | None, searched: tuple[Search, Candidate] | None
    ) -> Quantization:
        """Raises `JobRefused` for a file that its target would not run rightly."""
        if departures := profiles[1].departures:
            target = self._deployment.target
            raise JobRefused(
                f"no quantized {self._model.name} runs rightly on {target.runtime}: {departures[0]}. "
                "Export the model without that, or give another --target"
            )
        section = outcome(self._options, built, profiles, split, searched)
        if section.slower:
            log.warning("%s", section.slower)
            self._warnings.insert(0, section.slower)
        return section

    def _deliver(
        self, section: Quantization, built: Built, split: Split | None, was_searched: bool, *, is_sound: bool
    ) -> None:
        recipe = recipe_text(built.plan, self._deployment, split.calibration.rows) if split and was_searched else None
        section.output, recipe_place = self._delivery.deliver(
            self._file, recipe, has_passed=is_sound and not section.unmet
        )
        section.recipe = recipe_place or section.recipe
        if section.output != self._options.output:
            section.kept = self._options.output

    @contextmanager
    def _workers(self, trials: Trials, *, may_stay: bool) -> Iterator[WorkerGroup]:
        """Sized for a comparison on all the rows, and for the sums of calibration."""
        job = self._job
        sweep = trials.rehearsed.sweep
        sweep = replace(sweep, consumer_bytes=2 * min(GRAM_BYTES, 8 * sweep.models[0].file.size))
        may_stay = may_stay and job.may_run_in_process()
        shards = shards_between(shard_bounds(job, sweep))
        cluster = None if job.workers == 0 else cluster_to_join(job.address)
        with worker_group(job, trials.rehearsed.plugins, sweep, shards, cluster, may_stay=may_stay) as group:
            yield group

    def _calibrated(
        self, trials: Trials, split: Split, group: WorkerGroup, on_progress: Callable[[Progress], None]
    ) -> Calibration:
        precisions = [*self._plan.values(), *(self._ladder if self._options.scheme == "mixed" else ())]
        needs_ranges = any(precision.is_integer for precision in precisions)
        plain = trials.float_sweep(split.calibration)
        calibrator = Calibrator(self._module, self._layers, plain, needs_ranges=needs_ranges)
        tally = trials.tally(calibrator.sweep, group, on_progress)
        statistics = tally.consumed
        rows = tally.rows.counts["ok"]
        calibration = calibrator.outcome(statistics)
        for warning in warnings_on_data(calibrator.entry, statistics, calibration, rows):
            self._warn(warning)
        if failed := tally.rows.counts["failed"]:
            self._warn(f"{failed:,} of the calibration rows failed, and were left out")
        return calibration

    def _builder(self, calibration: Calibration) -> Builder:
        return Builder(self._module, self._layers, calibration, self._deployment, self._limits)

    def _write_result(self, builder: Builder, plan: Plan) -> Built:
        built = builder.build(plan)
        self._save(built.module, self._file)
        for warning in exception_warnings(built):
            self._warn(warning)
        kinds = [value.type for graph in built.module.graphs for value in graph.values()]
        if not any(kind.is_quantized or kind.dtype.value == "float16" for kind in kinds):
            self._warn(f"nothing in {self._model.name} could be quantized in that way; the file is a float model")
        return built

    def _save(self, module: Module, path: Path) -> None:
        try:
            with _refusing_bad_model(self._model):
                save(module, path, limits=self._limits)
        except OSError as error:
            raise JobRefused(f"cannot write {path}: {cause_of(error)}") from error

    def _warn(self, warning: str) -> None:
        log.warning("%s", warning)
        self._warnings.append(warning)


def _name_final_places(proof: Summary, section: Quantization) -> None:
    """The proof ran on a draft of the model, and perhaps beside an earlier proof."""
    models = proof.job["models"]
    assert isinstance(models, list) and isinstance(models[1], dict)
    models[1]["path"] = section.output
    proof.job["out"] = section.proof


@contextmanager
def _refusing_bad_model(model: Model) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise JobRefused(f"cannot quantize {model.name}: {error}") from error
