"""A running broker as the workloads see it, and what measuring one of them gives."""
import ctypes
import subprocess
import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.certificates import LOOPBACK, issue
from harness.cluster import die_with_parent

SAMPLE_S, QUIET_S, QUIET_SHARE, LONGEST_REST_S = 0.01, 0.05, 0.2, 2

_libc = ctypes.CDLL(None)


@dataclass
class Broker:
    """Each list has an item for each node. Queues are declared through the first."""
    folder: Path
    pids: list[int]
    ports: list[int]
    tls_ports: list[int] = field(default_factory=list)
    http_ports: list[int] = field(default_factory=list)
    # The command line for each errand of interfaces.py, and its environment.
    commands: dict[str, list[str]] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    # Two nodes that do not lead those queues, and if possible have no replica of them.
    outsiders: Sequence[int] = (1, 2)
    version: str = ""


@dataclass
class Timing:
    """`count` things were done in `seconds`, from the time.time() `began`."""
    count: float
    began: float
    seconds: float
    confirm_ms: float | None = None  # The median.


@dataclass
class Figure:
    rate: float
    cpu_us: list[float]  # Of each node, for each thing done.
    confirm_ms: float | None = None


# Takes the seconds that it should last, if it is one that goes by the clock.
Job = Callable[[Broker, float], Timing]


class Failure(Exception):
    """A workload did not run through."""


@contextmanager
def background(command: Sequence[object], log: Path, **options: Any) -> Iterator[int]:
    with log.open("ab") as out, subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.DEVNULL, stdout=out, stderr=out,
            preexec_fn=die_with_parent, **options) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def write_certificates(folder: Path) -> None:
    """Makes ca.pem, and cert.pem and key.pem for loopback."""
    authority = issue("CN=authority")
    server = issue("CN=broker", authority, LOOPBACK)
    (folder / "ca.pem").write_bytes(authority.pem)
    (folder / "cert.pem").write_bytes(server.pem)
    (folder / "key.pem").touch(0o600)
    (folder / "key.pem").write_bytes(server.key_pem())


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise Failure(f"process {pid} has gone")
    return time.clock_gettime(clock.value)


def rest(broker: Broker) -> None:
    """Lets it clear up after one workload, so that the next does not pay for that."""
    for _ in range(int(LONGEST_REST_S / QUIET_S)):
        before = sum(map(cpu_seconds, broker.pids))
        time.sleep(QUIET_S)
        if sum(map(cpu_seconds, broker.pids)) - before < QUIET_S * QUIET_SHARE:
            return


def measure(job: Job, broker: Broker, seconds: float) -> Figure:
    """Samples the nodes' CPU times throughout, so as to leave out the job's setting up."""
    times: list[float] = []
    used: list[list[float]] = []
    done = threading.Event()

    def sample() -> None:
        used.append([cpu_seconds(pid) for pid in broker.pids])
        times.append(time.time())

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_S):
            sample()

    def used_at(moment: float, node: int) -> float:
        after = min(max(bisect(times, moment), 1), len(times) - 1)
        share = (moment - times[after - 1]) / (times[after] - times[after - 1])
        return used[after - 1][node] + share * (used[after][node] - used[after - 1][node])

    rest(broker)
    sample()
    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        timing = job(broker, seconds)
    finally:
        done.set()
        sampler.join()
    sample()
    cpu_us = [(used_at(timing.began + timing.seconds, node) - used_at(timing.began, node))
              / timing.count * 1e6 for node in range(len(broker.pids))]
    return Figure(timing.count / timing.seconds, cpu_us, timing.confirm_ms)
