"""All that we use of Ray's private names. It has no public switch for these, so pyproject.toml limits its version."""

import io
import os
import pkgutil
import re
import time
from contextlib import ExitStack, suppress
from typing import Any

import ray

from pipeline.errors import JobRefused
from pipeline.execution.ray_setup import NEWEST_RAY, environment

RENEWAL_SECONDS = 60.0
"""Ray drops an upload that no job uses ten minutes after it was last asked for, even while the next is under way."""
_CONSTANTS = "ray._private.ray_constants"
_SERVICE = re.compile(r"/gcs_server |/raylet |ray::\w+Agent|/agent\.py|/agent/main\.py")


def keep_local(stack: ExitStack, folder: str) -> dict[str, Any]:
    """Further arguments of `ray.init`, for a Ray that stays on loopback and in `folder` until `stack` closes.

    By default Ray listens on the outward address, and its API server asks cloud metadata services where it is.
    """
    # Despite its name, the first is what keeps Ray on loopback on Linux too.
    stack.enter_context(environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"))
    _replace(stack, _CONSTANTS, "ENABLE_RAY_CLUSTER", False)
    # The two monitors and the agent's web server do nothing for us, and would take much of a start's time.
    for process in ("api_server", "monitor", "log_monitor"):
        _replace(stack, "ray._private.node:Node", f"start_{process}", lambda *_, **__: None)
    _replace(stack, "ray._private.utils", "get_dashboard_dependency_error", ImportError)
    _require_token(stack)
    return {"_temp_dir": folder}


def _require_token(stack: ExitStack) -> None:
    """Makes Ray ask for a token, which older releases do not.

    Without one, every user of this machine could run code in it.
    """
    read_environment = _find("ray._raylet:Config", "initialize")[1]
    stack.callback(read_environment, "")
    stack.enter_context(environment(RAY_AUTH_MODE=os.environ.get("RAY_AUTH_MODE", "token")))
    read_environment("")


def ignore_uv(stack: ExitStack) -> None:
    """Under `uv run` Ray would upload the current folder, data and all, and build an environment from it."""
    _replace(stack, _CONSTANTS, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def kill_processes() -> None:
    """All that this process has started, for when it is about to exit and cannot wait for `ray.shutdown`."""
    psutil = pkgutil.resolve_name("psutil")  # Ray brings its own copy
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def service_processes() -> list[Any]:
    """The `psutil.Process` of each part of a Ray that this process has started, other than its workers."""
    psutil = pkgutil.resolve_name("psutil")
    services = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if _SERVICE.search(" ".join(process.cmdline()[:3])):
                services.append(process)
    return services


def has_ended(process: Any) -> bool:
    try:
        return bool(process.status() == "zombie")
    except pkgutil.resolve_name("psutil").Error:
        return True


def job_client(address: str, headers: dict[str, str], first_seconds: float, later_seconds: float) -> tuple[Any, str]:
    """A client of the job server, and the server's version of Ray. Ray's own client waits for ever for an answer."""
    from ray.job_submission import JobSubmissionClient

    request = _find("ray.job_submission:JobSubmissionClient", "_do_request")[1]
    patience = first_seconds
    asked_for: dict[str, float] = {}

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, *, data: bytes | None = None, **keywords: Any) -> Any:
            # From a file, the time limit is for each block that is sent, and not for the whole upload.
            response = request(self, method, endpoint, data=data and io.BytesIO(data), timeout=patience, **keywords)
            if endpoint.startswith("/api/packages/"):
                asked_for[endpoint] = time.monotonic()
                for earlier in [
                    package for package, at in asked_for.items() if at < time.monotonic() - RENEWAL_SECONDS
                ]:
                    request(self, "GET", earlier, timeout=patience)
                    asked_for[earlier] = time.monotonic()
            return response

    client = Client(address, headers=headers)
    version = client._do_request("GET", "/api/version").json()["ray_version"]
    patience = later_seconds
    return client, version


def _replace(stack: ExitStack, path: str, name: str, value: object) -> None:
    owner, before = _find(path, name)
    stack.callback(setattr, owner, name, before)
    setattr(owner, name, value)


def _find(path: str, name: str) -> tuple[Any, Any]:
    try:
        owner = pkgutil.resolve_name(path)
        return owner, getattr(owner, name)
    except (ImportError, AttributeError):
        remedy = "install ray=={}.{}.*, or run without it by --workers 0".format(*NEWEST_RAY)
        raise JobRefused(f"Ray {ray.__version__} lacks {path}.{name}, which circleval needs; {remedy}") from None
