import pytest

import pipeline
from pipeline import JobFailed, JobRefused
from pipeline.storage.claim import Claim
from pipeline.storage.store import Store
from tests.support.running import call
from tests.support.s3 import KEY, SECRET

pytestmark = pytest.mark.xdist_group("ray")


def test_a_job_resumes_refuses_and_overwrites_as_it_does_on_a_disk(example, in_s3):
    example.trap("reject", *range(20, 30), 77)
    with pytest.raises(JobFailed, match="row 20"):
        pipeline.run(example.keys(**in_s3))
    pipeline.run(example.keys(**in_s3, max_errors=11))
    assert example.assert_complete(in_s3["out"], bad=[*range(20, 30), 77])["execution"]["resumed_rows"] == 30
    with pytest.raises(JobRefused, match="the option passes changed"):
        pipeline.run(example.keys(**in_s3, passes="none"))
    example.release(*range(20, 30), 77)
    pipeline.run(example.keys(**in_s3, overwrite=True, shard_rows=50))
    example.assert_complete(in_s3["out"])


def test_two_drivers_cannot_share_a_prefix(example, in_s3):
    with Claim(Store(in_s3["out"])), pytest.raises(JobRefused, match="another job"):
        pipeline.run(example.keys(**in_s3))


def test_credentials_in_a_uri_work_and_are_shown_nowhere(example, in_s3, capsys, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    keys = {key: uri.replace("://", f"://{KEY}:{SECRET}@") for key, uri in in_s3.items()}
    example.trap("reject", 5)
    outputs = [call(capsys, "run", example.job_file(**keys, max_errors=limit)) for limit in (0, 1)]
    assert [status for status, *_ in outputs] == [1, 0]
    store = Store(keys["out"])
    stored = [store.read(name) for name in store.files()], store.read_table("errors").to_pylist()
    assert "real-secret" not in repr((outputs, stored))


@pytest.mark.parametrize("key", ["model", "data", "out"])
@pytest.mark.parametrize("mistake", ["s3://no-such-bucket/", "s3://tester:wrong@circleval/"])
def test_a_wrong_bucket_or_secret_is_refused_in_a_line(example, in_s3, capsys, key, mistake):
    wrong = in_s3[key].replace("s3://circleval/", mistake)
    status, _, err = call(capsys, "run", example.job_file(**in_s3 | {key: wrong}))
    assert (status, err.count("\n")) == (2, 1)
    assert wrong.replace("tester:wrong@", "") in err


def test_a_replaced_object_changes_its_stamp_and_damage_is_redone(example, in_s3):
    pipeline.run(example.keys(**in_s3, shard_rows=60))
    store, part = Store(in_s3["out"]), "results/part-000001.parquet"
    content, stamp = store.read(part), store.stamp(part)
    store.write("results/copy.parquet", content)
    store.write(part, content[:100] + bytes(100) + content[200:])
    assert store.stamp(part) != stamp
    assert pipeline.run(example.keys(**in_s3))["execution"]["resumed_rows"] == 60
    example.assert_complete(in_s3["out"])
    assert store.read("strays/1/results/copy.parquet") == content


def test_a_table_that_gains_a_part_is_appended_to(example, in_s3):
    data, table = in_s3["data"].removesuffix(".parquet"), example.table()
    Store(data).write_table("tuesday.parquet", table.slice(0, 70))
    pipeline.run(example.keys(**in_s3 | {"data": data}))
    Store(data).write_table("monday.parquet", table.slice(70))
    with pytest.raises(JobRefused, match=r"monday\.parquet is new"):
        pipeline.run(example.keys(**in_s3 | {"data": data}))
    pipeline.run(example.keys(**in_s3 | {"data": data}, append=True))
    assert example.assert_complete(in_s3["out"])["execution"]["resumed_rows"] == 70
