"""The interface of a source of rows, and the choice of a source for a job's data."""

import importlib
import math
import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from interpreter import Limits, TensorSpec
from interpreter.ir.types import Array
from pipeline.data.sources.files import Files, Folder
from pipeline.errors import JobRefused
from pipeline.job.data_options import DataOptions
from pipeline.runners.model import Model

FAULTS = "\0faults"
"""A source with this column says in it why a row could not be read. It is null for a sound row."""
DOCUMENTS = r"\.(md|txt|json|xml|html|pdf|ya?ml|toml|py|sh|log|crc|lst|list|filelist)$|(^|/)(README|LICENSE)$"
"""Files that lie beside data, and are none."""
MARKERS = r"(^|/)_[^/=]*(/|$)"
"""Spark's and Hive's markers and work folders. A partition may start with an underscore too."""


class Source(ABC):
    """Numbered rows. It is made from metadata on the driver, and pickled to the workers."""

    schema: pa.Schema
    rows: int
    folder: Folder
    """The folder to which paths in the data are relative."""
    is_positional = False
    """Whether the columns `0`, `1`, ... are a model's inputs in order."""
    names_its_files = False
    """Whether its paths are those of the files that it reads anyway."""
    row_ids: Sequence[str] = ()
    """The columns that every result carries."""
    is_in_memory = False
    is_annotated = False
    """Whether its `label` is objects or masks."""
    warnings: Sequence[str] = ()
    open_questions: Sequence[str] = ()
    """Why metrics on these rows would probably be wrong, each with its remedy."""
    stages: Sequence[int] = ()
    """If the rows are drawn at random: the row counts at which the rows so far are a fair sample of all."""
    format = ""
    """The format's name for `--data-format`. It is empty for data that is not in files."""

    def seams(self) -> list[int]:
        """The rows at which reading starts cheaply, from 0 to `rows`. Only those two if all rows are alike in that."""
        return [0, self.rows]

    def numbers(self, places: Array) -> Array:
        """The row numbers at those places. `read` counts places, which differ from the numbers only in a selection."""
        return places

    def place_of_row(self, row: int) -> int:
        return row

    @abstractmethod
    def identity(self) -> dict[str, str]:
        """Hashes that change with the content, but not with its place or dates, under names for what they cover."""

    def named_files(self) -> list[tuple[Folder, pa.Array]]:
        """All the files that its rows come from."""
        return []

    @abstractmethod
    def is_reachable(self) -> bool: ...

    @abstractmethod
    def source_of(self, row: int) -> str: ...

    @abstractmethod
    def read(self, start: int, stop: int, columns: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        """Rows `start` to `stop` in order. `batch_rows` is a hint at how many fit in memory."""


@dataclass(frozen=True)
class Request:
    files: Files
    job: DataOptions
    models: Sequence[Model]
    earlier: pa.Array
    """The names of the files whose rows have their numbers already. `files` has those first."""

    @property
    def inputs(self) -> Sequence[TensorSpec]:
        """The first model's, for the formats that do not say where one sample ends."""
        return self.models[0].inputs if self.models else []

    @property
    def takes_text(self) -> bool:
        """Whether the job says that its rows are text."""
        return any(model.has_tokenizer for model in self.models) or bool(self.job.text or self.job.text_rows)

    @property
    def may_take_text(self) -> bool:
        return self.takes_text or any(model.metadata.tokenizer for model in self.models)

    @property
    def takes_audio(self) -> bool:
        return any(model.sample_rate for model in self.models)

    @property
    def max_sample_bytes(self) -> int:
        return self.job.max_tensor_bytes or Limits().max_tensor_bytes


def check_sample_size(shape: Sequence[int], item_bytes: int, limit: int) -> None:
    """Raises ValueError for a sample that is too large. In some formats, a small file can unpack to any size."""
    if (size := math.prod(shape) * item_bytes) > limit:
        raise ValueError(
            f"one sample of the shape {list(shape)} takes {size:,} bytes, over the limit of {limit:,}; "
            "raise --max-tensor-bytes if it really is this large"
        )


@dataclass(frozen=True)
class Format:
    name: str
    open: Callable[[Request], Source]
    suffixes: Sequence[str]
    magic: tuple[bytes, ...]
    in_folders: bool
    outranks: Callable[[Request], bool] | None
    is_meant: Callable[[Request], bool]


Opener = TypeVar("Opener", bound=Callable[[Request], Source])

_FORMATS: dict[str, Format] = {}
_FALLBACK = "raw"
BY_SUFFIX = "files"
"""The `--data-format` that goes by the files' suffixes alone, and looks for no layout."""


def source_format(
    name: str,
    suffixes: Sequence[str],
    magic: tuple[bytes, ...] = (),
    in_folders: bool = True,
    outranks: Callable[[Request], bool] | None = None,
    is_meant: Callable[[Request], bool] = lambda _: True,
) -> Callable[[Opener], Opener]:
    """Register what opens a format.

    Args:
        name: For `--data-format`.
        suffixes: Of its files, in lower case and without the dot.
        magic: What its files may start with, for those that have no known suffix.
        in_folders: False if a file counts only when the job names it alone.
        outranks: For files that may as well be documents beside the data: whether they are the data, beside pictures.
        is_meant: Where formats share a suffix, whether the job means this one.
    """

    def register(opener: Opener) -> Opener:
        _FORMATS[name] = Format(name, opener, suffixes, magic, in_folders, outranks, is_meant)
        return opener

    return register


def open_by_suffix(request: Request) -> Source:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")
    job = request.job
    wanted = None if job.data_format == BY_SUFFIX else job.data_format
    if wanted not in (None, *_FORMATS):
        raise JobRefused(f"there is no data format {wanted!r}; choose from {', '.join(sorted([*_FORMATS, BY_SUFFIX]))}")
    formats = [_FORMATS[wanted]] if wanted else list(_FORMATS.values())
    claims = [
        (candidate, files)
        for candidate in formats
        if (candidate.in_folders or request.files.is_single) and (files := _with_suffix(request.files, candidate))
        if wanted or candidate.is_meant(request)
    ]
    if len(claims) > 1:
        beside_pictures = {claim.name for claim, _ in claims if not claim.outranks} == {"images"}
        first = [claim for claim in claims if claim[0].outranks and beside_pictures and claim[0].outranks(request)]
        claims = first or [claim for claim in claims if not claim[0].outranks]
    if len(claims) > 1:
        found = " and ".join(f"{len(files):,} of {claim.name} ({files.name(0)})" for claim, files in claims)
        raise JobRefused(
            f"the data is files of several kinds: {found}; name one file, use a glob, or give --data-format"
        )
    if claims:
        [(claim, files)] = claims
        source = claim.open(replace(request, files=files))
        source.format = claim.name
        source.open_questions = [] if request.files.is_glob else list(questions_on_splits(files))
        source.warnings = [
            *source.warnings,
            *([] if wanted or (claim.outranks and source.is_annotated) else _on_strays(request.files, files, claim)),
        ]
        return source
    claim = formats[0] if wanted else _by_content(request.files)
    source = claim.open(request)
    source.format = claim.name
    return source


def _with_suffix(files: Files, candidate: Format) -> Files:
    pattern = rf"\.({'|'.join(map(re.escape, candidate.suffixes))})$"
    return files.where(pc.match_substring_regex(files.names, pattern, ignore_case=True))


def _on_strays(files: Files, claimed: Files, claim: Format) -> Iterator[str]:
    """A warning on the files that are left out although they may hold rows."""
    is_harmless = pc.match_substring_regex(files.names, f"{DOCUMENTS}|{MARKERS}", ignore_case=True)
    others = files.where(pc.invert(pc.or_(is_harmless, pc.is_in(files.names, claimed.names))))
    if strays := others.where(others.sizes > 0):
        yield (
            f"only the {claim.name} files of the data were read; of the others ({len(strays):,}), the first is "
            f"{strays.name(0)}. If they hold rows, give them the same suffix"
        )


def questions_on_splits(files: Files) -> Iterator[str]:
    """Where a whole download is read, so that training rows flatter the metrics."""
    training, held_out = (
        files.where(pc.match_substring_regex(files.names, rf"(^|[/=])({words})[-_./]", ignore_case=True))
        for words in ("train", "test|val|valid|validation")
    )
    if training and held_out:
        yield (
            f"the data has both {training.name(0)} and {held_out.name(0)}, and training rows would flatter the "
            "metrics; give --data the folder of one split, or a glob of just the files that you mean"
        )


def _by_content(files: Files) -> Format:
    """Hive and Athena, among others, write parts that have no suffix."""
    name = files.name(int(files.sizes.argmax()))
    try:
        with files.folder.open(name) as file:
            start = file.read(64)
    except OSError as error:
        raise JobRefused(f"cannot read {name}: {error}") from error
    return next((known for known in _FORMATS.values() if start.startswith(known.magic)), _FORMATS[_FALLBACK])
