"""Decodes users' text files."""


def decoded(content: bytes, name: str) -> str:
    """Raises ValueError."""
    try:
        if "\0" not in (text := content.decode("utf-8-sig")):
            return text
    except UnicodeDecodeError:
        pass
    raise ValueError(f"{name} is not UTF-8 text; save it as UTF-8")
