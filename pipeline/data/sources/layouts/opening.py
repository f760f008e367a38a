"""Finds a folder's layout, and opens the samples that it lists."""

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.audio import is_audio_name
from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.base import Request
from pipeline.data.sources.files import earlier_first, files_in, folder_at
from pipeline.data.sources.layouts import audio_sets, boxes, labelling_tools, masks, tables  # noqa: F401 - they register
from pipeline.data.sources.layouts.layout import LAYOUTS, MALFORMED, Export, Labels, Layout, Listing
from pipeline.data.sources.sample_files import ListedSamples, media_column
from pipeline.errors import JobRefused
from pipeline.tensors import sample_shape

_SAME_SHAPE = 0.05
"""How far the ratio of a mask's sides may differ from its picture's."""


def open_layout(request: Request) -> ListedSamples | None:
    """None for a folder that has only its files' suffixes to go by."""
    if (export := _export_of(request)) is None:
        return None
    job = request.job
    needs_columns = bool(job.label or job.side_columns)
    for layout in _suiting(export.labels, needs_labels=bool(job.label)):
        try:
            listing = _read(layout, export)
        except JobRefused:
            if needs_columns:
                raise
            return _source(export, Listing.of(export.media), "")
        if listing is None:
            continue
        unlisted = sorted(set(export.media) - set(listing.known["path"].to_pylist()) - set(listing.masks))
        if unlisted and not needs_columns:  # predictions are for every file
            return _source(export, Listing.of(sorted(set(export.media) - set(listing.masks))), layout.name)
        if unlisted:
            warning = f"files without a label are left out: {len(unlisted):,}, of which the first is {unlisted[0]}"
            listing = replace(listing, warnings=[*listing.warnings, warning])
        return _source(export, listing, layout.name)
    return None


def _export_of(request: Request) -> Export | None:
    folder = request.files.folder
    names = request.files.names.to_pylist()
    is_media = is_audio_name if request.takes_audio else is_image_name
    if request.job.images:
        folder = folder_at(request.job.images)
        names = files_in(folder)
    elif not any(map(is_media, names)):  # YOLO's `labels` stands for the `images` beside it
        beside = re.sub(r"(.*)/labels(/|$)", r"\1/images\2", folder.root)
        if beside != folder.root and any(name.endswith(".txt") for name in names):
            folder = replace(folder, root=beside)
            if not (names := files_in(folder)):
                raise JobRefused(
                    f"the data is YOLO's labels, and {beside} has no pictures; name their folder by --images"
                )
    media = list(filter(is_media, names))
    return Export(request, folder, media, _labels_for(request)) if media else None


def _labels_for(request: Request) -> Labels:
    if not request.models:
        return "any"
    shapes = list(map(sample_shape, request.models[0].output_specs))
    if all(len(shape) <= 1 for shape in shapes):
        return "classes"
    sides = [size for size in sample_shape(request.inputs[0]) if size > 4] if request.inputs else []
    ratios = [a / b for a, b in zip(shapes[0], shapes[0][1:])] if len(shapes) == 1 else []
    is_map = len(sides) == 2 and any(abs(ratio * sides[1] / sides[0] - 1) < _SAME_SHAPE for ratio in ratios)
    return "masks" if is_map or (len(shapes) == 1 and len(shapes[0]) == 3) else "boxes"


def _suiting(wanted: Labels, *, needs_labels: bool) -> list[Layout]:
    """A classifier's pictures may well have boxes beside them, and their classes in their folders' names."""
    layouts = [
        layout
        for layout in LAYOUTS
        if not (wanted == "classes" and needs_labels) or layout.labels in ("classes", "any")
    ]
    return sorted(layouts, key=lambda layout: (layout.labels != wanted, layout.labels != "any"))


def _read(layout: Layout, export: Export) -> Listing | None:
    try:
        return layout.read(export)
    except MALFORMED as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise JobRefused(
            f"cannot read the labels in {export.request.files.folder.root} as {layout.name}: {cause}"
        ) from None


def _source(export: Export, listing: Listing, name: str) -> ListedSamples:
    """The rows are in the order of their paths, as those of a plain folder are."""
    order = pc.sort_indices(listing.known["path"])
    order = order.take(earlier_first(listing.known["path"].take(order), export.request.earlier))
    known = listing.known.take(order)
    column = "audio" if export.request.takes_audio else "image"
    loaded = [replace(further, names=further.names.take(order)) for further in listing.loaded]
    files = export.request.files
    # Only the side files and the listed samples identify the data set.
    is_media = pc.is_in(files.names, pa.array(export.media, files.names.type))
    side_files = files.where(pc.invert(is_media)) or files
    source = ListedSamples(side_files, export.folder, [media_column(column, known["path"]), *loaded], known)
    source.row_ids = [name for name in ("path", "image_id") if name in known.schema.names]
    source.warnings = listing.warnings
    source.format = name or f"{column}s"
    return source
