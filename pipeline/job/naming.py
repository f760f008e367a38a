"""The names of a job's models."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from pipeline.job.model_options import ModelSpec
from pipeline.storage.location import file_name, without_options


def model_names(models: Sequence[ModelSpec]) -> list[str]:
    """Their own; else their files' stems or names, what differs in their paths, or their targets; else numbered."""
    paths = [model.path if isinstance(model.path, str) else model.path.stem for model in models]
    names = [model.name or PurePosixPath(file_name(path)).stem for model, path in zip(models, paths)]
    if len(set(names)) < len(names):
        names = [model.name or file_name(path).replace(".", "_") for model, path in zip(models, paths)]
    for name in [name for name, count in Counter(names).items() if count > 1]:
        alike = [at for at, model in enumerate(models) if names[at] == name and not model.name]
        for at, differing in zip(alike, what_differs([paths[at] for at in alike])):
            names[at] = differing or models[at].target or name
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}_{position}" for position, name in enumerate(names)]


def what_differs(paths: Sequence[str]) -> list[str]:
    """For each path, what is left after removing the start and the end that all paths share."""
    parts = [list(PurePosixPath(without_options(path)).parts) for path in paths]
    for end in (-1, 0):
        while all(parts) and len({path_parts[end] for path_parts in parts}) == 1 and parts:
            parts = [path_parts[:-1] if end else path_parts[1:] for path_parts in parts]
    return ["_".join(path_parts) for path_parts in parts]
