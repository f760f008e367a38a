"""Local paths and URIs alike, through `pyarrow.fs`."""

import functools
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from pipeline.errors import JobRefused
from pipeline.redaction import CREDENTIALS, without_secrets

# A question mark starts options only before `name=`; otherwise it belongs to a glob.
_URI = re.compile(
    rf"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]+)://(?P<credentials>{CREDENTIALS})?"
    r"(?P<path>.*?)(?:\?(?P<options>\w+=.*))?",
    re.DOTALL,
)
_S3_SECONDS = {"connect_timeout": 5, "request_timeout": 10}
"""The second is of silence, and not for a whole request."""


def is_uri(location: str) -> bool:
    return _URI.fullmatch(location) is not None


def absolute(location: str, base: Path) -> str:
    if location.startswith("file://"):
        return unquote(urlsplit(location).path)
    return location if is_uri(location) else os.path.abspath(base / os.path.expanduser(location))


def without_options(location: str) -> str:
    uri = _URI.fullmatch(location)
    return uri["path"] if uri else location


def file_name(location: str) -> str:
    return os.path.basename(without_options(location).rstrip("/"))


def filesystem_of(location: str) -> tuple[Any, str]:
    """The `LocalFileSystem` or `Remote` that holds `location`, and its path there. All file access starts here."""
    import pyarrow.fs

    uri = _URI.fullmatch(location)
    if uri is None:
        return pyarrow.fs.LocalFileSystem(), location
    if uri["scheme"] != "s3":
        return _connected(location)
    # Keys are taken as they are written, as the AWS tools take them: with spaces, and without percent escapes.
    path = uri["path"].rstrip("/")
    # A small file is then one request and not three, and a killed writer leaves no unfinished upload.
    options = {"allow_delayed_open": "true"} | _s3_options_of_environment() | dict(parse_qsl(uri["options"] or ""))
    credentials = quote(unquote(uri["credentials"] or ""), safe=":@")  # secrets often hold a slash
    return _connected(f"s3://{credentials}{path.partition('/')[0]}?{urlencode(options)}")[0], path


def require_atomic_writes(location: str) -> None:
    """Raises `JobRefused`. HDFS and Azure, for two, show a file while it is being written."""
    if (uri := _URI.fullmatch(location)) and uri["scheme"] != "s3":
        raise JobRefused(
            f"cannot write to {location}: only on a disk and on s3:// is a file known to appear whole or not at all; "
            "write there, and copy the result afterwards"
        )


def _end_of_path(location: str) -> int:
    """A URI's options follow."""
    return uri.end("path") if (uri := _URI.fullmatch(location)) else len(location)


def with_ending(location: str, ending: str) -> str:
    """The location with `ending` added to its last name."""
    end = _end_of_path(location)
    return location[:end] + ending + location[end:]


def folder_and_name(location: str) -> tuple[str, str]:
    """A URI's options stay with the folder."""
    end = _end_of_path(location)
    folder, _, name = location[:end].rpartition("/")
    return (folder or "/") + location[end:], name


def below(location: str, name: str) -> str:
    """The location of a file in that folder, with the same host, credentials and options."""
    end = _end_of_path(location)
    return f"{location[:end].rstrip('/')}/{name}{location[end:]}"


def folder_of(location: str) -> str:
    end = _end_of_path(location)
    return os.path.dirname(location[:end]) + location[end:]


def read_bytes(location: str) -> bytes:
    filesystem, path = filesystem_of(location)
    with filesystem.open_input_file(path) as file:
        return bytes(file.read())


def stamp_of(filesystem: Any, path: str) -> str | None:
    """Text that changes whenever the file is written or replaced. None if there is no such file."""
    try:
        if filesystem.type_name == "local":
            found = os.stat(path)  # unlike the time of modification, no program can set ctime back
            return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        return str(filesystem.stamp(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _s3_options_of_environment() -> dict[str, str]:
    """Given these, Arrow does not ask AWS where the bucket is."""
    variables = {
        "endpoint_override": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    }
    found = {option: next(filter(None, map(os.environ.get, names)), "") for option, names in variables.items()}
    # At AWS itself a bucket may lie outside the user's default region.
    return {option: value for option, value in found.items() if value} if found["endpoint_override"] else {}


@functools.lru_cache(maxsize=32)
def _connected(uri: str) -> tuple[Any, str]:
    """Kept, because each holds its connections and credentials."""
    import pyarrow.fs

    from pipeline.storage.remote import REQUESTS_AT_ONCE, Remote

    # Arrow gives an S3 client as many connections as it has threads for input and output.
    pyarrow.set_io_thread_count(max(pyarrow.io_thread_count(), REQUESTS_AT_ONCE))
    filesystem, path = pyarrow.fs.FileSystem.from_uri(uri)
    if filesystem.type_name == "s3":
        # A URI cannot say this. Left to itself, Arrow repeats a request 30 times, and a write without our fence.
        [settings] = filesystem.__reduce__()[1]
        filesystem = pyarrow.fs.S3FileSystem(
            **settings | _S3_SECONDS | {"retry_strategy": pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=2)}
        )
    return Remote(filesystem, without_secrets(uri).partition("?")[0]), path
