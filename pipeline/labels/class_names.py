"""The names of a model's classes."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from interpreter.ir.types import Array
from pipeline.choices import Choices
from pipeline.data.dataset import DataSet
from pipeline.errors import JobRefused
from pipeline.job.evaluation_options import EvaluationOptions
from pipeline.labels.names_file import read_names

_SYNSET = re.compile(r"(n[0-9]{8})\s+(.*)")
NAMES = "names of the classes"


@dataclass(frozen=True)
class ClassNames:
    by_index: Mapping[int, str]
    has_unlabelled: bool = False
    """Whether -1 marks a row without a label, as where Hugging Face's `datasets` names the classes."""

    def index_of(self, name: str) -> int:
        """Raises ValueError."""
        found = self._called(name)
        if len(found) > 1:
            raise ValueError(f"the label {name!r} names the classes {found}; give them different names, or use numbers")
        if not found:
            raise ValueError(f"the label {name!r} is not among the classes' names; add it to --labels-file")
        return found[0]

    def knows(self, name: str) -> bool:
        return len(self._called(name)) == 1

    def title(self, index: int) -> str:
        """A short name for the report."""
        return self.by_index.get(index, str(index)).partition(", ")[0] if index >= 0 else "NaN"

    def column(self, indices: Array) -> pa.Array:
        """The name of each class; null where it has none."""
        return self._in_order.take(pa.array(indices, mask=(indices < 0) | (indices >= len(self._in_order))))

    @cached_property
    def _in_order(self) -> pa.Array:
        return pa.array([self.by_index.get(index) for index in range(max(self.by_index, default=-1) + 1)], pa.string())

    def _called(self, name: str) -> list[int]:
        return self._by_name.get(name.strip()) or self._by_spelling.get(_spelling(name), [])

    @cached_property
    def _by_spelling(self) -> dict[str, list[int]]:
        found = defaultdict(set)
        for name, indices in self._by_name.items():
            found[_spelling(name)].update(indices)
        return {spelling: sorted(indices) for spelling, indices in found.items()}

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


def _spelling(name: str) -> str:
    """The folder `Golden_Retriever` is the class `golden retriever`, and macOS takes accents apart in file names."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


@dataclass
class Naming:
    names: ClassNames
    by_number: dict[int, int] = field(default_factory=dict)
    """The class that each of the data's numbers stands for, where they are matched by name."""


def name_classes(
    job: EvaluationOptions, dataset: DataSet, classes: int | None, stated: Sequence[str], choices: Choices
) -> Naming:
    """Names the classes from the labels file, else as the model's metadata has `stated` them, else from the data."""
    folders = dataset.classes(job.label) if job.label else None
    numbered = dataset.categories(job.label) if job.label else _unused_names(dataset, classes)
    is_offset_open = "label_offset" not in job.model_fields_set
    naming = Naming(ClassNames(dict(enumerate(stated))))
    if job.labels_file:
        names_file = read_names(job.labels_file, classes)
        naming.names = _fitted(*names_file, f"{job.labels_file} has", classes, job.label_offset)
        choices.add(NAMES, f"those in {job.labels_file}", "--labels-file")
    elif stated and all(map(naming.names.knows, folders or ())):
        choices.add(NAMES, "those in the model's metadata", "there is no --labels-file", announce=True)
    elif folders:
        if unknown := [name for name in folders if stated and not naming.names.knows(name)]:
            choices.open_questions.append(
                f"the model's metadata has no class {unknown[0]!r}; "
                "give a --labels-file with the folders' names in the model's order"
            )
        naming.names = _fitted(dict(enumerate(folders)), False, "the data has", classes, job.label_offset)
        choices.add(NAMES, "the data's folders, in sorted order", "nothing else names the classes")
    elif not all(map(str.isdecimal, numbered.values())):
        names = {number + job.label_offset: name for number, name in numbered.items()}
        if classes is not None and max(names) + 1 != classes and is_offset_open:
            choices.open_questions.append(
                f"the data names {len(names):,} classes and the model has {classes:,}; give the model's names by "
                "--labels-file, or --label-offset: 0 if the numbers agree, 1 if the model starts with a background"
            )
        choices.add(NAMES, "those that the data states", "nothing else names the classes", announce=not job.label)
        return Naming(ClassNames(names, has_unlabelled=True))
    else:
        choices.add(NAMES, "none", "neither the model nor the data has any; --labels-file gives them")
        if job.label and is_offset_open and not dataset.numbers_its_categories(job.label):
            choices.open_questions += _on_order(sorted(numbered.values()))
    naming.names = replace(naming.names, has_unlabelled=bool(numbered))
    if job.label and is_offset_open:
        _match_numbers(naming, numbered, pa.types.is_integer(dataset.schema.field(job.label).type), choices)
    return naming


def _unused_names(dataset: DataSet, classes: int | None) -> dict[int, str]:
    """The names in a column of labels that the job does not use, such as a test split's, if they fit the model.

    Folders do not count: without `--label`, nothing says that they are classes.
    """
    stated = [dataset.categories(name) for name in dataset.schema.names if dataset.numbers_its_categories(name)]
    fitting = [names for names in stated if sorted(names) == list(range(classes or 0))]
    return fitting[0] if len(fitting) == 1 else {}


def _on_order(folders: Sequence[str]) -> Iterator[str]:
    if list(folders) != sorted(folders, key=int):
        yield (
            f"training code often sorts numbered folders as text ({', '.join(folders[:4])}, ...); if the model's did, "
            "list them so in a --labels-file, and if the numbers are its classes' indices, give --label-offset 0"
        )


def _match_numbers(naming: Naming, numbered: Mapping[int, str], are_numbers: bool, choices: Choices) -> None:
    """The data's numbers go by their names, where it has names for them that the model knows."""
    names = naming.names
    is_digits = bool(names.by_index) and all(map(str.isdecimal, names.by_index.values()))
    if is_digits:  # `7` and `007` are one folder
        names = ClassNames({at: str(int(name)) for at, name in names.by_index.items()})
        numbered = {at: str(int(name)) if name.isdecimal() else name for at, name in numbered.items()}
    if numbered and (all(map(names.knows, numbered.values())) or is_digits):
        found = {number: names.index_of(name) for number, name in numbered.items() if names.knows(name)}
        if found and (any(number != index for number, index in found.items()) or len(found) < len(numbered)):
            naming.by_number = found
            choices.add("labels", "matched by name", "the data numbers its classes otherwise", announce=True)
            choices.readings.append("of labels by their names")
    elif moved := [name for number, name in numbered.items() if names.knows(name) and names.index_of(name) != number]:
        shifts = {names.index_of(name) - number for number, name in numbered.items() if names.knows(name)}
        remedy = f"--label-offset {min(shifts)}, or " if len(shifts) == 1 else ""
        choices.open_questions.append(
            f"the data and the model give {moved[0]!r} different numbers, and not all names match; give {remedy}a "
            "--labels-file in the data's words, or --label-offset 0 if the labels are the model's numbers"
        )
    elif are_numbers and is_digits and any(int(name) != index for index, name in names.by_index.items()):
        choices.open_questions.append(
            "the classes' names are numbers in another order than their own; if the labels are the classes' names, "
            "store them as text, and if they are their positions, give --label-offset 0"
        )


def _fitted(names: Mapping[int, str], is_numbered: bool, source: str, classes: int | None, offset: int) -> ClassNames:
    if is_numbered and min(names) == 1 and max(names) == classes:
        names = {index - 1: name for index, name in names.items()}
    count = max(names) + 1
    offset = 0 if count == classes else offset
    if classes is not None and (count + offset > classes or (count + offset < classes and not is_numbered)):
        remedy = "--label-offset 1 if the first is a background class, or " if count + 1 == classes else ""
        raise JobRefused(
            f"{source} {count:,} classes and the model {classes:,}; give {remedy}a --labels-file with the model's"
        )
    return ClassNames({index + offset: name for index, name in names.items() if name})
