"""A text file that lists the samples' files: ONE's lists of raw files, or pictures with their labels."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from pipeline.data.arrow.audio import is_audio_name
from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.class_folders import class_labels
from pipeline.data.sources.files import Folder, folder_at
from pipeline.data.sources.image_folder import ListedPictures
from pipeline.data.sources.named_files import portable
from pipeline.data.sources.picture_list import labelled_pictures
from pipeline.data.sources.raw import raw_column
from pipeline.data.sources.sample_files import ListedSamples, SampleFiles, media_column
from pipeline.errors import JobRefused

_TRIED = 64


class ListedFiles(SampleFiles):
    """A line for each sample, with one path for each input, or one path for all."""

    def __init__(
        self, request: Request, samples: list[str], paths: dict[str, Sequence[str]], base: tuple[Folder, str]
    ) -> None:
        self.is_positional = len(paths) > 1
        folder, self._witness = base
        self._paths = {column: pa.array(names, pa.large_string()) for column, names in paths.items()}
        known = pa.record_batch({"path": pa.array(samples, pa.large_string())})
        super().__init__(request.files, folder, [raw_column(*entry) for entry in self._paths.items()], known)

    def identity(self) -> dict[str, str]:
        listed = {f"the files of {column}": self.folder.digest(names) for column, names in self._paths.items()}
        return super().identity() | listed

    def is_reachable(self) -> bool:
        return self.folder.size_of(self._witness) is not None


def _is_meant(request: Request) -> bool:
    """A model with a vocabulary of its own takes the lines as its texts, unless they name files."""
    if request.takes_text or not request.may_take_text:
        return not request.takes_text
    return bool(_base_of([portable(word) for word in request.files.text(0).split(None, 1)[:1]], request))


@source_format(
    "list",
    suffixes=("txt", "lst", "list", "filelist"),
    in_folders=False,
    is_meant=_is_meant,
)
def open_list(request: Request) -> SampleFiles:
    name, text = request.files.name(0), request.files.text(0)
    if not (lines := {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip()}):
        raise JobRefused(f"the data set is empty: {name} lists no files")
    samples = list(lines.values())
    inputs = len(request.inputs)
    paths: dict[str, Sequence[str]] = {"input": [portable(line.strip('"')) for line in samples]}
    if inputs > 1 and len(samples[0].split()) == inputs:
        for number, line in lines.items():
            if len(line.split()) != inputs:
                raise JobRefused(f"{name}, line {number}: {inputs} paths are needed, one for each input")
        paths = {
            str(index): part_paths
            for index, part_paths in enumerate(zip(*(portable(line).split() for line in samples)))
        }
    # The files settle whether `2 cats.jpg` is a name, or a label and a name.
    first = next(iter(paths.values()))
    if base := _base_of(first, request, all_lines=len(paths) == 1):
        if request.takes_audio and len(paths) == 1 and all(map(is_audio_name, first)):
            return _listed_clips(request, base[0], first)
        return ListedFiles(request, samples, paths, base)
    pictures, labels = labelled_pictures(name, lines) or (first, None)
    if not (base := _base_of(pictures, request)):
        where = f"in {request.job.images}" if request.job.images else "beside it or in the working directory"
        raise JobRefused(
            f"{name} is read as a list of files, but there is no file {pictures[0][:200]!r} {where}; "
            "name their folder by --images, or if it is a table, add --data-format csv"
        )
    if labels is None:
        return ListedFiles(request, samples, paths, base)
    known = pa.record_batch({"path": pa.array(pictures, pa.large_string()), "label": labels})
    has_masks = labels.type == pa.string() and all(map(is_image_name, labels.to_pylist()))
    return ListedPictures(request, base[0], known, ["path"], media_column("label", labels) if has_masks else None)


def _listed_clips(request: Request, folder: Folder, paths: Sequence[str]) -> ListedSamples:
    """Their folders are their classes, as in the lists of Speech Commands."""
    known = pa.record_batch({"path": pa.array(paths, pa.large_string())})
    if labelled := class_labels(replace(request.files, names=known["path"]), required=False):
        known = known.append_column(*labelled)
    source = ListedSamples(request.files, folder, [media_column("audio", known["path"])], known)
    source.row_ids = ["path"]
    return source


def _base_of(paths: Sequence[str], request: Request, all_lines: bool = False) -> tuple[Folder, str] | None:
    """The folder that the paths start from, and one that was found there; with `all_lines`, most must be."""
    files = request.files
    home = request.files.folder
    bases = [home]
    if home.is_local and not os.path.samefile(home.root, os.getcwd()):
        bases.append(replace(home, root=os.getcwd()))  # as in ONE
    below = [replace(home, root=home.path_of(place)) for place in (posixpath.splitext(files.name(0))[0], "images")]
    for choices in (
        [[folder_at(request.job.images)]] if request.job.images else [bases, *([folder_name] for folder_name in below)]
    ):
        for path in paths[:_TRIED]:
            found = [base for base in choices if base.size_of(path) is not None]
            if len(found) > 1 and not os.path.samefile(*(base.path_of(path) for base in found)):
                raise JobRefused(
                    f"{files.name(0)} lists {path}, which is both beside the list and in the working directory; "
                    "list absolute paths, or run from the list's folder"
                )
            if found:
                there = (found[0].size_of(path) is not None for path in paths[:_TRIED])
                return (found[0], path) if not all_lines or 2 * sum(there) > len(paths[:_TRIED]) else None
    return None
