import io
from pathlib import Path

import pytest

from pipeline.redaction import without_secrets
from pipeline.storage.location import absolute, below, file_name, filesystem_of, folder_of, read_bytes
from pipeline.storage.remote import unfenced


@pytest.mark.parametrize(
    ("given", "expected"),
    [("a/../b c", "/base/b c"), ("/x", "/x"), ("file:///x/b%20c", "/x/b c"), ("s3://bucket/a", "s3://bucket/a")],
)
def test_locations_become_absolute(given, expected):
    assert absolute(given, Path("/base")) == expected


def test_a_uri_keeps_its_credentials_and_options_for_another_path():
    uri = "s3://key:secret@bucket/part-?.parquet?region=eu-west-1"
    assert file_name(uri) == "part-?.parquet"
    assert below(folder_of(uri), "b") == "s3://key:secret@bucket/b?region=eu-west-1"


@pytest.mark.parametrize(
    "folder",
    ["/a/b", "gs://bucket/a", "abfs://box@account.example/a", "hdfs://namenode:8020/a", "hdfs://node:8020/me@home/a"],
)
def test_a_file_is_shown_where_it_is(folder):
    assert without_secrets(below(folder, "c/d")) == f"{folder}/c/d"


def test_a_file_system_is_connected_once():
    """Each of Arrow's mock file systems starts empty."""
    filesystem, path = filesystem_of("mock:///a")
    filesystem.upload(path, io.BytesIO(b"content"), unfenced)
    assert read_bytes("mock:///a") == b"content"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at s3://key:a/b+c@bucket/x: denied", "at s3://bucket/x: denied"),
        ("s3://b/x?region=r&session_token=abc&scheme=http", "s3://b/x?region=r&session_token=***&scheme=http"),
        ("s3://key:12/b@bucket/x", "s3://bucket/x"),
        ("s3://bucket/me@home/10:30", "s3://bucket/me@home/10:30"),
    ],
)
def test_secrets_are_left_out_of_text(text, expected):
    assert without_secrets(text) == expected
