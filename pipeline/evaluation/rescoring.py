"""Scores that a folder of format 1 does not hold, from the outputs that it does hold and from the data's labels."""

import numpy as np
import pyarrow as pa

from pipeline.data.arrow.columns import arrays_of
from pipeline.data.arrow.tensor_columns import rows_at
from pipeline.data.transforms.base import Placement
from pipeline.evaluation.evaluation import Evaluation
from pipeline.evaluation.rows import real_values
from pipeline.evaluation.task import Predicted
from pipeline.measures.accumulators import Columns
from pipeline.results.columns import column_name
from pipeline.storage.store import Store

_ROWS_AT_ONCE = 16


def rescore(evaluation: Evaluation, store: Store, part: str, candidate: str | None) -> Columns:
    task, lineup = evaluation.task, evaluation.lineup
    if not task or not task.decodes:
        return {}
    index, pieces = lineup.names.index(candidate) if candidate else 0, []
    predictor, picture = lineup.predictors[index], lineup.binding.picture_feed(0).form.picture()
    output, saved = predictor.outputs[task.output], list((predictor.columns or {}).values())
    column = column_name("output", task.output if len(lineup.predictors[0].outputs) > 1 else None, candidate)
    with store.open_table(part) as reader:
        for stored in reader.iter_batches(_ROWS_AT_ONCE, columns=["row", *([] if saved else [column])]):
            rows = np.asarray(stored["row"])
            records = pa.concat_batches(
                evaluation.dataset.read(rows[0], rows[-1] + 1, [task.column, *saved], _ROWS_AT_ONCE)
            )
            records = rows_at(records, rows - rows[0])
            values = predictor.results(records, [])[task.output] if saved else arrays_of(stored, column)
            values = real_values(output.spec, values) if saved or lineup.raw else values
            unknown = [
                Placement.of(0, 0)._replace(height=picture.height, width=picture.width)
                if picture
                else Placement.of(0, 0)
            ] * len(rows)
            scores = task.score(
                Predicted(index, {task.output: values}, unknown.copy), task.truth(records, unknown.copy)
            )
            pieces.append(scores["confusion"])
    return {"confusion": pa.concat_arrays(pieces)}
