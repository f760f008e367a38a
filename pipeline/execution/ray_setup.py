"""What running on Ray and submitting to it have in common. Does not import Ray."""

import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pipeline.errors import JobRefused, cause_of

OLDEST_RAY = (2, 58)
NEWEST_RAY = (2, 61)
"""The oldest and the newest supported release. Those between are tested too, and pyproject.toml has the same range."""
CONNECT_SECONDS = 20.0
"""Enough for several packets in a row to be lost."""
PACKAGES = tuple(Path(__file__).absolute().parents[2] / name for name in ("interpreter", "pipeline"))
_INSTALLER_LINES = 4
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The environment variable in which the job server tells a driver its runtime environment."""
TOKEN_REMEDY = (
    "set RAY_AUTH_MODE=token and put the cluster's token in RAY_AUTH_TOKEN or ~/.ray/auth_token, "
    "or set RAY_AUTH_MODE=disabled for a cluster that has none"
)


class Installer(StrEnum):
    """Named as Ray's runtime environments name them."""

    PIP = "pip"
    UV = "uv"


def shipped_packages() -> dict[str, Any]:
    """The runtime environment in which nodes run the driver's very code."""
    return {"py_modules": list(map(str, PACKAGES)), "excludes": ["__pycache__"]}


def is_submitted() -> bool:
    """Whether Ray's job server started this process."""
    return JOB_CONFIG in os.environ


def setup_failure(report: str) -> str:
    """The cause in Ray's long report of a runtime environment that it could not set up: the installer's words."""
    if late := re.search(r"within the timeout of (\d+) seconds", report):
        return f"it took over {late[1]} s; install circleval on the nodes, and submit without --install"
    lines = [line.strip() for line in report.partition("lines of stdout:")[2].splitlines() if line.strip()]
    # uv gives an error and then a chain of causes, of which the first says most.
    first = next((number for number, line in enumerate(lines) if line.startswith("error:")), None)
    chosen = lines[-_INSTALLER_LINES:] if first is None else lines[first : first + _INSTALLER_LINES]
    return " ".join(chosen) or report.strip().splitlines()[-1]


def cluster_to_join(address: str | None) -> str | None:
    """The address of the cluster that a job will run on, which answers; None if the job starts its own Ray."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return "auto"
    if address == "auto" or (address is None and is_submitted()):
        address = os.environ.get("RAY_ADDRESS") or "auto"
    if address not in (None, "auto"):
        _probe(str(address))
    return address


def _probe(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    if "://" in address:
        raise JobRefused(
            f"--address takes the HOST:PORT of a cluster that this machine belongs to, not {address}; "
            "from outside a cluster use `circleval submit`"
        )
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError("it has no port")
        with socket.create_connection((parts.hostname, parts.port), CONNECT_SECONDS) as server:
            is_grpc = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true") or _speaks_http2(server)
    except ValueError:
        raise JobRefused(f"--address takes HOST:PORT, such as 10.0.0.1:6379, or auto; not {address!r}") from None
    except OSError as error:
        raise JobRefused(f"no Ray cluster answers at {address}: {cause_of(error)}; check --address") from None
    if not is_grpc:
        raise JobRefused(
            f"what answers at {address} is not a Ray head; --address takes the port of `ray start`, 6379 by default, "
            "and the dashboard's is for `circleval submit`"
        )


def _speaks_http2(server: socket.socket) -> bool:
    settings_frame = b"\0\0\0\x04\0\0\0\0\0"
    server.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings_frame)
    with server.makefile("rb") as reply:
        return reply.read(4)[3:] == settings_frame[3:4]


@contextmanager
def environment(**values: str | None) -> Iterator[None]:
    """Set variables, or with None unset them, for a while."""

    def apply(settings: dict[str, str | None]) -> None:
        for name, value in settings.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    previous = {name: os.environ.get(name) for name in values}
    apply(values)
    try:
        yield
    finally:
        apply(previous)
