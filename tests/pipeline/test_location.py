from pathlib import Path

import pytest

from pipeline.errors import without_secrets
from pipeline.storage.location import absolute, file_name, relocated


@pytest.mark.parametrize(
    ("given", "expected"),
    [("a/../b c", "/base/b c"), ("/x", "/x"), ("file:///x/b%20c", "/x/b c"), ("s3://bucket/a", "s3://bucket/a")],
)
def test_locations_become_absolute(given, expected):
    assert absolute(given, Path("/base")) == expected


def test_a_uri_keeps_its_credentials_and_options_for_another_path():
    uri = "s3://key:secret@bucket/part-?.parquet?region=eu-west-1"
    assert file_name(uri) == "part-?.parquet"
    assert relocated(uri, "bucket/b") == "s3://key:secret@bucket/b?region=eu-west-1"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at s3://key:a/b+c@bucket/x: denied", "at s3://bucket/x: denied"),
        ("s3://b/x?region=r&session_token=abc&scheme=http", "s3://b/x?region=r&session_token=***&scheme=http"),
        ("s3://bucket/me@home/10:30", "s3://bucket/me@home/10:30"),
    ],
)
def test_secrets_are_left_out_of_text(text, expected):
    assert without_secrets(text) == expected
