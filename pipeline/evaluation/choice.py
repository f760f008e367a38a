"""Which task the labels are for. It is inferred only where the model and the first labels leave no doubt."""

import pipeline.evaluation.tasks  # noqa: F401 - registers them
from pipeline.errors import JobRefused
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.task import TASKS, Task

_LABEL_KEYS = ("label_output", "labels_file", "label_offset", "ignore_label", "top_k")


def choose_task(setup: TaskSetup) -> Task | None:
    options = setup.options
    if options.task not in (None, *TASKS):
        raise JobRefused(f"there is no task {options.task!r}; choose from {', '.join(TASKS)}, or add it by --plugin")
    if options.label is None:
        setup.refuse_keys(("task", *_LABEL_KEYS), "needs --label")
        return None
    try:
        kind = TASKS[options.task] if options.task else _inferred(setup)
    except JobRefused:
        if options.metric and not options.given(_LABEL_KEYS):
            return None  # the labels are for the user's metric alone
        raise
    setup.refuse_keys(
        [key for key in (*_LABEL_KEYS, "threshold") if key not in kind.keys], f"has no meaning for {kind.name}"
    )
    return kind.plan(setup)


def _inferred(setup: TaskSetup) -> type[Task]:
    fitting, refusals = [], []
    for kind in TASKS.values():
        try:
            fitting += [kind] * kind.fits(setup)
        except JobRefused as refusal:  # labels that one task cannot read may be another's
            refusals.append(refusal)
    if len(fitting) == 1:
        return fitting[0]
    if refusals:
        raise refusals[0]
    *names, last = TASKS
    remedy = f"give --task {', '.join(names)} or {last}, or a --metric of your own"
    raise JobRefused(f"cannot tell what to measure from {setup}; {remedy}")
