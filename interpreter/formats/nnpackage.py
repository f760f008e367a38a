"""ONE's nnpackage: a folder, or a zip of one, with a manifest that names the model."""

import json
import posixpath
import zipfile
import zlib
from pathlib import Path

from interpreter.errors import ModelError, UnsupportedError
from interpreter.formats.mapping import Content, as_file, file_content
from interpreter.limits import Limits

_MANIFEST = "metadata/MANIFEST"
_MAX_MANIFEST_BYTES = 1 << 20
ZIP_MAGIC = b"PK\x03\x04"


def read_folder(folder: Path) -> Content:
    def member(name: str) -> Content:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ModelError(f"{name!r} leads outside the nnpackage; copy the file into it")
        if not path.is_file():
            raise ModelError(f"this folder has no {name}, so it is not a whole nnpackage; name the model's file")
        return file_content(path)

    return member(_model_name(bytes(member(_MANIFEST))))


def is_nnpackage(archive: zipfile.ZipFile) -> bool:
    return any(f"/{name}".endswith(f"/{_MANIFEST}") for name in archive.namelist())


def read_zip(content: Content, limits: Limits) -> bytes:
    try:
        with zipfile.ZipFile(as_file(content)) as archive:
            names = archive.namelist()
            # A zip holds either the package's folder or what is in it.
            roots = [name.removesuffix(_MANIFEST) for name in names if f"/{name}".endswith(f"/{_MANIFEST}")]
            if len(roots) != 1:
                raise ModelError(f"this zip has {len(roots)} {_MANIFEST} files, where an nnpackage has one")
            name = _model_name(
                unpacked_member(archive, roots[0] + _MANIFEST, _MAX_MANIFEST_BYTES, "a manifest is far smaller")
            )
            return unpacked_member(
                archive, roots[0] + name, limits.max_unpacked_bytes, "raise max_unpacked_bytes if it is sound"
            )
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"the zip cannot be read ({error})") from error


def unpacked_member(archive: zipfile.ZipFile, name: str, limit: int, remedy: str) -> bytes:
    if name not in archive.namelist():
        raise ModelError(f"the nnpackage has no file {name!r}")
    if (size := archive.getinfo(name).file_size) > limit:
        raise ModelError(f"{name!r} unpacks to {size:,} bytes, over the limit of {limit:,}; {remedy}")
    with archive.open(name) as file:
        return file.read(size + 1)  # one more makes zipfile check the checksum, and the size bounds what it inflates


def _model_name(manifest: bytes) -> str:
    try:
        entries = json.loads(manifest)
        models, kinds = entries["models"], entries.get("model-types", [])
        sound = isinstance(kinds, list) and isinstance(models, list) and all(isinstance(name, str) for name in models)
    except (ValueError, LookupError, TypeError, RecursionError):
        sound = False
    if not sound:
        raise ModelError(f'its {_MANIFEST} is not JSON with a list of "models"')
    if len(models) != 1:
        raise UnsupportedError(f"the nnpackage has {len(models)} models; name the file of the one to run")
    if any(kind not in ("circle", "tflite") for kind in kinds):
        raise UnsupportedError(f"the nnpackage's model is of type {kinds[0]!r}; only circle and tflite can run")
    name: str = posixpath.normpath(models[0])
    if posixpath.isabs(name) or name.split("/")[0] == ".." or "\0" in name:
        raise ModelError(f"{models[0]!r} leads outside the nnpackage; copy the file into it")
    return name
