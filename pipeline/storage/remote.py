"""Wraps a remote file system, so that requests wait out an outage once the store has answered at least once."""

import io
import logging
import math
import re
import shutil
import time
from collections.abc import Callable
from typing import IO, Any, TypeVar

import pyarrow as pa

from pipeline.errors import Outage, cause_of

T = TypeVar("T")

PATIENCE_SECONDS = 600.0
REQUESTS_AT_ONCE = 64
_PAUSE_SECONDS = (0.2, 5.0)
_UPLOADED_AT_ONCE = 8 << 20
# Arrow gives every fault of S3 as a plain OSError.
_IS_AWAY = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING|REQUEST_TIMEOUT"
    r"|UNKNOWN \(HTTP status (5\d\d|429)\))"
)

log = logging.getLogger(__name__)


def unfenced() -> None:
    """The fence of a writer that needs no right."""


class Remote:
    """The methods of a `pyarrow.fs.FileSystem` that we use, with retries. Each may raise `Outage`.

    Methods that write take a `fence`: a function that raises if the caller lost the right to write while it waited.
    """

    last_missed = -math.inf
    """When this process last found any store away that it had reached before."""

    def __init__(self, filesystem: Any, name: str) -> None:
        self._filesystem = filesystem
        self._name = name
        self.type_name = filesystem.type_name
        self._has_answered = False
        self._away_since: float | None = None

    def get_file_info(self, wanted: Any) -> Any:
        return self.patiently(lambda: self._filesystem.get_file_info(wanted))

    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(_File(self, self.patiently(lambda: self._filesystem.open_input_file(path))), mode="r")

    def stamp(self, path: str) -> str:
        with self.patiently(lambda: self._filesystem.open_input_file(path)) as file:
            tag = file.metadata().get("ETag")
            return f"{file.size()} {tag.decode() if tag else self.get_file_info(path).mtime_ns}"

    def upload(self, path: str, content: IO[bytes], fence: Callable[[], None]) -> None:
        def attempt() -> None:
            content.seek(0)
            with self._filesystem.open_output_stream(path, compression=None) as stream:
                shutil.copyfileobj(content, stream, _UPLOADED_AT_ONCE)

        self.patiently(attempt, fence)

    def delete_file(self, path: str, fence: Callable[[], None]) -> None:
        self.patiently(lambda: self._filesystem.delete_file(path), fence)

    def move(self, path: str, new_path: str) -> None:
        self.patiently(lambda: self._filesystem.move(path, new_path))

    def patiently(self, request: Callable[[], T], fence: Callable[[], None] = unfenced) -> T:
        failing_since = math.inf
        while True:
            try:
                answer = request()
            except OSError as error:
                if not _IS_AWAY.search(str(error)):
                    self._has_answered = True
                    self._away_since = None
                    raise
                self._wait(error, failing_since := min(failing_since, time.monotonic()))
                fence()
            else:
                self._has_answered, self._away_since = True, None
                return answer

    def _wait(self, error: OSError, failing_since: float) -> None:
        """Other requests' waiting counts too, so that a job which gave up does not wait again to tidy up."""
        if not self._has_answered:
            raise Outage(f"{self._name} does not answer: {cause_of(error)}; check its address and the network")
        now = Remote.last_missed = time.monotonic()
        if (away_since := self._away_since) is None:
            away_since = self._away_since = now
        if away_since == now and now - failing_since < _PAUSE_SECONDS[0]:
            log.warning("%s does not answer; waiting up to %.0f s for it", self._name, PATIENCE_SECONDS)
        since = min(away_since, failing_since)
        if now - since >= PATIENCE_SECONDS:
            raise Outage(f"{self._name} has not answered for {PATIENCE_SECONDS:.0f} s: {cause_of(error)}")
        time.sleep(min(max(_PAUSE_SECONDS[0], (now - since) / 4), _PAUSE_SECONDS[1]))


class _File(io.RawIOBase):
    """Each read names its offset, so that it can be repeated."""

    def __init__(self, remote: Remote, file: pa.NativeFile) -> None:
        self._remote = remote
        self._file = file
        self._size = int(file.size())
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._size - self._at)
        length = left if size < 0 else min(size, left)
        content: bytes = self._remote.patiently(lambda: self._file.read_at(length, self._at)) if length else b""
        self._at += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._size}[whence]
        return self._at

    def close(self) -> None:
        self._file.close()
        super().close()
