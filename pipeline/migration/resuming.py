"""Resumes a job in a folder that an earlier release began."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.data.arrow.columns import arrays_of
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.transforms.base import Placement
from pipeline.job.spec import Job
from pipeline.labels.class_names import ClassNames
from pipeline.migration.results import old_detection_columns, with_current_detections
from pipeline.migration.view import EarlierFolder, open_folder
from pipeline.planning.plan import Plan
from pipeline.predictors.masks import Mask
from pipeline.predictors.objects.detections import Detections
from pipeline.predictors.saved import read_saved
from pipeline.results.columns import column_name
from pipeline.results.layout import PLAN
from pipeline.results.parts import FOOTER_KEY, results_schema
from pipeline.storage.store import Store
from pipeline.tasks.catalog.segmentation import MaskScorer
from pipeline.tensors import real_values

_ROWS_AT_ONCE = 16


def plan_as_begun(job: Job, plan_job: Callable[[Job], Plan]) -> Plan:
    """The job's plan. In a folder that an earlier release began, it keeps that release's defaults and names."""
    begun = schema = None
    with suppress(OSError, ValueError):  # whatever is wrong with the folder shows later
        if not job.overwrite and isinstance(store := open_folder(job.out), EarlierFolder):
            schema = results_schema(store)
            begun = store.read_json(PLAN).get("begun_as")
    if not begun or schema is None:
        return plan_job(job)
    defaults = {key: value for key, value in begun["defaults"].items() if not job.given([key])}
    if len(names := begun["names"]) == len(job.models):
        defaults["models"] = [
            model.model_copy(update={"name": model.name or name}) for model, name in zip(job.models, names)
        ]
    plan = plan_job(job.model_copy(update=defaults))
    plan.choices.notes.append(
        "the folder goes on as an earlier release began it, with that release's defaults and columns; "
        "--overwrite starts afresh with today's"
    )
    plan.choices.warnings += plan.choices.open_questions  # which that release only warned of
    plan.choices.open_questions.clear()
    # Format 1 did not keep a folder's paths by itself.
    keep = [name for name in plan.sweep.keep if begun["format"] > 1 or name in job.keep]
    return replace(plan, sweep=replace(plan.sweep, keep=keep))


def rewrite_parts(store: Store, plan: Plan) -> list[str]:
    """Gives the parts the columns that this release's metrics read. Returns those that it has rewritten.

    A part is replaced in one step, so this can be interrupted. Only for the holder of the folder's claim.
    """
    if not isinstance(store, EarlierFolder):
        return []
    rewritten = []
    scorer = plan.evaluation.scorer
    for part in store.parts("results"):
        with Store.open_table(store, part) as reader:
            schema = reader.schema_arrow
        if any(old_detection_columns(schema)):
            table = with_current_detections(store.read_table(part), partial(_classes_of, plan))
            table = table if scorer else table.drop_columns(["objects", "matches"])  # it matched itself
        elif isinstance(scorer, MaskScorer) and "confusion" not in schema.names:
            table = _with_confusion(store.read_table(part), plan, scorer)
        else:
            continue
        footer = {FOOTER_KEY: store.read_footer(part)[FOOTER_KEY.encode()].decode()}
        store.write_table(part, table.replace_schema_metadata(None), footer)
        rewritten.append(part)
    return rewritten


def _classes_of(plan: Plan, column: str, categories: Array) -> tuple[Array, ClassNames]:
    predictor = plan.sweep.predictor
    assert isinstance(predictor, Detections)
    index = [column_name("detections", None, participant.suffix) for participant in plan.sweep.participants].index(
        column
    )
    model = predictor.models[index]
    if model.categories.table is None:
        return categories + model.categories.offset, model.names
    class_of = {category: number for number, category in reversed(list(model.categories.table.items()))}
    return np.array([class_of[category] for category in categories.tolist()], np.int64), model.names


def _with_confusion(table: pa.Table, plan: Plan, scorer: MaskScorer) -> pa.Table:
    """Format 1 stored no counts of pixels for each row, so they are counted again from its outputs and the labels."""
    columns: dict[str, list[pa.Array]] = {}
    for stored in table.to_batches(_ROWS_AT_ONCE):
        rows = np.asarray(stored["row"])
        read = plan.sweep.dataset.read(rows[0], rows[-1] + 1, plan.sweep.other_columns, _ROWS_AT_ONCE)
        records = rows_at(pa.concat_batches(read), rows - rows[0])
        truth = scorer.read_masks(records)
        for participant, output in zip(plan.sweep.participants, scorer.predictor.outputs):
            spec = participant.outputs[output.key].spec
            if saved := participant.invoker.columns:
                values = real_values(
                    spec, read_saved(records, saved[list(participant.outputs).index(output.key)], spec)
                )
            else:
                values = arrays_of(
                    stored, column_name("output", plan.evaluation.outputs.suffix(output.key), participant.suffix)
                )
                values = real_values(spec, values) if plan.job.raw else values
            picture = plan.sweep.binding.picture_feed(participant.model.name).form.picture()
            placement = Placement((0, 0), picture.height, picture.width) if picture else Placement.of(0, 0)
            masks = [Mask(output.head, row, output.head.predict(row), placement) for row in map(output.scores, values)]
            counted = scorer.score_masks(masks, truth, participant.index).stored["confusion"]
            columns.setdefault(column_name("confusion", None, participant.suffix), []).append(counted)
    for name, pieces in columns.items():
        table = table.append_column(name, pa.concat_arrays(pieces))
    return table
