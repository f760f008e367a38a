"""Chooses a job's task. It is inferred only where the models and the first labels allow just one."""

from dataclasses import replace

import pipeline.tasks.catalog  # noqa: F401 - registers the tasks
from pipeline.choices import Choices
from pipeline.errors import JobRefused, flag_of
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.tasks.catalog.raw import RAW
from pipeline.tasks.setup import JobSetup, TaskSetup
from pipeline.tasks.task import TASKS, Ambiguous, Task

_NEED_LABELS = ("ignore_label", "box_format", "positive")


def task_before_binding(setup: JobSetup) -> tuple[Task, str] | None:
    """The task that the job names, or one that must be known before the data is bound. With the reason."""
    if (name := setup.options.task) is not None:
        if name not in TASKS:
            raise JobRefused(f"there is no task {name!r}; choose from {', '.join(TASKS)}, or add it by --plugin")
        return TASKS[name], "--task"
    return next(((task, reason) for task in TASKS.values() if (reason := task.recognize_early(setup))), None)


def recognized_task(setup: TaskSetup) -> tuple[Task, str]:
    """Returns the task that is meant, and the reason.

    If that is unclear, a job without labels gets `raw`, and one with labels is refused.
    """
    trial = replace(setup, choices=Choices())
    recognized = []
    refusals = []
    for task in TASKS.values():
        try:
            if reason := task.recognize(trial):
                recognized.append((task, reason))
        except JobRefused as refusal:  # labels that one task cannot read may be another's
            refusals.append(refusal)
    ambiguities = [refusal for refusal in refusals if isinstance(refusal, Ambiguous)]
    is_clear = len(recognized) == 1 and not ambiguities
    if not setup.label:
        return recognized[0] if is_clear else (RAW, "nothing says what the outputs mean")
    if setup.options.metric and not given_task_keys(setup.options):
        # Labels that fit no task, or that only look like objects, are for the user's metric alone.
        lacks_decoder = is_clear and _is_refused(recognized[0][0], trial) and not setup.dataset.annotations
        if not is_clear or lacks_decoder:
            return RAW, "the labels fit no task, and go to --metric alone"
    if is_clear:
        return recognized[0]
    if refusals:
        raise (ambiguities or refusals)[0]
    *names, last = (name for name in TASKS if name != RAW.name)
    remedy = f"give --task {', '.join(names)} or {last}, or a --metric of your own"
    raise JobRefused(f"cannot tell what to measure from {trial.describe_labels()}; {remedy}")


def _is_refused(task: Task, setup: TaskSetup) -> bool:
    try:
        task.plan(setup)
    except JobRefused:
        return task.compares_predictions
    return False


def given_task_keys(options: EvaluationOptions) -> list[str]:
    """The keys that the job sets, of those that need a task."""
    keys = dict.fromkeys(key for task in TASKS.values() for key in task.keys if key not in RAW.keys)
    return list(options.given(key for key in keys if key in EvaluationOptions.model_fields))


def refuse_idle_keys(task: Task, setup: TaskSetup) -> None:
    if not setup.label:
        setup.refuse_keys(_NEED_LABELS, "needs --label")
    for key in [*given_task_keys(setup.options), *setup.options.given(["threshold"])]:
        if key not in task.keys:
            takers = _alternatives([other.name for other in TASKS.values() if key in other.keys and other is not RAW])
            problem = "needs a task" if task is RAW else f"has no meaning for {task.name}"
            raise JobRefused(f"{flag_of(key)} {problem}; it is for --task {takers}")


def advice_on_raw_outputs(setup: TaskSetup) -> str | None:
    """A note that says which `--task` would decode the raw outputs, if any would."""
    suiting = [task for task in TASKS.values() if task.suits(setup)]
    are_several = len(setup.outputs) > 1
    of_one = [task.name for task in suiting if are_several and "label_output" in task.keys]
    of_all = [task.name for task in suiting if task.name not in of_one]
    advice = [f"--task {_alternatives(of_all)} would decode them"] if of_all else []
    if of_one:
        advice.append(f"--task {_alternatives(of_one)} would decode the one that --label-output names")
    return "; ".join(advice) or None


def _alternatives(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
