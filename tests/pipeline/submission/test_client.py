"""Servers that are not the job server that `submit` needs."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.cluster import use_token
from tests.support.running import call


@pytest.fixture(autouse=True)
def plain_client(monkeypatch):
    use_token(monkeypatch, "token")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.delenv("RAY_API_SERVER_ADDRESS", raising=False)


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
        (json.dumps({"ray_version": "2.9.3"}), "runs Ray 2.9.3, and circleval needs Ray 2.61 or a later 2.x"),
        (json.dumps({"ray_version": "3.0.0"}), "runs Ray 3.0.0"),
        ("<html>", "no Ray job server answers"),
    ],
)
def test_another_version_or_another_service(capsys, body, message):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert message in refusal(capsys, "--address", f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
