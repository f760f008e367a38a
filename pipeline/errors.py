"""The exceptions with which a job is refused or fails. Each message names the cause and the remedy."""

import importlib
import os
from collections.abc import Sequence
from typing import Any

from pipeline.redaction import without_secrets

_NAMES_SHOWN = 12


def printable(text: str) -> str:
    """The text on one line, without characters that would steer a terminal or that XML cannot hold."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class JobError(Exception):
    exit_status = 1

    def __init__(self, *lines: str) -> None:
        """A line break inside one of the lines comes from a user's name, and is spelt out."""
        super().__init__(*(printable(without_secrets(line)) for line in lines))

    def __str__(self) -> str:
        return "\n".join(self.args)


class JobFailed(JobError):
    """The job stopped while it was running. Its finished shards are kept."""


class JobRefused(JobError):
    """The job was turned down before any work."""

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
