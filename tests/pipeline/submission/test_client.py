"""Servers that are not the job server that `submit` needs."""

import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ray._private.runtime_env.utils import SubprocessCalledProcessError
from ray.exceptions import RuntimeEnvSetupError

from pipeline.execution.ray_pool import _failure_of
from pipeline.submission.bundle import Bundle
from pipeline.submission.client import JobServer
from tests.support.cluster import use_token
from tests.support.running import call


@pytest.fixture(autouse=True)
def plain_client(monkeypatch):
    use_token(monkeypatch, "token")
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_JOB_HEADERS"):
        monkeypatch.delenv(name, raising=False)


class Handler(BaseHTTPRequestHandler):
    """A job server without jobs or packages."""

    def answer(self, status, body=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        known = {"/api/version": json.dumps({"ray_version": "2.61.0"}), "/api/jobs/": "[]"}
        self.answer(200 if self.path in known else 404, known.get(self.path, ""))

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, tls=None):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def refusal(capsys, *flags):
    status, out, err = call(capsys, "list", *flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    return err


@pytest.mark.parametrize("flags", [[], ["--address", "auto"], ["--address", "ray://127.0.0.1:1"]])
def test_an_address_that_is_no_dashboard_url(capsys, flags):
    assert "give --address the URL of the cluster's dashboard" in refusal(capsys, *flags)


@pytest.mark.parametrize("listens", [False, True])
def test_a_closed_port_and_a_server_that_never_answers(capsys, monkeypatch, listens):
    monkeypatch.setattr("pipeline.submission.client.CONNECT_SECONDS", 0.2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert f"no Ray job server answers at http://{address}" in refusal(capsys, "--address", address)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (json.dumps({"ray_version": "2.9.3"}), "runs Ray 2.9.3, and circleval needs Ray 2.58 or a later 2.x"),
        (json.dumps({"ray_version": "3.0.0"}), "runs Ray 3.0.0"),
        ("<html>", "no Ray job server answers"),
    ],
)
def test_another_version_or_another_service(capsys, body, message):
    class Other(Handler):
        def do_GET(self):
            self.answer(200, body)

    with serving(Other) as address:
        assert message in refusal(capsys, "--address", address)


def test_a_proxy_gets_the_headers_of_the_environment(capsys, monkeypatch):
    class Proxy(Handler):
        def do_GET(self):
            super().do_GET() if self.headers["X-Team"] == "vision" else self.answer(403, "no team")

    with serving(Proxy) as address:
        assert "go in RAY_JOB_HEADERS" in refusal(capsys, "--address", address)
        for wrong in ("X-Team: secret", '["secret"]', '{"secret": 1}'):
            monkeypatch.setenv("RAY_JOB_HEADERS", wrong)
            assert "must be a JSON object" in (said := refusal(capsys, "--address", address))
            assert "secret" not in said
        monkeypatch.setenv("RAY_JOB_HEADERS", '{"X-Team": "vision"}')
        assert call(capsys, "list", "--json", "--address", address)[:2] == (0, "[]\n")


def test_a_gateway_without_its_cluster_is_quoted(capsys):
    class Gateway(Handler):
        def do_GET(self):
            self.answer(502)

    with serving(Gateway) as address:
        assert "502 Server Error: Bad Gateway" in refusal(capsys, "--address", address)


def test_tls_errors_are_named_and_their_remedy_works(capsys, monkeypatch, tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", "key", "-out", "cert"], cwd=tmp_path, check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with serving(Handler, tls) as address:
        assert "is not trusted: self" in refusal(capsys, "--address", address)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
        assert call(capsys, "list", "--address", address)[0] == 0

    class Plain(Handler):
        def handle(self):
            self.connection.recv(1 << 16)
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    with serving(Plain) as address:
        assert "without TLS takes http://" in refusal(capsys, "--address", address.replace("http", "https"))


def test_an_upload_outlasts_the_wait_for_a_connection_and_keeps_earlier_ones_alive(monkeypatch, tmp_path, rng):
    requests, first_seconds = [], 0.5

    class Slow(Handler):
        def do_GET(self):
            requests.append(("GET", self.path))
            super().do_GET()

        def do_PUT(self):
            requests.append(("PUT", self.path))
            size = int(self.headers["Content-Length"])
            time.sleep(1.2 * first_seconds * (size > 1000))
            self.rfile.read(size)
            self.answer(200)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.answer(200, json.dumps({"job_id": "it", "submission_id": "it"}))

    for name, size in (("small", 1), ("large", 16 << 20)):  # more than the sockets hold
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(rng.bytes(size))
    monkeypatch.setattr("pipeline.execution.ray_internals.RENEWAL_SECONDS", first_seconds)
    monkeypatch.setattr("pipeline.submission.client.CONNECT_SECONDS", first_seconds)
    with serving(Slow) as address:
        runtime_env = {"working_dir": str(tmp_path / "small"), "py_modules": [str(tmp_path / "large")]}
        assert JobServer(address).submit(Bundle("true", runtime_env), "out") == "it"
    small, large = (request for request in requests if request[0] == "PUT")
    assert ("GET", small[1]) in requests[requests.index(large) :]


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (SubprocessCalledProcessError(1, "pip", "Collecting\n" * 99 + "ERROR: no h5py"), "Collecting ERROR: no h5py"),
        ("Failed to install runtime_env within the timeout of 600 seconds.\nTimeoutError", "it took over 600 s; "),
        ("Traceback:\nOSError: No space left on device\n", ": OSError: No space left on device"),
    ],
)
def test_an_environment_that_cannot_be_set_up_keeps_its_cause(report, cause):
    reason = _failure_of(RuntimeEnvSetupError(str(report))).reason
    assert cause in reason
    assert len(reason) < 200
