"""Pictures: a folder of them, or those that another file lists; with a folder of masks if the job has one."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from pipeline.data.arrow.images import IMAGE_SUFFIXES, is_image_name
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.files import Folder, files_in, folder_at
from pipeline.data.sources.sample_files import FileColumn, ListedSamples, SampleFiles, folder_of_samples, media_column
from pipeline.errors import JobRefused


class ListedPictures(ListedSamples):
    """The column `image`, from the files that `known` has the `path` of, and a `label` that is known or in files."""

    def __init__(
        self,
        request: Request,
        folder: Folder,
        known: pa.RecordBatch,
        ids: Sequence[str],
        label: FileColumn | None = None,
    ) -> None:
        label = _masks(request.job.masks, known["path"].to_pylist()) if request.job.masks else label
        loaded = [media_column("image", known["path"]), *filter(None, [label])]
        super().__init__(
            request.files, folder, loaded, known.select([n for n in known.schema.names if n != "label" or not label])
        )
        self.row_ids = ids


@source_format("images", suffixes=IMAGE_SUFFIXES)
def open_images(request: Request) -> SampleFiles:
    files = request.files
    if not request.job.masks:
        source = folder_of_samples(request, media_column("image", files.names))
        source.row_ids = ["path"]
        return source
    masks = folder_at(request.job.masks).path_of("")
    if not (
        files := files.where([not files.folder.path_of(name).startswith(masks) for name in files.names.to_pylist()])
    ):
        raise JobRefused("--masks is the folder of the pictures; keep the masks in a folder of their own")
    return ListedPictures(request, files.folder, pa.record_batch({"path": files.names}), ["path"])


def by_stem(names: Sequence[str], others: Sequence[str]) -> list[str | None]:
    """For each name, the one of `others` with the same stem, or None.

    It looks in the same subfolder first. A file elsewhere counts only if no other has that stem.
    """
    stems = defaultdict(set)
    for other in others:
        stem = posixpath.splitext(other)[0]
        stems[stem].add(other)
        stems["/" + posixpath.basename(stem)].add(other)
    picture_stems = (posixpath.splitext(name)[0] for name in names)
    found = (stems.get(stem) or stems.get("/" + posixpath.basename(stem), set()) for stem in picture_stems)
    return [next(iter(match)) if len(match) == 1 else None for match in found]


def _masks(location: str, pictures: Sequence[str]) -> FileColumn:
    folder = folder_at(location)
    masks = [name for name in files_in(folder) if is_image_name(name)]
    if not any(found := by_stem(pictures, masks)):
        there = f"such as {masks[0]}" if masks else "of which there is none"
        raise JobRefused(
            f"--masks: no picture, such as {pictures[0]}, has the stem of one mask in {folder.root}, {there}"
        )
    # A picture without a mask is a bad row, which names the file that it lacks.
    names = [mask or posixpath.splitext(picture)[0] + ".(one image)" for mask, picture in zip(found, pictures)]
    return media_column("label", pa.array(names, pa.large_string()), folder)
