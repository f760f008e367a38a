"""Notices when a part of the Ray that a job has started dies. Ray itself would end this process without a word."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import JobFailed
from pipeline.execution.ray_internals import has_ended, service_processes

_POLL_SECONDS = 0.02
_has_died = threading.Event()

log = logging.getLogger(__name__)


@contextmanager
def watching_own_ray() -> Iterator[None]:
    services = service_processes()
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(_POLL_SECONDS):
            if any(map(has_ended, services)):
                # It is said here and at once, since the main thread may not get to raise its error.
                log.warning("a process of this job's Ray has died; finished rows are kept, and the job can be resumed")
                _has_died.set()
                return

    watcher = threading.Thread(target=watch, name="Ray's health", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        _has_died.clear()


def require_living_ray() -> None:
    if _has_died.is_set():
        raise JobFailed(
            "the Ray that this job started has died; see whether the machine ran out of memory or of processes, "
            "or run without Ray by --workers 0"
        )
