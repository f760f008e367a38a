"""Makes sure that only one driver at a time works on an output folder.

A driver writes a claim file of its own, and then lists the folder. If two do so at once, at least one sees the other.
That needs no lock and no conditional write, so it works on object storage too. A claim is void if its process is gone,
or if it was not renewed in time.
"""

import json
import logging
import os
import random
import re
import socket
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pipeline.errors import JobFailed, JobRefused, Outage
from pipeline.storage.remote import unfenced
from pipeline.storage.store import RANDOM_NAME, Store

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 10
_PREFIX = ".claim-"
_CLAIM = re.compile(re.escape(_PREFIX) + RANDOM_NAME)

log = logging.getLogger(__name__)


class Claim:
    """Held inside `with`. Workers commit only while the file `name` exists, which fences out a replaced driver's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._released = threading.Event()
        self._lost = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="claim", daemon=True)
        self.name = ""

    def __enter__(self) -> Self:
        try:
            self._acquire()
        except BaseException:
            self._withdraw()
            raise
        self._store.fence = partial(require_claim, self._store, self.name)
        self._store.sweep_drafts()
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self._released.set()
        self._renewer.join(LEASE_SECONDS)
        self._store.fence = unfenced
        with suppress(OSError, Outage):
            if self._store.exists(self.name):
                self._store.sweep_drafts()
        self._withdraw()

    def check(self, *, thoroughly: bool = False) -> None:
        """Raises if the claim is lost. `thoroughly` asks the store, and not only the last renewal."""
        if thoroughly or self._lost.is_set():
            require_claim(self._store, self.name)

    def _acquire(self) -> None:
        first_seen: dict[str, dict[str, Any]] = {}
        deadline = time.monotonic() + 3 * LEASE_SECONDS
        while time.monotonic() < deadline:
            # A new name each time, so that a rival who is only trying as well is not taken for the holder.
            self.name = f"{_PREFIX}{uuid.uuid4().hex}"
            with suppress(FileNotFoundError):  # the holder has just swept our draft away
                self._write()
            written = {name: at for name, at in self._store.files().items() if _CLAIM.fullmatch(name)}
            now = written.pop(self.name, None)
            if now is not None and not [
                name for name, at in written.items() if self._stands(name, now - at, first_seen)
            ]:
                return
            self._withdraw()
            time.sleep(random.uniform(0.1, 0.5))
        raise JobRefused(
            f"cannot claim {self._store.location}: it does not list what is written to it; choose another --out"
        )

    def _stands(self, name: str, age: float, first_seen: dict[str, dict[str, Any]]) -> bool:
        """Whether a rival's claim may be alive. Deletes it if it is void, and raises if it is known to be held."""
        try:
            holder = json.loads(self._store.read(name))
        except FileNotFoundError:
            return False
        except ValueError:
            holder = {}
        here = holder.get("machine") is not None and holder["machine"] == _machine()
        if (_start_of(holder["pid"]) != holder["start"]) if here else age > LEASE_SECONDS:
            self._store.delete(name)
            return False
        who = f"process {holder.get('pid')} on {holder.get('host')}"
        if name not in first_seen:
            first_seen[name] = holder
            if not here:
                log.warning("waiting up to %.0f s to see whether %s still writes here", LEASE_SECONDS - age + 1, who)
        elif here or holder != first_seen[name]:
            raise JobRefused(f"another job ({who}) is writing to {self._store.location}; wait, or choose another --out")
        return True

    def _write(self) -> None:
        process = {"pid": os.getpid(), "start": _start_of(os.getpid()), "machine": _machine()}
        self._store.write(self.name, json.dumps({"host": socket.gethostname(), "at": time.time(), **process}).encode())

    def _withdraw(self) -> None:
        with suppress(OSError, Outage):
            self._store.delete(self.name)

    def _keep_renewing(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            # A store that cannot be written shows in the commits, with a better message.
            with suppress(OSError, JobFailed, Outage):
                if not self._store.exists(self.name):
                    self._lost.set()
                    return
                self._write()


def require_claim(store: Store, name: str) -> None:
    if not store.exists(name):
        raise JobFailed(f"the claim on {store.location} is gone: the folder was deleted, or another job took it over")


def _machine() -> str | None:
    """An id that two processes share if they can see each other's process ids. None where that cannot be told."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:
        return None


def _start_of(pid: int) -> str | None:
    """When a living process started, which tells it from a later one with the same id."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state in "ZX" else fields[18]
