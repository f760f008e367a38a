"""Turns a batch of predictions into its result columns, and adds it to the shard's tally."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from interpreter.ir.types import Array
from pipeline.blame import blaming
from pipeline.data.arrow.digests import row_digests
from pipeline.execution.sweep import Consumer
from pipeline.layers.study import Study
from pipeline.measuring.differences import Difference
from pipeline.measuring.outputs import OutputColumns, not_finite_values
from pipeline.measuring.steps import StepFollower
from pipeline.measuring.tally import Measured, Measures, Tally
from pipeline.metrics.accumulators import Columns
from pipeline.predictors.classes import class_columns
from pipeline.predictors.heads import Head
from pipeline.predictors.predictor import Batch, Predicted, Predictor
from pipeline.results.columns import DIGEST, ResultColumns, column_name
from pipeline.tasks.scorer import Scorer, Scores
from pipeline.tensors import flat


@dataclass(frozen=True)
class _Scored:
    """One scorer's results for a batch."""

    scorer: Scorer[Any, Any]
    truth: Any
    truth_columns: Columns
    scores: Sequence[Scores]
    """The scores of each participant."""

    @classmethod
    def of(cls, scorer: Scorer[Any, Any], batch: Batch, predictions: Sequence[Predicted[Any]]) -> "_Scored":
        truth = scorer.truth(batch.records, predictions[0])
        scores = []
        for predicted in predictions:
            with blaming(predicted.suffix):
                scores.append(scorer.score(predicted, truth))
        return cls(scorer, truth, scorer.truth_columns(truth), scores)

    def columns_by_model(self, predictions: Sequence[Predicted[Any]]) -> dict[str, Columns]:
        return {
            predicted.name: {**self.truth_columns, **predicted.columns, **scores.stored, **scores.unstored}
            for predicted, scores in zip(predictions, self.scores)
        }


@dataclass(frozen=True)
class Evaluation(Consumer[Tally]):
    measures: Measures
    predictor: Predictor[Any]
    outputs: OutputColumns
    scorer: Scorer[Any, Any] | None
    user_scorer: Scorer[Any, Any] | None
    follower: StepFollower | None
    studies: Sequence[Study]

    @property
    def columns(self) -> Sequence[str]:
        return [*self._labels, *self.measures.group_by]

    @property
    def _labels(self) -> list[str]:
        return list({scorer.label: None for scorer in (self.scorer, self.user_scorer) if scorer and scorer.label})

    def start(self) -> Tally:
        return Tally(self.measures)

    def consume(self, batch: Batch, predictions: Sequence[Predicted[Any]], tally: Tally) -> ResultColumns:
        task = _Scored.of(self.scorer, batch, predictions) if self.scorer else None
        user = _Scored.of(self.user_scorer, batch, predictions) if self.user_scorer else None
        results = self._results(predictions, task, user)
        differences = self._compare(predictions, results)
        results.add({DIGEST: self._digests(batch, predictions)})
        inputs = {predicted.name: predicted.outputs.invoked.inputs for predicted in predictions}
        layers = [
            study.probe.measure(inputs[study.baseline.name], inputs[study.candidate.name]) for study in self.studies
        ]

        # No row can be turned down from here on.
        measured = Measured(
            batch.rows,
            task.columns_by_model(predictions) if task else {},
            user.columns_by_model(predictions) if user else {},
            differences,
        )
        labels = task.scores[0].classes.get("label") if task else None
        groups = {column: batch.records[column] for column in self.measures.group_by}
        tally.add_batch(measured, groups, {} if labels is None else {self.predictor.output: labels})
        for predicted in predictions:
            tally.values[predicted.name].add(
                {key: not_finite_values(rows) for key, rows in predicted.outputs.codes.items()}
            )
            if not self.measures.has_labels:
                tally.predictions[predicted.name].add_predictions(batch.rows, self.predictor, predicted)
        if task:
            self._offer_examples(batch.rows, predictions, task, tally)
        if self.follower:
            self.follower.add(batch, predictions, task.scores if task else None, tally.steps)
        for study, layer_tally in zip(self.studies, layers):
            tally.layers[study.candidate.name].merge(layer_tally.stored())
        return results

    def _digests(self, batch: Batch, predictions: Sequence[Predicted[Any]]) -> Array:
        saved = (column for predicted in predictions for column in predicted.outputs.participant.invoker.columns)
        names = sorted({*batch.binding.columns, *saved, *self._labels})
        content = [*map(batch.records.column, names), *self.predictor.content(predictions[0].prediction)]
        return row_digests(content, len(batch.rows))

    def _results(
        self, predictions: Sequence[Predicted[Any]], task: _Scored | None, user: _Scored | None
    ) -> ResultColumns:
        results = ResultColumns()
        for predicted in predictions:
            self.outputs.write(predicted.outputs, results)
        results.add(task.truth_columns if task else {})
        for predicted in predictions:
            scores = task.scores[predicted.index].stored if task else {}
            results.add({**predicted.columns, **scores}, candidate=predicted.suffix)
        for predicted, user_scores in zip(predictions, user.scores if user else ()):
            results.add(user_scores.stored, candidate=predicted.suffix)
        return results

    def _compare(self, predictions: Sequence[Predicted[Any]], results: ResultColumns) -> Mapping[Difference, Columns]:
        by_name = {predicted.name: predicted for predicted in predictions}

        @cache
        def top_classes(model: str, key: str, head: Head) -> Array:
            predicted = by_name[model]
            classes = head.predict(flat(np.asarray(predicted.outputs.values[key])))
            is_written = column_name("prediction", self.outputs.suffix(key), predicted.suffix) in results.arrays
            if not is_written and not (key == self.predictor.output and self.measures.has_labels):
                results.add(class_columns("prediction", classes), self.outputs.suffix(key), predicted.suffix)
            return classes

        measured = {}
        for difference in self.measures.differences:
            key = difference.output
            head = difference.meaning.head
            sides = predictions[0], by_name[difference.candidate]
            baseline, candidate = (self.outputs.values(side.outputs)[key] for side in sides)
            classes = [top_classes(side.name, key, head) for side in sides] if head else []
            stored, measured[difference] = difference.measure(baseline, candidate, classes)
            results.add(stored, self.outputs.suffix(key), difference.candidate)
        return measured

    def _offer_examples(self, rows: Array, predictions: Sequence[Predicted[Any]], task: _Scored, tally: Tally) -> None:
        baseline, *candidates = predictions
        draw = partial(task.scorer.draw, task.truth)
        if self.measures.has_labels:
            tally.task[baseline.name].offer_mistakes(rows, task.scores[0], partial(draw, [baseline]))
        for candidate in candidates if self.measures.compares_predictions else ():
            before, after = task.scores[0].error, task.scores[candidate.index].error
            if before is not None and after is not None:
                behind = tally.task[candidate.name].behind
                behind.offer(rows, after - before, after > before, draw=partial(draw, [baseline, candidate]))
