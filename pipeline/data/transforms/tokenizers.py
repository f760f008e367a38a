"""Text to token ids. Each kind is made from a file's content, which is what travels to the workers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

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
    """It compares by its content. What the library raises on a damaged one, it raises when it is first used."""

    content: bytes = field(repr=False)
    origin: str = field(compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content, self.origin)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def identity(self) -> str:
        """As a job's fingerprint has it."""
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
        """One text or a pair, with the special tokens. Of a pair, the longer is cut first."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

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


class JsonTokenizer(Tokenizer):
    """Hugging Face's `tokenizer.json`."""

    @cached_property
    def _settings(self) -> Any:
        return library("tokenizers").Tokenizer.from_str(self.content.decode("utf-8-sig"))

    @cached_property
    def _compiled(self) -> Any:
        library("tokenizers").set_max_threads(1)  # a worker has one core
        return self._settings.compile()

    @property
    def size(self) -> int:
        return int(self._compiled.get_vocab_size())

    @cached_property
    def pad_id(self) -> int:
        if padding := self._settings.padding:
            return int(padding.pad_id)
        return next((found for found in map(self._compiled.token_to_id, _PAD_TOKENS) if found is not None), 0)

    @cached_property
    def pads_left(self) -> bool:
        return bool(self._settings.padding and self._settings.padding.direction == "left")

    @property
    def own_limit(self) -> int | None:
        return self._settings.truncation and int(self._settings.truncation.max_length)

    def encode(self, texts: Sequence[str], limit: int | None = None) -> Encoded:
        given = texts[0] if len(texts) == 1 else tuple(texts)
        kept = whole = self._compiled.encode(given, padding=None, truncation=None)
        if limit is not None and len(whole) > limit:
            kept = self._compiled.encode(given, padding=None, truncation=library("tokenizers").Truncation(limit))
        return Encoded(kept.ids, kept.type_ids, len(whole) - len(kept))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._compiled.decode(ids, skip_special_tokens=False))


class SentencePiece(Tokenizer):
    """Its file does not say which special tokens a model expects, so those that it has decide."""

    @cached_property
    def _processor(self) -> Any:
        processor = library("sentencepiece").SentencePieceProcessor()
        processor.LoadFromSerializedProto(self.content)  # the constructor skips an empty model, and 0.2.0 then crashes
        return processor

    @cached_property
    def _marks(self) -> tuple[list[int], list[int]]:
        """What goes before the first text, and after each."""
        own = self._processor
        first, separator = own.piece_to_id(["[CLS]", "[SEP]"])
        if own.unk_id() not in (first, separator):
            return [first], [separator]
        return ([own.bos_id()], []) if own.bos_id() >= 0 else ([], [own.eos_id()] * (own.eos_id() >= 0))

    @property
    def size(self) -> int:
        return int(self._processor.get_piece_size())

    @property
    def pad_id(self) -> int:
        return max(int(self._processor.pad_id()), 0)

    def encode(self, texts: Sequence[str], limit: int | None = None) -> Encoded:
        (opening, closing), parts = self._marks, [self._processor.encode(text) for text in texts]
        cut = 0 if limit is None else max(0, len(opening) + sum(len(part) + len(closing) for part in parts) - limit)
        for _ in range(min(cut, sum(map(len, parts)))):
            max(reversed(parts), key=len).pop()
        parts = [opening + parts[0] + closing, *(part + closing for part in parts[1:])]
        return Encoded(
            [id_ for part in parts for id_ in part], [at for at, part in enumerate(parts) for _ in part], cut
        )

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([id_ for id_ in ids if id_ < self.size]))
