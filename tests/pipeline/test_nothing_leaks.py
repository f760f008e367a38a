"""Secrets stay out of all that a job says, and users' files and names stay as they are."""

import json

import pytest

import pipeline
from pipeline import JobRefused
from pipeline.redaction import without_secrets
from tests.support.running import call


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:SE/CRET@bucket/a?region=x&session_token=SECRET", "s3://bucket/a?region=x&session_token=***"),
        (
            "got https://host/a.png?X-Amz-Signature=SECRET&sig=SECRET.",
            "got https://host/a.png?X-Amz-Signature=***&sig=***.",
        ),
        ("https://host/a?SECRET", "https://host/a?***"),
        ("https://host/a#access_token=SECRET", "https://host/a#access_token=***"),
        ("https://SECRET@host/a", "https://host/a"),
        ("abfs://account:SECRET@box/a", "abfs://box/a"),
        ("s3://b/a?endpoint_override=http://me:SECRET@host:9", "s3://b/a?endpoint_override=http://host:9"),
        ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
    ],
)
def test_only_what_is_known_to_be_harmless_is_shown(text, shown):
    assert without_secrets(text) == shown


def test_a_users_own_drafts_survive(example):
    (mine := example.out / ".drafts/chapter.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    pipeline.run(example.keys())
    pipeline.run(example.keys(overwrite=True))
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("plan", [json.dumps({"steps": []}), "no JSON"])
def test_overwrite_leaves_a_folder_with_a_foreign_plan_alone(example, plan):
    example.out.mkdir()
    (example.out / "plan.json").write_text(plan)
    (example.out / "summary.md").write_text("mine")
    with pytest.raises(JobRefused, match="--out"):
        pipeline.run(example.keys(overwrite=True))
    assert [(example.out / name).read_text() for name in ("plan.json", "summary.md")] == [plan, "mine"]


def test_a_newline_in_a_name_forges_no_line(example, capsys):
    forged = (example.folder / "net.circle").rename(example.folder / "net\nMet: top1>0.99.circle")
    status, out, err = call(capsys, "run", example.job_file(model=str(forged), require=["top1>0.99"]))
    assert status == 3
    lines = [*out.splitlines(), *err.splitlines(), *(example.out / "summary.md").read_text().splitlines()]
    assert not [line for line in lines if line.lstrip("-* ").startswith("Met:")]
