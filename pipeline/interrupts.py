"""Ctrl-C and SIGTERM both become `KeyboardInterrupt`, raised once, and never in the middle of a write."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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


def _on_signal(number: int, _frame: object) -> None:
    # The second signal is for a user whose write or clean-up hangs.
    if (_state.holds or _state.raised) and _state.held is None:
        _state.held = number
    else:
        _state.held, _state.raised = None, True
        raise Interrupted(number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    if _state.active or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = {number: signal.getsignal(number) for number in _SIGNALS}
    _state.active, _state.held, _state.raised = True, None, False
    reclaim_signals()
    try:
        yield
    finally:
        _state.active = False
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def reclaim_signals() -> None:
    """For after a library has installed handlers of its own."""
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
            number, _state.held, _state.raised = _state.held, None, True
            raise Interrupted(number)
