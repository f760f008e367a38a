import io
import os
import pickle
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.data.opening import open_dataset
from pipeline.data.sources import files, ipc, numpy_files
from pipeline.data.sources.parquet import ParquetFiles
from pipeline.job.file import as_job
from tests.support.feeding import encode, feed, lists, tensor

IMAGE = encode(np.zeros((2, 2), np.uint8))


def opened(data, **keys):
    job = as_job({"model": "unused", "data": data, "out": "unused"} | keys)
    return open_dataset(job, [], job.out)


def values(dataset, column, start=0, stop=None):
    batches = dataset.read(start, stop or dataset.rows, [column], 16)
    return [value for batch in batches for value in batch[column].to_pylist()]


def write(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), root / name)
        else:
            (root / name).write_bytes(content)
    return root


def npy(array, save=np.save):
    file = io.BytesIO()
    save(file, **array) if isinstance(array, dict) else save(file, array)
    return file.getvalue()


def test_a_huge_row_group_is_streamed_and_decoded_once(tmp_path, rng, monkeypatch):
    tensors = pa.FixedSizeListArray.from_arrays(rng.random(20_000 * 256, np.float32), 256)
    pq.write_table(pa.table({"n": range(20_000), "v": tensors}), tmp_path / "d.parquet", use_dictionary=False)
    dataset, scans, scan = opened(tmp_path / "d.parquet"), [], ParquetFiles.scan
    monkeypatch.setattr(ParquetFiles, "scan", lambda *arguments: scans.append(1) or scan(*arguments))
    before, peak, rows = pa.total_allocated_bytes(), 0, []
    for start in range(1000, 20_000, 2000):  # every other shard, as one of two workers gets them
        for batch in dataset.read(start, start + 1000, ["n", "v"], 300):
            peak = max(peak, pa.total_allocated_bytes() - before)
            rows += batch["n"].to_pylist()
    assert dataset.seams() == [0, 20_000]
    assert rows == [row for row in range(20_000) if row // 1000 % 2]
    assert len(scans) == 1
    assert peak < tensors.nbytes / 3
    assert values(pickle.loads(pickle.dumps(dataset)), "n", 5, 7) == values(dataset, "n", 5, 7) == [5, 6]


def test_reads_may_overlap_and_batches_are_full(tmp_path):
    dataset = opened(write(tmp_path, {f"{part}.parquet": {"n": range(5 * part, 5 * part + 5)} for part in range(4)}))
    first, second = dataset.read(1, 9, ["n"], 3), dataset.read(3, 20, ["n"], 7)
    assert [[batch["n"].to_pylist() for batch in pair] for pair in zip(first, second)] == [
        [[1, 2, 3], [3, 4, 5, 6, 7, 8, 9]],
        [[4, 5, 6], [10, 11, 12, 13, 14, 15, 16]],
        [[7, 8], [17, 18, 19]],
    ]
    assert dataset.source_of(12) == "2.parquet, row 2"
    assert opened(tmp_path, limit=7, draw=False).seams() == [0, 5, 7]


def test_large_batches_are_not_copied_for_the_sake_of_a_short_one(tmp_path):
    rows = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.arange(25 << 15), 1 << 15)})
    with pa.ipc.new_file(tmp_path / "data.arrow", rows.schema) as writer:
        for start, stop in ((0, 1), (1, 9), (9, 17), (17, 25)):
            writer.write_table(rows[start:stop])
    dataset, allocated = opened(tmp_path / "data.arrow"), pa.total_allocated_bytes()
    batches = list(dataset.read(0, 25, ["x"], 8))
    assert pa.total_allocated_bytes() - allocated < rows[:1].nbytes
    assert [batch.num_rows for batch in batches] == [1, 8, 8, 8]
    assert pa.Table.from_batches(batches) == rows


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_only_what_is_wanted_of_an_arrow_file_takes_memory(tmp_path, compression, monkeypatch):
    table = pa.table(
        {
            "unwanted": np.arange(1 << 20),
            "text": pa.repeat("a", 1 << 20).dictionary_encode(),
            "n": np.ones(1 << 20, np.int8),
        }
    )
    feather.write_feather(table, tmp_path / "data.arrow", compression, chunksize=1 << 19)
    dataset, taken, batches = opened(tmp_path / "data.arrow"), [], ipc._batches
    dataset.head(["n"])
    dataset = pickle.loads(pickle.dumps(dataset))

    def watched(*arguments):
        before = pa.total_allocated_bytes()
        for batch in batches(*arguments):
            taken.append((batch.schema.names, pa.total_allocated_bytes() - before))
            yield batch

    monkeypatch.setattr(ipc, "_batches", watched)
    assert values(dataset, "n", 0, 3) == [1] * 3
    [(names, size)] = taken
    assert names == ["n"] if compression == "zstd" else size < 1 << 16


def test_partitions_become_columns_and_parts_share_a_schema(tmp_path):
    parts = {
        "k=1/city=S%C3%A3o/a.parquet": {"n": pa.array([1], pa.int32()), "c": pa.array(["x"]).dictionary_encode()},
        "k=20/city=__HIVE_DEFAULT_PARTITION__/a.parquet": {"c": [None], "n": [2.5], "more": [True]},
    }
    dataset = opened(write(tmp_path, parts))
    assert {name: values(dataset, name) for name in dataset.schema.names} == {
        "n": [1, 2.5],
        "c": ["x", None],
        "more": [None, True],
        "k": [1, 20],
        "city": ["São", None],
    }


def test_globs_and_the_output_folder(tmp_path):
    write(tmp_path, {name: {"n": [name]} for name in ("a.parquet", "x/b.parquet", "x/y/c.parquet", "out/d.parquet")})
    assert values(opened(tmp_path / "*.parquet"), "n") == ["a.parquet"]
    assert values(opened(tmp_path / "**/[ac].parquet"), "n") == ["a.parquet", "x/y/c.parquet"]
    assert values(opened(tmp_path / "x*"), "n") == ["x/b.parquet", "x/y/c.parquet"]
    with pytest.raises(JobRefused, match=r"--out lies within the data, and holds .*out/d\.parquet"):
        opened(tmp_path, out=tmp_path / "out")


def test_an_earlier_jobs_results_are_not_taken_for_rows(model, tmp_path):
    job = {"model": model(x=tensor((1,))), "data": write(tmp_path, {"a.parquet": {"x": [1, 2]}}), "keep": "x"}
    for out in ("first", "second"):
        assert pipeline.run(job | {"out": tmp_path / out, "workers": 0, "backend": "numpy"})["rows"]["ok"] == 2
    (tmp_path / "first/notes.txt").write_text("mine")
    assert opened(tmp_path / "first/results").rows == opened(tmp_path / "**/*.parquet").rows == 2
    assert opened(tmp_path / "*/results/*.parquet").rows == 4
    assert opened(write(tmp_path, {"first/b.parquet": {"x": [3]}})).rows == 3
    with pytest.raises(JobRefused, match="--out is the data's folder"):
        opened(tmp_path, out=tmp_path)


@pytest.mark.parametrize(
    "data", ["lake/t", "lake", "lake/t/data", "lake/*/*/*/*.parquet", "lake/t/data/k=1/a.parquet", "link"]
)
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Iceberg", "metadata/00001-a.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_that_keeps_deleted_rows_is_refused_however_it_is_reached(tmp_path, data, kind, log):
    write(tmp_path / "lake/t", {"data/k=1/a.parquet": {"n": [1]}, "metadata/notes.json": b"{}"})
    (tmp_path / "link").symlink_to(tmp_path / "lake/t/data/k=1")
    assert opened(tmp_path / data).rows == 1
    write(tmp_path / "lake/t", {log: b"{}"})
    with pytest.raises(JobRefused, match=f"{kind} table at {tmp_path}/lake/t, .* export the table"):
        opened(tmp_path / data)


CODES = {"v": lists([np.int8([1])])}
REFUSED = {
    "there are no files": {".hidden": b"x", "_SUCCESS": b""},
    "there are no rows": {"a.parquet": {"n": pa.array([], pa.int8())}, "b.parquet": b""},
    "cannot read .*b.parquet": {"a.parquet": CODES, "b.parquet": b"PAR1 and no more"},
    "a.parquet: it is a Git LFS pointer": {"a.parquet": b"version https://git-lfs.github.com/spec/v1\n"},
    "cannot read .*a.arrow": {"a.arrow": b"ARROW1\0\0 and no more"},
    "cannot read .*a.h5": {"a.h5": b"no HDF5"},
    "cannot read .*a.npz": {"a.npz": b"no zip"},
    r"b.parquet does not fit .* is float32\[\?\], not int8": {
        "a.parquet": CODES,
        "b.parquet": {"v": lists([np.float32([1])])},
    },
    "several kinds: .*--data-format": {"a.png": IMAGE, "labels.csv": b"a,b"},
    r"the name of .*/caf\\xe9.png is not UTF-8; rename it": {"a.png": IMAGE, os.fsdecode(b"caf\xe9.png"): IMAGE},
    "no format that can be read": {"notes.json": b"{}"},
    "pickled objects, which are never loaded": {"a.npy": npy(np.array([{}], object))},
    "cut short": {"a.npy": npy(np.zeros((9, 9)))[:-1]},
    "goes on after its array": {"a.npy": npy(np.zeros((9, 9))) * 2},
    r"differ in length \(a \[2\], b \[3\]\)": {"a.npz": npy({"a": [1, 2], "b": [1, 2, 3]}, np.savez)},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(tmp_path, message):
    with pytest.raises(JobRefused, match=message):
        opened(write(tmp_path, REFUSED[message]))


def test_what_is_no_data_is_refused(tmp_path):
    write(tmp_path, {"a.xlsx": b"PK", "a.txt": b"1\t2", "a.npz": npy({"a": np.zeros((1, 99))}, np.savez_compressed)})
    for data, keys, message in [
        (tmp_path / "gone", {}, "there is no data at"),
        (tmp_path / "a.xlsx", {}, "a.xlsx is in no format that can be read"),
        (tmp_path / "a.txt", {}, "if it is a table, add --data-format csv"),
        (tmp_path / "a.npz", {"max_tensor_bytes": 100}, "takes 792 bytes, over the limit of 100"),
        (tmp_path, {"data_format": "xml"}, "choose from arrow, audio, coco, csv, files, hdf5"),
        (3.5, {}, "not float"),
    ]:
        with pytest.raises(JobRefused, match=message):
            opened(data, **keys)


def test_damage_further_in_is_named_when_it_is_met(tmp_path):
    dataset = opened(write(tmp_path, {"a.parquet": {"n": range(99)}, "b.parquet": {"n": range(99)}}))
    with open(tmp_path / "b.parquet", "r+b") as file:
        file.write(b"PAR1" + b"\xff" * 40)
    assert values(dataset, "n", 0, 99) == list(range(99))
    with pytest.raises(JobFailed, match=r"cannot read .*b\.parquet"):
        values(dataset, "n")


@pytest.mark.parametrize("names", [["a.bin"], [f"{index}.bin" for index in range(300)]], ids=["few", "many"])
def test_identity_follows_content_and_not_place_or_date(tmp_path, names):
    before = opened(write(tmp_path / "here", dict.fromkeys(names, b"abc")))
    identity = before.identity()
    shutil.move(tmp_path / "here", tmp_path / "there")
    os.utime(tmp_path / "there" / names[0], (0, 0))
    assert not before.is_reachable()
    assert opened(tmp_path / "there").identity() == identity
    assert opened(write(tmp_path / "there", {names[len(names) // 2]: b"abd"})).identity() != identity


@pytest.mark.parametrize("offset", [0, 999_999])
def test_identity_samples_a_large_file(tmp_path, monkeypatch, offset):
    monkeypatch.setattr(files, "HASHED_BYTES", 200_000)
    content = bytearray(1_000_000)
    identity = opened(write(tmp_path, {"a.bin": content}) / "a.bin").identity()
    assert opened(write(tmp_path, {"b.bin": content}) / "b.bin").identity() == identity
    content[offset] = 1
    assert opened(write(tmp_path, {"a.bin": content}) / "a.bin").identity() != identity


@pytest.mark.parametrize("wrap", [lambda table: table, ds.dataset, pa.Table.to_reader])
def test_data_from_python_stays_with_the_driver(wrap):
    table = pa.table({"n": range(50_000), "t": pa.array(["a"] * 50_000, pa.string_view())})
    job = as_job({"model": "unused", "data": wrap(table), "out": "unused"})
    dataset = open_dataset(job, [], job.out)
    assert len(sent := pickle.dumps((job, dataset))) < 5000
    assert (dataset.is_reachable(), pickle.loads(sent)[1].is_reachable()) == (True, False)
    assert job.model_dump(mode="json")["data"].endswith("from Python>")
    assert values(open_dataset(job, [], job.out), "n", 49_998) == [49_998, 49_999]
    assert opened(wrap(pa.concat_tables([table[:7], table[7:]]))).identity() == dataset.identity()
    assert opened(wrap(pa.concat_tables([table[7:], table[:7]]))).identity() != dataset.identity()


def test_a_glance_at_a_dataset_does_not_read_all_its_files(tmp_path):
    class Watched(LocalFileSystem):
        def open(self, path, *args, **kwargs):
            read.add(path)
            return super().open(path, *args, **kwargs)

    read, files = set(), 200
    for number in range(files):
        pq.write_table(pa.table({"n": range(300)}), tmp_path / f"{number:03}.parquet")
    dataset = opened(ds.dataset(str(tmp_path), filesystem=Watched()))
    read.clear()  # of counting the rows
    assert values(dataset, "n", 0, 2) == [0, 1]
    del dataset
    assert 0 < len(read) < files / 4


def test_class_folders_are_labels(tmp_path):
    write(tmp_path, dict.fromkeys(["v/dog/_DSC1.JPG", "v/cat/a.png", "v/cat/.b.png", "v/cat/Thumbs.db"], IMAGE))
    (tmp_path / "v/cow").mkdir()
    for data in (tmp_path, tmp_path / "v"):
        assert values(dataset := opened(data), "label") == ["cat", "dog"]
        assert dataset.classes("label") == ["cat", "cow", "dog"]
    assert dataset.source_of(1) == "dog/_DSC1.JPG"
    write(tmp_path, {"t/10/a.png": IMAGE, "t/2/a.png": IMAGE})
    assert values(opened(tmp_path / "t"), "label") == [10, 2]
    with pytest.raises(JobRefused, match="not clear which are the classes"):
        opened(tmp_path, label="label")


def test_a_bad_sample_file_costs_its_row(model, tmp_path):
    path, good = model(x=tensor((1, 2))), np.float32([1, 2])
    write(tmp_path / "raw", {"0": good.tobytes(), "1": b"12345", "2": b"1234", "4": good.tobytes(), "sub/5": b""})
    fed = feed(path, tmp_path / "raw")
    assert fed.x.tolist() == [[1, 2]] * 2
    assert [reason.split(",")[0] for reason in fed.errors.values()] == [
        "column 'input' has 5 bytes",
        "column 'input' has 1 values",
    ]
    fed = feed(path, write(tmp_path, {"d.txt": b"raw/3\nraw/4"}) / "d.txt")
    assert (fed.x.tolist(), fed.errors) == ([[1, 2]], {0: f"there is no file {tmp_path}/raw/3"})
    fed = feed(path, write(tmp_path / "npy", {"a.npy": npy(good), "b.npy": b"?", "c.npy": npy(good.astype("i1"))}))
    assert (fed.x.tolist(), list(fed.errors)) == ([[1, 2]], [1, 2])


def test_hdf5_samples_are_in_the_order_of_their_numbers(model, tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        for row in range(70):
            file[f"value/{row}/{int(row == 3)}"] = np.float32([row])
    fed = feed(model(x=tensor((1,))), tmp_path / "d.h5")
    assert fed.x.tolist() == [row for row in range(70) if row != 3]
    assert [fed.dataset.source_of(row) for row in fed.errors] == ["d.h5, value/3"]
    assert [cell["data"] for cell in values(fed.dataset, "0", 68)] == [[68], [69]]


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_fortran_order_is_read_in_slabs(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numpy_files, "_SLAB_BYTES", 100)
    array = np.asfortranarray(np.arange(120, dtype=">i2").reshape(20, 2, 3))
    content = npy(array) if suffix == "npy" else npy({"input": array}, np.savez_compressed)
    assert values(opened(write(tmp_path, {f"d.{suffix}": content})), "input", 9) == array[9:].tolist()


def test_an_archive_of_two_sets_gives_the_one_that_is_named(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=np.zeros((5, 2)), y_train=range(5), x_test=np.ones((2, 2)), y_test=["a", "b"])
    dataset = opened(tmp_path / "d.npz", label="y_test")
    assert (dataset.schema.names, values(dataset, "y_test")) == (["x_test", "y_test"], ["a", "b"])


def test_files_that_are_passed_over_get_a_warning_if_they_may_hold_rows(model, tmp_path):
    write(tmp_path, {"a.parquet": {"v": [1]}, "README.md": b"x", "_metadata": b"x", "empty": b""})
    scalar = model(x=tensor((1,)))
    assert not feed(scalar, tmp_path).dataset.warnings
    [warning] = feed(scalar, write(tmp_path, {"b.parquet.gzip": {"v": [2]}})).dataset.warnings
    assert "only the parquet files of the data were read; of the others (1), the first is b.parquet.gzip" in warning


def test_npy_samples_may_keep_their_leading_one(model, tmp_path):
    write(tmp_path, {"3/a.npy": npy(np.array([[1, 2]])), "5/a.npy": npy(np.array([[3, 4]]))})
    fed = feed(model(x=tensor((1, 2))), tmp_path, label="label")
    assert (fed.x.tolist(), fed.column("label")) == ([[1, 2], [3, 4]], [3, 5])


def test_of_arrays_that_differ_in_length_those_beside_the_input_are_read(model, tmp_path):
    write(tmp_path, {"d.npz": npy({"images": np.eye(2), "y": [0, 1], "classes": list("abc")}, np.savez)})
    pair = model(x=tensor((1, 2)))
    assert feed(pair, tmp_path).dataset.schema.names == ["images", "y"]
    with pytest.raises(JobRefused, match="its arrays differ in length"):
        feed(pair, tmp_path, label="classes")


def test_training_rows_beside_test_rows_refuse_a_job_with_labels(tmp_path):
    write(tmp_path, {f"data/{split}-00000-of-00001.parquet": {"n": [1]} for split in ("train", "test")})
    [refusal] = opened(tmp_path).open_questions
    assert refusal.startswith("the data has both data/train-00000-of-00001.parquet and data/test-00000")
    assert not opened(tmp_path / "data/test-*").open_questions
