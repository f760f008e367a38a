"""Parquet files among the parts that no job wrote, such as a file manager's copies. Readers would count their rows."""

import itertools
import logging
import posixpath

from pipeline.results.layout import FOLDERS, STRAYS, is_part
from pipeline.storage.store import Store

log = logging.getLogger(__name__)


def set_strays_aside(store: Store) -> None:
    """Moves files that are not parts out of the results. They may be the user's, so they are never deleted."""
    for name in (name for folder in FOLDERS for name in store.files(folder, recursive=True) if not is_part(name)):
        if store.is_parquet(name) or (name.endswith(".parquet") and not posixpath.basename(name).startswith(".")):
            places = (f"{STRAYS}/{number}/{name}" for number in itertools.count(1))
            store.move(name, place := next(place for place in places if not store.exists(place)))
            log.warning("%s would pass for a part of the job, so it was moved to %s", name, store.location_of(place))
