"""The zip of label files and vocabularies that follows the flatbuffer where TFLite's metadata or Ultralytics put it."""

import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from interpreter.formats.mapping import Content, as_file


def read_attachments(content: Content) -> dict[str, bytes]:
    """The files in the zip that follows the flatbuffer.

    No model needs them to run, so a damaged zip counts as empty.
    """
    try:
        with zipfile.ZipFile(as_file(content)) as archive:
            # They are stored uncompressed, or are a few lines, so together they are never larger than the file.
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
