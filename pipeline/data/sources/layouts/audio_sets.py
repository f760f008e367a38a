"""Speech Commands and LibriSpeech. ESC-50 and UrbanSound8K have a table; see `tables.py`."""

import pyarrow as pa

from pipeline.data.sources.layouts.layout import Export, Listing, layout
from pipeline.data.sources.listed import open_list


@layout("Speech Commands", "classes")
def speech_commands(export: Export) -> Listing | None:
    """Lists the test split of Speech Commands. The other clips are training data."""
    if not (names := export.side_files(r"testing_list\.txt")) or not export.request.takes_audio:
        return None
    return export.listing_of(open_list(export.request_for(export.only(names))))


@layout("LibriSpeech", "any")
def librispeech(export: Export) -> Listing | None:
    """Each chapter has a file with a line for each clip: SPEAKER-CHAPTER-NUMBER, and what is said."""
    paths = []
    texts = []
    speakers = []
    for name in export.side_files(r"[^/]*\.trans\.txt"):
        lines = [line.strip().partition(" ") for line in export.text(name).splitlines() if line.strip()]
        paths += export.find([clip for clip, _, _ in lines], name)
        texts += [text.strip() for _, _, text in lines]
        speakers += [clip.partition("-")[0] for clip, _, _ in lines]
    return Listing.of(paths, ("label", pa.array(texts)), ("speaker", pa.array(speakers))) if paths else None
