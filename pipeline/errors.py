"""How a job can end badly. Each message names the cause and the remedy."""

import importlib
import os
import re
from collections.abc import Sequence
from typing import Any

NOT_A_PORT = r"(?:(?<=s3://)|(?![^/:@]*:[0-9]+/))"
"""After `://`. Only S3 has no HOST:PORT there, which an @ in the path would make look like credentials."""
_CREDENTIALS = re.compile(rf"(?<=://){NOT_A_PORT}[^/:@\s]*:[^@\s]*@")
_SECRET_OPTION = re.compile(r"([?&]\w*(?:secret|token|key|sig|password)\w*=)[^&\s\"']*", re.IGNORECASE)
_NAMES_SHOWN = 12


def without_secrets(text: str) -> str:
    """`text` with the credentials of any URI in it left out."""
    return _SECRET_OPTION.sub(r"\1***", _CREDENTIALS.sub("", text))


class JobError(Exception):
    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class JobFailed(JobError):
    """It stopped while running. What was finished is kept."""


class JobRefused(JobError):
    """It was turned down before any work."""

    exit_status = 2


class Outage(JobRefused):
    """A store does not answer. It is no `OSError`, so that nothing takes it for a missing or damaged file."""


class Damaged(ValueError):
    """A file of an output folder is not as it was written."""


UNMET_REQUIREMENT_STATUS = 3


def cause_of(error: BaseException) -> str:
    """An error from elsewhere as one line, to go into a message of ours."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    text = " ".join(str(error).split())
    speaks_for_itself = isinstance(error, OSError | JobError | Damaged)
    return text if speaks_for_itself else f"{type(error).__name__}: {text}".removesuffix(": ")


def listed(names: Sequence[str]) -> str:
    """Names for a message, as many as can be read."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def from_extra(module: str, extra: str) -> Any:
    """Import a library that only some jobs need."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise JobRefused(f"this job needs {module}; install circleval with its extra `{extra}`") from error
