"""Backends other than numpy. Each is imported only when it is asked for."""

from interpreter.backends.base import Backend

BACKEND_NAMES = ("auto", "numpy", "native", "cuda")


def open_backends(name: str) -> list[Backend]:
    """The backends that may claim nodes, first choice first. What none claims runs on numpy."""
    if name not in BACKEND_NAMES:
        raise ValueError(f"there is no backend {name!r}; choose one of {', '.join(BACKEND_NAMES)}")
    if name == "numpy":
        return []
    if name == "cuda":
        from interpreter.backends.cuda import open_cuda

        return [open_cuda(), *open_backends("auto")]
    from interpreter.backends import native

    if native.is_supported_host():
        return [native.NativeBackend(native.host_target())]
    if name == "native":
        raise ValueError("the native backend needs Linux or macOS on x86-64 or 64-bit ARM; choose numpy or auto")
    return []
