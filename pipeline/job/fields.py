"""Helpers for declaring job keys. A key is declared once; its flag and its part in the fingerprint are derived.

This package imports neither numpy nor Arrow, so that `--help` stays quick.
"""

import os
import re
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from pipeline.storage.location import absolute

HUB = "hf://"


class KeyMark(Enum):
    """Marks for `Annotated`."""

    OPERATIONAL = "it does not affect results, so a resume may change it"
    PATH = "in a job file it is relative to the file"
    ON_HUB = "where there is no such path, it may be a name on Hugging Face's hub"
    DATA = "it is part of the data set, which has an identity of its own and stays where it is"
    CODE = "it names `module` or `module:function`, which is made importable on the driver and on every worker"


class Options(BaseModel):
    """A group of keys. A field's description is its flag's help."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @classmethod
    def keys_with(cls, mark: KeyMark) -> set[str]:
        return {key for key, field in cls.model_fields.items() if mark in field.metadata}

    @classmethod
    def located(cls, key: str, value: Any, folder: Path) -> Any:
        """The value of a key of paths that was written in `folder`, as it holds anywhere."""

        def locate(path: str) -> str:
            is_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", path) and not re.search(r"\.(json|model|spm|txt)$", path)
            is_on_hub = is_name and key in cls.keys_with(KeyMark.ON_HUB) and not (folder / path).exists()
            return HUB + path if is_on_hub else absolute(path, folder)

        return map_texts(value, locate)

    def with_located_paths(self, folder: Path) -> Self:
        keys = self.keys_with(KeyMark.PATH) & self.model_fields_set
        return self.model_copy(update={key: self.located(key, getattr(self, key), folder) for key in keys})

    def given(self, keys: Iterable[str]) -> dict[str, Any]:
        """Returns those of the `keys` that are not at their default, with their values."""
        return {key: value for key in keys if (value := getattr(self, key)) != type(self).model_fields[key].default}

    def with_texts(self, mark: KeyMark, change: Callable[[str], str]) -> Self:
        """A copy in which `change` was applied to every string under the keys with `mark`."""
        keys = self.keys_with(mark) & self.model_fields_set
        return self.model_copy(update={key: map_texts(getattr(self, key), change) for key in keys})


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A key's value is a string, a list of them, or a table with strings for values. Others stay as they are."""
    if isinstance(value, list):
        return [map_texts(item, change) for item in value]
    if isinstance(value, dict):
        return {name: map_texts(item, change) for name, item in value.items()}
    return change(value) if isinstance(value, str) else value


def texts_in(value: Any) -> list[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) or callable(value) else list(value) if isinstance(value, tuple) else value


AcceptsPath = BeforeValidator(_as_text)
Texts = Annotated[list[str], BeforeValidator(as_list)]
"""A repeatable flag. A lone string counts as a list of one."""
