"""Machines that run systemd, on which anything can be installed without a trace on this one."""
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from faults.network import Host
from harness.cluster import wait_until

BOOT = Path(__file__).with_name("boot")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def own_cgroup() -> Path:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = next(place for _, place, kind, *_ in mounts if kind == "cgroup2")
    return Path(top + Path("/proc/self/cgroup").read_text().split("0::")[1].split()[0])


class Scratch:
    """Has what harness.job wants to know of a node."""

    def __init__(self, folder: Path, host: Host, shared: Path) -> None:
        folder.mkdir()
        self.name, self.host = folder.name, host
        self.serving, self.faults = True, 0
        self._cgroup = Path(tempfile.mkdtemp(prefix="tercet-scratch-", dir=own_cgroup()))
        with host.entered():
            self._unshare = subprocess.Popen(
                ["unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child",
                 BOOT, folder, self.name, shared], stdin=subprocess.DEVNULL,
                preexec_fn=lambda: (self._cgroup / "cgroup.procs").write_text("0"))

    def wait_booted(self) -> None:
        def booted() -> bool:
            assert self._unshare.poll() is None, f"{self.name} did not boot"
            return bool(self._init()) and self.path("/run/systemd/journal/stdout").exists() and (
                self.path("/etc/hostname").read_text().strip() == self.name)
        wait_until(f"{self.name} has booted", booted)

    def _init(self) -> str:
        pid = self._unshare.pid
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()

    def path(self, inside: str) -> Path:
        init = self._init()
        assert init, f"{self.name} is not running"
        return Path(f"/proc/{init}/root{inside}")

    def attempt(self, script: str, **variables: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            ["nsenter", "--target", self._init(), "--mount", "--pid", "--uts", "--ipc", "--net",
             "--root", "--wd", "bash", "-euc", script],
            env={"PATH": PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive", **variables},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
            check=False)

    def run(self, script: str, **variables: str) -> str:
        result = self.attempt(script, **variables)
        assert result.returncode == 0, f"on {self.name}:\n{script}\n{result.stdout[-3000:]}"
        return result.stdout.strip()

    def close(self) -> None:
        if self._unshare.poll() is None:
            print(self.attempt("journalctl --no-pager --lines 25").stdout)
            os.kill(int(self._init()), signal.SIGKILL)
        self._unshare.wait()
        for group, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(group)
