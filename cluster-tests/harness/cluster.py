"""Starts, breaks and stops tercetd processes on loopback."""
import base64
import ctypes
import http.client
import json
import os
import random
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TERCETD = Path(os.environ.get("TERCETD", ROOT / "build/tercetd")).resolve()
HOST = "127.0.0.1"
PATIENCE_S = 60

# Below the ephemeral range, so that no outgoing connection takes the port of a node that is down.
# Each of pytest's workers has a share of its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_SHARE = 10000 // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
PORTS = range(10000, 20000)[_WORKER * _SHARE:][:_SHARE]
HTTP_DISTANCE = 10000  # From a node's AMQP port to that of its API.
DEFAULT_HTTP_PORT = 15672  # Left to the test of a node without settings.
PR_SET_PDEATHSIG = 1
CRASH_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:|invariant failed")

_libc = ctypes.CDLL(None)
_ports_given = {DEFAULT_HTTP_PORT}


def wait_until(what: str, condition: Callable[[], object], pause_s: float = 0.01) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause_s)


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
        if _ports_given.isdisjoint(ports) and all(
                is_free(port) and is_free(port + HTTP_DISTANCE) for port in ports):
            _ports_given.update(ports)
            return ports


def clean_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("TERCET_")}


def die_with_parent() -> None:
    _libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def basic_login(login: str) -> str:
    """The Authorization header for `user:password`."""
    return f"Basic {base64.b64encode(login.encode()).decode()}"


class Answer(NamedTuple):
    status: int
    body: Any


class Node:
    """One tercetd, across its restarts. `settings` become its flags at each start."""

    def __init__(self, folder: Path, port: int, settings: dict[str, str]) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.name = folder.name
        self.port = port
        self.http_port = port + HTTP_DISTANCE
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
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, preexec_fn=die_with_parent)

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

    def excuse_clients(self) -> None:
        self.serving = False
        self.faults += 1

    def send_fault(self, signum: int) -> None:
        assert self.process.poll() is None, f"{self.name} had already exited:\n{self.log()}"
        self.excuse_clients()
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

    def wipe(self) -> None:
        shutil.rmtree(self.data_dir)

    def request(self, method: str, path: str, body: Any = None, login: str = "guest:guest",
                content_type: str = "application/json") -> Answer:
        """Sends bytes as they are, and any other body as JSON."""
        text = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=PATIENCE_S)
        try:
            connection.request(method, path, text, {
                "Authorization": basic_login(login), "Content-Type": content_type})
            response = connection.getresponse()
            return Answer(response.status, json.loads(response.read() or "null"))
        finally:
            connection.close()

    def api(self, method: str, path: str, body: Any = None) -> Any:
        """Asks until the node is able to answer, and expects success."""
        answers: list[Answer] = []

        def answered() -> bool:
            assert self.process.poll() is None, f"{self.name} exited:\n{self.log()}"
            try:
                answers.append(self.request(method, path, body))
            except ConnectionError:
                return False
            return answers[-1].status != http.HTTPStatus.SERVICE_UNAVAILABLE
        wait_until(f"{self.name} answers {method} {path}", answered)
        assert answers[-1].status < 300, f"{method} {path}: {answers[-1]}"
        return answers[-1].body

    def members(self) -> dict[str, Any]:
        return {member["name"]: member for member in self.api("GET", "/api/members")}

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


def wait_settled(nodes: Sequence[Node]) -> list[Any]:
    """Until each node says that these are the members, all is well, and nothing will move.
    Returns the members as they were then."""
    views: list[Any] = []

    def shares(view: Any) -> dict[str, tuple[int, int]]:
        return {each["name"]: (each["leaders"], each["replicas"]) for each in view["members"]}

    def all_agree() -> bool:
        views.clear()
        for node in nodes:
            views.append(view := node.api("GET", "/api/cluster"))
            # One that has yet to hear of a change calls the cluster settled as it was before.
            if not (view["settled"] and view["health"] == "healthy" and
                    shares(view) == shares(views[0])):
                return False
        return shares(views[0]).keys() == {node.settings["name"] for node in nodes}
    wait_until("the cluster has settled", all_agree)
    return list(views[0]["members"])


class Cluster:
    """Nodes that are set up to found a cluster, but not yet started."""

    def __init__(self, folder: Path, size: int, **settings: str) -> None:
        self._folder = folder
        self._settings = {"secret": secrets.token_hex(16), **settings}
        self.nodes: list[Node] = []
        self.retired: list[Node] = []
        for _ in range(size):
            self.add(seeds="")
        seeds = ",".join(node.settings["peer_listen"] for node in self)
        for node in self:
            if size > 1:
                node.settings["seeds"] = settings.get("seeds", seeds)
            elif "secret" not in settings:
                del node.settings["secret"]

    def add(self, **settings: str) -> Node:
        """Sets up one more node. Unless told otherwise, it will join those that are here."""
        name, (port, peer_port) = f"n{len(self.nodes) + len(self.retired)}", free_ports(2)
        self.nodes.append(Node(self._folder / name, port, {
            "name": name, "amqp_listen": f"{HOST}:{port}", "peer_listen": f"{HOST}:{peer_port}",
            "seeds": ",".join(node.settings["peer_listen"] for node in self),
            **self._settings, **settings}))
        return self.nodes[-1]

    def retire(self, node: Node) -> None:
        """For one that is no longer a member. It is stopped with the others."""
        self.nodes.remove(node)
        self.retired.append(node)

    def wait_settled(self) -> list[Any]:
        return wait_settled(self.nodes)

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
        problems = [problem for node in self.nodes + self.retired for problem in node.close()]
        assert not problems, "\n".join(problems)
