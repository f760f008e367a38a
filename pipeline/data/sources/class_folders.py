"""Labels from the names of the folders that samples lie in."""

import json
import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.schemas import CATEGORIES, CLASSES
from pipeline.data.sources.files import Files
from pipeline.errors import JobRefused


def class_labels(files: Files, required: bool) -> tuple[pa.Field, pa.Array] | None:
    """The column `label`: from the one level of folders at which the names differ, else from the last."""
    folders = pc.replace_substring_regex(files.names, r"/?[^/]*$", "", max_replacements=1).dictionary_encode()
    paths: list[list[str]] = [folder.split("/") if folder else [] for folder in folders.dictionary.to_pylist()]
    if not (nested := [path for path in paths if path]):
        return None
    depth = min(map(len, nested))
    varying = [level for level in range(depth) if len({path[level] for path in nested}) > 1]
    level = varying[0] if varying else depth - 1
    if len(varying) > 1 or (not varying and len(nested) > 1):
        if required:
            raise JobRefused(
                f"the folders differ at several levels ({'/'.join(nested[0])}, {'/'.join(nested[-1])}), so it is not "
                "clear which are the classes; point --data at the folder that holds the class folders"
            )
        return None
    names = [path[level] if path else None for path in paths]
    parent = "/".join(nested[0][:level])
    # An empty class folder still takes its place in the order.
    siblings = (name for above, name in map(posixpath.split, files.subfolders.to_pylist()) if above == parent)
    classes = sorted({*filter(None, names), *siblings})
    if all(name.isascii() and name.isdigit() and len(name) < 8 for name in classes):
        told = {CATEGORIES: json.dumps({"names": {int(name): name for name in classes}})}
        return pa.field("label", pa.int64(), metadata=told), pa.array(names, pa.string()).cast(pa.int64()).take(
            folders.indices
        )
    field = pa.field("label", pa.string(), metadata={CLASSES: json.dumps(classes)})
    return field, pa.array(names, pa.string()).take(folders.indices)
