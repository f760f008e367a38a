"""Writes `.litertlm` and `.task` bundles. tests/beside holds the first against the format's own builder."""

import io
import struct
import zipfile
import zlib

import flatbuffers

from interpreter.formats.dialect import TFLITE
from interpreter.formats.writer import write_module

MODEL, SENTENCEPIECE, METADATA, TOKENIZER_JSON = 3, 4, 5, 6
BLOCK = 1024


def tflite(module):
    return bytes(write_module(module, TFLITE))


def proto(*fields):
    """Pairs of a field's number and a number, a text or a message."""

    def varint(number):
        return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])

    def encoded(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        content = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(content)) + content

    return b"".join(encoded(*field) for field in fields)


def packed_tokenizer(content):
    return struct.pack("<Q", len(content)) + zlib.compress(content)


def litertlm(*sections):
    """Each is a type, its content, and a model's name or None."""
    builder = flatbuffers.Builder()

    def table(*slots):
        builder.StartObject(len(slots))
        for slot, (kind, value) in enumerate(slots):
            getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
        return builder.EndObject()

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    body, entries, link = b"", [], "UOffsetTRelative"
    for kind, content, name in sections:
        pairs = []
        if name:
            key, value = builder.CreateString("model_type"), table((link, builder.CreateString(name)))
            pairs.append(table((link, key), ("Uint8", 9), (link, value)))
        start = BLOCK + len(body)
        entries.append(
            table((link, vector(pairs)), ("Uint64", start), ("Uint64", start + len(content)), ("Uint8", kind))
        )
        body += content + bytes(-len(content) % 64)
    builder.Finish(table((link, 0), (link, table((link, vector(entries))))))
    header = bytes(builder.Output())
    return (struct.pack("<8s3I4xQ", b"LITERTLM", 1, 5, 0, 32 + len(header)) + header).ljust(BLOCK, b"\0") + body


def task(members, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return b"\0\0" + content.getvalue()
