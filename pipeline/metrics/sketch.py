"""What the report draws for an example row. It is stored as JSON."""

from typing import TypedDict

from pydantic import JsonValue


class Sketch(TypedDict, total=False):
    caption: str
    prompt: str
    text: str
    """A transcript, or an answer to the `prompt`. The report sets those of a row side by side."""
    size: tuple[int, int]
    """The height and width of the picture that boxes, poses and a mask lie on."""
    boxes: list[tuple[float, float, float, float, str]]
    """Left, top, width, height and a text."""
    poses: list[list[tuple[float, float] | None]]
    mask: str
    picture: str
    """This and the field above are PNGs in Base64. The picture is shown instead of the row's own."""
    passages: list[JsonValue]
    """Stretches of a document, token by token."""
    courses: list[list[float]]
    """Each model's score over the `steps` or `seconds` of a clip. `of` says which score it is."""
    of: str | int | None
    steps: int
    seconds: float | None
