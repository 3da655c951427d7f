"""The main job while nodes fail. harness/job.py holds the checks that all these stories share."""
import pytest
from pika import spec

from harness.backlog import Backlog
from harness.clients import PERSISTENT, declare_queue, get, get_all, publish, ready_count
from harness.cluster import Node, wait_until
from harness.job import Job
from harness.wire import Wire, publish_frames


@pytest.mark.parametrize("size", [1, 3])
def test_with_no_fault_each_message_arrives_once_and_in_order(new_cluster, size):
    cluster = new_cluster(size).start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster, pairs=3)
        job.wait_for_progress(1000)
        job.finish()


@pytest.mark.parametrize("fault, victim", [
    (Node.kill, 0), (Node.kill, 1), (Node.freeze, 0), (Node.freeze, 2), (Node.terminate, 0)])
def test_clients_of_other_nodes_see_only_a_pause(new_cluster, fault, victim):
    cluster = new_cluster().start()
    node = cluster[victim]
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster.without(node))
        job.wait_for_progress()
        fault(node)
        job.wait_for_progress()
        # Its return, perhaps still believing that it leads, must go unnoticed too.
        if fault is Node.freeze:
            node.thaw()
        else:
            node.start()
        job.wait_for_progress(1000)
        job.finish()


@pytest.mark.parametrize("checkpoint_size", ["128MiB", "256KiB"])
def test_each_node_is_killed_in_turn(new_cluster, checkpoint_size):
    cluster = new_cluster(checkpoint_size=checkpoint_size).start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster)
        for node in cluster:
            job.wait_for_progress()
            node.kill()
            job.wait_for_progress()
            node.start()
            job.add_clients([node], pairs=1)
        job.wait_for_progress()
        job.finish()


@pytest.mark.parametrize("checkpoint_size", ["128MiB", "256KiB"])
def test_all_nodes_are_killed_at_once(new_cluster, checkpoint_size):
    cluster = new_cluster(checkpoint_size=checkpoint_size).start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster)
        for _ in range(2):
            job.wait_for_progress()
            cluster.kill()
            cluster.start()
        job.wait_for_progress()
        job.finish()


def test_a_rolling_restart_hands_over_leadership(new_cluster):
    cluster = new_cluster().start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster)
        for node in cluster:
            job.wait_for_progress()
            node.terminate()
            assert "handing over" in node.log()
            job.wait_for_progress()
            node.start()
            job.add_clients([node], pairs=1)
        job.wait_for_progress()
        job.finish()


def test_what_a_frozen_nodes_consumers_held_goes_to_others(new_cluster):
    cluster = new_cluster().start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster, pairs=1)
        job.wait_for_progress()
        cluster[0].freeze()
        job.wait_for_progress()
        job.wait_for_deliveries()
        cluster[0].thaw()
        job.wait_for_progress(1000)
        job.finish()


def test_a_node_that_was_long_away_rejoins_the_job_by_snapshot(new_cluster):
    cluster = new_cluster(checkpoint_size="64KiB", log_retention="0").start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster.without(cluster[0]), pairs=1)
        job.wait_for_progress()
        cluster[0].kill()
        job.wait_for_progress()
        # The groups share one log, so this pushes out what the node has missed of the job.
        Backlog(cluster[1], message_size=65536).fill(cluster[1], 400)
        job.wait_for_progress()
        cluster[0].start()
        cluster[0].wait_for_log("installed a snapshot")
        job.add_clients([cluster[0]], pairs=1)
        job.wait_for_progress()
        cluster[1].kill()
        job.wait_for_progress()
        cluster[1].start()
        job.finish()


def test_five_nodes_serve_a_queue_that_three_hold(new_cluster):
    cluster = new_cluster(5).start()
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster.without(cluster[0]), pairs=1)
        job.wait_for_progress()
        for node in cluster:
            node.kill()
            job.wait_for_progress()
            node.start()
            job.add_clients([node], pairs=1)
            job.wait_for_progress()
        job.finish()


def test_each_of_five_nodes_reads_a_backlog_from_disk(new_cluster):
    cluster = new_cluster(5, checkpoint_size="256KiB").start()
    backlog = Backlog(cluster[0], message_size=1024)
    for node in cluster:
        backlog.fill(node, 2000)
    for node in cluster:
        backlog.drain(node, 2000)
    assert backlog.ready_count(cluster[4]) == 0


def test_an_unacked_delivery_stays_with_its_consumer_across_a_failover(new_cluster, connect):
    cluster = new_cluster().start()
    queue = declare_queue(connect(cluster[0]))
    holder, other = connect(cluster[1]), connect(cluster[2])
    publish(holder, queue, 3)
    acked, requeued = get(holder, queue), get(holder, queue)

    cluster[0].kill()

    assert get_all(other, queue) == [b"3"]
    holder.basic_ack(acked.method.delivery_tag)
    holder.basic_reject(requeued.method.delivery_tag, requeue=True)
    holder.close()
    assert get_all(other, queue) == [b"2"]


def test_what_a_dead_nodes_consumer_held_is_requeued_without_its_return(new_cluster, connect):
    cluster = new_cluster(link_timeout="2s").start()
    survivor = connect(cluster[0])
    queue = declare_queue(survivor)
    publish(survivor, queue, 1)
    get(connect(cluster[1]), queue)

    cluster[1].kill()

    wait_until("the message is back", lambda: ready_count(survivor, queue) == 1)
    assert get(survivor, queue).method.redelivered


@pytest.mark.parametrize("fault, home", [(Node.kill, 1), (Node.freeze, 0)])
def test_a_minority_confirms_nothing_and_sends_its_clients_away(new_cluster, connect, fault, home):
    cluster = new_cluster(link_timeout="2s").start()
    alone = cluster[0]
    queue = declare_queue(connect(cluster[home]))
    with Wire(alone) as producer, Wire(alone) as consumer:
        consumer.open().call(1, spec.Basic.Consume(queue=declare_queue(connect(cluster[home]))))
        producer.open().call(1, spec.Confirm.Select())
        producer.send(publish_frames(1, queue, b"before"))
        producer.expect(spec.Basic.Ack)

        for node in cluster.without(alone):
            fault(node)
        producer.send(publish_frames(1, queue, b"unconfirmed"))

        producer.expect_connection_close(320)
        consumer.expect_connection_close(320)

    if fault is Node.freeze:
        cluster[1].kill()
    cluster[1].start()
    channel = connect(cluster[1])
    channel.basic_publish("", queue, b"after", PERSISTENT)
    assert [body for body in get_all(channel, queue) if body != b"unconfirmed"] == [
        b"before", b"after"]
