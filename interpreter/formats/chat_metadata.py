"""What a bundle says of its language model's prompts. It is a protocol buffer, read by the numbers of its fields."""

from dataclasses import dataclass
from typing import Any

Token = int | str
"""An id, or a text."""

_BYTES_TO_UNICODE = 1


@dataclass(frozen=True)
class ChatMetadata:
    start_token: Token | None = None
    stop_tokens: tuple[Token, ...] = ()
    template: str = ""
    """The chat template in Jinja, as Hugging Face's tokenizers have it."""
    affixes: tuple[tuple[str, str, str], ...] = ()
    """An older form of template: each role, with the text before its message and the text after it."""
    maps_bytes: bool = False
    """Whether text is spelled in GPT-2's letters for bytes before the tokenizer gets it."""

    @property
    def has_template(self) -> bool:
        return bool(self.template or self.affixes)


class _Message:
    """Raises ValueError for damage."""

    def __init__(self, content: bytes) -> None:
        from google.protobuf import empty_pb2, message, unknown_fields

        try:
            fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(content))
        except message.DecodeError as error:
            raise ValueError("it is no protocol buffer") from error
        self._fields: list[tuple[int, Any]] = [(field.field_number, field.data) for field in fields]

    def _bytes(self, number: int) -> list[bytes]:
        return [data for field, data in self._fields if field == number and isinstance(data, bytes)]

    def texts(self, number: int) -> list[str]:
        return [data.decode() for data in self._bytes(number)]

    def text(self, number: int) -> str:
        return "".join(self.texts(number)[-1:])

    def messages(self, number: int) -> list["_Message"]:
        return list(map(_Message, self._bytes(number)))

    def message(self, number: int) -> "_Message":
        return _Message(b"".join(self._bytes(number)))

    def numbers(self, number: int) -> list[int]:
        """The integers of a repeated field. Each may stand alone, or several may be packed, seven bits to a byte."""
        found = [data for field, data in self._fields if field == number and isinstance(data, int)]
        value = shift = 0
        for byte in b"".join(self._bytes(number)):
            value |= (byte & 0x7F) << min(shift, 64)
            shift += 7
            if byte < 0x80:
                found.append(value)
                value = shift = 0
        return found


def read_litertlm_metadata(content: bytes) -> ChatMetadata:
    """LiteRT-LM's `LlmMetadata`."""

    def token(union: _Message) -> Token | None:
        ids = union.message(1).numbers(1)
        return ids[0] if len(ids) == 1 else union.text(2) or None

    metadata = _Message(content)
    stops = (token(union) for union in metadata.messages(2))
    return ChatMetadata(
        token(metadata.message(1)),
        tuple(stop for stop in stops if stop is not None),
        metadata.text(7),
        _affixes(metadata.message(3), prefix_field=1),
    )


def read_task_metadata(content: bytes) -> ChatMetadata:
    """MediaPipe's `LlmParameters`."""
    metadata = _Message(content)
    of_user = metadata.message(8)
    before, after = of_user.text(1) + of_user.text(2), of_user.text(3)
    return ChatMetadata(
        metadata.text(6) or next(iter(metadata.numbers(4)), None),
        tuple(metadata.texts(5)),
        affixes=_affixes(metadata.message(17), prefix_field=2) or (("user", before, after),) * bool(before or after),
        maps_bytes=_BYTES_TO_UNICODE in metadata.numbers(7),
    )


def _affixes(templates: _Message, prefix_field: int) -> tuple[tuple[str, str, str], ...]:
    by_role = {role: templates.message(number) for number, role in enumerate(("user", "assistant", "system"), 1)}
    found = ((role, pair.text(prefix_field), pair.text(prefix_field + 1)) for role, pair in by_role.items())
    return tuple(entry for entry in found if entry[1] or entry[2])
