"""A folder of images."""

from pipeline.data.arrow.images import IMAGE_CELL, IMAGE_SUFFIXES
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.sample_files import FileColumn, SampleFiles, folder_of_samples


def _image_cell(content: bytes, name: str) -> tuple[bytes, str]:
    return content, name


@source_format("images", suffixes=IMAGE_SUFFIXES)
def open_images(request: Request) -> SampleFiles:
    return folder_of_samples(request, "image", FileColumn(request.files.names, IMAGE_CELL, _image_cell))
