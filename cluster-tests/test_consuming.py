"""Consume, cancel, get, prefetch and the ways to settle a delivery."""
import pytest
from pika import spec

from harness.backlog import Backlog
from harness.clients import (Inbox, get, get_all, get_when_ready, publish, ready_count, refused,
                             unique)
from harness.cluster import wait_until
from harness.wire import method_frame, publish_frames


def test_a_consumer_gets_old_and_new_messages_with_rising_tags(channel, remote, queue):
    publish(channel, queue, 2)
    inbox = Inbox(remote, queue, consumer_tag="mine")
    publish(channel, queue, 1)
    assert inbox.wait_for(3) == [b"1", b"2", b"1"]
    assert [vars(delivery.method) for delivery in inbox.deliveries] == [
        {"consumer_tag": "mine", "delivery_tag": tag, "redelivered": False, "exchange": "",
         "routing_key": queue} for tag in (1, 2, 3)]


def test_get_tells_how_many_are_left(channel, remote, queue):
    assert remote.basic_get(queue) == (None, None, None)
    publish(channel, queue, 3)
    assert [get(remote, queue).method.message_count for _ in range(3)] == [2, 1, 0]


def test_consumers_on_all_nodes_take_turns(cluster, connect, channel, queue):
    inboxes = [Inbox(connect(node), queue) for node in cluster]
    bodies = publish(channel, queue, 30)
    shares = [inbox.wait_for(10) for inbox in inboxes]
    assert sorted(shares) == [bodies[0::3], bodies[1::3], bodies[2::3]]


def test_a_consumer_tag_is_made_up_if_empty_and_cannot_be_reused(wire, queue):
    tag = wire.open().call(1, spec.Basic.Consume(queue=queue)).consumer_tag
    assert tag.startswith("amq.ctag-") and len(tag) == len("amq.ctag-") + 22
    wire.send_method(1, spec.Basic.Consume(queue=queue, consumer_tag=tag))
    wire.expect_connection_close(530, f"attempt to reuse consumer tag '{tag}'")


def test_cancel_stops_deliveries_and_leaves_unacked_ones_with_the_channel(wire, channel, queue):
    wire.open().call(1, spec.Basic.Cancel("unknown"))
    wire.call(1, spec.Basic.Consume(queue=queue, consumer_tag="t"))
    channel.basic_publish("", queue, b"held")
    held = wire.expect(spec.Basic.Deliver)
    assert wire.call(1, spec.Basic.Cancel("t")).consumer_tag == "t"

    channel.basic_publish("", queue, b"later")
    assert get_all(channel, queue) == [b"later"]
    wire.send_method(1, spec.Basic.Ack(held.delivery_tag))
    wire.call(1, spec.Channel.Close(200, "", 0, 0))
    assert ready_count(channel, queue) == 0


def test_a_cancel_in_mid_stream_loses_nothing(wire, channel, queue):
    bodies = publish(channel, queue, 200)
    wire.open().call(1, spec.Basic.Consume(queue=queue, consumer_tag="t", no_ack=True))
    wire.send_method(1, spec.Basic.Cancel("t"))
    delivered = []
    while isinstance(method := wire.read_method(), spec.Basic.Deliver):
        delivered.append(wire.read_body())
    assert isinstance(method, spec.Basic.CancelOk)
    assert delivered + Inbox(channel, queue).wait_for(200 - len(delivered)) == bodies


@pytest.mark.parametrize("settle", ["basic_ack", "basic_nack", "basic_reject"])
def test_prefetch_admits_one_more_for_each_settled(channel, remote, queue, settle):
    publish(channel, queue, 10)
    remote.basic_qos(prefetch_count=3)
    inbox = Inbox(remote, queue)
    inbox.wait_for(3)
    assert ready_count(remote, queue) == 7
    getattr(remote, settle)(2, **({} if settle == "basic_ack" else {"requeue": False}))
    assert inbox.wait_for(4) == [b"1", b"2", b"3", b"4"]
    assert ready_count(remote, queue) == 6


def test_prefetch_is_per_consumer_and_spares_no_ack_consumers(channel, remote, queue):
    publish(channel, queue, 10)
    remote.basic_qos(prefetch_count=2)
    assert Inbox(remote, queue).wait_for(2) == [b"1", b"2"]
    assert Inbox(remote, queue).wait_for(2) == [b"3", b"4"]
    assert len(Inbox(remote, queue, auto_ack=True).wait_for(6)) == 6
    remote.close()
    wait_until("the unacked messages are back", lambda: ready_count(channel, queue) >= 4)
    assert get_all(channel, queue) == [b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize("settle, ready, left", [
    (lambda c: c.basic_ack(2), "5", "1 3 4"),
    (lambda c: c.basic_ack(3, multiple=True), "5", "4"),
    (lambda c: c.basic_ack(0, multiple=True), "5", ""),
    (lambda c: (c.basic_ack(2), c.basic_ack(3, multiple=True)), "5", "4"),
    (lambda c: c.basic_reject(2, requeue=False), "5", "1 3 4"),
    (lambda c: c.basic_reject(2, requeue=True), "2 5", "1 3 4"),
    (lambda c: c.basic_nack(3, multiple=True, requeue=False), "5", "4"),
    (lambda c: c.basic_nack(2, multiple=True, requeue=True), "1 2 5", "3 4"),
    (lambda c: c.basic_nack(0, multiple=True, requeue=True), "1 2 3 4 5", ""),
    (lambda c: [c.basic_nack(tag, requeue=True) for tag in (3, 1, 2)], "1 2 3 5", "4"),
])
def test_settling_four_of_five_messages(channel, remote, queue, settle, ready, left):
    """`ready` is what the queue holds after `settle`, and `left` what a close then returns."""
    publish(channel, queue, 5)
    for _ in range(4):
        get(remote, queue)
    settle(remote)
    assert get_all(remote, queue) == ready.encode().split()
    remote.close()
    wait_until("the rest is back", lambda: ready_count(channel, queue) >= len(left.split()))
    assert get_all(channel, queue) == left.encode().split()


def test_a_requeued_message_is_redelivered_under_a_new_tag(channel, remote, queue):
    publish(channel, queue, 2)
    remote.basic_qos(prefetch_count=1)
    inbox = Inbox(remote, queue)
    inbox.wait_for(1)
    remote.basic_nack(1, requeue=True)
    inbox.wait_for(2)
    remote.basic_ack(2)
    inbox.wait_for(3)
    assert [(d.body, d.method.delivery_tag, d.method.redelivered) for d in inbox.deliveries] == [
        (b"1", 1, False), (b"1", 2, True), (b"2", 3, False)]


@pytest.mark.parametrize("settle, tag", [
    (lambda c: c.basic_ack(99), 99),
    (lambda c: c.basic_ack(99, multiple=True), 99),
    (lambda c: c.basic_nack(99), 99),
    (lambda c: c.basic_reject(99), 99),
    (lambda c: c.basic_ack(0), 0),
    (lambda c: (c.basic_ack(1), c.basic_ack(1)), 1),
    (lambda c: c.basic_ack(2), 2),
], ids=["ack", "multiple", "nack", "reject", "zero", "twice", "no-ack delivery"])
def test_an_unknown_delivery_tag_closes_the_channel(channel, remote, queue, settle, tag):
    publish(channel, queue, 2)
    get(remote, queue)
    get(remote, queue, auto_ack=True)
    with refused(remote, 406, f"unknown delivery tag {tag}"):
        settle(remote)


@pytest.mark.parametrize("leave", [
    lambda wire: wire.close_channel(),
    lambda wire: wire.call(0, spec.Connection.Close(200, "", 0, 0)),
    lambda wire: wire.disconnect(),
    lambda wire: wire.send_method(1, spec.Basic.Ack(99)),
], ids=["channel close", "connection close", "disconnect", "channel error"])
def test_what_a_consumer_held_goes_to_another_when_it_leaves(wire, channel, remote, queue, leave):
    wire.open().call(1, spec.Basic.Consume(queue=queue))
    bodies = publish(channel, queue, 3)
    for _ in bodies:
        wire.expect(spec.Basic.Deliver)
    heir = Inbox(remote, queue)
    leave(wire)
    assert heir.wait_for(3) == bodies
    assert all(delivery.method.redelivered for delivery in heir.deliveries)


@pytest.mark.parametrize("reads", [True, False])
def test_gets_wait_while_their_answers_go_unread(cluster, wire, channel, queue, reads):
    count = 64
    backlog = Backlog(cluster[0], message_size=1 << 20, queue=unique("large"))
    backlog.fill(cluster[0], count)
    wire.open().send(method_frame(1, spec.Basic.Get(queue=backlog.queue, no_ack=True)) * count
                     + publish_frames(1, queue, b"last"))
    wait_until("the gets are under way", lambda: ready_count(channel, backlog.queue) <= count // 2)
    # Each of these takes a commit, in which time one more get could have been answered.
    assert all(ready_count(channel, backlog.queue) > 0 for _ in range(4 * count))
    if reads:
        for tag in range(1, count + 1):
            assert wire.expect(spec.Basic.GetOk).delivery_tag == tag
    wire.disconnect()
    assert get_when_ready(channel, queue).body == b"last"


def test_a_consumer_that_stops_reading_holds_up_no_other_client(cluster, wire):
    stuck = Backlog(cluster[0], message_size=65536, queue=unique("stuck"))
    wire.open().call(1, spec.Basic.Consume(queue=stuck.queue))
    stuck.fill(cluster[2], 500)

    flowing = Backlog(cluster[0], message_size=1024, queue=unique("flowing"))
    flowing.fill(cluster[2], 5000)
    flowing.drain_all(cluster[2])

    for tag in range(1, 501):
        assert wire.expect(spec.Basic.Deliver).delivery_tag == tag
