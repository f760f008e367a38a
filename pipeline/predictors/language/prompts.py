"""Turns a row's prompt into token ids, with the chat template and the start token. It also finds the stop tokens."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import jinja2.sandbox
import numpy as np

from interpreter.formats.chat_metadata import ChatMetadata, Token
from interpreter.ir.types import Array
from pipeline.data.transforms.tokenizers import SentencePiece, Tokenizer
from pipeline.data.transforms.vocabularies import file_beside, settings_beside, tokenizer_of
from pipeline.errors import JobRefused
from pipeline.runners.model import Model

Prompt = str | list[int] | list[dict[str, str]]
"""A text, token ids, or a conversation of messages with a `role` and a `content`."""

_USUAL_STOP_TOKENS = ("<|endoftext|>", "</s>", "<eos>", "<|im_end|>", "<end_of_turn>", "<|eot_id|>", "<|end_of_text|>")


@dataclass(frozen=True)
class Prompter:
    tokenizer: Tokenizer | None
    """None if the prompts must be ids."""
    chat: ChatMetadata
    uses_template: bool
    """Whether a plain text becomes a user's message."""
    adds_start: bool
    vocabulary: int

    @classmethod
    def of(cls, model: Model, others: Sequence[Model], vocabulary: int, *, chats_by_default: bool) -> Self:
        """A model without a tokenizer or a bundle takes those of one of the `others`. Raises `JobRefused`."""
        spec = model.spec
        bundled = next((other for other in (model, *others) if other.metadata.chat and other.has_tokenizer), None)
        tokenizer = tokenizer_of(spec, (bundled or model).metadata)
        chat = (bundled and bundled.metadata.chat) or _chat_beside(spec.tokenizer)
        if spec.chat and not chat.has_template:
            raise JobRefused(
                f"--chat: {model.name} has no chat template; give its bundle, or a --tokenizer with its "
                "tokenizer_config.json or chat_template.jinja beside it"
            )
        uses_template = chat.has_template and (bool(bundled) and chats_by_default if spec.chat is None else spec.chat)
        # A SentencePiece file does not say whether the model wants a start token, and a bundle does.
        is_stated = bundled and isinstance(tokenizer, SentencePiece)
        is_usual = chat.start_token is not None if is_stated else bool(tokenizer and tokenizer.opens_texts)
        return cls(
            tokenizer, chat, uses_template, is_usual if spec.start_token is None else spec.start_token, vocabulary
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.tokenizer, self.chat, self.uses_template, self.adds_start, self.vocabulary)

    @property
    def settings(self) -> Mapping[str, str]:
        """The settings that identify this prompter in a job's fingerprint."""
        chat = hashlib.sha256(repr(self.chat).encode()).hexdigest()[:16]
        return {"tokenizer": self.tokenizer.identity if self.tokenizer else "none", "chat settings": chat}

    def _ids_of_token(self, token: Token) -> list[int]:
        if isinstance(token, int):
            return [token]
        if self.tokenizer is None:
            return []
        found = self.tokenizer.id_of(token)
        return self.tokenizer.encode_bare(token) if found is None else [found]

    @cached_property
    def start_ids(self) -> list[int]:
        if self.chat.start_token is not None:
            return self._ids_of_token(self.chat.start_token)
        return self.tokenizer.marks[0] if self.tokenizer else []

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """The stated ones, or else those that the vocabulary has of the usual ones."""
        if self.chat.stop_tokens or self.tokenizer is None:
            return frozenset(ids[0] for ids in map(self._ids_of_token, self.chat.stop_tokens) if len(ids) == 1)
        return frozenset(found for found in map(self.tokenizer.id_of, _USUAL_STOP_TOKENS) if found is not None)

    @property
    def stop_texts(self) -> list[str]:
        """Stated stop tokens that take several ids."""
        return [stop for stop in self.chat.stop_tokens if isinstance(stop, str) and len(self._ids_of_token(stop)) > 1]

    def text(self, prompt: str | list[dict[str, str]]) -> str:
        """The prompt's text as the model gets it, in the chat template if one is used. Raises ValueError."""
        if isinstance(prompt, str) and not self.uses_template:
            return prompt
        if not self.chat.has_template:
            raise ValueError("it is a conversation, and the model has no chat template")
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not all(message and None not in (message.get("role"), message.get("content")) for message in messages):
            raise ValueError("each message needs a role and a content")
        return self._rendered(messages) if self.chat.template else self._with_affixes(messages)

    def ids(self, prompt: Prompt | None) -> Array:
        """Raises ValueError."""
        if prompt is None:
            raise ValueError("its prompt is null")
        if isinstance(prompt, list) and not any(isinstance(item, dict) for item in prompt):
            return self.checked(prompt)
        return self.encode(self.text(prompt))  # type: ignore[arg-type]

    def encode(self, text: str) -> Array:
        """The text's ids. They begin with one start token if the model wants one or the text has one."""
        if self.tokenizer is None:
            raise ValueError("it is text, and the model has no tokenizer; give --tokenizer")
        start = self.chat.start_token
        if isinstance(self.tokenizer, SentencePiece) and isinstance(start, str) and text.startswith(start):
            return self.checked(self.start_ids + self.tokenizer.encode_bare(text.removeprefix(start)))
        ids = self.tokenizer.encode_bare(text)
        lacks_start = self.adds_start and ids[: len(self.start_ids)] != self.start_ids
        return self.checked(self.start_ids + ids if lacks_start else ids)

    def checked(self, ids: Sequence[Any]) -> Array:
        for token in ids:
            if token is None or not 0 <= token < self.vocabulary:
                raise ValueError(f"it has the token {token}, and the model knows {self.vocabulary:,}")
        return np.array(ids, np.int64)

    def decode(self, ids: Sequence[int]) -> str | None:
        return self.tokenizer.decode(ids) if self.tokenizer else None

    @cached_property
    def _template(self) -> jinja2.Template:
        """The chat template. It comes from a model's file, so it runs in a sandbox."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        return environment.from_string(self.chat.template)

    def _rendered(self, messages: list[dict[str, str]]) -> str:
        def refuse(reason: str) -> NoReturn:
            raise ValueError(reason)

        start = self.chat.start_token
        stops = [self.decode([stop]) if isinstance(stop, int) else stop for stop in self.chat.stop_tokens]
        single_stops = [stop for stop in stops if stop and len(self._ids_of_token(stop)) == 1]
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=True,
                bos_token=self.decode([start]) if isinstance(start, int) else start or "",
                eos_token=next(iter(single_stops), ""),
                raise_exception=refuse,
            )
        except Exception as error:  # a template may raise anything
            raise ValueError(f"the chat template fails: {error}; --no-chat leaves it out") from error

    def _with_affixes(self, messages: list[dict[str, str]]) -> str:
        affixes = {role: (before, after) for role, before, after in self.chat.affixes}
        if unknown := [message["role"] for message in messages if message["role"] not in affixes]:
            raise ValueError(f"the chat template has no role {unknown[0]!r}")
        turns = (message["content"].join(affixes[message["role"]]) for message in messages)
        return "".join(turns) + affixes.get("assistant", ("", ""))[0]


def _chat_beside(tokenizer: str | None) -> ChatMetadata:
    """Reads the chat settings from the files that Hugging Face saves beside a tokenizer."""
    if not tokenizer:
        return ChatMetadata()

    def token(stated: Any) -> str | None:
        return stated.get("content") if isinstance(stated, dict) else stated

    settings = settings_beside(tokenizer, "tokenizer_config.json")
    stop_ids = settings_beside(tokenizer, "generation_config.json").get("eos_token_id")
    stops = [token(settings.get("eos_token")), *(stop_ids if isinstance(stop_ids, list) else [stop_ids])]
    chat = ChatMetadata(token(settings.get("bos_token")), tuple(stop for stop in stops if stop is not None))
    template_file = file_beside(tokenizer, "chat_template.jinja")
    template = template_file.decode(errors="replace") if template_file else settings.get("chat_template")
    return replace(chat, template=template) if isinstance(template, str) else chat
