"""Each kind of fault once, on real processes. faults/checker.py judges what the clients saw."""
import mmap
import os
import time
from contextlib import closing

import pytest

from faults import nemesis
from faults.disk import BLOCK_BYTES, Disk
from faults.history import Closed
from faults.machine import can_set_clocks
from faults.rig import Rig
from harness.cluster import wait_until

pytestmark = pytest.mark.usefixtures("machines")


def wait_until_sent_away(rig, since):
    wait_until("a client is closed with 320", lambda: any(
        isinstance(event, Closed) and event.time > since and "CONNECTION_FORCED" in event.reason
        for event in rig.history.events))


@pytest.mark.parametrize("fault", [
    nemesis.deafness, nemesis.muteness, nemesis.broken_connections, nemesis.bad_network,
    nemesis.pause, nemesis.crash, nemesis.power_loss])
def test_clients_of_other_nodes_see_only_a_pause(rig, fault):
    with fault(rig, rig.nodes[:1]):
        rig.wait_for_progress()


def test_an_isolated_node_sends_its_clients_away(rig):
    with nemesis.partition(rig, rig.nodes[:1]):
        wait_until_sent_away(rig, since=time.monotonic())
        rig.wait_for_progress()


def test_nobody_notices_a_partial_partition(rig):
    with nemesis.partial_partition(rig, rig.nodes[1:]):
        rig.nodes[0].wait_for_log("lost the connection to n1")
        rig.wait_for_progress()


def test_power_is_lost_on_a_majority_and_then_on_all(rig):
    for victims in (rig.nodes[:2], rig.nodes, rig.nodes):
        with nemesis.power_loss(rig, victims):
            pass
        rig.recover()


@pytest.mark.skipif(not can_set_clocks(), reason="needs libfaketime, and a build without ASan")
def test_nobody_notices_wall_clocks_that_jump(rig):
    with nemesis.clock_jump(rig, rig.nodes):
        time.sleep(2)
        rig.wait_for_progress()
    rig.wait_for_progress()


def test_a_power_loss_discards_what_was_not_synced_even_if_written_directly(tmp_path):
    with closing(Disk(tmp_path)) as disk, mmap.mmap(-1, BLOCK_BYTES) as block:
        file = os.open(disk.path / "file", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        block[:] = b"s" * BLOCK_BYTES
        os.pwrite(file, block, 0)
        os.fsync(file)
        block[:] = b"u" * BLOCK_BYTES
        os.pwrite(file, block, 0)
        os.close(file)

        disk.power_off(seed=0, percent_kept=0)
        disk.power_on()

        assert (disk.path / "file").read_bytes() == b"s" * BLOCK_BYTES


def test_the_checker_catches_a_drive_that_ignores_syncs(tmp_path):
    with Rig(tmp_path, size=1) as rig:
        node = rig.nodes[0]
        node.disk.power_off(seed=0, percent_kept=0)
        for _ in range(3):
            rig.wait_for_progress()
        with nemesis.crash(rig, [node]):
            node.disk.power_on()
        rig.recover()

        assert "lost" in {violation.kind for violation in rig.finish()}
