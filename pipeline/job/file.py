"""Jobs from TOML files and from plain keys."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pipeline.errors import JobRefused
from pipeline.job.fields import Options, Trait
from pipeline.job.spec import Job, ModelSpec
from pipeline.location import absolute


def as_job(given: Job | Mapping[str, Any] | str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Job:
    """A validated job with absolute paths."""
    if isinstance(given, Job):
        return _anchored(given, Path.cwd())
    keys = dict(given) if isinstance(given, Mapping) else _read(Path(given))
    base = Path.cwd() if isinstance(given, Mapping) else Path(given).absolute().parent
    flags = {
        key: absolute(value, Path.cwd()) if key in Job.keys_with(Trait.PATH) else value
        for key, value in (overrides or {}).items()
    }
    try:
        return _anchored(Job.model_validate(keys | flags), base)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise JobRefused("; ".join(faults)) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise JobRefused(f"cannot read the job file {path}: {error}") from None


def _anchored(job: Job, base: Path) -> Job:
    def paths(options: Options) -> dict[str, Any]:
        given = {key: getattr(options, key) for key in options.keys_with(Trait.PATH)}
        return {key: absolute(value, base) for key, value in given.items() if isinstance(value, str)}

    models: list[ModelSpec] = [model.model_copy(update=paths(model)) for model in job.models]
    return job.model_copy(update=paths(job) | {"models": models})
