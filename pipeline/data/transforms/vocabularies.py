"""Finds a model's tokenizer: in a file, in a folder, on Hugging Face's hub, or in the model's metadata."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.data.transforms.tokenizers import JsonTokenizer, SentencePiece, Tokenizer, has_new_interface, library
from pipeline.errors import JobRefused, cause_of
from pipeline.job.fields import HUB
from pipeline.job.model_options import ModelSpec
from pipeline.redaction import without_secrets
from pipeline.runners.metadata import Metadata
from pipeline.storage.location import read_bytes
from pipeline.storage.text import decoded

_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.txt")
_SETTINGS = "tokenizer_config.json"
SETTINGS_FILES = (_SETTINGS, "generation_config.json", "preprocessor_config.json", "chat_template.jinja")
"""These files are read from beside a tokenizer's file, so `submit` must upload them with it."""
_BERT_MARKS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


def open_tokenizer(location: str) -> Tokenizer:
    """Raises `JobRefused`."""
    origin = without_secrets(location.removeprefix(HUB))
    with _refusing(origin):
        if location.startswith(HUB):
            return _checked(_from_hub(origin))
        if os.path.isdir(location):
            return _checked(_among(partial(file_beside, location), origin))
        return _checked(_of_file(location, read_bytes(location), partial(file_beside, location), origin))


def tokenizer_of(model: ModelSpec, metadata: Metadata) -> Tokenizer | None:
    """The job's, or else the one that came with the model. Raises `JobRefused`."""
    if model.tokenizer:
        return open_tokenizer(model.tokenizer)
    return stated_tokenizer(metadata, str(model.name)) if metadata.tokenizer else None


def file_beside(location: str, name: str) -> bytes | None:
    """Another file of a tokenizer's folder or repository."""
    if not location.startswith(HUB):
        return _if_there(f"{location if os.path.isdir(location) else os.path.dirname(location)}/{name}")
    errors = library("huggingface_hub.errors")
    with suppress(errors.EntryNotFoundError, errors.LocalEntryNotFoundError):
        return Path(library("huggingface_hub").hf_hub_download(location.removeprefix(HUB), name)).read_bytes()
    return None


def settings_beside(location: str | None, name: str) -> dict[str, Any]:
    """Reads one of the JSON files that Hugging Face saves with a tokenizer.

    It is empty if the file is missing. Raises `JobRefused`.
    """
    with _refusing(f"settings in {name}"):
        content = location and file_beside(location, name)
        if not isinstance(settings := json.loads(decoded(content, name)) if content else {}, dict):
            raise ValueError("they are no JSON object; mend or remove the file")
    return settings


def stated_tokenizer(metadata: Metadata, model: str) -> Tokenizer:
    """A bundle's, or one in TFLite's metadata, which is read as its task library does. Raises `JobRefused`."""
    stated = metadata.tokenizer
    content = metadata.vocabulary
    assert stated is not None
    if metadata.chat and metadata.chat.maps_bytes:
        raise JobRefused(f"the tokenizer in {model} was converted for MediaPipe; give its original as --tokenizer")
    origin = f"{stated.file} in the metadata of {model}"
    with _refusing(origin):
        if stated.kind == "sentencepiece":
            return _checked(SentencePiece(content, origin))
        if stated.kind == "tokenizer.json":
            return _checked(JsonTokenizer(content, origin))
        lines = _lines(content, stated.file)
        if stated.kind == "wordpiece":
            return _checked(_word_pieces(lines, origin, lowercase=True, strip_accents=False))
        return _checked(_words(lines, stated.delimiter, origin))


@contextmanager
def _refusing(origin: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else error
        raise JobRefused(f"cannot use the tokenizer {origin}: {cause}") from error


def _checked(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.encode(["a"])
    return tokenizer


def _if_there(location: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return read_bytes(location)
    return None


def _from_hub(repository: str) -> Tokenizer:
    errors = library("huggingface_hub.errors")
    unreachable = []

    def download(name: str) -> bytes | None:
        try:
            return Path(library("huggingface_hub").hf_hub_download(repository, name)).read_bytes()
        except errors.LocalEntryNotFoundError:  # there is no connection, but another of the files may be in the cache
            unreachable.append(name)
        except errors.EntryNotFoundError:
            pass
        return None

    try:
        return _among(download, repository)
    except ValueError as error:
        if not set(unreachable) >= set(_FILES):
            raise
        raise ValueError(
            "Hugging Face cannot be reached, and the tokenizer is not in its cache; check the network and "
            "HF_HUB_OFFLINE, or download its tokenizer.json and give that file"
        ) from error


def _among(read: Callable[[str], bytes | None], origin: str) -> Tokenizer:
    for name in _FILES:
        if (content := read(name)) is not None:
            return _of_file(name, content, read, origin)
    raise ValueError(f"none of {', '.join(_FILES)} can be had from it; check the name, or give a file")


def _of_file(name: str, content: bytes, beside: Callable[[str], bytes | None], origin: str) -> Tokenizer:
    if name.lower().endswith(".json"):
        return JsonTokenizer(decoded(content, name).encode(), origin)
    if not name.lower().endswith(".txt"):
        return SentencePiece(content, origin)
    lines = _lines(content, name)
    settings = json.loads(beside(_SETTINGS) or "{}")
    is_cased = any(word.isascii() and word.istitle() and word not in _BERT_MARKS and word.isalpha() for word in lines)
    return _word_pieces(lines, origin, settings.get("do_lower_case", not is_cased), settings.get("strip_accents"))


def _lines(content: bytes, name: str) -> list[str]:
    """Splits a vocabulary into lines. `splitlines` would be wrong, since it splits at characters that are tokens."""
    return [line.strip(" \t") for line in re.split(r"\r\n?|\n", decoded(content, name).rstrip("\r\n"))]


def _word_pieces(lines: list[str], origin: str, lowercase: bool, strip_accents: bool | None) -> Tokenizer:
    ids = {word: at for at, word in enumerate(lines)}
    hf = library("tokenizers")
    if missing := [mark for mark in ("[UNK]", "[CLS]", "[SEP]") if mark not in ids]:
        raise ValueError(f"it is read as BERT's vocabulary, a token on each line, and lacks {missing[0]}")
    made = hf.Tokenizer(hf.models.WordPiece(ids, unk_token="[UNK]"))
    made.add_special_tokens([mark for mark in _BERT_MARKS if mark in ids])
    made.normalizer = hf.normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    made.pre_tokenizer, made.decoder = hf.pre_tokenizers.BertPreTokenizer(), hf.decoders.WordPiece()
    made.post_processor = _template(["[CLS]", "$A", "[SEP]"], ["$B", "[SEP]"], ids)
    return JsonTokenizer(made.to_str().encode(), origin)


def _words(lines: list[str], delimiter: str, origin: str) -> Tokenizer:
    ids = {word: int(number) for word, _, number in (line.partition(" ") for line in lines if line)}
    hf = library("tokenizers")
    made = hf.Tokenizer(hf.models.WordLevel(ids, "<UNKNOWN>"))
    # The pattern is RE2's, whose classes are ASCII.
    made.pre_tokenizer = hf.pre_tokenizers.Split(hf.Regex(delimiter.replace(r"\w", "[0-9A-Za-z_]")), "removed")
    made.post_processor = _template(["<START>", "$A"] if "<START>" in ids else ["$A"], ["$B"], ids)
    return JsonTokenizer(made.to_str().encode(), origin)


def _template(first: list[str], second: list[str], ids: dict[str, int]) -> Any:
    """The post-processor that puts special tokens around the text `$A`, and around a pair's second text `$B`."""
    make = library("tokenizers").processors.TemplateProcessing
    if not has_new_interface():
        marks = [(mark, ids[mark]) for mark in sorted({*first, *second} - {"$A", "$B"})]
        return make(single=first, pair=[*first, *(f"{piece}:1" for piece in second)], special_tokens=marks)

    def pieces(names: list[str], type_id: int) -> list[dict[str, Any]]:
        return [
            ({"seq": name[1:]} if name.startswith("$") else {"ids": [ids[name]]}) | {"type_id": type_id}
            for name in names
        ]

    return make(pieces(first, 0), pieces(first, 0) + pieces(second, 1))
