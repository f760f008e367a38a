"""Pictures: a folder of them, or those that another file lists; with a folder of masks if the job has one."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from pipeline.data.arrow.images import IMAGE_CELL, IMAGE_SUFFIXES, is_image_name
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.files import Folder, files_in, folder_at
from pipeline.data.sources.sample_files import FileColumn, SampleFiles, folder_of_samples
from pipeline.errors import JobRefused


def _image_cell(content: bytes, name: str) -> tuple[bytes, str]:
    return content, name


def image_column(column: str, names: pa.Array, folder: Folder | None = None) -> FileColumn:
    return FileColumn(names, pa.field(column, IMAGE_CELL), _image_cell, folder)


class ListedPictures(SampleFiles):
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
        loaded = [image_column("image", known["path"]), *filter(None, [label])]
        super().__init__(
            request.files, folder, loaded, known.select([n for n in known.schema.names if n != "label" or not label])
        )
        self.row_ids, self.is_annotated = (
            ids,
            any(field.name == "label" and pa.types.is_struct(field.type) for field in self.schema),
        )

    def identity(self) -> dict[str, str]:
        listed = {
            f"the files of {each.field.name}": (each.folder or self.folder).digest(each.names) for each in self.loaded
        }
        return super().identity() | listed


@source_format("images", suffixes=IMAGE_SUFFIXES)
def open_images(request: Request) -> SampleFiles:
    files = request.files
    if not request.job.masks:
        source = folder_of_samples(request, image_column("image", files.names))
        source.row_ids = ["path"]
        return source
    masks = folder_at(request.job.masks).path_of("")
    if not (
        files := files.where([not files.folder.path_of(name).startswith(masks) for name in files.names.to_pylist()])
    ):
        raise JobRefused("--masks is the folder of the pictures; keep the masks in a folder of their own")
    return ListedPictures(request, files.folder, pa.record_batch({"path": files.names}), ["path"])


def by_stem(names: Sequence[str], others: Sequence[str]) -> list[str | None]:
    """For each name the other of its stem: in the same subfolder, or else the only one anywhere."""
    stems = defaultdict(set)
    for other in others:
        stem = posixpath.splitext(other)[0]
        stems[stem].add(other)
        stems["/" + posixpath.basename(stem)].add(other)
    own = (posixpath.splitext(name)[0] for name in names)
    found = (stems.get(stem) or stems.get("/" + posixpath.basename(stem), set()) for stem in own)
    return [next(iter(each)) if len(each) == 1 else None for each in found]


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
    return image_column("label", pa.array(names, pa.large_string()), folder)
