"""`--append`, and a finished job's folder as the data of the next."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import pipeline
from interpreter import save
from pipeline import JobFailed, JobRefused
from pipeline.data.sources.files import Folder
from pipeline.driver import growth
from tests.support.builder import Builder
from tests.support.running import ROOT, call

COLOURS = ("red", "green", "blue")


@pytest.fixture
def days(tmp_path):
    """Pictures whose class is their colour, and a job that predicts it."""

    class Days:
        photos, out = tmp_path / "photos", tmp_path / "out"

        def add(self, *names, colour=0):
            for name in names:
                (path := self.photos / name).parent.mkdir(parents=True, exist_ok=True)
                Image.new("RGB", (8, 8), tuple(200 * (colour == at) + len(name) for at in range(3))).save(path)

        def run(self, **keys):
            job = {"model": tmp_path / "colour.tflite", "data": self.photos, "out": self.out, "shard_rows": 2}
            return pipeline.run(job | {"task": "classification", "workers": 0, "backend": "numpy"} | keys)

        def rows(self):
            return [
                tuple(row.values())
                for row in pq.read_table(self.out / "results", columns=["row", "path", "prediction"]).to_pylist()
            ]

    b = Builder()
    save(b.finish(b.op("MEAN", b.input((1, 8, 8, 3)), [1, 2], out=b.tensor((1, 3)))), tmp_path / "colour.tflite")
    return Days()


def test_new_files_come_after_the_others_wherever_their_names_sort(days):
    days.add("tue/a.bmp", "tue/b.bmp", "wed/a.bmp")
    days.run()
    days.add("mon/z.bmp", "tue/aa.bmp", colour=1)
    with pytest.raises(JobRefused, match=r"mon/z\.bmp is new, and so are 1 more\. Add --append"):
        days.run()
    summary = days.run(append=True)
    assert (summary["rows"]["ok"], summary["execution"]["resumed_rows"]) == (5, 3)
    days.add("a.bmp", colour=2)
    days.run(append=True)
    paths = ["tue/a.bmp", "tue/b.bmp", "wed/a.bmp", "mon/z.bmp", "tue/aa.bmp", "a.bmp"]
    assert days.rows() == list(zip(range(6), paths, [0, 0, 0, 1, 1, 2]))
    assert days.run()["execution"]["resumed_rows"] == days.run(append=True)["execution"]["resumed_rows"] == 6


def test_metrics_cover_all_rows(days, tmp_path):
    (names := tmp_path / "names.txt").write_text("\n".join(COLOURS))
    days.add("red/a.bmp", "red/bb.bmp", "blue/wrong.bmp")
    days.run(label="label", labels_file=names)
    days.add("green/a.bmp", colour=1)
    assert days.run(label="label", labels_file=names, append=True)["models"][0]["metrics"]["top1"] == 0.75


def test_a_new_class_folder_that_would_renumber_the_classes_is_refused(days):
    days.add("b/1.bmp", "c/1.bmp", "d/1.bmp")
    days.run(label="label")
    days.add("a/1.bmp")
    with pytest.raises(JobRefused):
        days.run(label="label", append=True)
    assert len(days.rows()) == 3


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda days: (days.photos / "b.bmp").unlink(), r"b\.bmp is gone"),
        (lambda days: Image.new("RGB", (9, 9)).save(days.photos / "b.bmp"), r"b\.bmp changed"),
        (lambda days: days.add("b.bmp", colour=2), r"data changed in rows 0 to 1 .* written since: 'b\.bmp'"),
    ],
)
def test_a_file_that_changed_or_went_is_refused_by_name(days, change, said):
    days.add("a.bmp", "b.bmp", "c.bmp")
    days.run()
    before = days.rows()
    days.add("d.bmp")
    change(days)
    with pytest.raises(JobRefused, match=said):
        days.run(append=True)
    assert days.rows() == before


def test_a_copy_of_the_data_goes_on(days, tmp_path):
    days.add("b.bmp", "c.bmp")
    days.run()
    days.add("a.bmp")
    days.run(append=True)
    days.photos = shutil.copytree(days.photos, tmp_path / "moved", copy_function=shutil.copyfile)
    days.add("0.bmp")
    days.run(append=True)
    assert [path for _, path, _ in days.rows()] == ["b.bmp", "c.bmp", "a.bmp", "0.bmp"]


def test_earlier_files_are_not_read_again_beyond_the_first_rows(days, monkeypatch):
    days.add(*(f"old/{at:03}.bmp" for at in range(200)))
    days.run(shard_rows=100)
    days.add("new/a.bmp")
    opened, open_file = set(), Folder.open
    monkeypatch.setattr(Folder, "open", lambda folder, name: opened.add(name) or open_file(folder, name))
    monkeypatch.setattr("pipeline.conclusion.examples._READING_SECONDS", -1)  # the report's pictures
    days.run(append=True)
    assert "new/a.bmp" in opened and max(name for name in opened if name.startswith("old")) == "old/063.bmp"


@pytest.mark.parametrize("step", ["write_plan", "the rows"])
def test_an_interrupted_append_loses_and_doubles_nothing(days, monkeypatch, step):
    days.add("m.bmp", "n.bmp")
    days.run()
    days.add("x.bmp", "y.bmp", "z.bmp")
    with monkeypatch.context() as patch:
        if step == "write_plan":
            patch.setattr(growth, "write_plan", lambda *_: os.kill(os.getpid(), 2) or None)
        else:
            patch.setattr("pipeline.driver.watch.Watch.glance", lambda _: (_ for _ in ()).throw(JobFailed("stop")))
        with pytest.raises((KeyboardInterrupt, JobFailed)):
            days.run(append=True)
    days.add("a.bmp")
    days.run(append=True)
    rows = days.rows()
    assert [row for row, _, _ in rows] == list(range(6)) and [path for _, path, _ in rows[:2]] == ["m.bmp", "n.bmp"]
    assert sorted(path[0] for _, path, _ in rows) == list("amnxyz")


def test_a_table_gains_parts(example):
    table, parts = example.table(), example.folder / "parts"
    parts.mkdir()
    pq.write_table(table.slice(0, 70), parts / "m.parquet")
    pipeline.run(example.keys(data=parts))
    pq.write_table(table.slice(70), parts / "a.parquet")
    pipeline.run(example.keys(data=parts, append=True))
    example.assert_complete()


@pytest.mark.parametrize(("keys", "said"), [({}, "needs a folder or a glob"), ({"limit": 5}, "leave out --limit")])
def test_what_cannot_grow_is_refused(example, keys, said):
    with pytest.raises(JobRefused, match=said):
        pipeline.run(example.keys(append=True, **keys))


def test_a_jobs_results_and_pictures_are_the_next_jobs_data(days, tmp_path):
    days.add("b.bmp", "c.bmp", colour=1)
    (days.photos / "bad.bmp").write_text("no picture")
    days.run(max_errors=1)
    second = {"data": days.out, "out": tmp_path / "second", "keep": "prediction"}
    days.run(**second)
    days.add("a.bmp", colour=2)
    days.run(max_errors=1, append=True)
    days.run(**second, append=True)
    found = pq.read_table(tmp_path / "second/results").to_pydict()
    assert (found["source_row"], found["path"]) == ([0, 2, 3], ["b.bmp", "c.bmp", "a.bmp"])
    assert found["prediction"] == found["data_prediction"] == [1, 1, 2]


def test_a_folder_that_is_not_complete_is_no_data(days, tmp_path):
    days.add("a.bmp")
    (days.photos / "bad.bmp").write_text("no picture")
    with pytest.raises(JobFailed):
        days.run()
    with pytest.raises(JobRefused, match="is not complete"):
        days.run(data=days.out, out=tmp_path / "second")


def test_each_detection_is_a_row_whose_image_is_its_box(tmp_path):
    fixed = {"workers": 0, "backend": "numpy"}
    pages = ROOT / "jobs/digits/pages.parquet"
    detector = {"model": ROOT / "jobs/digits/pages_f32.circle", "data": pages, "decoder": "yolov8", "min_score": 0.3}
    pipeline.run(detector | fixed | {"out": tmp_path / "boxes", "limit": 20, "keep": "paper", "shard_rows": 7})
    b = Builder()
    echo = b.finish(b.input((1, -1, -1, 1), "uint8"))
    crops = {"model": echo, "data": tmp_path / "boxes", "per_detection": True, "out": tmp_path / "crops"}
    pipeline.run(crops | fixed | {"shard_rows": 9})

    first = pq.read_table(tmp_path / "boxes/results").to_pylist()
    found = pq.read_table(tmp_path / "crops/results").to_pylist()
    expected = [(row["row"], row["paper"], entry["box"]) for row in first for entry in row["detections"]]
    assert [(row["source_row"], row["paper"], row["box"]) for row in found] == expected and len(found) > 20
    pictures = pq.read_table(pages)["image"]
    for row in found:
        page = Image.open(pa.BufferReader(pictures[row["source_row"]]["bytes"].as_py()))
        np.testing.assert_array_equal(np.squeeze(row["output"], -1), page.crop(row["box"]))


def test_per_detection_names_what_it_needs(days, tmp_path):
    days.add("a.bmp")
    with pytest.raises(JobRefused, match="needs the output folder of a detector's job"):
        days.run(per_detection=True)
    days.run()
    with pytest.raises(JobRefused, match="needs the results of a detector"):
        days.run(data=days.out, out=tmp_path / "second", per_detection=True)
    days.photos.rename(tmp_path / "moved")
    with pytest.raises(JobRefused, match="if that data has moved, give its place by --images"):
        days.run(data=days.out, out=tmp_path / "second", per_detection=True)
    assert days.run(data=days.out, out=tmp_path / "second", images=tmp_path / "moved")["rows"]["ok"] == 1


def test_the_example_reads_the_digits_that_the_detector_found(tmp_path, capsys):
    fixed = ["--workers", 0, "--backend", "numpy"]
    assert call(capsys, "run", ROOT / "jobs/find_digits.toml", "--out", tmp_path / "found", *fixed)[0] == 0
    second = ["--data", tmp_path / "found", "--out", tmp_path / "read"]
    assert call(capsys, "run", ROOT / "jobs/read_digits.toml", *second, *fixed)[0] == 0
    read = pq.read_table(tmp_path / "read/results")
    assert read.num_rows > 300 and len(read["prediction"].unique()) == 10
