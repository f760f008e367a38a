"""Plans a job for its output folder, and refuses one that would harm its own inputs there."""

import functools
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pipeline.conclusion.conclusion import check_requirements
from pipeline.data.dataset import DataSet
from pipeline.errors import JobFailed, JobRefused, cause_of
from pipeline.job.fields import KeyMark, texts_in
from pipeline.job.spec import Job
from pipeline.metrics.metric import Figures, glossary
from pipeline.migration.resuming import plan_as_begun
from pipeline.planning.plan import Plan, plan_job
from pipeline.profiling.gates import cost_named, gated_costs, profiles_for_gates
from pipeline.profiling.subject import Subject
from pipeline.results.layout import FOLDERS, is_ours
from pipeline.storage.location import is_uri, without_options
from pipeline.storage.store import DRAFTS


def plan_for_folder(job: Job, dataset: DataSet | None = None) -> Plan:
    """`dataset` is the job's data if that is open already. Raises `JobRefused`."""
    if job.until_decided and not job.require:
        raise JobRefused('--until-decided needs a gate to decide; add one, such as --require "top1_drop<=0.01"')
    plan = plan_as_begun(job, functools.partial(plan_job, dataset=dataset))
    if open_questions := plan.choices.open_questions:
        raise JobRefused(*open_questions)
    plan = replace(plan, costs=_gated_costs(plan))
    check_requirements(plan.evaluation.measures, job.require, plan.costs)
    _refuse_overlap(plan)
    return plan


def _gated_costs(plan: Plan) -> dict[str, Figures]:
    """Measures the costs that gates name. This happens before any worker starts, while the machine is idle."""
    measures = plan.evaluation.measures
    taken = glossary([*measures.task_metrics.metrics, *measures.user_metrics.metrics])
    require = [requirement for requirement in plan.job.require if (key := cost_named(requirement)) and key not in taken]
    if not require:
        return {}
    subjects = [Subject.read(model.spec) for model in plan.sweep.models]
    return gated_costs(profiles_for_gates(subjects, require), require)


@contextmanager
def refusing_bad_folder(job: Job) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise JobRefused(f"cannot use the output folder {job.out}: {cause_of(error)}") from error
    except JobFailed as error:
        raise JobRefused(str(error)) from error


def _refuse_overlap(plan: Plan) -> None:
    """A job must not read a file that it would delete or replace."""
    job = plan.job
    real_folder = functools.cache(os.path.realpath)

    def places(path: str) -> list[str]:
        """Where its name is, and if that is a link, where its content is."""
        if not path.startswith("/"):
            return [path.rstrip("/")]
        folder, name = posixpath.split(path)
        return [posixpath.join(real_folder(folder), name), *([os.path.realpath(path)] if os.path.islink(path) else [])]

    out = places(without_options(job.out))[-1] + "/"
    emptied = tuple(places(out + folder)[-1] + "/" for folder in (*FOLDERS, DRAFTS))
    junit = places(without_options(job.junit))[-1] if job.junit else None
    for path in _inputs(plan):
        for place in places(path):
            if place.startswith(emptied) or (place.startswith(out) and is_ours(place.removeprefix(out))):
                raise JobRefused(
                    f"the job reads {path}, which lies where it writes and deletes its own files; choose another --out"
                )
            if place == junit:
                raise JobRefused(f"the job reads {path}, which --junit would replace; give --junit another file")


def _inputs(plan: Plan) -> Iterator[str]:
    for options in (plan.job, *plan.job.models):
        for key in sorted(options.keys_with(KeyMark.PATH) - {"out", "junit"}):
            for location in texts_in(getattr(options, key)):
                yield without_options(location) if is_uri(location) else location
    yield from (str(source.file) for source in plan.plugins.sources.values())
    for folder, names in plan.sweep.dataset.named_files():
        yield from map(folder.path_of, names)
