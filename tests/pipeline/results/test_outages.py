"""Jobs on a store that goes away. It is a folder that answers as Arrow's S3 does; tests/hosts has the real thing."""

import itertools
import json
import random

import pyarrow.fs
import pytest

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.results.parts import Destination, ShardOutput, changed_part, commit
from pipeline.storage import location, remote
from pipeline.storage.store import Store

AWAY = "When reading 'key': AWS Error NETWORK_CONNECTION during HeadObject operation: curlCode: 7"
DENIED = "When reading 'key': AWS Error ACCESS_DENIED during HeadObject operation: No response body."


class Bucket:
    """`before` is called with the name of each request, and may raise."""

    type_name = "s3"

    def __init__(self, folder):
        self._disk = pyarrow.fs.SubTreeFileSystem(str(folder), pyarrow.fs.LocalFileSystem())
        self.before = lambda request: None

    def __getattr__(self, request):
        self.before(request)
        return getattr(self._disk, request)

    def open_input_file(self, path):
        self.before("open_input_file")
        return Object(self, self._disk.open_input_file(path))

    def open_output_stream(self, path, compression):
        self.before("open_output_stream")
        self._disk.create_dir(path.rpartition("/")[0])
        return self._disk.open_output_stream(path, compression)

    def fail(self, when, message=AWAY):
        """Those requests whose number and name `when` picks."""
        numbers = itertools.count()

        def before(request):
            if when(next(numbers), request):
                raise OSError(message)

        self.before = before


class Object:
    def __init__(self, bucket, file):
        self._bucket, self._file = bucket, file
        self.size, self.metadata, self.close = file.size, file.metadata, file.close

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def read_at(self, length, offset):
        self._bucket.before("read_at")
        return self._file.read_at(length, offset)


@pytest.fixture
def bucket(example, monkeypatch):
    bucket = Bucket(example.folder.parent)
    connection = remote.Remote(bucket, "s3://bucket")
    monkeypatch.setattr(location, "_connected", lambda _: (connection, ""))
    monkeypatch.setattr(remote, "_PAUSE_SECONDS", (0, 0))
    return bucket


@pytest.fixture
def keys(example):
    root = f"s3://{example.folder.name}"
    return example.keys(data=f"{root}/data.parquet", out=f"{root}/out", shard_rows=60, retries=0)


def test_any_request_of_a_job_may_fail(example, bucket, keys):
    failed, rng = set(), random.Random(0)
    bucket.fail(lambda number, request: number and rng.random() < 0.5 and not failed.add(request))
    pipeline.run(keys)
    example.assert_complete()
    assert failed == {"get_file_info", "open_input_file", "read_at", "open_output_stream", "delete_file"}


@pytest.mark.parametrize("message", [AWAY, DENIED])
def test_no_fault_while_planning_gets_into_the_plan(example, bucket, keys, monkeypatch, message):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0)
    bucket.before = (requests := []).append
    pipeline.run(keys)
    for faulty in range(requests.index("open_output_stream")):
        (example.out / "plan.json").rename(sound := example.folder / "plan.json")
        bucket.fail(lambda number, _, faulty=faulty: number == faulty, message)
        try:
            pipeline.run(keys | {"out": f"{keys['out']}-{faulty}"})
        except JobRefused as refusal:
            assert "AWS Error" in str(refusal)
        else:
            plan = json.loads((example.folder / f"out-{faulty}/plan.json").read_text())
            assert plan["fingerprint"] == json.loads(sound.read_text())["fingerprint"]
        sound.rename(example.out / "plan.json")


def test_a_store_that_never_answered_is_not_waited_for(bucket, keys):
    bucket.fail(lambda *_: True)
    with pytest.raises(JobRefused, match=r"s3://bucket does not answer: .*curlCode: 7; check its address"):
        pipeline.run(keys)


def test_a_job_gives_up_on_a_long_outage_and_resumes_after_it(example, bucket, keys, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.05)
    bucket.fail(lambda *_: (example.out / "results/part-000000.parquet").exists())
    with pytest.raises(JobFailed, match="s3://bucket has not answered for 0 s"):
        pipeline.run(keys)
    bucket.fail(lambda *_: False)
    for claim in example.out.glob(".claim-*"):  # it would be void once this process has ended
        claim.unlink()
    assert pipeline.run(keys)["execution"]["resumed_rows"] == 60
    example.assert_complete()


def test_a_store_that_answers_reads_and_no_write_is_given_up(bucket, keys, monkeypatch):
    monkeypatch.setattr(remote, "PATIENCE_SECONDS", 0.05)
    bucket.fail(lambda _, request: request == "open_output_stream")
    store = Store(keys["out"])
    store.fence = lambda: store.exists("claim")
    store.fence()
    with pytest.raises(JobRefused, match="has not answered"):
        store.write("file", b"content")


OUTPUT = ShardOutput(0, pyarrow.table({"row": [0]}), None, {"rows": {"ok": 1}, "seconds": {}})


def test_a_commit_that_waited_while_its_job_was_replaced_is_not_made(example, bucket, keys):
    Store(keys["out"]).write("claim", b"")
    claim = example.out / "claim"
    bucket.fail(lambda _, request: request == "open_output_stream" and claim.exists() and not claim.unlink())
    with pytest.raises(JobFailed, match="another job took it over"):
        Destination(keys["out"], "plan", "claim").commit(OUTPUT, repeated=False)
    assert not list(example.out.iterdir())


@pytest.mark.parametrize(("writer", "changed"), [("ours", None), ("earlier", "results/part-000000.parquet")])
def test_a_late_commit_counts_as_damage_only_if_it_is_another_jobs(tmp_path, writer, changed):
    commit(store := Store(str(tmp_path)), writer, OUTPUT, repeated=False)
    assert changed_part(store, "ours", {"results/part-000000.parquet": "as we wrote it"}) == changed


def test_a_file_that_fails_half_way_is_not_uploaded(example, bucket, keys):
    with pytest.raises(ZeroDivisionError):
        Store(keys["out"]).write_pieces("file", (bytes(1 // number) for number in (1, 0)))
    assert not example.out.exists()


@pytest.mark.parametrize("key", ["out", "junit"])
def test_a_store_without_atomic_writes_is_refused_for_output(example, key):
    with pytest.raises(JobRefused, match="cannot write to mock:///a: only on a disk and on s3://"):
        pipeline.run(example.keys(**{key: "mock:///a"}))
    assert not example.out.exists()
