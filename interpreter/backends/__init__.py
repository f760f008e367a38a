"""Backends other than numpy. Each is imported only when it is asked for."""

from interpreter.backends.base import Backend

BACKEND_NAMES = ("auto", "numpy", "native")


def open_backends(name: str) -> list[Backend]:
    """The backends that may claim nodes, first choice first. What none claims runs on numpy."""
    if name not in BACKEND_NAMES:
        raise ValueError(f"there is no backend {name!r}; choose one of {', '.join(BACKEND_NAMES)}")
    return []
