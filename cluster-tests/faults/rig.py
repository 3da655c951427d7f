"""A cluster of machines under a workload, and the history that it makes."""
import itertools
import math
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

from faults.checker import Violation, check
from faults.disk import Disk
from faults.history import History, Outage
from faults.machine import Machine
from faults.network import Network
from faults.system import ToolFailed
from faults.workload import Workload
from harness.cluster import HOST, wait_settled

AMQP_PORT, PEER_PORT = 5672, 25672
LINK_TIMEOUT_S = 3
SCRUB_INTERVAL_S = 1
# Small, so that checkpoints, recycled segments and snapshots happen all the time.
SETTINGS = {"checkpoint_size": "256KiB", "log_retention": "1MiB", "min_free_disk": "16MiB",
            "link_timeout": f"{LINK_TIMEOUT_S}s", "scrub_interval": f"{SCRUB_INTERVAL_S}s"}


def what_is_missing() -> str | None:
    """Why this machine cannot run a rig, if it cannot."""
    if os.geteuid() != 0:
        return "network namespaces and mounts need root"
    if lacking := [tool for tool in ("ip", "tc", "nft", "mkfs.ext4") if not shutil.which(tool)]:
        return f"not installed: {', '.join(lacking)}"
    if not find_spec("fusepy"):
        return "not installed: python3-fusepy"
    try:
        with closing(Network()) as network, tempfile.TemporaryDirectory() as folder:
            host = network.add_host()
            with host.filtering([host], "drop"), host.throttled(1, 1):
                Disk(Path(folder)).close()
    except (OSError, ToolFailed) as error:
        return f"the kernel refuses namespaces, nftables, FUSE or loop devices: {error}"
    return None


class Rig:
    def __init__(self, folder: Path, size: int = 3) -> None:
        self.folder, self._size = folder, size
        self.nodes: list[Machine] = []
        self.history = History([], [])
        self._names = (f"n{number}" for number in itertools.count())
        self._secret = secrets.token_hex(16)
        self._outages: list[Outage] = []  # Those that last until the cluster has recovered.

    def __enter__(self) -> "Rig":
        with ExitStack() as cleanup:
            self._network = cleanup.enter_context(closing(Network()))
            cleanup.callback(lambda: self.discard(*self.nodes))
            for _ in range(self._size):
                self.new_machine()
            self.start(self.nodes)
            self.workload = Workload(self.history, self.nodes)
            cleanup.callback(lambda: self.workload.stop())
            self.recover()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def new_machine(self) -> Machine:
        name, host = next(self._names), self._network.add_host()
        self.nodes.append(Machine(self.folder / name, AMQP_PORT, {
            **SETTINGS, "name": name, "secret": self._secret, "amqp_listen": f"{HOST}:{AMQP_PORT}",
            "peer_listen": f"{host.address}:{PEER_PORT}"}, host))
        return self.nodes[-1]

    def discard(self, *nodes: Machine) -> None:
        problems = []
        for node in nodes:
            self.nodes.remove(node)
            self._outages = [each for each in self._outages if each.node != node.name]  # For good.
            problems += node.close()
        assert not problems, "\n".join(problems)

    def without(self, *absent: Machine) -> list[Machine]:
        return [node for node in self.nodes if node not in absent]

    def launch(self, node: Machine) -> None:
        node.settings["seeds"] = ",".join(each.settings["peer_listen"] for each in self.nodes)
        node.launch()

    def start(self, nodes: list[Machine]) -> None:
        for node in nodes:
            self.launch(node)
        for node in nodes:
            node.wait_ready()

    def excuse(self, nodes: Iterable[Machine]) -> None:
        """Until the next recovery, these nodes may close their clients. If there are two, so may
        all: those two can be the majority of some shard."""
        names = {node.name for node in nodes} | self._excused()
        if len(names) > 1:
            names |= {node.name for node in self.nodes}
        outages = [Outage(name, time.monotonic(), math.inf) for name in names - self._excused()]
        self._outages += outages
        self.history.outages += outages

    def _excused(self) -> set[str]:
        return {outage.node for outage in self._outages}

    def wait_for_progress(self) -> None:
        """On every node that has no excuse."""
        self.workload.wait_for_progress(
            node for node in self.nodes if node.name not in self._excused())

    def recover(self) -> None:
        """Once the faults have ended: waits until the cluster is whole and every node serves."""
        for node in self.nodes:
            node.wait_ready()
        wait_settled(self.nodes)
        self.workload.wait_for_progress(self.nodes)
        while self._outages:
            self._outages.pop().end = time.monotonic()

    def finish(self) -> list[Violation]:
        """Drains the queues, and checks the history."""
        self.workload.finish()
        return check(self.history)

    def begin_again(self) -> None:
        """With new queues and an empty history, on the same nodes."""
        self.history = History([], [])
        self.workload = Workload(self.history, self.nodes)
