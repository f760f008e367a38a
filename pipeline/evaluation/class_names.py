"""The names of a model's classes."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused, cause_of
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.storage.location import read_bytes

_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*:\s*|\s+)(\S.*)")
_SYNSET = re.compile(r"(n[0-9]{8})\s+(.*)")


@dataclass(frozen=True)
class ClassNames:
    by_index: Mapping[int, str]

    def index_of(self, name: str) -> int:
        """Raises ValueError."""
        found = self._by_name.get(name.strip(), [])
        if len(found) > 1:
            raise ValueError(f"the label {name!r} names the classes {found}; give them different names, or use numbers")
        if not found:
            raise ValueError(f"the label {name!r} is not among the classes' names; add it to --labels-file")
        return found[0]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """A line such as `n01440764 tench, Tinca tinca` also answers to its parts, unless another line is just that."""
        whole, parts = defaultdict(list), defaultdict(list)
        for index, line in self.by_index.items():
            whole[line].append(index)
            synset = _SYNSET.fullmatch(line)
            names = [*synset.groups(), *synset[2].split(",")] if synset else line.split(",")
            for name in {name.strip() for name in names}:
                parts[name].append(index)
        return parts | whole


def class_names(job: EvaluationOptions, dataset: DataSet, classes: int | None) -> ClassNames:
    """From the labels file, else from the data's class folders, else none."""
    if job.labels_file:
        (names, numbered), source = _read(job.labels_file), f"{job.labels_file} has"
    elif folders := dataset.classes(str(job.label)):
        names, numbered, source = dict(enumerate(folders)), False, "the data has"
    else:
        return ClassNames({})
    if classes is not None and names.get(classes) == "":
        names = {index: names[index] for index in range(classes)}  # remarks may follow an empty line
    count = max(names) + 1
    offset = 0 if count == classes else job.label_offset
    if classes is not None and (count + offset > classes or (count + offset < classes and not numbered)):
        remedy = "--label-offset 1 if the first is a background class, or " if count + 1 == classes else ""
        raise JobRefused(
            f"{source} {count:,} classes and the model {classes:,}; give {remedy}a --labels-file with the model's"
        )
    return ClassNames({index + offset: name for index, name in names.items() if name})


def _read(path: str) -> tuple[dict[int, str], bool]:
    """The names, and whether each line states its index."""
    try:
        lines = [line.strip() for line in read_bytes(path).decode("utf-8-sig").rstrip().split("\n")]
    except (OSError, UnicodeDecodeError) as error:
        raise JobRefused(f"cannot read the labels file {path}: {cause_of(error)}") from error
    if not any(lines):
        raise JobRefused(f"the labels file {path} is empty")
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    indices = [int(match[1]) for match in matches if match]
    # Names may start with a number too, as in `20 km/h`.
    if len(indices) == len(matches) and indices[0] <= 1 and indices == sorted(set(indices)):
        return {int(match[1]): match[2] for match in matches if match}, True
    return dict(enumerate(lines)), False
