"""Getting a Ray to run on: the caller's own, a cluster's, or one that we start here and keep to this machine."""

import contextlib
import logging
import os
import secrets
import shutil
import signal
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from pipeline.errors import JobRefused, cause_of
from pipeline.execution.ray_health import watching_own_ray
from pipeline.execution.ray_internals import ignore_uv, keep_local, kill_processes
from pipeline.execution.ray_setup import PACKAGES, TOKEN_REMEDY, environment, is_submitted, shipped_packages
from pipeline.interrupts import Interrupted, last_words, reclaim_signals, uninterrupted

_LONGEST_TEMP_ROOT = 22
"""Ray puts sockets below its folder, and a socket's path ends at about 104 bytes."""
_TOKEN = Path("~/.ray/auth_token")
_OBJECT_STORE_BYTES = 512 << 20


@contextmanager
def ray_session(address: str | None, cores: int, model_bytes: int) -> Iterator[None]:
    """Connects to Ray. Without an address, it starts one with that many cores. It stops only what it started."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="cv", dir=_temp_root()))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.enter_context(last_words(lambda _: shutil.rmtree(folder, ignore_errors=True)))
        stack.enter_context(last_words(lambda _: kill_processes()))
        options: dict[str, Any]
        if address:
            # A submitted job's packages are on the nodes already.
            options = {"address": address, "runtime_env": None if is_submitted() else shipped_packages()}
        else:
            memory = _OBJECT_STORE_BYTES + model_bytes
            if not (os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} or _TOKEN.expanduser().exists()):
                # Ray would make one too, but leave it in the home folder and print a line of its log.
                stack.enter_context(environment(RAY_AUTH_TOKEN=secrets.token_hex(32)))
            options = {"address": "local", "num_cpus": cores, "include_dashboard": False}
            # Ray opens its own folder to all users, so that lies inside a private one.
            options |= {"object_store_memory": memory} | keep_local(stack, str(folder / "r"))
        ignore_uv(stack)
        stack.callback(ray.shutdown)
        _init(options, _import_folder(folder))
        if not address:
            stack.enter_context(watching_own_ray())
        yield


def _temp_root() -> str:
    wanted = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return wanted if len(os.fsencode(wanted)) <= _LONGEST_TEMP_ROOT and os.path.isdir(wanted) else "/tmp"


def _import_folder(parent: Path) -> Path:
    """Ray puts the current folder first on each actor's import path, where a user's `pipeline.py` would hide ours."""
    folder = parent / "code"
    folder.mkdir()
    for package in PACKAGES:
        (folder / package.name).symlink_to(package)
    return folder


def _init(options: dict[str, Any], folder: Path) -> None:
    is_local = options["address"] == "local"
    # A Ray that is stopped while it starts leaves processes behind.
    shield = uninterrupted() if is_local else contextlib.nullcontext()
    try:
        with shield, contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
    except SystemExit:  # Ray's own handler of SIGTERM, which it installs half way
        raise Interrupted(signal.SIGTERM) from None
    except AuthenticationError:
        raise JobRefused(f"the cluster at {options['address']} did not accept our token; {TOKEN_REMEDY}") from None
    except Exception as error:
        if is_local:
            raise JobRefused(f"Ray did not start: {cause_of(error)}; --workers 0 runs without it") from error
        if "No node info found" in (cause := cause_of(error.__cause__ or error)):
            raise JobRefused(
                f"this machine is no node of the cluster at {options['address']}; make it one with "
                "`ray start --address HEAD:PORT --num-cpus 0`, or from outside a cluster use `circleval submit`"
            ) from error
        raise JobRefused(f"cannot join the cluster at {options['address']}: {cause}") from error
    finally:
        reclaim_signals()
