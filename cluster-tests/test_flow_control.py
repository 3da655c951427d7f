"""What holds messages back: shared prefetch, channel.flow and a full disk."""
import pytest
from pika import spec

from harness.clients import Inbox, declare_queue, get_all, publish, ready_count
from harness.cluster import wait_until
from harness.stage import under_leader_changes


def received(inboxes):
    return sum(len(inbox.bodies()) for inbox in inboxes)


def assert_settles_at(count, inboxes, queues, published):
    """What the channel has no room for must end up back in the queues."""
    wait_until(f"{count} are delivered and the rest is ready", lambda: (
        received(inboxes) >= count
        and sum(ready_count(inboxes[0].channel, queue) for queue in queues) >= published - count))
    assert received(inboxes) == count


def test_a_global_prefetch_is_shared_across_queues_and_nodes(cluster, connect, remote):
    queues = [declare_queue(connect(node)) for node in cluster]
    for queue in queues:
        bodies = publish(remote, queue, 10)
    remote.basic_qos(prefetch_count=4, global_qos=True)
    inboxes = [Inbox(remote, queue) for queue in queues]
    assert_settles_at(4, inboxes, queues, 30)
    remote.basic_ack(2, multiple=True)
    assert_settles_at(6, inboxes, queues, 30)
    remote.basic_qos(prefetch_count=7, global_qos=True)
    assert_settles_at(9, inboxes, queues, 30)
    remote.basic_qos(prefetch_count=0, global_qos=True)
    assert [inbox.wait_for(10) for inbox in inboxes] == [bodies] * 3
    assert not any(d.method.redelivered for inbox in inboxes for d in inbox.deliveries)


def test_both_kinds_of_prefetch_apply_together(channel, remote):
    queues = [declare_queue(channel), declare_queue(channel)]
    remote.basic_qos(prefetch_count=2)
    remote.basic_qos(prefetch_count=3, global_qos=True)
    inboxes = [Inbox(remote, queue) for queue in queues]
    for queue in queues:
        publish(channel, queue, 5)
    assert_settles_at(3, inboxes, queues, 10)
    assert sorted(len(inbox.bodies()) for inbox in inboxes) == [1, 2]


def test_a_prefetch_per_consumer_lifts_an_earlier_global_one(remote, queue):
    publish(remote, queue, 10)
    remote.basic_qos(prefetch_count=1, global_qos=True)
    remote.basic_qos(prefetch_count=5)
    assert_settles_at(5, [Inbox(remote, queue)], [queue], 10)


@pytest.mark.parametrize("product, count", [("py-amqp", 5), ("another", 2)])
def test_a_new_prefetch_reaches_only_celerys_running_consumers(
        cluster, connect, queue, product, count):
    channel = connect(cluster[1], client_properties={"product": product})
    publish(channel, queue, 10)
    channel.basic_qos(prefetch_count=2)
    inbox = Inbox(channel, queue)
    inbox.wait_for(2)
    channel.basic_qos(prefetch_count=5)
    assert_settles_at(count, [inbox], [queue], 10)


def test_a_prefetch_size_is_refused(wire):
    wire.open().send_method(1, spec.Basic.Qos(prefetch_size=10))
    wire.expect_connection_close(540, "prefetch_size!=0 (10)")


def test_flow_can_be_started_but_not_stopped(wire):
    assert wire.open().call(1, spec.Channel.Flow(active=True)).active
    wire.send_method(1, spec.Channel.Flow(active=False))
    wire.expect_connection_close(540, "active=false")


@under_leader_changes
def test_a_new_leader_keeps_to_a_global_prefetch(stage, upset):
    queues = [declare_queue(stage.declaring), declare_queue(stage.declaring)]
    stage.channel.basic_qos(prefetch_count=3, global_qos=True)
    inboxes = [Inbox(stage.channel, queue) for queue in queues]
    for queue in queues:
        bodies = publish(stage.other, queue, 5)
    upset(stage)
    assert_settles_at(3, inboxes, queues, 10)
    stage.channel.basic_ack(1)
    assert_settles_at(4, inboxes, queues, 10)
    stage.channel.basic_qos(prefetch_count=0, global_qos=True)
    assert [inbox.wait_for(5) for inbox in inboxes] == [bodies] * 2


def test_one_full_disk_blocks_publishers_but_not_consumers(new_cluster, connect):
    cluster = new_cluster().start()
    consumer, publisher = connect(cluster[0]), connect(cluster[1], confirms=False)
    queue = declare_queue(consumer)
    bodies = publish(consumer, queue, 2)
    notices = []
    for add in (publisher.connection.add_on_connection_blocked_callback,
                publisher.connection.add_on_connection_unblocked_callback):
        add(lambda _, frame: notices.append(frame.method.NAME))

    def restart_with(min_free_disk):
        cluster[2].terminate()
        cluster[2].settings["min_free_disk"] = min_free_disk
        cluster[2].start()

    def hears(notice):
        publisher.connection.process_data_events()
        return notice in notices

    restart_with("1024TiB")
    # News of the disk takes a moment to spread, and only a publish is answered with it.
    wait_until("it is blocked", lambda: (
        publisher.basic_publish("", "nowhere", b"") or hears("Connection.Blocked")))
    publisher.basic_publish("", queue, b"held up")
    assert get_all(consumer, queue) == bodies
    restart_with("0")
    wait_until("it is unblocked", lambda: hears("Connection.Unblocked"))
    assert get_all(publisher, queue) == [b"held up"]
