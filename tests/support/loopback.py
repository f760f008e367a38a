"""Ports and sockets on this machine."""

import os
import random
import socket
from contextlib import suppress
from pathlib import Path

_LOOPBACK = {"0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F"}


def free_ports(count):
    """From below the range that the system hands out, so that they stay free until a server takes them."""
    ports = set()
    while len(ports) < count:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def sockets_of(pids):
    """For each TCP or UDP socket of these processes, whether it is on loopback alone."""
    inodes = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    inodes.add(os.readlink(descriptor).removeprefix("socket:[").removesuffix("]"))
    tables = [path for name in ("tcp", "tcp6", "udp", "udp6") if (path := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1]: row[1].partition(":")[0] in _LOOPBACK for row in rows if row[9] in inodes}
