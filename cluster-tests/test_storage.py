"""What is on disk: backlogs, restarts and snapshots."""
import time

import pytest
from pika import BasicProperties

from harness.backlog import Backlog
from harness.cable import Cable
from harness.clients import (bound_queue, declare_exchange, declare_queue, get, get_all, publish,
                             ready_count, refused)
from harness.cluster import Cluster, wait_until

OFTEN_CHECKPOINTED = {"checkpoint_size": "256KiB", "log_retention": "0"}


def force_checkpoints(node):
    Backlog(node, message_size=4096, queue="filler").fill(node, 5000)


def leave_as_only_full_copy(cluster, node, backlog):
    """Leaves `node` running with just one peer, which lacks the end of the backlog."""
    stale, other = cluster.without(node)
    stale.kill()
    backlog.fill(other, 1000)
    other.kill()
    stale.start()


@pytest.mark.parametrize("size, message_size, count", [
    (1, 1024, 10_000), (3, 16, 40_000), (3, 1024, 10_000), (3, 300_000, 40)])
def test_a_backlog_drains_in_order_across_restarts(new_cluster, size, message_size, count):
    cluster = new_cluster(size, **OFTEN_CHECKPOINTED).start()
    backlog = Backlog(cluster[0], message_size)
    for stop in (Cluster.kill, Cluster.terminate, Cluster.kill):
        backlog.fill(cluster[0], count)
        backlog.drain(cluster[-1], count // 2)
        stop(cluster)
        cluster.start()
    backlog.drain_all(cluster[-1])

    cluster.kill()
    cluster.start()
    assert backlog.ready_count(cluster[0]) == 0


def test_a_majority_restarts_without_the_queues_home(new_cluster):
    cluster = new_cluster().start()
    backlog = Backlog(cluster[0], message_size=100)
    backlog.fill(cluster[0], 1000)
    cluster.kill()

    cluster[1].launch()
    cluster[2].start()
    cluster[1].wait_ready()

    backlog.fill(cluster[1], 1000)
    backlog.drain_all(cluster[2])


@pytest.mark.parametrize("checkpointed", [False, True])
def test_acks_purges_and_unacked_messages_survive_a_crash(new_cluster, connect, checkpointed):
    cluster = new_cluster(**OFTEN_CHECKPOINTED).start()
    channel = connect(cluster[1])
    queue, purged = declare_queue(channel), declare_queue(channel)
    publish(channel, queue, 5)
    publish(channel, purged, 5)
    channel.queue_purge(purged)
    tags = [get(channel, queue).method.delivery_tag for _ in range(4)]
    channel.basic_ack(tags[1])
    channel.basic_reject(tags[3], requeue=False)
    assert ready_count(channel, queue) == 1  # Its answer follows the ack and the reject.
    if checkpointed:
        force_checkpoints(cluster[1])

    cluster.kill()
    cluster.start()

    channel = connect(cluster[1])
    wait_until("the unacked messages are back", lambda: ready_count(channel, queue) >= 3)
    deliveries = [get(channel, queue) for _ in range(3)]
    assert [(delivery.body, delivery.method.redelivered) for delivery in deliveries] == [
        (b"1", True), (b"3", True), (b"5", False)]
    assert ready_count(channel, queue) == ready_count(channel, purged) == 0


@pytest.mark.parametrize("stop, checkpointed", [
    (Cluster.kill, False), (Cluster.kill, True), (Cluster.terminate, False)])
def test_topology_survives_a_restart(new_cluster, connect, stop, checkpointed):
    cluster = new_cluster(**OFTEN_CHECKPOINTED).start()
    channel = connect(cluster[0])
    topic, headers, deleted = (declare_exchange(channel, k) for k in ("topic", "headers", "fanout"))
    by_topic = bound_queue(channel, topic, "a.#")
    by_header = bound_queue(channel, headers, arguments={"x-match": "any", "k": 1, "j": 2})
    unbound, gone = bound_queue(channel, topic, "#"), bound_queue(channel, topic, "#")
    channel.queue_unbind(unbound, topic, "#")
    channel.queue_delete(gone)
    channel.exchange_delete(deleted)
    if checkpointed:
        force_checkpoints(cluster[0])

    stop(cluster)
    cluster.start()

    for node in cluster:
        channel = connect(node)
        channel.basic_publish(topic, "a.b", b"topic")
        channel.basic_publish(topic, "b", b"no match")
        channel.basic_publish(headers, "", b"header", BasicProperties(headers={"k": 1}))
        assert [get_all(channel, queue) for queue in (by_topic, by_header, unbound)] == [
            [b"topic"], [b"header"], []]
        with refused(channel, 404, "no queue"):
            channel.queue_declare(gone, passive=True)
        with refused(channel := connect(node), 404, "no exchange"):
            channel.exchange_declare(deleted, passive=True)


def test_a_node_that_was_long_away_gets_everything_by_snapshot(new_cluster, connect):
    cluster = new_cluster(**OFTEN_CHECKPOINTED, link_timeout="30s").start()
    away = cluster[2]
    backlog = Backlog(cluster[0], message_size=1024)
    backlog.fill(cluster[0], 5000)
    away.kill()
    backlog.drain(cluster[1], 3000)
    channel = connect(cluster[1])
    exchange = declare_exchange(channel, "fanout")
    declared_meanwhile = bound_queue(channel, exchange)
    channel.basic_publish(exchange, "", b"missed")
    backlog.fill(cluster[0], 30_000)

    away.start()
    away.wait_for_log("installed a snapshot")

    leave_as_only_full_copy(cluster, away, backlog)
    backlog.drain_all(away)
    channel = connect(away)
    channel.basic_publish(exchange, "", b"routed")
    assert get_all(channel, declared_meanwhile) == [b"missed", b"routed"]


def test_a_snapshot_gets_through_a_slow_path(new_cluster):
    cluster = new_cluster(**OFTEN_CHECKPOINTED, link_timeout="30s")
    leader, away = cluster[0], cluster[2]
    with Cable(cluster, leader, away) as cable:
        cluster.start()
        backlog = Backlog(leader, message_size=8 << 20)
        away.kill()
        backlog.fill(leader, 2)

        cable.slow_to(2 << 20)
        away.start()
        cluster.wait_settled()
        assert "installed a snapshot" in away.log()
        cable.mend()

        leave_as_only_full_copy(cluster, away, Backlog(leader, message_size=16, queue="filler"))
        backlog.drain_all(away)


@pytest.mark.parametrize("victim", [2, 0], ids=["receiver", "sender"])
def test_catching_up_survives_kills_in_the_middle(new_cluster, victim):
    cluster = new_cluster(**OFTEN_CHECKPOINTED, link_timeout="30s").start()
    away = cluster[2]
    backlog = Backlog(cluster[0], message_size=4096)
    away.kill()
    backlog.fill(cluster[0], 15_000)

    away.launch()
    # No moment is known to be the middle, so this tries several. Any of them must be harmless.
    for seconds in (0.05, 0.1, 0.2, 0.4):
        time.sleep(seconds)
        cluster[victim].kill()
        cluster[victim].launch()
    for node in cluster:
        node.wait_ready()

    leave_as_only_full_copy(cluster, away, backlog)
    backlog.drain_all(away)
    assert "installed a snapshot" in away.log_path.read_text()
