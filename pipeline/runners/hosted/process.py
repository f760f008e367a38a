"""A runtime gets a process of its own, so that neither its crashes nor its log reach ours."""

import os
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack
from multiprocessing.connection import Pipe
from typing import Any

from interpreter import ModelError
from pipeline.runners.hosted import host

_ONE_THREAD = dict.fromkeys(("NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class HostProcess:
    """Lasts until it is dropped, or a call fails."""

    def __init__(self, runtime: str, *inherited: int) -> None:
        self._runtime = runtime
        held = ExitStack()
        self._end = weakref.finalize(self, held.close)
        self._log = held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._channel, theirs = Pipe()
        held.enter_context(self._channel)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", host.__file__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), *inherited),
                env=os.environ | _ONE_THREAD,
            )
            held.enter_context(self._process)
            held.callback(self._process.kill)

    @property
    def has_ended(self) -> bool:
        return not self._end.alive

    def close(self) -> None:
        self._end()

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of `Host` in the child process."""
        with ExitStack() as on_failure:
            on_failure.callback(self._end)
            try:
                self._channel.send((method, *arguments))
                answer = self._channel.recv()
            except (EOFError, OSError):
                raise self._death() from None
            if isinstance(answer, str):
                raise ModelError(f"{self._runtime} refuses the model ({answer}); run it on another runtime")
            on_failure.pop_all()
            return answer

    def _death(self) -> Exception:
        status = self._process.wait()
        if -status in (signal.SIGKILL, signal.SIGTERM):  # not the model's doing, so worth another attempt
            return ChildProcessError(f"the process of {self._runtime} was killed, perhaps for its memory")
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        words = "; ".join([str(how), *host.last_words(self._log.fileno())])
        return ModelError(f"{self._runtime} crashed on the model ({words}); run it on another runtime")
