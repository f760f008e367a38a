"""Local paths and URIs alike, through `pyarrow.fs`."""

import functools
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

# A question mark starts options only before `name=`; otherwise it belongs to a glob.
_URI = re.compile(
    r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]+)://(?P<credentials>[^/:@]*:[^@]*@)?(?P<path>.*?)(?:\?(?P<options>\w+=.*))?",
    re.DOTALL,
)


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
    """The `pyarrow.fs.FileSystem` that holds `location`, and its path there. All file access goes through here."""
    import pyarrow.fs

    uri = _URI.fullmatch(location)
    if uri is None:
        return pyarrow.fs.LocalFileSystem(), location
    if uri["scheme"] != "s3":
        filesystem, path = pyarrow.fs.FileSystem.from_uri(location)
        return filesystem, path
    # Keys are taken as they are written, as the AWS tools take them: with spaces, and without percent escapes.
    path = uri["path"].rstrip("/")
    options = _s3_options_of_environment() | dict(parse_qsl(uri["options"] or ""))
    credentials = quote(unquote(uri["credentials"] or ""), safe=":@")  # secrets often hold a slash
    return _bucket(f"s3://{credentials}{path.partition('/')[0]}?{urlencode(options)}"), path


def relocated(location: str, path: str) -> str:
    """The location of another path on the file system of `location`, with the same credentials and options."""
    uri = _URI.fullmatch(location)
    return location[: uri.start("path")] + path + location[uri.end("path") :] if uri else path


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
        with filesystem.open_input_file(path) as file:
            tag = file.metadata().get("ETag")
            return f"{file.size()} {tag.decode() if tag else filesystem.get_file_info(path).mtime_ns}"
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
def _bucket(uri: str) -> Any:
    """Kept, because each holds its connections and credentials."""
    import pyarrow.fs

    return pyarrow.fs.FileSystem.from_uri(uri.removesuffix("?"))[0]
