"""A job must not read a file that it would delete or replace."""

import functools
import os
import posixpath
from collections.abc import Iterator

from pipeline.driver.preparation import Prepared
from pipeline.errors import JobRefused
from pipeline.job.fields import Trait, texts_in
from pipeline.results.layout import FOLDERS, is_ours
from pipeline.storage.location import is_uri, without_options
from pipeline.storage.store import DRAFTS


def refuse_overlap(prepared: Prepared) -> None:
    job, real_folder = prepared.job, functools.cache(os.path.realpath)

    def places(path: str) -> list[str]:
        """Where its name is, and if that is a link, where its content is."""
        if not path.startswith("/"):
            return [path.rstrip("/")]
        folder, name = posixpath.split(path)
        return [posixpath.join(real_folder(folder), name), *([os.path.realpath(path)] if os.path.islink(path) else [])]

    out = places(without_options(job.out))[-1] + "/"
    emptied = tuple(places(out + folder)[-1] + "/" for folder in (*FOLDERS, DRAFTS))
    junit = places(without_options(job.junit))[-1] if job.junit else None
    for path in _inputs(prepared):
        for place in places(path):
            if place.startswith(emptied) or (place.startswith(out) and is_ours(place.removeprefix(out))):
                raise JobRefused(
                    f"the job reads {path}, which lies where it writes and deletes its own files; choose another --out"
                )
            if place == junit:
                raise JobRefused(f"the job reads {path}, which --junit would replace; give --junit another file")


def _inputs(prepared: Prepared) -> Iterator[str]:
    for options in (prepared.job, *prepared.job.models):
        for key in sorted(options.keys_with(Trait.PATH) - {"out", "junit"}):
            for location in texts_in(getattr(options, key)):
                yield without_options(location) if is_uri(location) else location
    yield from (str(source.file) for source in prepared.plugins.sources.values())
    for folder, names in prepared.sweep.dataset.named_files():
        yield from map(folder.path_of, names)
