import signal

import pytest

import pipeline
from pipeline.cli.progress import describe
from pipeline.driver.ledger import Progress
from tests.support.running import Command

# Stands for a decoder, a compiler or a kernel: native code that never returns to Python's handlers.
STUCK = """
import hashlib, pathlib
def preprocess(x):
    if x[0] == 45 and (here := pathlib.Path("stick")).exists():
        here.unlink()
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 6400)
    return x
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_job_that_is_stuck_in_native_code(example, number):
    (example.folder / "stuck.py").write_text(STUCK)
    (stick := example.folder / "stick").touch()
    with Command("run", job := example.job_file(preprocess="stuck:preprocess"), cwd=example.folder) as command:
        command.until(lambda: not stick.exists())
        command.process.send_signal(number)
        command.finish(128 + number)
    assert command.err.count("40 of 120 rows are done and kept") == 1
    assert (example.summary()["status"], list(example.out.glob(".claim-*"))) == ("stopped", [])
    assert pipeline.run(job)["execution"]["resumed_rows"] == 40
    example.assert_complete()


@pytest.mark.parametrize(("rate", "text"), [(0.4, "0.4 rows/s"), (0.003, "0.003 rows/s"), (1234.5, "1,234 rows/s")])
def test_a_slow_rate_keeps_its_digits(rate, text):
    assert f", {text}," in describe(Progress(1, 0, 10, 1, rate, list))
