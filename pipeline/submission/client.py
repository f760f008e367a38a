"""A cluster's job server, with time limits on every request and a plain message for each way it can fail."""

import logging
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from pipeline.errors import JobError, JobFailed, JobRefused
from pipeline.execution.ray_internals import job_client
from pipeline.execution.ray_setup import CONNECT_SECONDS, RAY_VERSION, TOKEN_REMEDY, environment
from pipeline.submission.bundle import Bundle

_REQUEST_SECONDS = 120.0
_POLL_SECONDS = (0.5, 5.0)
_OUTAGE_SECONDS = 60.0
_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_MARK = "circleval"


class Submission(NamedTuple):
    id: str
    status: str
    """pending, running, stopped, succeeded or failed."""
    exit_status: int | None
    started: str | None
    out: str
    error: str | None
    """What Ray has to say of a job that failed without ever running."""

    @classmethod
    def of(cls, job: JobDetails) -> "Submission":
        status, code = job.status.value.lower(), job.driver_exit_code
        exit_status = None if not job.status.is_terminal() else 0 if status == "succeeded" else max(code or 1, 1)
        started = datetime.fromtimestamp(job.start_time // 1000, UTC).isoformat() if job.start_time else None
        error = job.message if status == "failed" and code is None else None
        return cls(str(job.submission_id), status, exit_status, started, (job.metadata or {}).get(_MARK, ""), error)


class JobServer:
    def __init__(self, address: str | None) -> None:
        address = address or next(filter(None, map(os.environ.get, _ADDRESS_VARIABLES)), None)
        if not address or address == "auto" or not re.match(r"https?://|(?!.*://)", address):
            raise JobRefused("give --address the URL of the cluster's dashboard, such as http://10.0.0.1:8265")
        self.address = address if "://" in address else f"http://{address}"
        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray lets these variables win over an address that the user has just typed.
        with self._explaining(), environment(**dict.fromkeys(_ADDRESS_VARIABLES)):
            self._client: JobSubmissionClient
            self._client, version = job_client(self.address, CONNECT_SECONDS, _REQUEST_SECONDS)
        major, minor = map(int, re.findall(r"[0-9]+", version)[:2])
        if major != RAY_VERSION[0] or minor < RAY_VERSION[1]:
            wanted = "Ray {0}.{1} or a later {0}.x".format(*RAY_VERSION)
            raise JobRefused(f"the cluster at {self.address} runs Ray {version}, and circleval needs {wanted}")

    def submit(self, bundle: Bundle, out: str) -> str:
        with self._explaining():
            return self._client.submit_job(
                entrypoint=bundle.entrypoint,
                submission_id=f"{_MARK}-{uuid.uuid4().hex[:10]}",
                runtime_env=bundle.runtime_env,
                metadata={_MARK: out},
            )

    def submissions(self) -> list[Submission]:
        """Ours, oldest first."""
        with self._explaining():
            jobs = [job for job in self._client.list_jobs() if job.submission_id and _MARK in (job.metadata or {})]
        return [Submission.of(job) for job in sorted(jobs, key=lambda job: job.start_time or 0)]

    def submission(self, job: str) -> Submission:
        with self._explaining(job):
            return Submission.of(self._client.get_job_info(job))

    def log(self, job: str) -> str:
        with self._explaining(job):
            return self._client.get_job_logs(job)

    def stop(self, job: str) -> Submission:
        """Returns when the job has ended, so that it can be submitted again at once."""
        with self._explaining(job):
            self._client.stop_job(job)
        deadline = time.monotonic() + _REQUEST_SECONDS
        while (state := self.submission(job)).exit_status is None and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS[0])
        return state

    def follow(self, job: str) -> Iterator[str]:
        """The log's lines as they come, until the job has ended. Rides out a short outage."""
        self.submission(job)
        since = heard = time.monotonic()
        shown = 0
        while True:
            try:
                ended, text = self.submission(job).exit_status is not None, self.log(job)
                heard = time.monotonic()
            except JobError as error:
                if time.monotonic() - heard > _OUTAGE_SECONDS:
                    raise JobFailed(f"lost touch with {job}, which may still be running: {error}") from error
            else:
                whole = len(text) if ended else text.rfind("\n") + 1
                yield from text[shown:whole].splitlines()
                shown = max(shown, whole)
                if ended:
                    return
            time.sleep(min(_POLL_SECONDS[1], max(_POLL_SECONDS[0], (time.monotonic() - since) / 60)))

    @contextmanager
    def _explaining(self, job: str | None = None) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            raise JobRefused(f"the cluster at {self.address} did not accept our token; {TOKEN_REMEDY}") from None
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            last = (str(error).strip() or "no reason given").splitlines()[-1]
            if job and "status code 404" in str(error):
                raise JobRefused(
                    f"the cluster at {self.address} has no job {job}; `circleval list` shows them"
                ) from None
            if isinstance(error, RuntimeError) and "status code" in str(error):
                raise JobRefused(f"the cluster at {self.address} turned the request down: {last}") from error
            raise JobRefused(
                f"no Ray job server answers at {self.address}; --address takes the dashboard's URL, "
                "on port 8265 by default"
            ) from error
