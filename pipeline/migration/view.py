"""Opens an output folder of any format."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import Damaged
from pipeline.migration import documents
from pipeline.migration.results import old_detection_columns, with_current_detections
from pipeline.results.layout import FORMAT, PLAN, SUMMARY, is_part
from pipeline.results.parts import FOOTER_KEY, part_number, results_schema
from pipeline.storage import seal
from pipeline.storage.store import Store

_EARLIER = range(1, FORMAT)


def open_folder(location: str) -> Store:
    """Whatever is wrong with the folder shows later, when its files are read."""
    store = Store(location)
    with suppress(OSError, ValueError, LookupError, TypeError):
        stated = store.read_json(PLAN if store.exists(PLAN) else SUMMARY)  # a `diff` has no plan
        if stated["format"] in _EARLIER or stated.get("begun_as"):
            return EarlierFolder(location)
    return store


class EarlierFolder(Store):
    """A folder that an earlier release began. Each file is converted as it is read, by the format that it states."""

    def read_json(self, name: str) -> Any:
        stored = super().read_json(name)
        if name not in (PLAN, SUMMARY) or not isinstance(stored, dict) or stored.get("format") not in _EARLIER:
            return stored
        try:
            if name == PLAN:
                return documents.current_plan(stored, self._first_tally())
            return documents.current_summary(stored, self._schema(), self._table)
        except (LookupError, TypeError, AttributeError) as error:
            raise Damaged(f"{self.location_of(name)} is damaged") from error

    def _first_tally(self) -> documents.Json | None:
        for part in self.parts("results"):
            with suppress(OSError, ValueError, LookupError):  # a damaged part is run again
                return dict(json.loads(self.read_footer(part)[FOOTER_KEY.encode()])["tally"])
        return None

    def _schema(self) -> pa.Schema | None:
        with suppress(OSError, ValueError):
            return results_schema(self)
        return None

    def _table(self, name: str) -> pa.Table | None:
        return self.read_table(name) if self.exists(name) else None

    def open_table(self, name: str) -> pq.ParquetFile:
        reader = super().open_table(name)
        if not any(old_detection_columns(reader.schema_arrow)):
            return reader
        with reader:
            pq.write_table(
                with_current_detections(reader.read(use_threads=False)), converted := pa.BufferOutputStream()
            )
        return pq.ParquetFile(pa.BufferReader(converted.getvalue()))

    def read_footer(self, name: str) -> Mapping[bytes, bytes]:
        return self._current_footer(name, Store.open_table(self, name).metadata.metadata or {})

    def checked_footer(self, name: str) -> Mapping[bytes, bytes]:
        return self._current_footer(name, super().checked_footer(name))

    def _current_footer(self, name: str, footer: Mapping[bytes, bytes]) -> Mapping[bytes, bytes]:
        try:
            origin = dict(json.loads(footer.get(FOOTER_KEY.encode(), b"{}")))
            if not is_part(name) or (format_ := origin.get("format", 1)) not in _EARLIER:
                return footer
            if "tally" in origin:
                origin["tally"] = documents.current_tally(origin["tally"], format_)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise Damaged(f"{self.location_of(name)} is damaged") from error
        if format_ == 1:  # it had no checksums, and a part of errors beside one of results had no footer
            footer = {seal.KEY.encode(): b"", **footer}
            if not origin and name.startswith("errors/"):
                origin = {"plan": super().read_json(PLAN)["id"], "shard": part_number(name)}
        return {**footer, FOOTER_KEY.encode(): json.dumps(origin | {"format": FORMAT}).encode()}
