"""Packs the upload for a cluster: circleval itself, the job, users' modules, and the files that the job names."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.data.transforms.vocabularies import SETTINGS_FILES
from pipeline.errors import JobRefused
from pipeline.execution.ray_setup import Installer, shipped_packages
from pipeline.job.fields import KeyMark
from pipeline.job.plugins import portable
from pipeline.job.quantize_options import QUANTIZING, QuantizeOptions
from pipeline.job.spec import Job
from pipeline.storage.location import is_uri
from pipeline.submission import pieces
from pipeline.submission.requirements import requirements

SHIPPED_BYTES = 2 << 30
"""The head keeps what is uploaded in memory while the job runs."""
UNCUT_BYTES = 32 << 20
"""The most bytes of files that travel with the job itself. Ray's job server takes uploads up to 100 MiB."""
# The job and its modules lie below the script, and so off the import path on which they could hide ours.
_JOB = "job/job.json"
_FILES = "shipped-files"

log = logging.getLogger(__name__)


class Bundle(NamedTuple):
    entrypoint: str
    """Logs repeat it, so it says nothing of the job."""
    runtime_env: dict[str, Any]


def pack(
    job: Job, script: Path, folder: Path, installer: Installer | None, quantizing: QuantizeOptions | None = None
) -> Bundle:
    """Fills `folder`, which must last until the bundle has been submitted. The cluster runs `script` on the job."""
    working, packages = folder / "working", folder / "pieces"
    (inside := (working / _JOB).parent).mkdir(parents=True)
    packages.mkdir()
    shutil.copy(script, working)
    for name, source in job.plugins().sources.items():
        path = inside.joinpath(*name.split("."))
        path = path / "__init__.py" if source.is_package else path.with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.text)
    job, quantizing = _with_shipped_files(job.with_texts(KeyMark.CODE, portable), quantizing, inside, packages)
    keys = job.model_dump(mode="json", exclude_unset=True) | {"address": "auto"}
    if quantizing:
        keys[QUANTIZING] = quantizing.model_dump(mode="json", exclude_unset=True)
    (working / _JOB).write_text(json.dumps(keys))
    runtime_env = {"working_dir": str(working), **shipped_packages()}
    runtime_env["py_modules"] += sorted(map(str, packages.iterdir()))
    installing = {installer.value: requirements(job)} if installer else {}
    return Bundle(f"python {script.name} {_JOB}", runtime_env | installing)


def _with_shipped_files(
    job: Job, quantizing: QuantizeOptions | None, inside: Path, packages: Path
) -> tuple[Job, QuantizeOptions | None]:
    staying = [
        place
        for key in ("data", "out", "images", "masks", "junit")
        if isinstance(place := getattr(job, key), str) and not is_uri(place)
    ]
    if quantizing and not is_uri(quantizing.output):
        staying.append(quantizing.output)
    room = SHIPPED_BYTES
    uncut_room = UNCUT_BYTES
    shipped = dict[str, str]()
    tokenizers = {model.tokenizer for model in job.resolved_models()}

    def copy(source: str | Path, target: str | Path) -> None:
        nonlocal uncut_room
        if (size := Path(source).stat().st_size) > uncut_room:
            pieces.cut(Path(source), Path(target), packages)
        else:
            uncut_room -= size
            shutil.copyfile(source, target)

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
        if source.is_dir():
            shutil.copytree(source, target, copy_function=copy)
        else:
            copy(source, target)
            for name in SETTINGS_FILES if location in tokenizers else ():
                if source.with_name(name).is_file():
                    copy(source.with_name(name), target.with_name(name))
        return shipped[location]

    try:
        job = job.with_texts(KeyMark.PATH, ship)
        quantizing = quantizing and quantizing.with_texts(KeyMark.PATH, ship)
    except OSError as error:
        raise JobRefused(f"cannot pack the job's files: {error}") from error
    if staying:
        log.warning("not shipped, and so taken as paths on the cluster's head node: %s", ", ".join(staying))
    return job, quantizing
