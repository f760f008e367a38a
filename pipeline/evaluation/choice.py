"""Which task the labels are for. It is inferred only where the model and the first labels leave no doubt."""

from collections.abc import Sequence

import pyarrow as pa

import pipeline.evaluation.tasks  # noqa: F401 - registers them
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.evaluation.objects.annotations import fields_of
from pipeline.evaluation.setup import TaskSetup
from pipeline.evaluation.streams.planning import plan_stepping
from pipeline.evaluation.task import TASKS, Task
from pipeline.execution.inference import Inference
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.models.language import predicts_tokens
from pipeline.models.model import Model

_LABEL_KEYS = (
    "label_output",
    "labels_file",
    "label_offset",
    "ignore_label",
    "top_k",
    "mask_resolution",
    "box_format",
    "positive",
    "step_seconds",
    "delay",
)


def choose_inference(
    options: EvaluationOptions, models: Sequence[Model], dataset: DataSet
) -> tuple[str | None, Inference | None]:
    """The job's task, which may run the models in a way of its own; and the way, if it is not the plain one."""
    if any(model.spec.stream or model.spec.hop or model.spec.reduce for model in models) and options.task is None:
        return None, plan_stepping(options, models, dataset)
    kinds = [kind for kind in TASKS.values() if options.task in (None, kind.name)]
    for kind in kinds:
        if own := kind.inference(options, models, dataset):
            return kind.name, own
    return options.task, plan_stepping(options, models, dataset)


def choose_task(setup: TaskSetup) -> type[Task] | None:
    options = setup.options
    if options.task not in (None, *TASKS):
        raise JobRefused(f"there is no task {options.task!r}; choose from {', '.join(TASKS)}, or add it by --plugin")
    kind = TASKS.get(options.task or "")
    if not setup.is_reduced:
        setup.refuse_keys(["stride"], "is for --task language-model")
    if options.label is None and not setup.is_reduced:
        unlabelled = [each for each in TASKS.values() if each.agreement or each.compared]
        fitting = (each for each in unlabelled if not setup.keeps_format_1 and each.fits(setup))
        if (kind := kind or next(fitting, None)) is None or kind not in unlabelled:
            setup.refuse_keys(("task", *_LABEL_KEYS), "needs --label")
            return None
    elif kind is None:
        is_users = options.metric and not options.given(_LABEL_KEYS)
        try:
            kind = _inferred(setup)
        except JobRefused:
            if not is_users:
                raise
        if kind is None or (is_users and kind.finds_objects and not setup.dataset.annotations):
            return None  # the labels are for the user's metric alone
    setup.refuse_keys(
        [key for key in (*_LABEL_KEYS, "threshold") if key not in kind.keys], f"has no meaning for {kind.name}"
    )
    return kind


def _inferred(setup: TaskSetup) -> type[Task]:
    fitting, refusals = [], []
    if predicts_tokens(model := setup.models[0]) and pa.types.is_nested(setup.first_labels.schema[0].type):
        raise JobRefused(
            f"{model.name} scores its whole vocabulary at each token; give --task language-model for its perplexity, "
            "or --task segmentation to score each token's class against the labels"
        )
    for kind in TASKS.values():
        try:
            fitting += [kind] * kind.fits(setup)
        except JobRefused as refusal:  # labels that one task cannot read may be another's
            refusals.append(refusal)
    if len(fitting) == 1:
        return fitting[0]
    if fields_of(setup.dataset.schema.field(str(setup.options.label)).type):
        raise JobRefused("the labels have both boxes and keypoints; give --task detection or --task keypoints")
    if refusals:
        raise refusals[0]
    *names, last = TASKS
    remedy = f"give --task {', '.join(names)} or {last}, or a --metric of your own"
    raise JobRefused(f"cannot tell what to measure from {setup}; {remedy}")
