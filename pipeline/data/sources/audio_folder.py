"""A folder of audio files."""

from pipeline.data.arrow.audio import AUDIO_SUFFIXES
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.sample_files import SampleFiles, folder_of_samples, media_column


def _is_meant(request: Request) -> bool:
    """A user's function that is given no rate decodes the files itself."""
    return not any(model.spec.preprocess and not model.sample_rate for model in request.models)


@source_format("audio", suffixes=AUDIO_SUFFIXES, is_meant=_is_meant, outranks=lambda request: request.takes_audio)
def open_audio(request: Request) -> SampleFiles:
    source = folder_of_samples(request, media_column("audio", request.files.names))
    source.row_ids = ["path"]
    return source
