"""Ctrl-C and SIGTERM both become `KeyboardInterrupt`, raised once, and never in the middle of a write."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ORDERLY_SECONDS = 0.8
_LAST_WORDS_SECONDS = 0.7


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.exit_status = 128 + signal_number


@dataclass
class _State(threading.local):
    """Python runs handlers on the main thread, so no other thread's state is ever looked at."""

    active: bool = False
    holds: int = 0
    held: int | None = None
    raised: bool = False


_state = _State()
_stops: list[Interrupted] = []
"""The one that is on its way up, with the notes that it has gathered."""
_last_words: list[Callable[[Interrupted], object]] = []


def _stop_for(number: int) -> Interrupted:
    _stops[:] = [Interrupted(number)]
    return _stops[-1]


def _on_signal(number: int, _frame: object) -> None:
    # The second signal is for a user whose write or clean-up hangs.
    if (_state.holds or _state.raised) and _state.held is None:
        _state.held = number
    else:
        _state.held = None
        _state.raised = True
        raise _stop_for(number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    if _state.active or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    _state.active = True
    _state.held = None
    _state.raised = False
    reclaim_signals()
    try:
        yield
    finally:
        _state.active = False
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def reclaim_signals() -> None:
    """Installs our signal handlers again, after a library has installed its own."""
    if _state.active:
        for number in _SIGNALS:
            signal.signal(number, _on_signal)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that arrives inside takes effect at the end."""
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1
        if _state.active and _state.held and not _state.holds and not _state.raised:
            number = _state.held
            _state.held = None
            _state.raised = True
            raise _stop_for(number)


@contextmanager
def last_words(act: Callable[[Interrupted], object]) -> Iterator[None]:
    """Registers what must be done if `exiting_promptly` ends the process while the main thread is in this block.

    The function runs on another thread, and is called twice.
    """
    _last_words.append(act)
    try:
        yield
    finally:
        _last_words.remove(act)


@contextmanager
def exiting_promptly(announce: Callable[[Interrupted], object]) -> Iterator[None]:
    """Makes sure that a signal ends this process, even if the orderly shutdown takes too long.

    Use it only in our own processes. Python handles no signal while its main thread is in a decoder, a compiler or a
    kernel, and at exit it waits for the other threads. Ending abruptly loses nothing, since every file appears whole or
    not at all.
    """
    _stops.clear()
    heard, told = os.pipe()
    os.set_blocking(told, False)
    previous = signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))

    def speak(stop: Interrupted) -> None:
        for act in 2 * _last_words[::-1]:  # again for what the main thread has started meanwhile
            with suppress(Exception):  # the main thread may be tearing down the same thing
                act(stop)

    def wait() -> None:
        with open(heard, "rb", buffering=0) as pipe:
            numbers = (byte[0] for byte in iter(lambda: pipe.read(1), b""))
            if number := next((number for number in numbers if number in _SIGNALS), None):
                end(number)

    def end(number: int) -> None:
        time.sleep(_ORDERLY_SECONDS)
        stop = _stops[-1] if _stops else Interrupted(number)
        try:
            (speaker := threading.Thread(target=speak, args=[stop], daemon=True)).start()
            speaker.join(_LAST_WORDS_SECONDS)
            announce(stop)
        finally:
            os._exit(stop.exit_status)

    threading.Thread(target=wait, name="prompt exit", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(told)
