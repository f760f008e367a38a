"""The folder is what it says: under damage, strays, inputs in its way, and data that changes."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.data.sources.digest import RowDigest
from pipeline.data.sources.files import Folder
from pipeline.results import parts
from pipeline.storage.store import Store
from tests.support.feeding import encode
from tests.support.running import ROWS, call


def edit(path, change):
    """In place, and with its date set back."""
    before = path.stat()
    path.write_bytes(change(path.read_bytes()))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def after_writing(monkeypatch, part, act):
    write, acts = Store.write, [act]

    def then(store, name, content):
        write(store, name, content)
        if name == f"results/part-{part:06}.parquet" and acts:
            acts.pop()()

    monkeypatch.setattr(Store, "write", then)


DAMAGE = {
    "zeroed": lambda content: content[:60] + bytes(40) + content[100:],
    "cut": lambda content: content[:-20],
    "emptied": lambda content: b"",
    "footer": lambda content: content[:-300] + b"\xff" * 292 + content[-8:],
    "tally": lambda content: content.replace(b'"shard": 1', b'"shard": 7'),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("folder", ["results", "errors"])
def test_a_damaged_part_is_named_and_redone(example, capsys, monkeypatch, folder, damage):
    monkeypatch.setattr(parts, "ALWAYS_CHECKED_BYTES", 0)
    example.trap("reject", 65)
    pipeline.run(example.keys(max_errors=1, shard_rows=60))
    edit(part := example.out / folder / "part-000001.parquet", DAMAGE[damage])
    for command, status in (
        (["diff", example.out, example.out, "--out", example.folder / "diff"], 2),
        (["report", example.out], 0),
        (["run", example.job_file(max_errors=1)], 0),
    ):
        ended, _, err = call(capsys, *command)
        assert (ended, f"{part} is damaged" in err) == (status, True)
    assert example.assert_complete(bad=[65])["execution"]["resumed_rows"] == 60


def test_no_changed_byte_of_a_part_passes(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    output = parts.ShardOutput(0, pa.table({"row": [0, 1]}), None, {"rows": {"ok": 2, "failed": 0}})
    parts.commit(store, "plan", output, repeated=False)
    content = (path := tmp_path / "results/part-000000.parquet").read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        [(_, found)] = parts.stored_shards(store, "plan", {})
        assert "is damaged" in str(found), at


def test_a_resume_reads_neither_untouched_parts_of_a_large_folder_nor_untouched_data(example, monkeypatch):
    pipeline.run(example.keys())
    read = []
    monkeypatch.setattr(parts, "ALWAYS_CHECKED_BYTES", 0)
    monkeypatch.setattr(Store, "checked_footer", lambda store, name: read.append(name) or store.read_footer(name))
    monkeypatch.setattr(RowDigest, "add", lambda _, batch: read.append(batch))
    (example.out / "results/part-000003.parquet").touch()
    assert pipeline.run(example.keys())["execution"]["resumed_rows"] == ROWS
    assert [name for name in read if name != "files.parquet"] == ["results/part-000003.parquet"]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: edit(path, DAMAGE["zeroed"])])
def test_a_part_that_is_harmed_while_the_job_runs_fails_it(example, monkeypatch, harm):
    after_writing(monkeypatch, 5, lambda: harm(example.out / "results/part-000001.parquet"))
    with pytest.raises(JobFailed, match=r"part-000001\.parquet was damaged or deleted"):
        pipeline.run(example.keys())
    pipeline.run(example.keys())
    example.assert_complete()


@pytest.mark.parametrize("name", ["timings.parquet", "summary.json"])
def test_a_report_names_a_damaged_file(example, capsys, name):
    pipeline.run(example.keys())
    edit(example.out / name, lambda content: b"[" * 5000 + content)
    status, _, err = call(capsys, "report", example.out)
    assert (status, f"{name} is damaged; run its job again" in err) == (2, True)


@pytest.mark.parametrize("change", [(b'"bounds"', b'"bounce"'), (b", 50,", b", 90,"), (b"{", b"[" * 5000)])
def test_a_damaged_plan_is_refused(example, change):
    pipeline.run(example.keys())
    edit(example.out / "plan.json", lambda content: content.replace(*change, 1))
    with pytest.raises(JobRefused, match=r"plan\.json is damaged\. Use --overwrite"):
        pipeline.run(example.keys())


@pytest.mark.parametrize("overwrite", [False, True])
def test_strays_are_moved_aside_and_named(example, caplog, overwrite):
    pipeline.run(example.keys())
    names = ["results/part-000001 copy.parquet", "results/part-1.parquet", "results/old/a.bak", "errors/b.parquet"]
    content = (example.out / "results/part-000001.parquet").read_bytes()
    for number in (1, 2):
        for name in names:
            Store(str(example.out)).write(name, content)
        pipeline.run(example.keys(overwrite=overwrite))
        example.assert_complete()
        for place in (example.out / f"strays/{number}" / name for name in names):
            assert place.read_bytes() == content
            assert str(place) in caplog.text


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("data", "out/results"),
        ("data", "out/res*/*.parquet"),
        ("data", "link"),
        ("data", "links"),
        ("model", "out/.drafts/net.circle"),
        ("labels_file", "out/summary.md"),
    ],
)
def test_a_job_does_not_delete_its_own_input(example, key, path):
    pipeline.run(example.keys(keep=["x", "id"]))
    (example.folder / "link").symlink_to(example.out / "results")
    (example.folder / "links").mkdir()
    (example.folder / "links/a.parquet").symlink_to(example.out / "results/part-000000.parquet")
    Store(str(example.out)).write(".drafts/net.circle", (example.folder / "net.circle").read_bytes())
    (example.out / "summary.md").write_text("a\nb\nc\nd\ne\nf\n")
    with pytest.raises(JobRefused, match=r"the job reads .* choose another --out"):
        pipeline.run(example.keys(**{key: example.folder / path}, input={"x": "x"}, overwrite=True))
    example.assert_complete()


def test_junit_does_not_replace_an_input(example):
    with pytest.raises(JobRefused, match="which --junit would replace"):
        pipeline.run(example.keys(junit=example.folder / "net.circle"))


@pytest.fixture(params=["sampled", "between the samples"])
def write_data(request, example, monkeypatch):
    """Writes the example's data, at one size, with a row's label moved on."""
    if request.param != "sampled":
        monkeypatch.setattr(Folder, "digests", lambda _, names: ["same"] * len(names))

    def write(*rows):
        labels = (example.labels + np.isin(np.arange(ROWS), rows)) % 6
        table = example.table().set_column(2, "label", pa.array(labels))
        draft = example.folder / "draft"
        pq.write_table(table, draft, row_group_size=10, compression="none", use_dictionary=False)
        draft.replace(example.folder / "data.parquet")

    write()
    return write


def test_an_edit_of_the_same_size_is_refused_and_a_rewrite_is_not(example, write_data):
    pipeline.run(example.keys())
    write_data(77)
    with pytest.raises(JobRefused, match=r"(the file changed|the data changed in rows 70 to 79).*--overwrite"):
        pipeline.run(example.keys())
    write_data()
    assert pipeline.run(example.keys(batch_size=3))["execution"]["resumed_rows"] == ROWS


def test_data_that_is_replaced_during_the_run_fails_it_until_it_is_put_back(example, monkeypatch, write_data):
    after_writing(monkeypatch, 1, lambda: write_data(5))
    with pytest.raises(JobFailed, match=r"data\.parquet changed while the job ran"):
        pipeline.run(example.keys())
    assert example.summary()["status"] == "failed"
    write_data()
    pipeline.run(example.keys())
    example.assert_complete()


def test_rows_of_data_that_was_there_for_a_while_are_redone(example, monkeypatch, write_data):
    after_writing(monkeypatch, 1, lambda: write_data(*range(ROWS)))
    after_writing(monkeypatch, 11, write_data)
    monkeypatch.setattr("pipeline.data.sources.bookmark.Bookmark._take", lambda *_: None)
    with pytest.raises(JobFailed, match="changed while the job ran"):
        pipeline.run(example.keys())
    assert pipeline.run(example.keys())["execution"]["resumed_rows"] == 20
    example.assert_complete()


def test_data_that_is_rewritten_alike_during_the_run_is_no_fault(example, monkeypatch, write_data):
    after_writing(monkeypatch, 1, write_data)
    pipeline.run(example.keys())
    example.assert_complete()


def test_an_edit_to_a_picture_that_a_column_names_is_refused(example):
    (example.folder / "a.bmp").write_bytes(encode(np.uint8([[1, 2, 3, 4]]), "BMP"))
    shutil.copy(example.folder / "a.bmp", example.folder / "b.bmp")
    pq.write_table(pa.table({"x": ["a.bmp"] * 99 + ["b.bmp"]}), example.folder / "data.parquet")
    pipeline.run(keys := example.keys(label=None, keep=None, shard_rows=50))
    edit(example.folder / "b.bmp", lambda content: content[:-1] + b"\x09")
    with pytest.raises(JobRefused, match="the data changed in rows 50 to 99"):
        pipeline.run(keys)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1.5, None, 2, 3, None]),
        pa.array([True, None, False, True, False]),
        pa.array(["ab", "", None, "c", "d"]),
        pa.array([[1], [], None, [2, None], [3]]),
        pa.array([{"a": b"x", "b": [1]}, None, {"a": None, "b": []}, {"a": b"", "b": [2]}, {"a": b"y", "b": None}]),
        pa.array([[("k", 1)], [], None, [("l", 2)], [("m", 2)]], pa.map_(pa.string(), pa.int8())),
        pa.array([1, 2, None, 3, 2**62], pa.timestamp("us")),
    ],
    ids=lambda values: str(values.type),
)
def test_a_digest_follows_the_rows_and_not_their_batches(values):
    def digest_of(*pieces):
        digest = RowDigest()
        for piece in pieces:
            digest.add(pa.record_batch({"column": piece}))
        return digest.value()

    assert {digest_of(values[:cut], values[cut:]) for cut in range(6)} == {digest_of(values)}
    orders = [[*range(at), at + 1, at, *range(at + 2, 5)] for at in range(4)]
    assert digest_of(values) not in [digest_of(values.take(order)) for order in orders]
