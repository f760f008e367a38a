"""Turns errors into a short message and an exit status, so that users never see a traceback."""

import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from pipeline.cli.console import say
from pipeline.cli.progress import showing_warnings
from pipeline.errors import JobError
from pipeline.interrupts import Interrupted, stopping_on_signals

_has_said_why = threading.Event()


def command(function: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> None:
        # Before numpy is imported, which would otherwise start a thread for each core.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        try:
            with stopping_on_signals(), showing_warnings():
                function(*arguments, **keywords)
        except JobError as error:
            raise _exit(f"error: {error}", error, error.exit_status) from None
        except KeyboardInterrupt as error:
            raise _exit(str(error) or "stopped", error, getattr(error, "exit_status", 128 + signal.SIGINT)) from None

    return wrapper


def announce_stop(stop: Interrupted) -> None:
    """Tells the user that the job was stopped, in a process that ends without unwinding its stack."""
    if sys.stderr.isatty():
        print("\x1b[?25h", file=sys.stderr, flush=True)  # the progress bar hides the cursor
    if not _has_said_why.is_set():
        _exit(str(stop), stop, stop.exit_status)


def _exit(message: str, error: BaseException, status: int) -> SystemExit:
    say(*message.split("\n"), *getattr(error, "__notes__", []))
    _has_said_why.set()
    return SystemExit(status)
