"""Messages that come back: recover, delivery counts and limits, back-off and the ack timeout."""
import time

import pytest
from pika import spec

from harness.clients import (Inbox, assert_reply, dead_letter_pair, get, get_all, get_when_ready,
                             publish, queue_with, ready_count, refused, send)
from harness.stage import under_every_upset, under_leader_changes

HOUR_MS = 3_600_000
RETURNS = {
    "reject": lambda channel, tag: channel.basic_reject(tag, requeue=True),
    "close": lambda channel, tag: channel.close(),
    "nack": lambda channel, tag: channel.basic_nack(tag, requeue=True),
    "recover": lambda channel, tag: channel.basic_recover(requeue=True),
}


def bounce(channel, queue, how="nack"):
    """Takes the next message and gives it back. Returns its x-delivery-count."""
    with channel.connection.channel() as taker:
        method, properties, _ = get_when_ready(taker, queue)
        RETURNS[how](taker, method.delivery_tag)
    return (properties.headers or {}).get("x-delivery-count")


def test_recover_redelivers_in_order_under_new_tags(channel, remote, queue):
    bodies = publish(channel, queue, 3)
    inbox = Inbox(remote, queue)
    inbox.wait_for(3)
    remote.basic_recover(requeue=True)
    assert inbox.wait_for(6) == bodies * 2
    assert [(d.method.delivery_tag, d.method.redelivered) for d in inbox.deliveries[3:]] == [
        (4, True), (5, True), (6, True)]
    with refused(remote, 406, "unknown delivery tag 1"):
        remote.basic_ack(1)


def test_recover_without_requeue_is_refused(wire):
    wire.open().send_method(1, spec.Basic.Recover(requeue=False))
    wire.expect_connection_close(540, "requeue=false")


@pytest.mark.parametrize("arguments, counted", [
    ({}, False), ({"queue_type": "quorum"}, True), ({"delivery_limit": 100}, True),
    ({"delivery_limit": 2**31 - 1}, True), ({"delivery_limit": -5}, False),
    ({"delayed_retry_type": "failed", "delayed_retry_min": 1}, True)])
def test_requeues_are_unlimited_and_counted_on_request(channel, remote, arguments, counted):
    queue = queue_with(channel, **arguments)
    publish(channel, queue, 2)
    counts = [bounce(remote, queue) for _ in range(25)]
    assert counts == [None] + [count if counted else None for count in range(1, 25)]
    assert get_all(remote, queue) == [b"1", b"2"]


@pytest.mark.parametrize("how", RETURNS)
def test_every_way_back_counts_toward_the_delivery_limit(channel, remote, how):
    queue, dead = dead_letter_pair(channel, delivery_limit=2)
    publish(channel, queue, 1)
    assert [bounce(remote, queue, how) for _ in range(3)] == [None, 1, 2]
    assert ready_count(remote, queue) == 0
    assert get_when_ready(remote, dead).body == b"1"


@pytest.mark.parametrize("kind, delayed", [
    ("disabled", []), ("failed", ["reject", "close"]), ("returned", ["nack", "recover"]),
    ("all", list(RETURNS))])
def test_the_retry_type_chooses_which_returns_wait(channel, remote, kind, delayed):
    queue = queue_with(channel, delayed_retry_type=kind, delayed_retry_min=HOUR_MS)
    for how in RETURNS:
        publish(channel, queue, 2)
        bounce(remote, queue, how)
        assert get_all(remote, queue) == ([b"2"] if how in delayed else [b"1", b"2"]), how


def test_the_back_off_grows_with_each_return(channel, remote):
    queue = queue_with(channel, delayed_retry_type="all", delayed_retry_min=100)
    publish(channel, queue, 1)
    inbox = Inbox(remote, queue)
    inbox.wait_for(1)
    for returns in (1, 2, 3):
        start = time.monotonic()
        remote.basic_nack(returns)
        inbox.wait_for(returns + 1)
        assert time.monotonic() - start > returns * 0.1 - 0.01


def test_the_back_off_stops_at_its_maximum(channel, remote):
    queue = queue_with(
        channel, delayed_retry_type="all", delayed_retry_min=HOUR_MS, delayed_retry_max=20)
    publish(channel, queue, 1)
    assert [bounce(remote, queue) for _ in range(3)] == [None, 1, 2]


@under_every_upset
def test_a_new_leader_keeps_counts_and_back_offs(stage, upset):
    limited, dead = dead_letter_pair(stage.declaring, delivery_limit=2)
    soon, late = (queue_with(stage.declaring, delayed_retry_type="all", delayed_retry_min=delay_ms)
                  for delay_ms in (2000, HOUR_MS))
    for queue in (limited, late, soon):
        publish(stage.channel, queue, 1)
        bounce(stage.channel, queue)
    upset(stage)
    assert [bounce(stage.other, limited) for _ in range(2)] == [1, 2]
    assert get_when_ready(stage.other, dead).body == b"1"
    assert bounce(stage.other, soon) == 1
    assert ready_count(stage.other, late) == 0


@pytest.mark.parametrize("of_queue, of_consumer", [
    (200, {}), (HOUR_MS, {"x-consumer-timeout": 200})])
def test_an_ack_timeout_cancels_only_that_consumer(channel, remote, queue, of_queue, of_consumer):
    watched = queue_with(channel, consumer_timeout=of_queue)
    slow, bystander = Inbox(remote, watched, arguments=of_consumer), Inbox(remote, queue)
    bodies = publish(channel, watched, 1)
    slow.wait_for_cancel()
    remote.basic_ack(1)  # Too late to count, but no error.
    assert publish(channel, queue, 1) == bystander.wait_for(1)
    assert get_all(remote, watched) == bodies


def test_an_ack_timeout_spares_a_consumer_that_holds_nothing(channel, remote):
    queue, clock = (queue_with(channel, consumer_timeout=1000) for _ in range(2))
    prompt, slow = Inbox(remote, queue), Inbox(remote, clock)
    publish(channel, queue, 1)
    prompt.wait_for(1)
    remote.basic_ack(1)
    publish(channel, clock, 1)
    slow.wait_for_cancel()
    send(channel, queue, b"2")
    assert prompt.wait_for(2) == [b"1", b"2"]


def test_an_ack_timeout_takes_back_a_get(channel, remote):
    queue = queue_with(channel, consumer_timeout=100)
    publish(channel, queue, 1)
    get(remote, queue)
    assert get_when_ready(channel, queue).method.redelivered


def test_an_ack_timeout_spares_a_get_that_needs_no_ack(channel, remote):
    queue = queue_with(channel, consumer_timeout=1)
    bodies = publish(channel, queue, 100)
    assert get_all(remote, queue) == bodies


def test_an_ack_timeout_closes_the_channel_of_a_client_that_hears_no_cancel(wire, channel):
    queue = queue_with(channel, consumer_timeout=100)
    wire.open().call(1, spec.Basic.Consume(queue=queue))
    publish(channel, queue, 1)
    wire.expect(spec.Basic.Deliver)
    assert_reply(wire.expect(spec.Channel.Close), 406, "delivery acknowledgement on channel 1")
    assert get_all(channel, queue) == [b"1"]


@under_leader_changes
def test_a_new_leader_enforces_the_ack_timeout(stage, upset):
    queue = queue_with(stage.declaring, consumer_timeout=2500)
    bodies = publish(stage.channel, queue, 3)
    slow = Inbox(stage.channel, queue)
    slow.wait_for(3)
    upset(stage)
    slow.wait_for_cancel()
    assert get_all(stage.other, queue) == bodies
