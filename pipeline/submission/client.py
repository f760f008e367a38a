"""A cluster's job server, with time limits on every request and a plain message for each way it can fail."""

import json
import logging
import os
import re
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from pipeline.errors import JobError, JobFailed, JobRefused, cause_of
from pipeline.execution.ray_internals import job_client
from pipeline.execution.ray_setup import CONNECT_SECONDS, OLDEST_RAY, TOKEN_REMEDY, environment, setup_failure
from pipeline.submission.bundle import Bundle

_REQUEST_SECONDS = 120.0
_POLL_SECONDS = (0.5, 5.0)
_OUTAGE_SECONDS = 60.0
_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_HEADERS = "RAY_JOB_HEADERS"
_MARK = "circleval"
_BY_PROXY = f"; headers for a proxy in front of it go in {_HEADERS}"
_REMEDIES = {"401": _BY_PROXY, "403": _BY_PROXY, "413": "; let the proxy in front of it take requests of 40 MB"}


class Submission(NamedTuple):
    id: str
    status: str
    """pending, running, stopped, succeeded or failed."""
    exit_status: int | None
    started: str | None
    out: str
    error: str | None
    """Ray's message on a job that failed without an exit status, because it never started or lost its node."""

    @classmethod
    def of(cls, job: JobDetails) -> "Submission":
        status = job.status.value.lower()
        code = job.driver_exit_code
        exit_status = None if not job.status.is_terminal() else 0 if status == "succeeded" else max(code or 1, 1)
        started = datetime.fromtimestamp(job.start_time // 1000, UTC).isoformat() if job.start_time else None
        error = job.message if status == "failed" and code is None else None
        if error and error.startswith("runtime_env setup failed"):
            error = f"the head could not set up the job's environment: {setup_failure(error)}"
        return cls(str(job.submission_id), status, exit_status, started, (job.metadata or {}).get(_MARK, ""), error)


class JobServer:
    def __init__(self, address: str | None) -> None:
        address = address or next(filter(None, map(os.environ.get, _ADDRESS_VARIABLES)), None)
        if not address or address == "auto" or not re.match(r"https?://|(?!.*://)", address):
            raise JobRefused("give --address the URL of the cluster's dashboard, such as http://10.0.0.1:8265")
        self.address = address if "://" in address else f"http://{address}"
        self._has_answered = False
        logging.getLogger("ray").setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray lets these variables win over an address that the user has just typed.
        with self._explaining(), environment(**dict.fromkeys(_ADDRESS_VARIABLES)):
            self._client: JobSubmissionClient
            self._client, version = job_client(self.address, _headers(), CONNECT_SECONDS, _REQUEST_SECONDS)
        self._has_answered = True
        major, minor = map(int, re.findall(r"[0-9]+", version)[:2])
        if major != OLDEST_RAY[0] or minor < OLDEST_RAY[1]:
            wanted = "Ray {0}.{1} or a later {0}.x".format(*OLDEST_RAY)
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
            raise JobRefused(
                f"the cluster at {self.address} did not accept our token; {TOKEN_REMEDY}. "
                f"Headers for a proxy in front of it go in {_HEADERS}"
            ) from None
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            raise JobRefused(self._explanation(error, job)) from error

    def _explanation(self, error: Exception, job: str | None) -> str:
        causes = list(_causes(error))
        if tls := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
            if isinstance(tls, ssl.SSLCertVerificationError):
                return (
                    f"the certificate of {self.address} is not trusted: {tls.verify_message}; use the name that it "
                    "was made for, and put the path of its authority's certificate in REQUESTS_CA_BUNDLE"
                )
            return f"no TLS connection to {self.address}: {tls.reason or tls}; a dashboard without TLS takes http://"
        if status := re.search(r"status code (\d+)|^([45]\d\d) (?:Client|Server) Error", str(error)):
            code = status[1] or status[2]
            last = str(error).strip().splitlines()[-1]
            if job and code == "404":
                return f"the cluster at {self.address} has no job {job}; `circleval list` shows them"
            return f"the cluster at {self.address} turned the request down: {last}{_REMEDIES.get(code, '')}"
        cause = f" ({cause_of(causes[-1])})" if isinstance(causes[-1], OSError) else ""
        if self._has_answered:
            return f"lost the connection to the cluster at {self.address}{cause}; try again"
        return (
            f"no Ray job server answers at {self.address}{cause}; --address takes the dashboard's URL, "
            "on port 8265 by default"
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Ray and its HTTP library each raise an error of their own in place of the one that tells."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _headers() -> dict[str, str]:
    with suppress(ValueError):
        headers = json.loads(os.environ.get(_HEADERS) or "{}")
        if isinstance(headers, dict) and all(isinstance(value, str) for value in headers.values()):
            return headers
    raise JobRefused(f'{_HEADERS} must be a JSON object of strings, such as {{"X-Team": "vision"}}')
