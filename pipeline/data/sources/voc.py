"""Pascal VOC: an XML file for each picture."""

import posixpath
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.arrow.images import is_image_name
from pipeline.data.sources.annotated import OBJECTS, objects_field
from pipeline.data.sources.base import Request, source_format
from pipeline.data.sources.files import Folder, files_in, folder_at
from pipeline.data.sources.image_folder import ListedPictures, by_stem
from pipeline.errors import JobRefused


def _outranks_pictures(request: Request) -> bool:
    """XML beside pictures holds their labels, unless masks are given or the model gives a classifier's vector."""
    outputs = request.models[0].output_specs if request.models else []
    gives_lists = any(sum(size != 1 for size in spec.shape) > 1 for spec in outputs)
    return gives_lists and request.job.label == "label" and not request.job.masks


@source_format("voc", suffixes=("xml",), outranks=_outranks_pictures)
def open_voc(request: Request) -> ListedPictures:
    files = request.files
    parsed = []
    names = files.names.to_pylist()
    for name, content in zip(names, files.folder.read_each(names)):
        try:
            parsed.append(_parsed(content))
        except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
            raise JobRefused(f"cannot read {name} as Pascal VOC's annotation: {error}") from None
    folder, paths, others = _pictures(request, names, [file for file, _ in parsed])
    ids = {
        name: at
        for at, name in enumerate(sorted({name for _, parsed_objects in parsed for name in parsed_objects["category"]}))
    }
    labels = pa.array(
        [
            parsed_objects | {"category": [ids[name] for name in parsed_objects["category"]]}
            for _, parsed_objects in parsed
        ],
        OBJECTS,
    )
    known = pa.record_batch({"path": pa.array(paths, pa.large_string())})
    known = known.append_column(objects_field("voc", dict(enumerate(ids)), numbered=False), labels)
    source = ListedPictures(request, folder, known, ["path"])
    if others:
        source.warnings = [
            f"pictures without an XML file are left out: {len(others):,}, of which the first is {others[0]}"
        ]
    return source


def _parsed(content: bytes | str) -> tuple[str, dict[str, Any]]:
    if isinstance(content, str):
        raise ValueError(content)
    if (root := ElementTree.fromstring(content.lstrip())).tag != "annotation":
        raise ValueError(
            "it does not start with <annotation>; for CVAT's XML, give --data the folder with it and the pictures"
        )

    def text(element: ElementTree.Element, path: str) -> str:
        if not (found := (element.findtext(path) or "").strip()):
            raise ValueError(f"an object has no <{path}>")
        return found

    objects = root.findall("object")
    size = [int(float((root.findtext(f"size/{side}") or "").strip() or 0)) for side in ("height", "width")]
    return posixpath.basename((root.findtext("filename") or "").strip().replace("\\", "/")), {
        "bbox": [
            [float(text(item, f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")] for item in objects
        ],
        "category": [text(item, "name") for item in objects],
        "difficult": [(item.findtext("difficult") or "").strip().lower() in ("1", "true") for item in objects],
        "picture_size": size if 0 < min(size) <= max(size) < 1 << 31 else None,
    }


def _pictures(request: Request, annotations: list[str], stated: list[str]) -> tuple[Folder, list[str], list[str]]:
    """Finds each XML file's picture. The pictures without an XML file come last.

    The file's own stem is tried first, since the name inside it is out of date once files are renamed.
    """
    home = request.files.folder
    places = [
        Folder(home.location, posixpath.normpath(home.path_of(place))) for place in (".", "../JPEGImages", "../images")
    ]
    for folder in [folder_at(request.job.images)] if request.job.images else places:
        pictures = pa.array([name for name in files_in(folder) if is_image_name(name)], pa.string())
        # VOC's own folder has masks under the same stems.
        pictures = pictures.filter(pc.invert(pc.match_substring(pictures, "Segmentation"))).to_pylist()
        found = by_stem(annotations, pictures)
        free = sorted(set(pictures).difference(found))
        found = [picture or named for picture, named in zip(found, by_stem(stated, free))]
        if any(found):
            # A missing picture is a bad row, which names the file that it lacks.
            paths = [path or posixpath.splitext(xml)[0] + ".(one image)" for path, xml in zip(found, annotations)]
            return folder, paths, sorted(set(free).difference(found))
    raise JobRefused(
        f"there is no picture for {annotations[0]} beside it or in ../JPEGImages; name their folder by --images"
    )
