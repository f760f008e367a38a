"""The zip of label files and vocabularies that follows the flatbuffer in a model with TFLite's metadata."""

import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from interpreter.formats.mapping import Content, as_file

METADATA_KEY = "TFLITE_METADATA"


def read_attachments(content: Content, metadata: Mapping[str, bytes]) -> dict[str, bytes]:
    """No model needs them to run, so a damaged zip counts as none."""
    if METADATA_KEY not in metadata:
        return {}
    try:
        with zipfile.ZipFile(as_file(content)) as archive:
            # The format has them uncompressed, so together they are never larger than the file.
            if sum(entry.file_size for entry in archive.infolist()) > len(content):
                return {}
            return {entry.filename: archive.read(entry) for entry in archive.infolist()}
    except Exception:  # zipfile passes on whatever its decoders raise
        return {}


def append_attachments(file: BinaryIO, attachments: Mapping[str, bytes]) -> None:
    if attachments:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in attachments.items():
                archive.writestr(zipfile.ZipInfo(name), content)
