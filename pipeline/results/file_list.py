"""`files.parquet`: the data's files in the order of their rows. `--append` tells by it which files are new."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from pydantic import JsonValue

from pipeline.results.layout import FILES, PLAN
from pipeline.results.parts import FOOTER_KEY
from pipeline.storage.store import Store

_SCHEMA = pa.schema({"name": pa.large_string(), "stamp": pa.string()})


@dataclass(frozen=True)
class FileList:
    stamps: dict[str, str | None]
    """Each file's stamp, by its name relative to the data's folder.

    A stamp starts with the size, and is None for a missing file.
    """
    reading: dict[str, JsonValue]
    """How the rows were read. Further files must not change that."""

    @classmethod
    def read(cls, store: Store) -> Self | None:
        """The files of the rows that the folder's plan has. The list is written first, and so may have more."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            plan = store.read_json(PLAN)
            origin = json.loads(store.checked_footer(FILES)[FOOTER_KEY.encode()])
            if origin["plan"] == plan["id"]:
                count, reading = origin["by_rows"][str(plan["bounds"][-1])]
                table = store.read_table(FILES).slice(0, count)
                return cls(dict(zip(table["name"].to_pylist(), table["stamp"].to_pylist())), reading)
        return None

    def write(self, store: Store, plan_id: str, rows: int, earlier: "tuple[int, FileList] | None") -> None:
        """`earlier` has the rows and the files that the stored plan still states. Those files must come first here."""
        lists = [*filter(None, [earlier]), (rows, self)]
        by_rows = {str(count): [len(files.stamps), files.reading] for count, files in lists}
        table = pa.table([list(self.stamps), list(self.stamps.values())], schema=_SCHEMA)
        store.write_table(FILES, table, {FOOTER_KEY: json.dumps({"plan": plan_id, "by_rows": by_rows})})

    def changes_in(self, now: "FileList") -> tuple[list[str], list[str]]:
        """Sentences on the files that went or have another size; and the names of the others that were written."""
        changes = []
        touched = []
        for name, stamp in self.stamps.items():
            if (later := now.stamps.get(name)) == stamp:
                continue
            if later is None:
                changes.append(f"{name} is gone")
            elif stamp is None or later.split()[0] != stamp.split()[0]:
                changes.append(f"{name} changed")
            else:
                touched.append(name)
        return changes, touched
