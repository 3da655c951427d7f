"""Starts, breaks and stops tercetd processes on loopback."""
import ctypes
import os
import random
import re
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TERCETD = Path(os.environ.get("TERCETD", ROOT / "build/tercetd")).resolve()
HOST = "127.0.0.1"
PATIENCE_S = 60

# Below the ephemeral range, so that no outgoing connection takes the port of a node that is down.
PORTS = range(10000, 15000)
PR_SET_PDEATHSIG = 1
CRASH_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:|invariant failed")

_libc = ctypes.CDLL(None)
_ports_given: set[int] = set()


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # Connections that linger after a close would not stop a node from listening either.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_ports(count: int) -> range:
    """Consecutive ports. Chosen at random, so that two test runs at once seldom collide."""
    while True:
        start = random.randrange(len(PORTS) - count)
        ports = PORTS[start:start + count]
        if _ports_given.isdisjoint(ports) and all(map(is_free, ports)):
            _ports_given.update(ports)
            return ports


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("TERCET_")}


def _die_with_parent() -> None:
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Node:
    """One tercetd, across its restarts. `settings` become its flags at each start."""

    def __init__(self, folder: Path, port: int, settings: dict[str, str]) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.name = folder.name
        self.port = port
        self.settings = settings
        self.environment: dict[str, str] = {}
        self.data_dir = folder / "tercet-data"
        self.log_path = folder / "log"
        self.log_path.touch()
        self.serving = False
        self.faults = 0  # Lets a client tell whether its node was broken since it connected.
        self._process: subprocess.Popen[bytes] | None = None
        self._log_offset = 0

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, f"{self.name} is not running"
        return self._process

    def log(self) -> str:
        """What the node has logged since it was last launched."""
        return self.log_path.read_bytes()[self._log_offset:].decode(errors="replace")

    def launch(self) -> None:
        assert self._process is None, f"{self.name} is already running"
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in self.settings.items()]
        self._log_offset = self.log_path.stat().st_size
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [str(TERCETD), *flags], cwd=self.folder, env=clean_environment() | self.environment,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=_die_with_parent)

    def wait_for_log(self, text: str) -> None:
        def logged() -> bool:
            assert self.process.poll() is None, f"{self.name} exited:\n{self.log()}"
            return text in self.log()
        wait_until(f"{self.name} logs {text!r}", logged)

    def wait_ready(self) -> None:
        self.wait_for_log("ready:")
        self.serving = True

    def start(self) -> None:
        self.launch()
        self.wait_ready()

    def wait_exit(self) -> int:
        status = self.process.wait(PATIENCE_S)
        self._process = None
        return status

    def send_fault(self, signum: int) -> None:
        assert self.process.poll() is None, f"{self.name} had already exited:\n{self.log()}"
        self.serving = False
        self.faults += 1
        self.process.send_signal(signum)

    def kill(self) -> None:
        self.send_fault(signal.SIGKILL)
        self.wait_exit()

    def terminate(self) -> None:
        self.send_fault(signal.SIGTERM)
        status = self.wait_exit()
        assert status == 0, f"{self.name} answered SIGTERM with status {status}:\n{self.log()}"

    def freeze(self) -> None:
        self.send_fault(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024

    def close(self) -> list[str]:
        """Stops the node, and returns what went wrong with it that no test asked for."""
        problems = []
        if self._process:
            if self._process.poll() is not None:
                problems.append("exited by itself")
            # SIGTERM rather than SIGKILL, as leaks are reported only on a clean exit.
            self._process.terminate()
            self.thaw()
            try:
                if status := self.wait_exit():
                    problems.append(f"ended with status {status}")
            except subprocess.TimeoutExpired:
                self.kill()
                problems.append("ignored SIGTERM")
        log = self.log_path.read_text(errors="replace")
        if report := CRASH_REPORT.search(log):
            problems.append(f"reported: {log[report.start():][:6000]}")
        return [f"{self.name} {problem}" for problem in problems]


class Cluster:
    """Nodes that are set up to found a cluster, but not yet started."""

    def __init__(self, folder: Path, size: int, **settings: str) -> None:
        ports = free_ports(2 * size)
        peers = [f"{HOST}:{port}" for port in ports[size:]]
        if size > 1:
            settings = {"seeds": ",".join(peers), "secret": secrets.token_hex(16), **settings}
        self.nodes = [
            Node(folder / f"n{i}", ports[i], {
                "name": f"n{i}", "amqp_listen": f"{HOST}:{ports[i]}", "peer_listen": peers[i],
                **settings})
            for i in range(size)]

    def __getitem__(self, index: int) -> Node:
        return self.nodes[index]

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def without(self, *absent: Node) -> list[Node]:
        return [node for node in self if node not in absent]

    def start(self) -> "Cluster":
        for node in self:
            node.launch()
        for node in self:
            node.wait_ready()
        return self

    def kill(self) -> None:
        """All at once, so that no node outlives another long enough to react."""
        for node in self:
            node.send_fault(signal.SIGKILL)
        for node in self:
            node.wait_exit()

    def terminate(self) -> None:
        for node in self:
            node.terminate()

    def close(self) -> None:
        problems = [problem for node in self for problem in node.close()]
        assert not problems, "\n".join(problems)
