"""What a job's keys are made of. A key is declared once; its flag and its part in the fingerprint follow from that.

This package imports neither numpy nor Arrow, because `--help` reads it.
"""

import os
from enum import Enum
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


class Trait(Enum):
    """Marks for `Annotated`."""

    OPERATIONAL = "it does not affect results, so a resume may change it"
    PATH = "in a job file it is relative to the file"
    CODE = "it names `module` or `module:function`, which is made importable on the driver and on every worker"


class Options(BaseModel):
    """A group of keys. A field's description is its flag's help."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @classmethod
    def keys_with(cls, trait: Trait) -> set[str]:
        return {key for key, field in cls.model_fields.items() if trait in field.metadata}


def _as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


AcceptsPath = BeforeValidator(_as_text)
Texts = Annotated[list[str], BeforeValidator(_as_list)]
"""A repeatable flag. A lone string counts as a list of one."""
