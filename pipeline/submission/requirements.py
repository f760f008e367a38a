"""Lists the packages that `--install` asks Ray to install."""

import importlib.metadata
import re
import tomllib

from pipeline.execution.ray_setup import PACKAGES
from pipeline.job.spec import Job
from pipeline.runners.reading import runtime_of

_SMALL_EXTRAS = ("audio", "hdf5", "text")
"""Whether a job needs these shows only in its data and its models' metadata, which may be out of the client's sight."""
_CUDA_EXTRA = "cuda12"
"""CuPy for CUDA 12, which also runs on the drivers of CUDA 13."""


def requirements(job: Job) -> list[str]:
    """All that the job needs beside Ray, which must stay the cluster's own."""
    models = job.resolved_models()
    extras = {*_SMALL_EXTRAS, *filter(None, (runtime_of(model)[0].extra for model in models))}
    extras |= {_CUDA_EXTRA for model in models if model.backend == "cuda"}
    declared = _declared()
    return [line for extra in ("", *sorted(extras)) for line in declared[extra] if not re.match(r"ray\b", line)]


def _declared() -> dict[str, list[str]]:
    """The requirements by extra, with "" for what is always needed.

    In a checkout, the installed metadata may be out of date.
    """
    file = PACKAGES[0].parent / "pyproject.toml"
    project = tomllib.loads(file.read_text()).get("project", {}) if file.is_file() else {}
    if project.get("name") == "circleval":
        return {"": project["dependencies"], **project["optional-dependencies"]}
    declared = dict[str, list[str]]()
    for line in importlib.metadata.requires("circleval") or []:
        extra = re.search(r"(;| and) extra == .([\w-]+).$", line)
        declared.setdefault(extra[2] if extra else "", []).append(line[: extra.start()] if extra else line)
    return declared
