"""By simulation: a 95% interval holds the population's value in about 95% of the samples drawn from it."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from pipeline.data.arrow.tensor_columns import fixed_column
from pipeline.metrics.class_sets import ClassSetStatistics
from pipeline.metrics.classes import ClassStatistics
from pipeline.metrics.confusion import CELLS, count_cells
from pipeline.metrics.estimates import Resampled
from pipeline.metrics.metric import Metric
from pipeline.metrics.neighbours import NeighbourStatistics
from pipeline.metrics.precision import PrecisionStatistics
from pipeline.metrics.whole_set import BLOCKS, Draws
from pipeline.tasks.catalog.tagging import EntityStatistics

POPULATION, SAMPLES = 20_000, 100


def classes(rng):
    labels = rng.choice(4, POPULATION, p=[0.5, 0.25, 0.15, 0.1])
    guesses, luck = rng.integers(0, 4, POPULATION), rng.random(POPULATION)
    return [pa.table({"label": labels, "prediction": np.where(luck < skill, labels, guesses)}) for skill in (0.7, 0.62)]


def scores(rng):
    labels, noise = rng.integers(0, 2, POPULATION), rng.normal(size=(2, POPULATION))
    both = labels + noise[0], labels + noise[0] + noise[1] / 2
    return [pa.table({"label": labels, "prediction": np.int64(of_model > 0.5), "score": of_model}) for of_model in both]


def masks(rng):
    """Pixels of one picture are right or wrong together, as in real ones."""
    labels = rng.integers(0, 4, (POPULATION // 5, 1)) * (rng.random((POPULATION // 5, 30)) < 0.4)
    luck = rng.random(labels.shape) / 2 + rng.random((len(labels), 1)) / 2
    cells = ([zip(*map(list, count_cells(*row))) for row in zip(labels, labels * (luck < s))] for s in (0.7, 0.6))
    return [pa.table({"confusion": pa.array([list(row) for row in of_model], CELLS)}) for of_model in cells]


def detections(rng):
    """Each picture has two objects and a detection for each, which matches up to some overlap."""
    kinds, fit, starts = rng.integers(0, 3, 2 * POPULATION), rng.random(2 * POPULATION), 2 * np.arange(POPULATION + 1)
    zeros, confidence = np.zeros(len(kinds), np.uint64), fit + rng.normal(0, 0.3, len(kinds))

    def listed(**fields):
        return pa.ListArray.from_arrays(starts, pa.StructArray.from_arrays(list(fields.values()), list(fields)))

    return [
        pa.table(
            {
                "objects": listed(category=kinds, counted=np.ones(len(kinds), np.uint8)),
                "matches": listed(
                    category=kinds, score=confidence, matched=2 ** np.uint64(fit * most) - 1, ignored=zeros, rank=zeros
                ),
            }
        )
        for most in (11, 10)
    ]


def class_sets(rng):
    has, noise = rng.random((POPULATION, 3)) < 0.3, rng.normal(size=(2, POPULATION, 3))

    def lists(marks):
        return pa.ListArray.from_arrays(np.append(0, marks.sum(axis=1).cumsum()), marks.nonzero()[1])

    return [
        pa.table(
            {
                "label": lists(has),
                "prediction": lists(scores_of_model > 0.5),
                "scores": fixed_column(np.float32(scores_of_model)),
            }
        )
        for scores_of_model in (has + noise[0], has + noise[0] + noise[1] / 2)
    ]


def entities(rng):
    labelled, ease = rng.poisson(2, POPULATION), rng.beta(4, 1, POPULATION)
    right = rng.binomial(labelled, ease)
    return [
        pa.table(
            {
                "entities_labelled": labelled,
                "entities_found": of_model + rng.poisson(1 - ease),
                "entities_right": of_model,
            }
        )
        for of_model in (right, rng.binomial(right, 0.9))
    ]


def pooled(kind, table, blocks):
    (pool := kind()).add({name: table[name].combine_chunks() for name in table.column_names}, blocks)
    return pool


@pytest.mark.parametrize(
    ("make", "kind", "key", "rows"),
    [
        (classes, ClassStatistics, "macro_f1", 100),
        (classes, ClassStatistics, "macro_f1", 3000),
        (scores, ClassStatistics, "roc_auc", 100),
        (masks, ClassStatistics, "mean_iou", 50),
        (detections, PrecisionStatistics, "ap", 50),
        (class_sets, ClassSetStatistics, "mean_ap", 200),
        (entities, EntityStatistics, "entity_f1", 80),
    ],
    ids=lambda value: value if isinstance(value, str | int) else "",
)
def test_intervals_cover_as_they_claim(make, kind, key, rows):
    rng = np.random.default_rng(0)
    tables = make(rng)
    true_a, true_b = (pooled(kind, table, np.zeros(table.num_rows, int)).figures()[key] for table in tables)
    blocks = (draws := Draws(rows)).admit(np.arange(rows))
    metric = Metric(key, key, interval="bootstrap")
    weights, errors, spreads = draws.weights[:100], [], []
    for _ in range(SAMPLES):
        sample = rng.integers(0, tables[0].num_rows, rows)
        pools = [pooled(kind, table.take(sample), blocks) for table in tables]
        a, b = (Resampled(pool.figures()[key], pool.replicates(weights)[key], rows) for pool in pools)
        change = b.change_from(a, metric, 0.05)
        errors.append([a.value - true_a, change.loss - (true_a - true_b)])
        spreads.append([a.interval(metric, 0.05)[1] - a.value, change.interval[1] - change.loss])
    # At a true 95%, 100 samples give less than 89% once in 200 times. Nor may an interval cover by being huge.
    assert (np.mean(np.abs(errors) <= spreads, axis=0) >= 0.89).all()
    assert (np.mean(spreads, axis=0) < [1.5, 4] * (2 * np.std(errors, axis=0))).all()


@pytest.mark.parametrize(("make", "key"), [(classes, "macro_f1"), (scores, "roc_auc")])
def test_a_replicate_is_scikit_learns_figure_for_those_weights(make, key):
    table, draws = make(np.random.default_rng(0))[0].slice(0, 300), Draws(300)
    pool = pooled(ClassStatistics, table, draws.admit(np.arange(300)))
    for weights in draws.weights[:3]:
        expected = (
            roc_auc_score(table["label"], table["score"], sample_weight=weights[:300])
            if key == "roc_auc"
            else f1_score(table["label"], table["prediction"], average="macro", sample_weight=weights[:300])
        )
        assert pool.replicates(weights.reshape(1, BLOCKS))[key] == pytest.approx([expected])


def test_equal_embedders_are_seldom_told_apart():
    """With two rows of each label, rows find each other, so their hits come in pairs."""
    rng, rows, misses = np.random.default_rng(0), 200, []
    blocks = (draws := Draws(rows)).admit(np.arange(rows))
    labels, metric = np.arange(rows) // 2, Metric("recall_at_1", "", "rate", interval="bootstrap")
    for _ in range(200):
        centres = rng.normal(size=(rows, 16))[labels]
        estimates = []
        for vectors in centres + rng.normal(0, 0.8, (2, rows, 16)):
            unit = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
            table = pa.table({"label": labels, "embedding": fixed_column(unit)})
            estimates.append(pooled(NeighbourStatistics, table, blocks).estimates(draws)[metric.key])
        misses.append(estimates[1].change_from(estimates[0], metric, 0.05).significant_sign != 0)
    assert np.mean(misses) <= 0.075
