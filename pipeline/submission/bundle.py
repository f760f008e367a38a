"""What travels to the cluster: our packages, the job, users' modules, and the small files that the job names."""

import importlib.metadata
import json
import logging
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.errors import JobRefused
from pipeline.execution.ray_setup import PACKAGES, Installer, shipped_packages
from pipeline.job.fields import Trait
from pipeline.job.plugins import portable
from pipeline.job.runtimes import RUNTIMES
from pipeline.job.spec import Job
from pipeline.storage.location import is_uri

SHIPPED_BYTES = 90 << 20
"""Ray's job server takes uploads up to 100 MiB."""
# The job and its modules lie below the script, and so off the import path on which they could hide ours.
_JOB = "job/job.json"
_FILES = "shipped-files"

log = logging.getLogger(__name__)


class Bundle(NamedTuple):
    entrypoint: str
    """Logs repeat it, so it says nothing of the job."""
    runtime_env: dict[str, Any]


def pack(job: Job, script: Path, folder: Path, installer: Installer | None) -> Bundle:
    """Fills `folder`, which must last until the bundle has been submitted. The cluster runs `script` on the job."""
    inside = (folder / _JOB).parent
    inside.mkdir()
    shutil.copy(script, folder)
    for name, source in job.plugins().sources.items():
        path = inside.joinpath(*name.split("."))
        path = path / "__init__.py" if source.is_package else path.with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.text)
    job = _with_shipped_files(job.with_texts(Trait.CODE, portable), inside)
    keys = job.model_dump(mode="json", exclude_unset=True) | {"address": "auto"}
    (folder / _JOB).write_text(json.dumps(keys))
    installing = {installer.value: requirements(job)} if installer else {}
    return Bundle(f"python {script.name} {_JOB}", {"working_dir": str(folder), **shipped_packages(), **installing})


def requirements(job: Job) -> list[str]:
    """What circleval needs beside Ray, which must stay the cluster's own."""
    project = PACKAGES[0].parent / "pyproject.toml"
    declared = tomllib.loads(project.read_text()).get("project", {}) if project.is_file() else {}
    if declared.get("name") == "circleval":
        optional = declared["optional-dependencies"]
        needed = declared["dependencies"] + [line for extra in _extras(job) for line in optional[extra]]
    else:
        lines = importlib.metadata.requires("circleval") or []
        needed = [line for line in lines if "extra ==" not in line]
        for extra in _extras(job):
            needed += [line.partition(";")[0] for line in lines if re.search(rf"extra == .{extra}\b", line)]
    return [line for line in needed if not re.match(r"ray\b", line)]


def _extras(job: Job) -> list[str]:
    extras = {RUNTIMES[model.runtime].extra for model in job.resolved_models() if model.is_hosted}
    if re.search(r"\.(h5|hdf5?)\b", str(job.data), re.IGNORECASE):
        extras.add("hdf5")
    if job.text or any(model.tokenizer for model in job.resolved_models()):
        extras.add("text")
    return sorted(extras)


def _with_shipped_files(job: Job, inside: Path) -> Job:
    staying = [
        place
        for key in ("data", "out", "images", "masks", "junit")
        if isinstance(place := getattr(job, key), str) and not is_uri(place)
    ]
    room, shipped = SHIPPED_BYTES, dict[str, str]()

    def ship(location: str) -> str:
        nonlocal room
        if is_uri(location) or location in staying or location in shipped:
            return shipped.get(location, location)
        source = Path(location)
        size = sum(file.stat().st_size for file in (source, *source.rglob("*")) if file.is_file())
        if not source.exists() or size > room:
            staying.append(location)
            return location
        # Each keeps its name, from which a model gets its own.
        shipped[location], room = f"{_FILES}/{len(shipped)}/{source.name}", room - size
        (target := inside / shipped[location]).parent.mkdir(parents=True)
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
        return shipped[location]

    try:
        job = job.with_texts(Trait.PATH, ship)
    except OSError as error:
        raise JobRefused(f"cannot pack the job's files: {error}") from error
    if staying:
        log.warning("not shipped, and so taken as paths on the cluster's head node: %s", ", ".join(staying))
    return job
