"""A cluster on which a test builds some state, upsets the node that leads it, and looks again."""
import re
from collections.abc import Callable
from typing import Any

import pytest
from pika.adapters.blocking_connection import BlockingChannel

from harness.clients import declare_queue
from harness.cluster import Cluster, Node, wait_until
from harness.crowd import publish_crowd

SHARDS_PER_NODE = 2
LEADING_A_SHARD = re.compile(r"leading group ([1-9]\d*) ")


def wait_until_leading(node: Node) -> None:
    wait_until(f"{node.name} leads its shards",
               lambda: len(set(LEADING_A_SHARD.findall(node.log()))) >= SHARDS_PER_NODE)


class Stage:
    """`home` leads what is declared on `declaring`. `channel` and `other` are on its peers."""

    def __init__(self, new_cluster: Callable[..., Cluster],
                 connect: Callable[..., BlockingChannel]) -> None:
        self.cluster = new_cluster(
            checkpoint_size="256KiB", log_retention="0", link_timeout="30s").start()
        self.home = self.cluster[0]
        self._connect = connect
        self.declaring, self.channel, self.other = map(connect, self.cluster)
        # One connection's queues share a shard, so this one fills the log of the test's queues.
        self._filler = declare_queue(self.declaring, **{"x-max-length": 1})
        wait_until_leading(self.home)

    def _force_checkpoints(self) -> None:
        for _ in range(16):
            publish_crowd(self.cluster[1], "", self._filler, 16, size=65536)

    def failover(self) -> None:
        self.home.kill()

    def snapshot(self) -> None:
        """Ends with `home` leading again, from a state that it was sent."""
        self.home.kill()
        self._force_checkpoints()
        self.home.start()
        self.home.wait_for_log("installed a snapshot")
        wait_until_leading(self.home)

    def restart(self) -> None:
        """Replaces the channels, whose consumers and unacked messages end with them."""
        self._force_checkpoints()
        self.cluster.kill()
        self.declaring, self.channel, self.other = map(self._connect, self.cluster.start())


def under(*upsets: Callable[[Stage], None]) -> Any:
    return pytest.mark.parametrize("upset", upsets)


under_leader_changes = under(Stage.failover, Stage.snapshot)
under_every_upset = under(Stage.failover, Stage.snapshot, Stage.restart)
