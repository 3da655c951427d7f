"""Fixtures. Whatever a test starts is stopped, and a crash or a sanitizer's report fails it."""
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from pika.adapters.blocking_connection import BlockingChannel

from harness.clients import channel_to, declare_queue
from harness.cluster import Cluster
from harness.stage import Stage
from harness.wire import Wire

pytest_plugins = ["faults.fixtures"]

LOG_TAIL_LINES = 40


def dispose(cluster: Cluster) -> None:
    """Keeps the logs and drops the data, which is large. pytest shows the print on a failure."""
    try:
        cluster.close()
    finally:
        for node in cluster.nodes + cluster.retired:
            tail = node.log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
            print(f"--- {node.log_path}", *tail, sep="\n")
            shutil.rmtree(node.data_dir, ignore_errors=True)


@pytest.fixture
def new_cluster(tmp_path: Path) -> Iterator[Callable[..., Cluster]]:
    """Makes a cluster of the test's own, for it to start and to break."""
    with ExitStack() as cleanup:
        def make(size: int = 3, **settings: str) -> Cluster:
            cluster = Cluster(tmp_path, size, **settings)
            cleanup.callback(dispose, cluster)
            return cluster
        yield make


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    cluster = Cluster(tmp_path_factory.mktemp("shared"), 3, max_message_size="16MiB")
    try:
        yield cluster.start()
    finally:
        dispose(cluster)


@pytest.fixture
def cluster(shared_cluster: Cluster) -> Iterator[Cluster]:
    """Three healthy nodes that many tests share, so names must be unique."""
    # Each leader is at home again, even if an earlier test starved a node.
    shared_cluster.wait_settled()
    yield shared_cluster
    for node in shared_cluster:
        assert node.process.poll() is None, f"{node.name} exited:\n{node.log()[-6000:]}"


@pytest.fixture
def connect() -> Iterator[Callable[..., BlockingChannel]]:
    """Opens a connection to a node, and returns a channel on it in confirm mode."""
    with ExitStack() as cleanup:
        yield lambda node, **options: cleanup.enter_context(channel_to(node, **options))


@pytest.fixture
def channel(cluster: Cluster, connect: Callable[..., BlockingChannel]) -> BlockingChannel:
    return connect(cluster[0])


@pytest.fixture
def remote(cluster: Cluster, connect: Callable[..., BlockingChannel]) -> BlockingChannel:
    """A channel on another node than `channel`, so not on the leader of `queue`."""
    return connect(cluster[1])


@pytest.fixture
def queue(channel: BlockingChannel) -> str:
    return declare_queue(channel)


@pytest.fixture
def wire(cluster: Cluster) -> Iterator[Wire]:
    """A socket to the third node, on which nothing has been said yet."""
    with Wire(cluster[2]) as connected:
        yield connected


@pytest.fixture
def stage(new_cluster: Callable[..., Cluster], connect: Callable[..., BlockingChannel]) -> Stage:
    return Stage(new_cluster, connect)
