"""Test hosts on this machine, each in its own network, PID, mount and UTS namespaces.

They share the file system, except for /run, which holds each host's home. They have no route to
anything but each other, and see no process of another host.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bidaf.search.executors.ray.session import create_isolated_home
from tests.helpers import ROOT

HOME = "/run/home"
PYTHONPATH = f"{ROOT}:{ROOT}/tests/cluster/startup"
_NAMESPACES = "--net", "--pid", "--mount", "--uts"
# The host ends when its stdin is closed, so also when the test process is killed.
_INIT_SCRIPT = f"""
set -e
hostname "$1"
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
mount --bind "$2/hosts" /etc/hosts
cp -r "$2/home" {HOME}
echo ready
cat >/dev/null
exit
"""


def require_programs(*names):
    """Skip the test unless it can create hosts, and `names` are installed."""
    if os.geteuid() != 0:
        pytest.skip("requires root, to create namespaces")
    if missing := [name for name in ("unshare", "nsenter", "ip", *names) if not shutil.which(name)]:
        pytest.skip(f"requires {', '.join(missing)}")


class Host:
    def __init__(self, name, address, directory):
        self.name, self.address, self._directory = name, address, directory
        self.env = os.environ | {
            "HOME": HOME,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": PYTHONPATH,
            "RAY_TMPDIR": "/run",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # At Ray's 15, other tests would starve the workers.
        }
        argv = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        self._process = subprocess.Popen(
            [*argv, "bash", "-c", _INIT_SCRIPT, "init", name, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._process.stdout.readline() == b"ready\n"
        (self.init,) = psutil.Process(self._process.pid).children()

    def _wrap(self, argv):
        prefix = "nsenter", f"--target={self.init.pid}", *_NAMESPACES
        return [*prefix, "env", f"--chdir={self._directory}", *map(str, argv)]

    def run(self, *argv, env=None, check=True):
        """Run a command to its end, and return its stdout."""
        result = subprocess.run(
            self._wrap(argv),
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result.stdout

    def start(self, *argv, log, env=None):
        """Start a command, with its output in the file `log`."""
        with open(log, "a") as output:
            return subprocess.Popen(
                self._wrap(argv),
                env=self.env | (env or {}),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def find_processes(self, text):
        """Return this host's processes whose command line contains `text`."""
        namespace, processes = os.readlink(f"/proc/{self.init.pid}/ns/pid"), []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                is_here = os.readlink(f"/proc/{process.pid}/ns/pid") == namespace
                if is_here and text in " ".join(process.cmdline()):
                    processes.append(process)
        return processes

    def close(self):
        """End every process of the host, as a power failure does."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self.init.kill()
        self._process.communicate()


@contextlib.contextmanager
def open_hosts(directory, *names):
    """Yield a Host for each of `names`, on one subnet. `directory` is their working directory."""
    addresses = {name: f"10.77.0.{index}" for index, name in enumerate(names, 1)}
    entries = [f"{address} {name}\n" for name, address in addresses.items()]
    (directory / "hosts").write_text("".join(["127.0.0.1 localhost\n", *entries]))
    (directory / "home").mkdir()
    create_isolated_home(directory / "home")
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(contextlib.closing(Host(name, address, directory)))
            for name, address in addresses.items()
        ]
        ip_command = "nsenter", f"--target={hosts[0].init.pid}", "--net", "ip", "link", "add"
        subprocess.run([*ip_command, "name", "eth0", "type", "bridge"], check=True)
        for host in hosts[1:]:
            link = "name", host.name, "master", "eth0", "up", "type", "veth"
            peer = "peer", "name", "eth0", "netns", str(host.init.pid)
            subprocess.run([*ip_command, *link, *peer], check=True)
        for host in hosts:
            host.run("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        yield hosts
