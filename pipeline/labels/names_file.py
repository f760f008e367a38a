"""A file of classes' names, in the forms that training code and people write."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.errors import JobRefused, cause_of
from pipeline.storage.location import read_bytes
from pipeline.storage.text import decoded

_INDEX = re.compile(r"[0-9]{1,9}")
_INDEX_FIRST = re.compile(r"([0-9]{1,9})(?:\s*[:=]\s*|[.)]?\s+)(\S.*)")
_INDEX_LAST = re.compile(r"(.*?\S)(?:\s*[:=]\s*|\s+)([0-9]{1,9})")
_HEADING = re.compile(
    r"((class|label|category|display)[ _]?)?(names?|labels?|class(es)?|categor(y|ies)|id|idx|index)", re.I
)
_TITLE_LINES = 4
_DELIMITERS = "\t;,|"
_REMARK = re.compile(r"# |// |sep=.$")
_ITEM = re.compile(r"\bitem\s*\{(.*?)\}", re.DOTALL)


class NamesFile(NamedTuple):
    by_index: Mapping[int, str]
    is_numbered: bool
    """Whether it states each index."""


def read_names(path: str, classes: int | None = None) -> NamesFile:
    """`classes` is the model's number of them, which tells a heading or a remark from a name. Raises `JobRefused`."""
    try:
        lines = decoded(read_bytes(path), "it").rstrip().splitlines()
        text = "\n".join(line for line in lines if not _REMARK.match(line))
        found = _structured(text) or _tabular([line.strip() for line in lines], classes)
        # JSON writes a character past U+FFFF as two, which the parser of YAML leaves apart.
        names = {at: name.encode("utf-16", "surrogatepass").decode("utf-16") for at, name in found.by_index.items()}
    except (OSError, ValueError, csv.Error) as error:
        raise JobRefused(
            f"cannot read the labels file {path}: {cause_of(error).removeprefix('ValueError: ')}"
        ) from error
    if not any(found.by_index.values()):
        raise JobRefused(f"the labels file {path} is empty")
    return NamesFile({at: name.strip() for at, name in names.items()}, found.is_numbered)


def _structured(text: str) -> NamesFile | None:
    """JSON, YAML, a dictionary of Python's, or TensorFlow's label map."""
    if items := _ITEM.findall(text):
        fields = [dict(re.findall(r"(\w+)\s*:\s*(\"[^\"]*\"|'[^']*'|\d+)", item)) for item in items]
        return _numbered([(item.get("id", ""), item.get("display_name") or item.get("name", "")) for item in fields])
    if not re.match(r"\s*(\{\s*[\"'\w]|\[\s*([\"'{\]]|\w+\s*,)|- \S)", text) and not re.search(r"^names:", text, re.M):
        return None
    import yaml

    try:
        stored: Any = yaml.load(text.replace("\t", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"it starts like JSON or YAML, but is neither: {' '.join(str(error).split())[:200]}") from None
    for key in ("id2label", "label2id", "class_to_idx", "names", "class_names", "labels", "classes", "categories"):
        stored = stored[key] if isinstance(stored, dict) and isinstance(stored.get(key), dict | list) else stored
    if isinstance(stored, list) and all(isinstance(name, str) for name in stored):
        return NamesFile(dict(enumerate(stored)), False)
    if isinstance(stored, list) and all(isinstance(entry, dict) for entry in stored):
        heading = [key for key in stored[0] if all(isinstance(entry.get(key), str) for entry in stored)]
        if found := _of_columns([[entry[key] for entry in stored] for key in heading], heading):
            return found
    pairs = [
        (key, " ".join(value) if isinstance(value, list) and all(isinstance(part, str) for part in value) else value)
        for key, value in (stored.items() if isinstance(stored, dict) else ())
    ]
    if not pairs or not all(isinstance(name, str) for _, name in pairs):
        raise ValueError("it is neither a list of names nor a table of indices and names")
    return _of_columns([list(column) for column in zip(*pairs)]) or _numbered(pairs)


def _tabular(lines: list[str], classes: int | None) -> NamesFile:
    if classes is not None and lines[classes : classes + 1] == [""] and all(lines[1:classes]):
        lines = lines[:classes]  # remarks may follow an empty line
    filled = [line for line in lines if line.strip(_DELIMITERS) and not _REMARK.match(line)]
    if found := next(filter(None, (_delimited(filled, mark, classes) for mark in _DELIMITERS)), None):
        return found
    has_heading = len(filled) > 1 and all(map(_HEADING.fullmatch, re.split(r"[\s:]+", _unquoted(filled[0]))))
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        matches = [pattern.fullmatch(_unquoted(line)) for line in filled[has_heading:]]
        columns = [list(column) for column in zip(*(match.groups() for match in matches if match))]
        # `person 1` and `person 2` are names.
        are_pairs = matches and all(matches) and (pattern is _INDEX_FIRST or len(set(columns[0])) > len(matches) / 2)
        if are_pairs and (found := _of_columns(columns)):
            return found
    if len(lines) != classes:  # else an empty line is a class without a name, and `class` is a name
        lines = [line for line in lines if not _REMARK.match(line)]
        lines = filled if classes in (len(filled), len(filled) - has_heading) else lines
        if has_heading and len(lines) != classes:
            lines = lines[lines.index(filled[0]) + 1 :]
    return NamesFile(dict(enumerate(map(_unquoted, lines))), False)


def _delimited(lines: Sequence[str], delimiter: str, classes: int | None) -> NamesFile | None:
    cells = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in cells if any(row)]
    for at, row in enumerate(rows[:_TITLE_LINES]):
        if sum(bool(_HEADING.fullmatch(cell)) for cell in row) > 1:
            rows = rows[at:]
            break
    if not rows or min(map(len, rows)) < 2:
        return None
    if len(rows) == 1 and classes != 1:
        return NamesFile(dict(enumerate(map(_unquoted, filter(None, rows[0])))), False)
    if len(rows) > 1 and any(map(_HEADING.fullmatch, rows[0])) and not any(map(_INDEX.fullmatch, rows[0])):
        heading = rows[0]
        columns = [list(column) for column in zip(*rows[1:])]
        names = [column for title, column in zip(heading, columns) if _HEADING.fullmatch(title)]
        unnumbered = NamesFile(dict(enumerate(names[-1])), False) if names and len(rows) != classes else None
        return _of_columns(columns, heading) or unnumbered
    # Without a heading, further delimiters belong to the name, as in `0,tench, Tinca tinca`.
    rows = [[*filter(None, row)] for row in rows]
    by_first = [[row[0], ", ".join(row[1:])] for row in rows if len(row) > 1]
    by_last = [[", ".join(row[:-1]), row[-1]] for row in rows if len(row) > 1]
    tables = (by_first, by_last, rows) if len(by_first) == len(rows) else ()
    return next(filter(None, (_of_columns([list(column) for column in zip(*table)]) for table in tables)), None)


def _of_columns(columns: Sequence[list[str]], heading: Sequence[str] | None = None) -> NamesFile | None:
    """Reads the names from a table in which one column holds indices.

    Names may hold numbers too, as `20 km/h` does, but those do not start at 0 or 1.
    """
    indices = [
        at
        for at, column in enumerate(columns)
        if all(map(_INDEX.fullmatch, column))
        and min(map(int, column)) <= 1
        and len(set(map(int, column))) == len(column)
    ]
    if not indices or len(columns) < 2:
        return None
    if len(indices) > 1:  # names that are numbers themselves, or a spreadsheet's own count beside the indices
        named = [at for at in indices if heading and at < len(heading) and re.search("id|index", heading[at], re.I)]
        indices = named or [at for at in indices if list(map(int, columns[at])) == sorted(map(int, columns[at]))]
        if not indices:
            raise ValueError("two of its columns could be the indices; give it the heading `index,name`")
    others = [at for at in range(len(columns)) if at != indices[0]]
    named = [at for at in others if heading and at < len(heading) and re.search("name|label|class", heading[at], re.I)]
    worded = [at for at in named or others if not all(map(_INDEX.fullmatch, columns[at]))]
    best = [
        at for at in worded if named and heading and _HEADING.fullmatch(heading[at]) and "name" in heading[at].lower()
    ]
    return _numbered(list(zip(columns[indices[0]], columns[(best or worded or named or others)[-1]])))


def _numbered(pairs: Sequence[tuple[str, str]]) -> NamesFile:
    if not all(_INDEX.fullmatch(str(index)) for index, _ in pairs) or len({int(index) for index, _ in pairs}) < len(
        pairs
    ):
        raise ValueError("its names do not each have an index of their own")
    return NamesFile({int(index): _unquoted(name) for index, name in pairs}, True)


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(r"""(["'])((?:(?!\1).|\1\1)*)\1[,;]*""", name)
    return quoted[2].replace(2 * quoted[1], quoted[1]) if quoted else re.sub(r"(?<=\w)[,;]+$", "", name)
