"""Which nodes hold a queue, and which one leads it."""
from collections import Counter

import pytest

from harness.clients import Inbox, declare_queue, get_all, publish, queue_with, refused
from harness.cluster import wait_until
from harness.ctl import Ctl


def placement(cluster, queue):
    """The leader and the holders, once nothing moves."""
    cluster.wait_settled()
    found = cluster[0].api("GET", f"/api/queues/%2F/{queue}")
    return found["node"], set(found["members"])


@pytest.mark.parametrize("arguments", [{}, {"queue_leader_locator": "client-local"}])
def test_the_declaring_node_leads(cluster, connect, arguments):
    for node in cluster:
        queue = queue_with(connect(node), **arguments)
        assert placement(cluster, queue) == (node.name, {"n0", "n1", "n2"})


@pytest.mark.parametrize("argument, value", [
    ("quorum_initial_group_size", 0), ("quorum_initial_group_size", -1),
    ("quorum_initial_group_size", "three"), ("quorum_initial_group_size", 1 << 40),
    ("queue_leader_locator", "nearest"), ("queue_leader_locator", 1)])
def test_a_bad_wish_is_refused(channel, argument, value):
    with refused(channel, 406, f"invalid arg 'x-{argument.replace('_', '-')}'"):
        queue_with(channel, **{argument: value})


def test_balanced_queues_go_to_the_least_loaded_nodes(new_cluster, connect):
    cluster = new_cluster().start()
    cluster.wait_settled()
    channel = connect(cluster[0])
    for _ in range(3):
        declare_queue(channel)
    balanced = [queue_with(channel, queue_leader_locator="balanced") for _ in range(9)]
    leaders = [placement(cluster, queue)[0] for queue in balanced]
    assert Counter(leaders[:6]) == {"n1": 3, "n2": 3}
    assert Counter(leaders[6:]) == {"n0": 1, "n1": 1, "n2": 1}


def test_a_queue_has_the_replicas_it_asks_for_and_every_node_serves_it(new_cluster, connect):
    cluster = new_cluster(5).start()
    cluster.wait_settled()
    channels = [connect(node) for node in cluster]
    for asked, given in [(1, 1), (2, 2), (3, 3), (9, 5), (5, 5)]:
        queue = queue_with(channels[1], quorum_initial_group_size=asked)
        leader, holders = placement(cluster, queue)
        assert (leader, len(holders)) == ("n1", given)
        for sender, receiver in zip(channels, channels[1:] + channels[:1]):
            bodies = publish(sender, queue, 2)
            inbox = Inbox(receiver, queue, auto_ack=True)
            assert inbox.wait_for(2) == bodies
            receiver.basic_cancel(inbox.tag)

    bodies = publish(channels[0], queue, 3)
    cluster[1].kill()
    cluster[2].kill()
    assert get_all(channels[4], queue) == bodies


def test_leaders_go_home_and_a_rebalance_evens_out_what_a_removal_left(new_cluster, connect):
    cluster = new_cluster(5).start()
    cluster.wait_settled()
    ctl = Ctl(cluster)
    queues = {node.name: declare_queue(connect(node)) for node in cluster}
    cluster[1].kill()
    wait_until("another leads",
               lambda: ctl.run("leader", queues["n1"]).stdout not in (b"", b"n1\n"))
    cluster[1].start()
    assert placement(cluster, queues["n1"])[0] == "n1"

    ctl("member", "remove", "n4")
    cluster.retire(cluster[4])
    ctl("rebalance")
    members = ctl.json("members")
    assert sum(member["queues"] for member in members) == len(queues)
    for count in ("leaders", "replicas"):
        counts = [member[count] for member in members]
        assert max(counts) - min(counts) <= 1, members
