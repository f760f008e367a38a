"""LiteRT-LM's `.litertlm` and MediaPipe's `.task`: models in one file with their tokenizer and chat template."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from interpreter.errors import ModelError, UnsupportedError
from interpreter.formats.chat_metadata import ChatMetadata, read_litertlm_metadata, read_task_metadata
from interpreter.formats.mapping import Content, as_file
from interpreter.formats.nnpackage import ZIP_MAGIC, is_nnpackage, unpacked_member
from interpreter.formats.table import Table
from interpreter.limits import Limits

Kind = Literal["model", "tokenizer.json", "sentencepiece", "litertlm metadata", "task metadata", "other"]

_LITERTLM_MAGIC = b"LITERTLM"
_LITERTLM_START = struct.Struct("<8s3I4xQ")
"""The magic, three numbers of the version, and where the header ends."""
_LITERTLM_KINDS: dict[int, Kind] = {3: "model", 4: "sentencepiece", 5: "litertlm metadata", 6: "tokenizer.json"}
_STRING_VALUE = 9
_TASK_KINDS: dict[str, Kind] = {"TOKENIZER_MODEL": "sentencepiece", "METADATA": "task metadata"}
_ZIP_ENTRY = struct.Struct("<4s22x2H")
"""The magic, and the lengths of the name and the extra field, which the content follows."""
_MOST_PADDING = 64
"""MediaPipe puts zeros before a zip, to align what is in it."""
_MOST_SECTIONS = 1000
_LARGEST_HEADER = 1 << 20
_LARGEST_TOKENIZER = 256 << 20
_LANGUAGE_MODEL = "prefill_decode"


class Section(NamedTuple):
    name: str
    kind: Kind
    content: memoryview


@dataclass(frozen=True)
class Bundle:
    sections: list[Section] = field(repr=False)

    def model(self, name: str | None) -> Section:
        """The one of that name, or else the only one. Raises `ModelError`."""
        models = [section for section in self.sections if section.kind == "model"]
        chosen = [model for model in models if name is None or _plain(model.name) == _plain(name)]
        if len(chosen) == 1:
            return chosen[0]
        if not models:
            raise ModelError("the bundle holds no .tflite model")
        problem = "holds several models" if name is None else f"has no single model {name!r}"
        raise ModelError(f"the bundle {problem}; choose among {', '.join(m.name for m in models)} by --bundle-model")

    def tokenizer(self) -> Section | None:
        """The tokenizer's section, with the content that a file of that tokenizer would have."""
        found = [section for section in self.sections if section.kind in ("tokenizer.json", "sentencepiece")]
        section = next(
            (candidate for candidate in found if _plain(candidate.name) == _LANGUAGE_MODEL), next(iter(found), None)
        )
        if section is None or section.kind == "sentencepiece":
            return section
        with _damage_in("tokenizer"):
            inflater = zlib.decompressobj()
            content = inflater.decompress(section.content[8:], _LARGEST_TOKENIZER)  # its size comes first
            if not inflater.eof:
                raise ValueError("it is cut short, or too large")
        return section._replace(content=memoryview(content))

    def chat(self) -> ChatMetadata | None:
        readers = {"litertlm metadata": read_litertlm_metadata, "task metadata": read_task_metadata}
        with _damage_in("metadata"):
            return next((readers[s.kind](bytes(s.content)) for s in self.sections if s.kind in readers), None)


def read_bundle(content: Content, limits: Limits) -> Bundle | None:
    """None if it is neither kind of bundle. Sections are views of `content`, unless a zip compresses them."""
    if content[: len(_LITERTLM_MAGIC)] == _LITERTLM_MAGIC:
        with _damage_in("header"):
            return Bundle(list(_litertlm_sections(memoryview(content))))
    if not _is_zip(content):
        return None
    with _damage_in("zip"), zipfile.ZipFile(as_file(content)) as archive:
        if is_nnpackage(archive):
            return None
    with _damage_in("zip"):
        sections = list(_task_sections(memoryview(content), limits, ""))
    return Bundle(sections) if any(section.kind == "model" for section in sections) else None


def _plain(name: str) -> str:
    return name.lower().removeprefix("tf_lite_").removesuffix(".tflite")


def _is_zip(content: Content) -> bool:
    return bytes(content[:_MOST_PADDING]).lstrip(b"\0").startswith(ZIP_MAGIC)


@contextmanager
def _damage_in(part: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, EOFError, RuntimeError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        raise ModelError(f"the {part} cannot be read ({error}); copy or export the file again") from error


def _litertlm_sections(content: memoryview) -> Iterator[Section]:
    _, major, minor, _, header_end = _LITERTLM_START.unpack_from(content)
    if major != 1:
        raise UnsupportedError(f"the bundle has the version {major}.{minor}, and only 1.x can be read")
    if header_end > min(len(content), _LARGEST_HEADER):
        raise ValueError(f"it is said to end at byte {header_end:,}")
    listing = Table.root(bytes(content[_LITERTLM_START.size : header_end])).table(1)
    for entry in listing.tables(0)[:_MOST_SECTIONS] if listing else ():
        start, end = entry.scalar(1, "Q"), entry.scalar(2, "Q")
        if not start <= end <= len(content):
            raise ValueError(f"a section ends at byte {end:,} of a file of {len(content):,}")
        kind = _LITERTLM_KINDS.get(entry.scalar(3, "B"), "other")
        texts = (pair for pair in entry.tables(0)[:_MOST_SECTIONS] if pair.scalar(1, "B") == _STRING_VALUE)
        names = (value.text(0) for pair in texts if pair.text(0) == "model_type" and (value := pair.table(2)))
        yield Section(next(names, kind), kind, content[start:end])


def _task_sections(content: memoryview, limits: Limits, folder: str) -> Iterator[Section]:
    """A bundle may hold further bundles, as a gesture recognizer holds a hand landmarker."""
    with zipfile.ZipFile(as_file(content)) as archive:
        entries = [entry for entry in archive.infolist()[:_MOST_SECTIONS] if entry.file_size]
        if sum(entry.file_size for entry in entries if entry.compress_type) > limits.max_unpacked_bytes:
            raise ModelError(f"it unpacks to over {limits.max_unpacked_bytes:,} bytes; raise max_unpacked_bytes")
        for entry in entries:
            if entry.compress_type == zipfile.ZIP_STORED:
                member = _stored_member(content, entry)
            else:
                member = memoryview(unpacked_member(archive, entry.filename, limits.max_unpacked_bytes, "raise it"))
            if not folder and _is_zip(member):
                yield from _task_sections(member, limits, f"{entry.filename}/")
            else:
                kind = "model" if bytes(member[4:8]) == b"TFL3" else _TASK_KINDS.get(entry.filename, "other")
                yield Section(folder + entry.filename, kind, member)


def _stored_member(content: memoryview, entry: zipfile.ZipInfo) -> memoryview:
    magic, *lengths = _ZIP_ENTRY.unpack_from(content, entry.header_offset)
    start = entry.header_offset + _ZIP_ENTRY.size + sum(lengths)
    if magic != ZIP_MAGIC or entry.header_offset < 0 or start + entry.file_size > len(content):
        raise ValueError(f"{entry.filename!r} is not where it is said to be")
    return content[start : start + entry.file_size]
