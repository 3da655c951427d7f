"""Disks that stall or fill up under load. The rig checks afterwards that nothing was lost."""
import time
from contextlib import nullcontext

import pytest

from faults import nemesis
from harness.cluster import wait_until

# A checkpoint, which needs new files, is due at least every 2 s.
FULL_S = 2.5


# A node moves its syncs to a thread when they are slow, and its heartbeats then outlive a stall.
@pytest.mark.parametrize("was_slow", [False, True])
def test_a_leader_whose_disk_stalls_hands_over(rig, was_slow):
    stalled, other = rig.nodes[:2]
    with nemesis.slow_disk(rig, [stalled]) if was_slow else nullcontext():
        rig.wait_for_progress()
        with nemesis.stalled_disk(rig, [stalled]):
            wait_until("others lead every shard", lambda: all(
                shard["leader"] not in (None, stalled.name)
                for shard in other.api("GET", "/api/shards")))
            rig.wait_for_progress()


@pytest.mark.parametrize("count", [1, 3])
def test_a_full_disk_stops_no_process_and_loses_nothing(rig, count):
    with nemesis.full_disk(rig, rig.nodes[:count]):
        time.sleep(FULL_S)
        with nemesis.crash(rig, rig.nodes[:1]):
            pass
        rig.nodes[0].wait_for_log("is starting")
        time.sleep(0.5)
        assert [node.process.poll() for node in rig.nodes] == [None] * 3
