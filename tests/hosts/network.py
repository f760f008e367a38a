"""Test hosts on this machine, each with its own network, processes, name and disk. They need root.

The bridge lies in a namespace of its own and has no address, and no host has a route beyond it, so nothing can leave.
No namespace has a name: each ends with its first process, and that ends with this one.
"""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.running import ROOT, descendants, eventually

PROGRAMS = ("ip", "nft", "unshare", "nsenter", "ping", "vde_switch", "wirefilter")
NAMES = ("head", "worker1", "worker2", "worker3", "joiner", "s3", "client")
ADDRESSES = {name: f"192.0.2.{number}" for number, name in enumerate(NAMES, 10)}
TOOLS = "/mnt"
"""Where a host sees the programs that it has. Its own disk is /tmp."""

_BOOT = f"""
set -e
hostname "$1"
mount --bind "$3" {TOOLS}
mount -t tmpfs shm /dev/shm
for file in hosts resolv.conf nsswitch.conf; do mount --bind "$2/etc/$file" "/etc/$file"; done
exec 3<"$2"
mount -t tmpfs checkout "$4"
mount --no-canonicalize --bind /proc/self/fd/3 /tmp
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true
ip link set lo up
echo ready
read -r _
"""


class Host:
    """What is on its disk outlasts `kill`."""

    def __init__(self, name, disk, tools, environment):
        self.name, self.disk, self._tools, self._first = name, disk, tools, None
        self.environment = {"HOME": "/tmp/home", "LANG": "C.UTF-8", **environment}
        files = {
            "hosts": "127.0.0.1 localhost\n"
            + "".join(f"{address} {host_name}\n" for host_name, address in ADDRESSES.items()),
            "resolv.conf": "nameserver 127.0.0.1\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        }
        for file, text in files.items():
            self.write(f"etc/{file}", text)
        (disk / "home").mkdir(exist_ok=True)

    @property
    def is_up(self):
        return self._first is not None

    def boot(self):
        isolation = ["--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        self._first = subprocess.Popen(
            ["unshare", *isolation, "bash", "-c", _BOOT, "boot", self.name, self.disk, self._tools, ROOT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
        )
        assert (said := self._first.stdout.readline()) == b"ready\n", said
        [self.pid] = descendants(self._first.pid)

    def kill(self):
        """As a power cut does to its processes: the kernel kills them all with the first."""
        if self._first:
            os.kill(self.pid, signal.SIGKILL)
            self._first.communicate()
            self._first = None

    def write(self, name, text):
        (path := self.disk / name).parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(".draft")).write_text(text)
        draft.rename(path)

    def start(self, *command, **environment):
        """A command in its home folder."""
        inside = ["nsenter", "--target", self.pid, "--net", "--mount", "--uts", "--ipc", "--pid"]
        variables = [f"{name}={value}" for name, value in (self.environment | environment).items()]
        return Process([*inside, "env", "--ignore-environment", "--chdir=/tmp/home", *variables, *command], self.disk)

    def run(self, *command, **environment):
        return self.start(*command, **environment).finish().out

    def ip(self, *commands):
        self.run("sh", "-ec", "\n".join(f"ip {command}" for command in commands))

    def processes(self, pattern):
        """Those whose command line matches."""
        found = []
        for pid in descendants(self.pid):
            with suppress(OSError):
                found += [pid] * bool(re.search(pattern, Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")))
        return found

    def tries_at_other_addresses(self):
        """How often, since it booted, a process has asked for an address that is not on the bridge."""
        names, values = (line.split() for line in Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()[:2])
        return int(values[names.index("OutNoRoutes")])


class Process:
    def __init__(self, command, disk):
        (logs := disk / "logs").mkdir(exist_ok=True)
        number = len(list(logs.glob("*.out")))
        self._out, self._err = logs / f"{number}.out", logs / f"{number}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self._process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=out, stderr=err)

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def status(self):
        return self._process.poll()

    def until(self, condition, seconds=600):
        """What `condition` gives once it is true. The command must still be running."""

        def checked():
            time.sleep(0.2)
            assert self.status is None, self.out + self.err
            return condition()

        return eventually(checked, seconds)

    def wait(self):
        return self._process.wait(900)

    def finish(self, status=0):
        assert self.wait() == status, self.out + self.err
        return self


class Network:
    def __init__(self, folder, tools, environment):
        self._switch = Host("switch", folder / "switch", tools, {"PATH": os.environ["PATH"]})
        self.hosts = {name: Host(name, folder / name, tools, environment) for name in NAMES}
        self._bridges, self._delayed = dict.fromkeys(NAMES, "lan"), set()
        self._loses = False

    def __enter__(self):
        self._switch.boot()
        self._switch.ip("link add lan type bridge", "link set lan up")
        return self

    def __exit__(self, *_):
        for host in (*self.hosts.values(), self._switch):
            host.kill()

    def boot(self, host):
        host.boot()
        # A host that comes back has its old hardware address, which the others remember.
        hardware = f"02:00:00:00:00:{NAMES.index(host.name):02x}"
        # No host can name another's namespace by its process, so the cable is laid from here.
        cable = f"link add {host.name} netns {self._switch.pid} type veth peer eth0 address {hardware} netns {host.pid}"
        subprocess.run(["ip", *cable.split()], check=True)
        host.ip(f"address add {ADDRESSES[host.name]}/24 dev eth0", "link set eth0 up")
        self.reconnect(host)
        if self._loses:
            self._lose(host)

    def kill(self, host):
        """Its cable goes first, so that no connection is closed in good order."""
        assert not host.tries_at_other_addresses(), host.name
        self._switch.ip(f"link delete {host.name}")
        host.kill()

    def cut_off(self, host):
        self._switch.ip(f"link set {host.name} nomaster")

    def hide(self, hidden, host):
        """All that `host` sends to `hidden` is lost, until it boots again."""
        host.ip(f"neighbour replace {ADDRESSES[hidden.name]} lladdr 02:00:00:00:00:ff dev eth0 nud permanent")

    def reconnect(self, host):
        self._switch.ip(f"link set {host.name} master {self._bridges[host.name]} up")

    @contextmanager
    def degraded(self):
        """Each packet between two hosts takes 50 ms, and one in a hundred is lost."""
        self._set_quality(is_bad=True)
        try:
            yield
        finally:
            self._set_quality(is_bad=False)

    def _set_quality(self, *, is_bad):
        self._loses = is_bad
        for name, host in self.hosts.items():
            if is_bad and name not in self._delayed:
                self._lay_slow_cable(name)
            self._bridges[name] = f"{name}-slow" if is_bad else "lan"
            if host.is_up:
                self.reconnect(host)
                self._lose(host) if is_bad else host.run("nft", "flush", "ruleset")

    def _lose(self, host):
        chain = "chain input { type filter hook input priority 0; iifname eth0 numgen random mod 100 0 drop; }"
        host.run("nft", f"table ip loss {{ {chain}; }}")

    def _lay_slow_cable(self, name):
        """Of 25 ms each way. Not every kernel has netem, so packets go through a program between two taps."""
        near, far = f"{name}-near", f"{name}-far"
        self._switch.ip(f"link add {name}-slow type bridge", f"link set {name}-slow up")
        for tap, bridge in ((near, f"{name}-slow"), (far, "lan")):
            self._switch.ip(f"tuntap add {tap} mode tap", f"link set {tap} master {bridge} up")
        self._switch.run("vde_switch", "--daemon", "--hub", "--tap", near, "--sock", f"/tmp/{near}")
        self._switch.run("setsid", "-f", "sh", "-c", f"sleep infinity | wirefilter -v /tmp/{near}:tap://{far} -d 25")
        eventually(lambda: "LOWER_UP" in self._switch.run("ip", "link", "show", far))
        self._delayed.add(name)
