"""Shortens tensors' names. Converters join the paths of all the modules that an operator came from into one name."""

import re

from interpreter.errors import shortened

NUMBER = re.compile(r"(?<![A-Z0-9])[0-9]+(?![A-Za-z0-9])")
"""Matches the number in `Block_3`, `layer.3` and `layer3`, but not in `GPT2` or `conv2d`."""

_PYTHON_MODULE = re.compile(r"^(?:[a-z_]\w*\.)+(?=[A-Z]\w*$)")
_SERIAL = re.compile(r";[0-9]+$")


def path_of(name: str) -> list[str]:
    """The parts of a layer's path, without Python's module names.

    For fused operators, it takes the deepest of their paths.
    """
    paths = [part.partition(";")[0].split("/") for part in name.split(";;")]
    return [_PYTHON_MODULE.sub("", step) for step in max(paths, key=len)]


def layer_name(name: str, length: int = 60) -> str:
    """Steps go from the front of its path, and those with a block's number go last."""
    if len(name) <= length:
        return name
    steps = path_of(name)
    serial = "".join(_SERIAL.findall(name))
    for at in sorted(range(len(steps) - 1), key=lambda at: bool(NUMBER.search(steps[at]))):
        if len(_joined(steps) + serial) > length:
            steps[at] = "..."
    return shortened(_joined(steps) + serial, length)


def _joined(steps: list[str]) -> str:
    return re.sub(r"(\.\.\./)+", ".../", "/".join(steps)).removeprefix(".../")
