"""Text to token ids. Each kind is made from a file's content, which is what travels to the workers."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, cast

from pipeline.errors import from_extra

_PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>")
_REPLACEMENT = "\ufffd"
_CONTEXT_TOKENS = 8


class Encoded(NamedTuple):
    ids: list[int]
    segments: list[int]
    cut: int = 0
    """The number of tokens that did not fit."""


library = partial(from_extra, extra="text")


@dataclass(frozen=True)
class Tokenizer(ABC):
    """A tokenizer that is made from a file's content, and compares equal by it. Damage shows only at its first use."""

    content: bytes = field(repr=False)
    origin: str = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content, self.origin)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def identity(self) -> str:
        """A text that identifies this tokenizer in a job's fingerprint."""
        return f"one with the SHA-256 {self.digest[:16]}"

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def pad_id(self) -> int: ...

    @property
    def pads_left(self) -> bool:
        return False

    @property
    def own_limit(self) -> int | None:
        """The length at which its file says to truncate."""
        return None

    @abstractmethod
    def encode(self, texts: Sequence[str], limit: int | None = None) -> Encoded:
        """Encodes one text or a pair, with the special tokens. If a pair is too long, the longer text is cut first."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def id_of(self, token: str) -> int | None:
        """None if the vocabulary has no such entry."""

    @abstractmethod
    def token_of(self, id_: int) -> str:
        """The vocabulary's entry, as it is spelled there."""

    @cached_property
    def marks(self) -> tuple[list[int], list[int]]:
        """The special tokens that it puts before a text, and those after it."""
        around, sample = (self.encode([text]).ids for text in ("", "a"))
        before = next((at for at, (a, b) in enumerate(zip(around, sample)) if a != b), len(around))
        return around[:before], around[before:]

    def encode_bare(self, text: str) -> list[int]:
        """The text's ids, without special tokens around them."""
        before, after = self.marks
        ids = self.encode([text]).ids
        return ids[len(before) : len(ids) - len(after)]

    @cached_property
    def closes_texts(self) -> bool:
        """Whether it puts a token after a text, as encoders' do and language models' do not."""
        around = self.encode([""]).ids
        return bool(around) and self.encode(["a"]).ids[-1:] == around[-1:]

    @cached_property
    def opens_texts(self) -> bool:
        """Whether it puts a start token before a text."""
        around = self.encode([""]).ids
        return bool(around) and self.encode(["a"]).ids[:1] == around[:1]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's part of the text. A character that several tokens spell goes to the last of them."""
        pieces = []
        for at in range(len(ids)):
            start = max(0, at - _CONTEXT_TOKENS)
            before, after = (self.decode(ids[start:end]).rstrip(_REPLACEMENT) for end in (at, at + 1))
            pieces.append(after[len(before) :])
        return pieces


@cache
def has_new_interface() -> bool:
    """Release 1.0 of `tokenizers` changed it, and transformers still asks for the releases before."""
    return hasattr(library("tokenizers").Tokenizer, "compile")


class JsonTokenizer(Tokenizer):
    """Hugging Face's `tokenizer.json`."""

    @cached_property
    def _settings(self) -> dict[str, Any]:
        stated = json.loads(self.content)
        return {key: stated.get(key) or {} for key in ("padding", "truncation")}

    @cached_property
    def _encoder(self) -> Any:
        tokenizers = library("tokenizers")
        try:
            loaded = tokenizers.Tokenizer.from_str(self.content.decode("utf-8-sig"))
        except Exception as error:  # the older releases raise just this
            raise ValueError(str(error)) from error
        if not has_new_interface():
            loaded.no_padding()
            return loaded
        tokenizers.set_max_threads(1)  # a worker has one core
        return loaded.compile()

    @property
    def size(self) -> int:
        return int(self._encoder.get_vocab_size())

    @cached_property
    def pad_id(self) -> int:
        if padding := self._settings["padding"]:
            return int(padding["pad_id"])
        return next((found for found in map(self._encoder.token_to_id, _PAD_TOKENS) if found is not None), 0)

    @cached_property
    def pads_left(self) -> bool:
        return str(self._settings["padding"].get("direction")).lower() == "left"

    @property
    def own_limit(self) -> int | None:
        return cast(int | None, self._settings["truncation"].get("max_length"))

    def encode(self, texts: Sequence[str], limit: int | None = None) -> Encoded:
        kept = whole = self._encoding(texts, None)
        if limit is not None and len(whole) > limit:
            kept = self._encoding(texts, limit)
        return Encoded(kept.ids, kept.type_ids, len(whole) - len(kept))

    def _encoding(self, texts: Sequence[str], limit: int | None) -> Any:
        if has_new_interface():
            truncation = None if limit is None else library("tokenizers").Truncation(limit)
            given = texts[0] if len(texts) == 1 else tuple(texts)
            return self._encoder.encode(given, padding=None, truncation=truncation)
        if limit is None:
            self._encoder.no_truncation()
        else:
            self._encoder.enable_truncation(limit)
        return self._encoder.encode(*texts)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._encoder.decode(ids, skip_special_tokens=False))

    def id_of(self, token: str) -> int | None:
        return cast(int | None, self._encoder.token_to_id(token))

    def token_of(self, id_: int) -> str:
        return str(self._encoder.id_to_token(id_) or "")


class SentencePiece(Tokenizer):
    """A SentencePiece model.

    The file does not say which special tokens go around a text, so that is inferred from those that it has.
    """

    @cached_property
    def _processor(self) -> Any:
        processor = library("sentencepiece").SentencePieceProcessor()
        processor.LoadFromSerializedProto(self.content)  # the constructor skips an empty model, and 0.2.0 then crashes
        return processor

    @cached_property
    def _marks(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before the first text, and those that go after each text."""
        processor = self._processor
        first, separator = processor.piece_to_id(["[CLS]", "[SEP]"])
        if processor.unk_id() not in (first, separator):
            return [first], [separator]
        return (
            ([processor.bos_id()], [])
            if processor.bos_id() >= 0
            else ([], [processor.eos_id()] * (processor.eos_id() >= 0))
        )

    @property
    def size(self) -> int:
        return int(self._processor.get_piece_size())

    @property
    def pad_id(self) -> int:
        return max(int(self._processor.pad_id()), 0)

    def encode(self, texts: Sequence[str], limit: int | None = None) -> Encoded:
        opening, closing = self._marks
        parts = [self._processor.encode(text) for text in texts]
        cut = 0 if limit is None else max(0, len(opening) + sum(len(part) + len(closing) for part in parts) - limit)
        for _ in range(min(cut, sum(map(len, parts)))):
            max(reversed(parts), key=len).pop()
        parts = [opening + parts[0] + closing, *(part + closing for part in parts[1:])]
        return Encoded(
            [id_ for part in parts for id_ in part], [at for at, part in enumerate(parts) for _ in part], cut
        )

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([id_ for id_ in ids if id_ < self.size]))

    def id_of(self, token: str) -> int | None:
        found = int(self._processor.piece_to_id(token))
        return found if self._processor.id_to_piece(found) == token else None

    def token_of(self, id_: int) -> str:
        return str(self._processor.id_to_piece(id_))
