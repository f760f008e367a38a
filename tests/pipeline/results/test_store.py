import os
import signal

import pytest

from pipeline.interrupts import stopping_on_signals
from pipeline.storage.store import Store


def test_a_file_is_nowhere_in_its_folder_until_it_is_whole(tmp_path, monkeypatch):
    store, seen = Store(str(tmp_path)), []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(os.listdir(tmp_path / "results")))
    store.write("results/part-000000.parquet", b"content")
    assert seen == [[]]
    assert store.read("results/part-000000.parquet") == b"content"


def test_a_signal_waits_for_the_end_of_a_write(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"), stopping_on_signals():
        Store(str(tmp_path)).write("file", b"content")
    assert (tmp_path / "file").read_bytes() == b"content"
