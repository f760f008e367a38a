"""A job's counts as Ray metrics, which the driver's node offers to Prometheus."""

import math
import string
import time
from urllib.parse import quote

from ray.util.metrics import Gauge

from pipeline.driver.ledger import Ledger, Progress
from pipeline.redaction import without_secrets

_SECONDS_BETWEEN = 1.0


class Gauges:
    """A job's Ray metrics. They are gauges and not counters, because a resumed job's counts do not start at 0."""

    def __init__(self, out: str) -> None:
        def gauge(name: str, description: str, *tags: str) -> Gauge:
            made = Gauge(f"circleval_{name}", description, ("out", *tags))
            made.set_default_tags(
                {"out": quote(without_secrets(out), string.punctuation + " ")}
            )  # Ray takes only ASCII
            return made

        self._planned = gauge("planned_rows", "Rows in the job.")
        self._rows = gauge("rows", "Rows that are finished, good or bad.")
        self._errors = gauge("errors", "Rows that failed.")
        self._retries = gauge("retries", "Shards that this run has tried again.")
        self._workers = gauge("workers", "Actors that have started.")
        self._seconds = gauge("stage_seconds", "Workers' time in the finished shards.", "stage")
        self._due = -math.inf

    def show(self, progress: Progress, ledger: Ledger) -> None:
        if (now := time.monotonic()) < self._due and progress.rows < progress.total:
            return
        self._due = now + _SECONDS_BETWEEN
        self._planned.set(progress.total)
        self._rows.set(progress.rows)
        self._errors.set(progress.failed)
        self._retries.set(ledger.retries)
        self._workers.set(progress.workers)
        for stage, seconds in ledger.total.seconds.stored().items():
            self._seconds.set(seconds, {"stage": stage})
