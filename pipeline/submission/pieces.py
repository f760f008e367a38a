"""Splits a file that is too large for one upload into pieces, and joins them again on the head node."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

from pipeline.execution.ray_setup import JOB_CONFIG, PACKAGES

PIECE_BYTES = 32 << 20
_LIST = ".pieces"
"""After a file's name, for the file that stands in its place and names its packages."""


def cut(source: Path, target: Path, folder: Path) -> None:
    """Adds packages to `folder`. Ray does not upload again what the cluster still has."""
    names = []
    with source.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            names.append(f"circleval_piece_{len(os.listdir(folder))}")
            (folder / names[-1]).mkdir()
            (folder / names[-1] / "piece").write_bytes(piece)
    Path(f"{target}{_LIST}").write_text(json.dumps(names))


def join(folder: Path) -> None:
    """Makes whole each file below `folder` that was cut. For a submitted job, before it joins the cluster."""
    for listing in list(folder.rglob(f"*{_LIST}")):
        with listing.with_suffix("").open("wb") as whole:
            for name in json.loads(listing.read_text()):
                package = importlib.util.find_spec(name)
                assert package and package.submodule_search_locations, name
                with Path(next(iter(package.submodule_search_locations)), "piece").open("rb") as piece:
                    shutil.copyfileobj(piece, whole)
        listing.unlink()
    # Ray would unpack the pieces on every node, beside the model that the driver sends there.
    if JOB_CONFIG in os.environ:
        config = json.loads(os.environ[JOB_CONFIG])
        del config["runtime_env"]["py_modules"][len(PACKAGES) :]
        os.environ[JOB_CONFIG] = json.dumps(config)
