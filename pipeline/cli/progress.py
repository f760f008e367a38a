"""A job's progress and warnings on standard error: a bar on a terminal, and a line now and then in a log."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from pipeline.cli.console import say
from pipeline.execution.ray_setup import is_submitted
from pipeline.report.wording import counted, rate_text
from pipeline.storage.strict_json import publishable

if TYPE_CHECKING:
    from pipeline.driver.ledger import Progress

PROGRESS_PREFIX = "progress: "
STATE_PREFIX = "circleval-state: "
"""Begins the log lines in which a submitted job reports its state to `status`."""
_SECONDS_BETWEEN_LINES = (2.0, 30.0)


def describe(progress: "Progress") -> str:
    parts = [f"{progress.rows:,} of {progress.total:,} rows ({100 * progress.rows // max(progress.total, 1)}%)"]
    if progress.failed:
        parts.append(f"{progress.failed:,} failed")
    if rate := progress.rows_per_second:
        parts.append(rate_text(rate))
        if progress.rows < progress.total:
            parts.append(f"{timedelta(seconds=progress.seconds_left or 0)} left")
    parts.append(counted(progress.workers, "worker") if progress.workers else "waiting for a worker")
    return ", ".join(parts)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'note' if record.levelno == logging.INFO else record.levelname.lower()}: {record.getMessage()}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    logger = logging.getLogger("pipeline")
    handler = _Warnings()
    logger.addHandler(handler)
    level = logger.level
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def showing_progress() -> Iterator[Callable[["Progress"], None]]:
    with ExitStack() as stack:
        yield _bar(stack) if sys.stderr.isatty() else _Lines()


class _Lines:
    """A line only for news. Lines come further apart as the job goes on, so that its log stays short."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._shown: tuple[object, ...] = ()
        self._due = self._since + _SECONDS_BETWEEN_LINES[0]

    def __call__(self, progress: "Progress") -> None:
        now = time.monotonic()
        least, most = _SECONDS_BETWEEN_LINES
        news = progress.rows, progress.failed, progress.workers
        if (now >= self._due or progress.rows == progress.total) and news != self._shown:
            self._shown = news
            self._due = now + min(most, max(least, (now - self._since) / 10))
            if is_submitted():
                say(STATE_PREFIX + json.dumps(publishable(_state(progress))))
            say(PROGRESS_PREFIX + describe(progress))


def _state(progress: "Progress") -> dict[str, object]:
    return {
        "rows": {"total": progress.total, "done": progress.rows, "failed": progress.failed},
        "workers": progress.workers,
        "rows_per_second": progress.rows_per_second,
        "seconds_left": progress.seconds_left,
        "so_far": [estimate._asdict() for estimate in progress.estimates()],
    }


def _bar(stack: ExitStack) -> Callable[["Progress"], None]:
    import rich.console
    import rich.progress

    columns = rich.progress.SpinnerColumn(), rich.progress.BarColumn(24), rich.progress.TextColumn("{task.description}")
    console = rich.console.Console(stderr=True)
    bar = stack.enter_context(rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False))
    task = bar.add_task("starting", total=None)
    return lambda progress: bar.update(
        task, description=describe(progress), completed=progress.rows, total=progress.total
    )
