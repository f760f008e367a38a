"""The sweeps of one quantization, all on the same workers: calibrating, trying candidates, and the proof."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.data.dataset import DataSet
from pipeline.driver import advice
from pipeline.driver.ledger import Ledger, Progress
from pipeline.driver.opening import plan_for_folder
from pipeline.driver.run import execute
from pipeline.errors import JobFailed
from pipeline.execution.group import WorkerGroup
from pipeline.execution.pool import WorkItem
from pipeline.execution.sizing import shard_bounds
from pipeline.execution.sweep import Sweep, SweepTally
from pipeline.execution.worker import Worker
from pipeline.job.model_options import OWN_RUNTIME, ModelSpec
from pipeline.job.spec import Job
from pipeline.metrics.metric import Figures
from pipeline.planning.plan import Plan, plan_job
from pipeline.profiling.gates import cost_named
from pipeline.quantization.precisions import Deployment
from pipeline.results.plan import Shard, shards_between
from pipeline.results.summary import Summary

_ONLY_FOR_THE_PROOF: dict[str, Any] = {"layers": False, "junit": None, "capture": [], "group_by": [], "keep": []}


class Trials:
    """Runs the sweeps of a quantization.

    It first plans the final comparison, with the `float_file` as the candidate. So whatever that comparison would
    refuse is refused before any work.
    """

    def __init__(self, job: Job, output: str, float_file: Path, deployment: Deployment) -> None:
        is_hosted = job.resolved_models()[0].runtime != OWN_RUNTIME
        if is_hosted:  # that runtime is the target, and proves the file itself
            job = job.model_copy(update={"target": None, "models": [job.models[0].without(["target"])]})
        self._require = job.require
        job = job.model_copy(update={"require": [gate for gate in job.require if not cost_named(gate)]})
        given = job.models[0]
        self._folder = float_file.parent
        quantized = {"path": output, "name": None} | ({} if is_hosted else {"target": deployment.target.name})
        pair = job.model_copy(update={"models": [given, given.model_copy(update=quantized)]})
        self._job = job
        self._baseline, self._candidate = pair.resolved_models()
        self._float = self._candidate.model_copy(update={"path": str(float_file)})
        self.rehearsed = plan_for_folder(
            job.model_copy(update={"models": [self._baseline, self._float], "overwrite": True})
        )
        self._float = self._float.model_copy(update={"runtime": OWN_RUNTIME})  # only ours captures tensors
        self.dataset = self.rehearsed.sweep.dataset
        if deployment.integer_io:
            self._candidate = self._candidate.model_copy(update=_fed_real_values(self.rehearsed))
        self._opened: list[str] = [str(self._float.name)]

    @property
    def gates_on_rows(self) -> list[str]:
        """The others bound size, memory or time."""
        return self._job.require

    def float_sweep(self, rows: DataSet) -> Sweep:
        """A sweep of the float model alone."""
        return self._plan(rows, [self._float], _ONLY_FOR_THE_PROOF | {"require": [], "pair_output": []}).sweep

    def tally(self, sweep: Sweep, group: WorkerGroup, on_progress: Callable[[Progress], None]) -> SweepTally[Any]:
        """Raises `JobFailed` for more bad rows than the job puts up with."""
        shards = shards_between(shard_bounds(self._job, sweep))
        ledger = Ledger(sweep.start())
        scheduler = group.begin(sweep, shards)
        while not scheduler.finished:
            for shard, tally in scheduler.step():
                ledger.add(shard.number, tally)
            on_progress(ledger.progress(sweep.dataset.rows, len(scheduler.workers), list))
        if ledger.failed_rows > self._job.max_errors and ledger.first_bad_shard is not None:
            raise JobFailed(
                self._first_error(sweep, shards[ledger.first_bad_shard]),
                f"{ledger.failed_rows:,} of the "
                f"{ledger.rows:,} calibration rows failed, and --max-errors is {self._job.max_errors:,}; mend the "
                "data, or raise it to go on without them",
            )
        return ledger.total

    def _first_error(self, sweep: Sweep, shard: Shard) -> str:
        """A sweep without a folder keeps no reasons, so the shard is run again."""
        worker = Worker(self._job)
        worker.join(sweep)
        errors = worker.process(WorkItem(shard)).errors
        return "{source}: {reason}".format_map(errors.slice(0, 1).to_pylist()[0]) if errors else str(shard)

    def compare(self, files: Sequence[Path], rows: DataSet, group: WorkerGroup, *, gated: bool) -> Summary:
        """The summary of a comparison that leaves nothing behind. If `gated`, one file meets the requirements."""
        names = [self._candidate.name] if gated else [f"{self._candidate.name} {file.stem}" for file in files]
        specs = [
            self._candidate.model_copy(update={"path": str(file), "name": name}) for file, name in zip(files, names)
        ]
        out = self._folder / "comparison"
        keys = {"out": str(out), "outputs": ["none"], "require": self._job.require if gated else []}
        plan = self._plan(rows, [self._baseline, *specs], _ONLY_FOR_THE_PROOF | keys)
        with _quietly():
            summary = execute(plan.job, plan=plan, warm=group)
        shutil.rmtree(out)
        self._opened += map(str, names)
        return summary

    def prove(
        self,
        file: Path,
        costs: dict[str, Figures],
        out: str,
        rows: DataSet,
        group: WorkerGroup,
        on_progress: Callable[[Progress], None],
        amend: Callable[[Summary], None],
    ) -> Summary:
        """`costs` are the two models' figures that gates name."""
        models = [self._baseline, self._candidate.model_copy(update={"path": str(file)})]
        plan = self._plan(rows, models, {"overwrite": True, "out": out, "require": self._require})
        return execute(plan.job, on_progress, replace(plan, costs=costs), group, amend)

    def _plan(self, rows: DataSet, models: list[ModelSpec], keys: dict[str, Any]) -> Plan:
        """All the data decides how it is read, so that every part of it is read alike."""
        whole = plan_job(self._job.model_copy(update={"models": models, **keys}), self.dataset)
        sweep = replace(whole.sweep, dataset=rows, closes=tuple(dict.fromkeys(self._opened)))
        return replace(whole, sweep=sweep)


def _fed_real_values(rehearsed: Plan) -> dict[str, Any]:
    """An integer input would take bytes as its codes, and as needing none of the metadata's normalization."""
    options = rehearsed.sweep.binding.picture_feed(rehearsed.sweep.models[0].name).options
    return {"input_values": "real", "mean": options.mean, "std": options.std}


@contextmanager
def _quietly() -> Iterator[None]:
    """The proof says all that a trial would."""
    logger = advice.log
    was = logger.disabled
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = was
