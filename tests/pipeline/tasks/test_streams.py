"""Jobs whose rows are sequences."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pipeline import JobFailed, JobRefused
from pipeline.predictors import steps as stepping
from tests.support.builder import Builder
from tests.support.evaluating import echo

LENGTHS = (3, 1, 0, 9, 40)
CLIPS = [np.random.default_rng(length).normal(size=(length, 2)).astype("f4") for length in LENGTHS]


def column(clips=CLIPS):
    return pa.array([clip.tolist() for clip in clips], pa.list_(pa.list_(pa.float32())))


def remembering(keep=0.5):
    """`y = x + keep * y` of the step before, in a variable."""
    b = Builder()
    x, weights = b.input((1, 2), name="x"), np.eye(2, dtype="f4")
    state = b.op(
        "RNN", x, weights, keep * weights, np.zeros(2, "f4"), b.variable((1, 2)), out=b.tensor((1, 2), name="inner")
    )
    return b.finish(b.op("MUL", state, 1.0, out=b.tensor((1, 2), name="y")))


def returning(keep=0.5):
    """The same, with state that the caller passes."""
    b = Builder()
    x, state = b.input((1, 2), name="x"), b.input((1, 2), name="h")
    y = b.op("ADD", x, state, out=b.tensor((1, 2), name="y"))
    return b.finish(y, b.op("MUL", y, float(keep), out=b.tensor((1, 2), name="next")))


def course(clip, keep=0.5, state=0):
    steps = []
    for frame in clip:
        steps.append(frame + state)
        state = keep * steps[-1]
    return np.reshape(steps, (-1, 2))


def assert_courses(rows, wanted):
    assert list(map(len, rows)) == list(map(len, wanted))
    assert np.concatenate([np.reshape(row, (-1, 2)) for row in rows]) == pytest.approx(np.concatenate(wanted), abs=1e-5)


@pytest.mark.parametrize(
    "keys", [{}, {"batch_size": 1}, {"shard_rows": 2, "backend": "auto"}, {"runtime": "litert", "backend": "auto"}]
)
@pytest.mark.parametrize(("model", "carry"), [(remembering, {}), (returning, {"next": "h"})])
def test_state_lasts_through_a_row_and_no_further(bench, model, carry, keys, monkeypatch):
    monkeypatch.setattr(stepping, "_CHUNK_BYTES", 200)
    summary = bench.run({"m": model()}, {"frames": column()}, stream=True, carry=carry, **keys)
    assert_courses(bench.table()["output"], list(map(course, CLIPS)))
    assert not summary["warnings"] and max(bench.table("timings.parquet")["rows"]) == sum(LENGTHS)


@pytest.mark.parametrize("runtime", ["circleval", "litert"])
def test_carried_state_may_start_from_a_column_and_be_stored(bench, runtime):
    firsts = np.arange(10, dtype="f4").reshape(5, 2)
    keys = {"carry": {"next": "h"}, "outputs": "y,next", "runtime": runtime, "backend": "auto"}
    bench.run({"m": returning()}, {"x": column(), "h": firsts}, stream=True, **keys)
    wanted = [course(clip, state=first) for clip, first in zip(CLIPS, firsts)]
    assert_courses(bench.table()["output_y"], wanted)
    assert_courses(bench.table()["output_next"], [of_row / 2 for of_row in wanted])


def test_one_step_of_a_second_input_serves_all_steps(bench):
    columns = {"x": column(), "h": np.ones((5, 2), "f4")}
    bench.run({"m": returning()}, columns, stream=True)
    assert_courses(bench.table()["output_y"], [clip + 1 for clip in CLIPS])
    with pytest.raises(JobFailed, match="its inputs have 3 and 40 steps"):
        bench.run({"m": returning()}, {"x": column(), "h": column(CLIPS[::-1])}, stream=True)


def test_inner_tensors_are_captured_at_each_step(bench):
    bench.run({"m": remembering()}, {"x": column()}, stream=True, capture="inner")
    assert_courses(bench.table()["tensor_inner"], list(map(course, CLIPS)))


@pytest.mark.parametrize("flat", [False, True])
def test_frames_are_gathered_into_steps_and_quantized(bench, flat):
    frames = np.arange(14, dtype="f4").reshape(7, 2)
    cells = [frames.ravel().tolist() if flat else frames.tolist()]
    model = echo((3, 2), "int8", scale=0.5, zero_point=-3)
    for hop, starts in ((None, (0, 3)), (2, (0, 2, 4))):
        bench.run({"m": model}, {"frames": cells}, stream=True, hop=hop, raw=True)
        assert bench.table()["output"] == [[(2 * frames[at : at + 3] - 3).tolist() for at in starts]]


@pytest.mark.parametrize("name", ["frames.csv", "frames.parquet"])
def test_frames_stored_one_to_a_row(bench, name, monkeypatch):
    monkeypatch.setattr("pipeline.data.sources.clips._FRAMES_AT_ONCE", 4)
    clips = [clip for clip in CLIPS if len(clip)]
    ids, values = np.repeat(list("dbca"), list(map(len, clips))), np.concatenate(clips)
    table = pd.DataFrame({"clip": ids, "step": range(len(ids)), "label": (ids > "b").astype(int)})
    if name.endswith("csv"):
        table.assign(left=values[:, 0], right=values[:, 1]).to_csv(bench.folder / name, index=False)
    else:
        table.assign(frame=list(values)).to_parquet(bench.folder / name, row_group_size=5)
    keys = {"data": bench.folder / name, "clip_id": "clip", "stream": True, "shard_rows": 3}
    bench.run({"m": remembering()}, {"unused": [0]}, **keys)
    assert_courses(bench.table()["output"], list(map(course, clips)))
    assert bench.table()["clip"] == list("dbca")
    bench.run({"m": remembering()}, {"unused": [0]}, label="label", **keys)
    assert bench.table()["prediction"] == [course(clip)[-1].argmax() for clip in clips]
    assert bench.table()["label"] == [1, 0, 1, 0]


def test_frames_that_are_apart_or_differ_in_their_label(bench):
    columns, keys = (
        {"clip": [1, 1, 2, 1], "x": np.ones((4, 2), "f4"), "y": [0, 1, 0, 0]},
        {"clip_id": "clip", "stream": True},
    )
    with pytest.raises(JobRefused, match="the frames of 1 do not follow one another"):
        bench.run({"m": remembering()}, columns, **keys)
    with pytest.raises(JobFailed, match="its frames differ in their label"):
        bench.run({"m": remembering()}, columns | {"clip": [1, 1, 2, 2]}, label="y", **keys)


def test_a_model_with_state_is_not_run_afresh_in_silence(bench):
    with pytest.raises(JobRefused, match=r"add --stream\. If each row is to start afresh, add --no-stream"):
        bench.run({"m": remembering()}, {"x": CLIPS[0]})
    with pytest.raises(JobRefused, match="If each window is to start afresh"):
        bench.run({"m": remembering()}, {"x": column(CLIPS[:1])}, reduce="max")
    assert not bench.run({"m": remembering()}, {"x": CLIPS[0]}, stream=False)["warnings"]
    assert not bench.run({"m": remembering()}, {"x": CLIPS[1]})["warnings"]
    assert not bench.run({"m": echo((2,))}, {"x": CLIPS[0]})["warnings"]


def test_a_comparison_shows_the_error_grow(bench):
    clips = [np.ones((length, 2), "f4") for length in (64, 5)]
    summary = bench.run({"a": remembering(1), "b": remembering(0.99)}, {"x": column(clips)}, stream=True)
    a, b = course(clips[0], 1), course(clips[0], 0.99)
    [steps] = summary["steps"]
    assert [(span["from"], span["steps"]) for span in steps["growth"]] == [
        (1, 2),
        (2, 4),
        (4, 6),
        (8, 8),
        (16, 16),
        (32, 32),
        (64, 1),
    ]
    assert steps["growth"][4]["sqnr_db"] == pytest.approx(
        10 * np.log10((a[15:31] ** 2).sum() / ((a - b)[15:31] ** 2).sum()), abs=1e-3
    )
    assert summary["comparisons"][0]["metrics"]["max_abs"] == pytest.approx((a - b).max(), rel=1e-4)
    page = (bench.out / "report.html").read_text()
    assert "Error along the steps" in page and "Clips that lost most" in page and "<audio" not in page


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        (remembering, {}, "add --stream"),
        (returning, {"stream": True}, "--stream --carry OUTPUT=h"),
        (returning, {"carry": {"next": "h"}}, "add --stream"),
        (returning, {"carry": {"h": "next"}, "stream": True}, "has no input 'next'"),
        (returning, {"carry": {"next": "h", "y": "h"}, "stream": True}, "are carried to 'h'"),
        (remembering, {"stream": True, "hop": 2}, "in steps already"),
    ],
)
def test_refusals(bench, model, keys, message):
    with pytest.raises(JobRefused, match=message):
        bench.run({"m": model()}, {"x": column(CLIPS[3:])}, **keys)


def test_a_clip_without_a_step_has_nothing_to_pool(bench):
    with pytest.raises(JobFailed, match=r"row 2 .*shorter than one step"):
        bench.run({"m": remembering()}, {"x": column()}, stream=True, reduce="last")


@pytest.mark.parametrize(("model", "carry", "culprit"), [(remembering, {}, "RNN"), (returning, {"next": "h"}, "MUL")])
def test_layers_are_studied_with_their_state(bench, model, carry, culprit, monkeypatch):
    """The first step alone would show no error in `y`."""
    monkeypatch.setattr(stepping, "_CHUNK_BYTES", 400)
    keys = {"stream": True, "carry": carry, "layers": True, "outputs": "y,next" if carry else "y"}
    summary = bench.run({"a": model(0.9), "b": model(0.8)}, {"x": column()}, **keys)
    a, b = (np.concatenate([course(clip, keep) for clip in CLIPS]) for keep in (0.9, 0.8))
    table = pd.DataFrame(bench.table("layers.parquet")).set_index("name")
    assert table.sqnr_db["y"] == pytest.approx(10 * np.log10((a**2).sum() / ((a - b) ** 2).sum()), abs=1e-3)
    assert [layer["op"] for layer in summary["layers"][0]["worst"]] == [culprit]


def test_layers_are_studied_on_windows(bench):
    models = {"a": echo((3, 2), op="RELU"), "b": echo((3, 2), op="RELU_0_TO_1")}
    bench.run(models, {"x": column()}, hop=2, layers=True)
    a = np.maximum([clip[at : at + 3] for clip in CLIPS for at in range(0, len(clip) - 2, 2)], 0)
    assert bench.table("layers.parquet")["sqnr_db"][-1] == pytest.approx(
        10 * np.log10((a**2).sum() / (np.maximum(a - 1, 0) ** 2).sum()), abs=1e-3
    )
