import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline import JobRefused
from pipeline.storage import claim
from pipeline.storage.claim import Claim
from pipeline.storage.store import Store


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path))


@pytest.fixture
def other_machines(monkeypatch):
    """No driver can see another's process."""
    monkeypatch.setattr(claim, "_machine", lambda: None)


def test_a_second_driver_is_refused_until_the_first_is_done(store):
    with Claim(store) as first:
        with pytest.raises(JobRefused, match=rf"another job \(process {os.getpid()} on"), Claim(store):
            pass
        assert list(store.files()) == [first.name]
    with Claim(store):
        pass
    assert not os.listdir(store.location)


def test_a_living_driver_elsewhere_is_known_by_its_renewals(store, other_machines, monkeypatch):
    monkeypatch.setattr(claim, "LEASE_SECONDS", 5)
    with Claim(store), pytest.raises(JobRefused, match="another job"), Claim(store):
        pass


def test_the_claim_of_a_dead_driver_elsewhere_runs_out(store, other_machines, caplog):
    store.write(
        ".claim-deaddeaddeaddeaddeaddeaddeaddead", json.dumps({"host": "far", "pid": 1, "machine": "other"}).encode()
    )
    os.utime(
        f"{store.location}/.claim-deaddeaddeaddeaddeaddeaddeaddead", (time.time() - claim.LEASE_SECONDS + 0.5,) * 2
    )
    with Claim(store) as mine:
        assert list(store.files()) == [mine.name]


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs Linux")
def test_a_claim_is_void_when_its_process_id_has_passed_to_another(store, monkeypatch):
    with Claim(store) as first:
        left = json.loads(store.read(first.name))
    store.write(".claim-deaddeaddeaddeaddeaddeaddeaddead", json.dumps(left | {"start": "0"}).encode())
    monkeypatch.setattr(claim, "LEASE_SECONDS", 1e6)
    with Claim(store):
        assert not store.exists(".claim-deaddeaddeaddeaddeaddeaddeaddead")


def test_of_drivers_that_start_together_one_at_a_time_holds_the_folder(store):
    holders, counts = set(), []

    def drive(number):
        try:
            with Claim(store):
                holders.add(number)
                time.sleep(0.1)
                counts.append(len(holders))
                holders.remove(number)
        except JobRefused:
            pass

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(drive, range(6)))
    assert set(counts) == {1}
