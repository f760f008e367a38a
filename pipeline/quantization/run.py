"""`quantize`, from its keys to its file and its proof."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from interpreter import ModelError, save
from interpreter.ir import Module
from pipeline.driver.ledger import Progress
from pipeline.errors import JobRefused, cause_of
from pipeline.execution.group import WorkerGroup, worker_group
from pipeline.execution.ray_setup import cluster_to_join
from pipeline.execution.sizing import shard_bounds
from pipeline.interrupts import stopping_on_signals
from pipeline.job.quantize_options import QuantizeOptions
from pipeline.job.spec import Job
from pipeline.quantization.calibration.sweep import GRAM_BYTES, Calibration, Calibrator
from pipeline.quantization.doubts import doubts_on_data
from pipeline.quantization.float_model import float_model
from pipeline.quantization.layers import Layers
from pipeline.quantization.outcome import exception_warnings, outcome
from pipeline.quantization.recipe import Recipe, write_recipe
from pipeline.quantization.request import check_request, first_plan, target_of
from pipeline.quantization.rewriting.builder import Builder, Built, Plan
from pipeline.quantization.search.search import Search
from pipeline.quantization.split import Split
from pipeline.quantization.trials import Trials
from pipeline.results.plan import shards_between
from pipeline.results.summary import Summary, UnprovenQuantization
from pipeline.runners.model import Model, limits_of
from pipeline.runners.reading import read_model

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
        quantization = _Quantization(job, options, recipe, has_data)
        if not has_data:
            return quantization.without_data()
        return quantization.with_data(stack, on_progress)


class _Quantization:
    def __init__(self, job: Job, options: QuantizeOptions, recipe: Recipe, has_data: bool) -> None:
        self._job, self._options, self._warnings = job, options, list[str]()
        self._model = model = read_model(job.resolved_models()[0])
        self._limits, self._target = limits_of(model.spec), target_of(options, job.resolved_models()[0])
        with _refusing_bad_model(model):
            self._module = float_model(model.module(), model.name, self._limits, self._warn)
        self._layers = Layers(self._module)
        self._ladder = self._target.ladder(takes_tokens=bool(model.tokens and model.tokens.vocabulary))
        self._plan = first_plan(options, recipe, self._layers, self._target, has_data)

    def without_data(self) -> UnprovenQuantization:
        built = self._write_result(self._builder(Calibration()), self._plan)
        section = outcome(self._options, built, self._model.file.size, None, None)
        return UnprovenQuantization(warnings=self._warnings, quantization=section)

    def with_data(self, stack: ExitStack, on_progress: Callable[[Progress], None]) -> Summary | UnprovenQuantization:
        job, options, searches = self._job, self._options, self._options.scheme == "mixed"
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="circleval-quantize-")))
        self._save(self._module, float_file := folder / f"float{self._target.suffix}")
        trials = Trials(job, options.output, float_file, options.integer_io)
        split = Split.of(trials.dataset, options.calibration_rows, searches=searches)
        if not split.proof.rows and job.require:
            raise JobRefused("--require needs rows that do not calibrate; give more data, or fewer --calibration-rows")
        group = stack.enter_context(self._workers(trials, may_stay=not searches))
        builder = self._builder(self._calibrated(trials, split, group, on_progress))

        plan, searched = self._plan, None
        if searches:
            file = folder / f"candidate{self._target.suffix}"
            write = partial(self._write, builder)
            search = Search(self._layers, self._ladder, plan, job.require, write, file, trials, split, group)
            searched = search, search.best(options.max_bytes)
            plan = searched[1].plan
            write_recipe(options, plan, self._target, split.calibration.rows)
        section = outcome(options, self._write_result(builder, plan), self._model.file.size, split, searched)

        if not split.proof.rows:
            for warning in trials.rehearsed.choices.warnings:
                self._warn(warning)
            self._warn("all rows were used to calibrate, so there is no proof; `circleval compare` gives one on others")
            return UnprovenQuantization(warnings=self._warnings, quantization=section)

        def amend(proof: Summary) -> None:
            proof.warnings[:0] = self._warnings
            proof.quantization = section

        return trials.prove(split.proof, group, on_progress, amend)

    @contextmanager
    def _workers(self, trials: Trials, *, may_stay: bool) -> Iterator[WorkerGroup]:
        """Sized for a comparison on all the rows, and for the sums of calibration."""
        job, sweep = self._job, trials.rehearsed.sweep
        sweep = replace(sweep, consumer_bytes=2 * min(GRAM_BYTES, 8 * sweep.models[0].file.size))
        may_stay = may_stay and job.may_run_in_process()
        shards, cluster = (
            shards_between(shard_bounds(job, sweep)),
            None if job.workers == 0 else cluster_to_join(job.address),
        )
        with worker_group(job, trials.rehearsed.plugins, sweep, shards, cluster, may_stay=may_stay) as group:
            yield group

    def _calibrated(
        self, trials: Trials, split: Split, group: WorkerGroup, on_progress: Callable[[Progress], None]
    ) -> Calibration:
        precisions = [*self._plan.values(), *(self._ladder if self._options.scheme == "mixed" else ())]
        needs_ranges = any(each.is_integer for each in precisions)
        plain = trials.float_sweep(split.calibration)
        calibrator = Calibrator(self._module, self._layers, plain, needs_ranges=needs_ranges)
        tally = trials.tally(calibrator.sweep, group, on_progress)
        statistics, rows = tally.consumed, tally.rows.counts["ok"]
        calibration = calibrator.outcome(statistics)
        for doubt in doubts_on_data(calibrator.entry, statistics, calibration, rows):
            self._warn(doubt)
        if failed := tally.rows.counts["failed"]:
            self._warn(f"{failed:,} of the calibration rows failed, and were left out")
        return calibration

    def _builder(self, calibration: Calibration) -> Builder:
        return Builder(self._module, self._layers, calibration, self._target, self._limits)

    def _write(self, builder: Builder, plan: Plan, path: Path) -> Built:
        built = builder.build(plan)
        self._save(built.module, path)
        return built

    def _write_result(self, builder: Builder, plan: Plan) -> Built:
        built = self._write(builder, plan, Path(self._options.output))
        for warning in exception_warnings(built):
            self._warn(warning)
        kinds = [value.type for graph in built.module.graphs for value in graph.values()]
        if not any(kind.is_quantized or kind.dtype.value == "float16" for kind in kinds):
            self._warn(f"nothing in {self._model.name} could be quantized in that way; the file is a float model")
        if any(kind.quantization and kind.quantization.block_shape for kind in kinds):
            log.info(
                "blockwise weights are written as LiteRT's reference kernels read them, which is slow on a device; "
                "--weight-mode xnnpack writes them as its default kernels do"
            )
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


@contextmanager
def _refusing_bad_model(model: Model) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise JobRefused(f"cannot quantize {model.name}: {error}") from error
