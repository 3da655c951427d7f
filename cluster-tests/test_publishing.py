"""Properties, bodies, confirms and returns."""
import datetime
import decimal
import random

import pytest
from pika import BasicProperties, spec

from harness.clients import (Inbox, bound_queue, declare_exchange, declare_queue, get, get_all,
                             publish, ready_count, refused)
from harness.wire import (FRAME_MAX, FRAME_OVERHEAD, body_frames, header_frame, method_frame,
                          publish_frames)

FULL_FRAME = FRAME_MAX - FRAME_OVERHEAD
MAX_MESSAGE_SIZE = 16 << 20  # As conftest.py sets it.

EVERY_PROPERTY = BasicProperties(
    content_type="text/plain", content_encoding="gzip", delivery_mode=2, priority=3,
    correlation_id="c", reply_to="r", expiration="600000", message_id="m", timestamp=1700000000,
    type="t", user_id="guest", app_id="a", cluster_id="k",
    headers={
        "text": "é", "bytes": b"\0\xff", "int": -1, "long": 2**40, "flag": True, "void": None,
        "decimal": decimal.Decimal("1.25"), "time": datetime.datetime(2020, 1, 2),
        "array": [1, "two", [3]], "table": {"inner": {"deep": 1}}, "large": "x" * 20_000})


@pytest.mark.parametrize("properties", [
    EVERY_PROPERTY, BasicProperties(), BasicProperties(delivery_mode=7)],
    ids=["all", "none", "odd delivery mode"])
def test_properties_arrive_unchanged(channel, remote, queue, properties):
    for _ in range(2):
        channel.basic_publish("", queue, b"body", properties)
    assert vars(get(remote, queue).properties) == vars(properties)
    inbox = Inbox(remote, queue)
    inbox.wait_for(1)
    assert vars(inbox.deliveries[0].properties) == vars(properties)


@pytest.mark.parametrize("size", [
    0, 1, FULL_FRAME - 1, FULL_FRAME, FULL_FRAME + 1, 3 * FULL_FRAME, MAX_MESSAGE_SIZE])
def test_a_body_arrives_whole_and_in_its_place(cluster, connect, remote, queue, size):
    bodies = [b"before", random.randbytes(size), b"after"]
    for body in bodies:
        remote.basic_publish("", queue, body)
    assert Inbox(connect(cluster[2]), queue, auto_ack=True).wait_for(3) == bodies


def test_a_body_over_the_limit_is_refused(remote, queue):
    with refused(remote, 406, f"message size {MAX_MESSAGE_SIZE + 1} is larger than"):
        remote.basic_publish("", queue, bytes(MAX_MESSAGE_SIZE + 1))


@pytest.mark.parametrize("properties, words", [
    ({"user_id": "bob"}, "user_id property set to 'bob' but authenticated user was 'guest'"),
    ({"expiration": "abc"}, "invalid expiration 'abc'"),
    ({"expiration": "-1"}, "invalid expiration '-1'"),
    ({"expiration": "1.5"}, "invalid expiration '1.5'"),
])
def test_a_bad_property_is_refused(channel, remote, queue, properties, words):
    with refused(remote, 406, words):
        remote.basic_publish("", queue, b"", BasicProperties(**properties))
    assert ready_count(channel, queue) == 0


def test_each_pipelined_publish_is_confirmed_once(cluster, connect, wire, channel):
    queues = [declare_queue(connect(node)) for node in cluster]
    wire.open().send(publish_frames(1, "nowhere", b"not counted: confirms are still off"))
    wire.call(1, spec.Confirm.Select())
    wire.send(b"".join(publish_frames(1, queue, b"body") for queue in [*queues, "nowhere"] * 250))

    unconfirmed = set(range(1, 1001))
    while unconfirmed:
        ack = wire.expect(spec.Basic.Ack)
        assert ack.delivery_tag in unconfirmed
        unconfirmed -= set(range(1 if ack.multiple else ack.delivery_tag, ack.delivery_tag + 1))
    assert [ready_count(channel, queue) for queue in queues] == [250] * 3


def test_a_confirm_waits_for_every_queue(cluster, connect, channel, remote):
    exchange = declare_exchange(channel, "fanout")
    queues = [bound_queue(connect(node), exchange) for node in cluster]
    for count in range(1, 21):
        remote.basic_publish(exchange, "", b"body")
        assert [ready_count(channel, queue) for queue in queues] == [count] * 3


def test_an_unroutable_mandatory_message_is_returned_and_then_confirmed(wire):
    wire.open().call(1, spec.Confirm.Select())
    body = random.randbytes(2 * FRAME_MAX)
    wire.send(method_frame(1, spec.Basic.Publish(0, "amq.direct", "nowhere", mandatory=True))
              + header_frame(1, len(body)) + body_frames(1, body))
    returned = wire.expect(spec.Basic.Return)
    assert vars(returned) == {"reply_code": 312, "reply_text": "NO_ROUTE",
                              "exchange": "amq.direct", "routing_key": "nowhere"}
    assert wire.read_body() == body
    assert wire.expect(spec.Basic.Ack).delivery_tag == 1


def test_only_unroutable_mandatory_messages_come_back(cluster, connect, queue):
    channel = connect(cluster[1], confirms=False)
    returned = []
    channel.add_on_return_callback(lambda *message: returned.append(message[2:]))
    channel.basic_publish("", queue, b"routed", mandatory=True)
    channel.basic_publish("", "nowhere", b"dropped")
    channel.basic_publish("", "nowhere", b"returned", BasicProperties(app_id="a"), mandatory=True)
    assert get_all(channel, queue) == [b"routed"]
    channel.connection.process_data_events()
    assert [(properties.app_id, body) for properties, body in returned] == [("a", b"returned")]


def test_a_get_follows_the_channels_unconfirmed_publishes(cluster, connect, queue):
    channel = connect(cluster[1], confirms=False)
    assert publish(channel, queue, 100) == get_all(channel, queue)


def test_publishes_just_before_a_close_are_kept(cluster, connect, channel, queue):
    publisher = connect(cluster[1], confirms=False)
    bodies = publish(publisher, queue, 1000)
    publisher.connection.close()
    assert Inbox(channel, queue, auto_ack=True).wait_for(1000) == bodies
