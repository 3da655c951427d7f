"""The handshake, heartbeats, channels, and frames that break the rules."""
import random
import struct
import time
from contextlib import suppress

import pytest
from pika import spec

from harness.clients import Inbox, get, get_all, publish, ready_count, unique
from harness.cluster import wait_until
from harness.wire import (BODY, FRAME_MAX, FRAME_START, HEARTBEAT, METHOD, PROTOCOL_HEADER, Wire,
                          frame, header_frame, method_frame, publish_frames)

PUBLISH = method_frame(1, spec.Basic.Publish(routing_key="nowhere"))
QOS = method_frame(1, spec.Basic.Qos())
DECLARE_UP_TO_ARGUMENTS = struct.pack(">IH", spec.Queue.Declare.INDEX, 0) + b"\x01q\x02"


def test_the_server_says_what_it_is_and_offers(wire):
    start = wire.greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert b"PLAIN" in start.mechanisms.split()
    properties = start.server_properties
    for capability in ("publisher_confirms", "basic.nack", "authentication_failure_close"):
        assert properties["capabilities"][capability] is True
    assert properties["version"]
    assert properties["product"] == "Tercet"


def test_the_server_proposes_the_usual_limits(wire):
    wire.log_in()
    tune = wire.expect(spec.Connection.Tune)
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


@pytest.mark.parametrize("greeting", [b"GET / HTTP/1.1\r\n\r\n", b"AMQP\x00\x00\x09\x02"])
def test_a_wrong_protocol_header_is_answered_with_the_right_one(wire, greeting):
    wire.send(greeting)
    assert wire.input.read(len(PROTOCOL_HEADER)) == PROTOCOL_HEADER
    with suppress(ConnectionResetError):
        assert wire.input.read() == b""


@pytest.mark.parametrize("response", [
    "\0guest\0wrong", "\0guest\0", "\0guest\0guestx", "\0nobody\0guest"])
def test_wrong_credentials_are_refused(wire, response):
    wire.log_in(response)
    wire.expect_connection_close(403, "Login was refused")


@pytest.mark.parametrize("response, mechanism", [("\0guest\0guest", "NOPE"), ("guest", "PLAIN")])
def test_a_login_that_makes_no_sense_is_refused_with_a_reason(wire, response, mechanism):
    wire.log_in(response, mechanism)
    assert wire.expect(spec.Connection.Close).reply_code >= 400


def test_the_login_cannot_be_skipped(wire):
    wire.greet()
    wire.send_method(0, spec.Connection.Open())
    assert wire.expect(spec.Connection.Close).reply_code >= 400


def test_an_unknown_vhost_is_refused(wire):
    wire.tune()
    wire.send_method(0, spec.Connection.Open("nope"))
    wire.expect_connection_close(530, "vhost nope not found")


@pytest.mark.parametrize("frame_max", [4095, FRAME_MAX + 1])
def test_an_impossible_frame_max_is_refused_with_a_reason(wire, frame_max):
    wire.tune(frame_max=frame_max)
    assert "frame_max" in wire.expect(spec.Connection.Close).reply_text


@pytest.mark.parametrize("frame_max", [4096, 8192])
def test_bodies_are_cut_to_each_connections_frame_max(wire, channel, queue, frame_max):
    body = random.randbytes(200_000)
    channel.basic_publish("", queue, body)
    wire.open(frame_max=frame_max).call(1, spec.Basic.Get(queue=queue, no_ack=True))
    assert wire.read_body() == body

    wire.call(1, spec.Confirm.Select())
    wire.send(publish_frames(1, queue, body, frame_max))
    wire.expect(spec.Basic.Ack)
    assert get_all(channel, queue) == [body]


def test_heartbeats_keep_an_idle_connection_open(wire):
    wire.open(heartbeat=1)
    # They come at least half a second apart, so these outlast the time that silence is borne.
    for _ in range(7):
        assert wire.read_frame() == (HEARTBEAT, 0, b"")
        wire.send(frame(HEARTBEAT, 0, b""))
    wire.call(1, spec.Basic.Qos())


def test_a_silent_client_is_closed_and_loses_what_it_held(wire, channel, queue):
    publish(channel, queue, 1)
    wire.open(heartbeat=1).call(1, spec.Basic.Get(queue=queue))
    assert "heartbeat" in wire.expect(spec.Connection.Close).reply_text
    wait_until("the message is back", lambda: ready_count(channel, queue) == 1)


def test_a_slow_reader_gets_all_that_comes_before_its_close_ok(wire, channel, queue):
    for _ in range(2):
        channel.basic_publish("", queue, bytes(15 << 20))
    wire.open().send(method_frame(1, spec.Basic.Get(queue=queue, no_ack=True)) * 2
                     + method_frame(0, spec.Connection.Close(200, "", 0, 0)))
    # Reading at this pace outlasts the time that a closed connection may stay silent.
    while wire.read_frame() != (METHOD, 0, struct.pack(">I", spec.Connection.CloseOk.INDEX)):
        time.sleep(0.02)


def test_a_channel_beyond_channel_max_is_refused(wire):
    wire.open(channel_max=2).call(2, spec.Channel.Open())
    wire.send_method(3, spec.Channel.Open())
    wire.expect_connection_close(530)


def test_a_failed_channel_ignores_input_until_closed_and_can_be_reopened(wire, channel, queue):
    wire.open().call(2, spec.Channel.Open())
    wire.send(method_frame(1, spec.Queue.Declare(queue=unique("missing"), passive=True))
              + publish_frames(1, queue, b"ignored"))
    close = wire.expect(spec.Channel.Close)
    assert (close.reply_code, close.class_id, close.method_id) == (404, 50, 10)
    wire.send(publish_frames(1, queue, b"ignored too") + QOS)
    wire.call(2, spec.Basic.Qos())

    wire.send_method(1, spec.Channel.CloseOk())
    wire.call(1, spec.Channel.Open())
    wire.call(1, spec.Confirm.Select())
    wire.send(publish_frames(1, queue, b"heard"))
    wire.expect(spec.Basic.Ack)
    assert get_all(channel, queue) == [b"heard"]


def test_pipelined_methods_are_answered_in_order(wire):
    queue = unique("queue")
    wire.open().send(
        method_frame(1, spec.Queue.Declare(queue=queue, durable=True))
        + method_frame(1, spec.Queue.Bind(queue=queue, exchange="amq.direct", routing_key=queue))
        + publish_frames(1, queue, b"body") + method_frame(1, spec.Basic.Get(queue=queue)) + QOS
        + method_frame(1, spec.Queue.Delete(queue=queue)))
    assert [wire.read_method().NAME for _ in range(5)] == [
        "Queue.DeclareOk", "Queue.BindOk", "Basic.GetOk", "Basic.QosOk", "Queue.DeleteOk"]


def test_content_may_interleave_across_channels_and_arrive_bytewise(wire, channel, queue):
    wire.open().call(2, spec.Channel.Open())
    start = spec.Basic.Publish(routing_key=queue)
    data = b"".join([
        method_frame(1, start), method_frame(2, start), header_frame(2, 2), header_frame(1, 2),
        frame(BODY, 1, b"a"), frame(HEARTBEAT, 0, b""), frame(BODY, 2, b"c"),
        frame(BODY, 1, b"b"), frame(BODY, 2, b"d")])
    for byte in data:
        wire.send(bytes([byte]))
    assert sorted(Inbox(channel, queue).wait_for(2)) == [b"ab", b"cd"]


def test_a_message_cut_off_by_a_disconnect_is_dropped_alone(wire, channel, queue):
    wire.open().call(1, spec.Confirm.Select())
    wire.send(publish_frames(1, queue, b"whole") + publish_frames(1, queue, bytes(200_000))[:-9])
    wire.expect(spec.Basic.Ack)
    wire.hang_up()
    assert get_all(channel, queue) == [b"whole"]


VIOLATIONS = {
    "second channel.open": (
        method_frame(1, spec.Channel.Open()), 504, "second 'channel.open' seen"),
    "unopened channel": (method_frame(2, spec.Basic.Qos()), 504, "expected 'channel.open'"),
    "closing an unopened channel": (
        method_frame(2, spec.Channel.Close(200, "", 0, 0)), 504, "expected 'channel.open'"),
    "channel method on channel 0": (method_frame(0, spec.Basic.Qos()), 504, "unexpected method"),
    "connection method on channel 1": (method_frame(1, spec.Connection.Open()), 503, ""),
    "bad frame end": (QOS[:-1] + b"\0", 501, ""),
    "unknown frame type": (frame(9, 1, b"abc"), 501, ""),
    "frame over frame_max": (frame(BODY, 1, bytes(FRAME_MAX + 1)), 501, ""),
    "frame of 4 GiB announced": (FRAME_START.pack(BODY, 1, 0xFFFFFFFF), 501, ""),
    "truncated arguments": (frame(METHOD, 1, QOS[FRAME_START.size:-3]), 501, ""),
    "table longer than its frame": (
        frame(METHOD, 1, DECLARE_UP_TO_ARGUMENTS + b"\xff\xff\xff\xff"), 501, ""),
    "unknown field type": (
        frame(METHOD, 1, DECLARE_UP_TO_ARGUMENTS + b"\0\0\0\x03\x01k?"), 501, ""),
    "unknown method": (frame(METHOD, 1, struct.pack(">HH", 60, 999)), 540, ""),
    "unknown class": (frame(METHOD, 1, struct.pack(">HH", 999, 10)), 540, ""),
    "heartbeat on channel 1": (frame(HEARTBEAT, 1, b""), 505, ""),
    "header without publish": (header_frame(1, 1), 505, "expected method frame"),
    "body without publish": (frame(BODY, 1, b"x"), 505, "expected method frame"),
    "method instead of header": (PUBLISH + QOS, 505, "expected content header"),
    "method instead of body": (PUBLISH + header_frame(1, 1) + QOS, 505, "expected content body"),
    "body longer than declared": (
        PUBLISH + header_frame(1, 1) + frame(BODY, 1, b"xx") + QOS, 505, ""),
    "truncated properties": (PUBLISH + header_frame(1, 0, b"\x80\x00\x09ab"), 501, ""),
    "immediate": (
        method_frame(1, spec.Basic.Publish(immediate=True)) + header_frame(1, 0),
        540, "immediate=true"),
    "prefetch_size": (method_frame(1, spec.Basic.Qos(prefetch_size=10)), 540, "prefetch_size!=0"),
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_closes_that_connection_and_no_other(cluster, connect, wire, queue, name):
    data, code, words = VIOLATIONS[name]
    bystander = connect(cluster[2])
    publish(bystander, queue, 1)
    held = get(bystander, queue)

    wire.open().send(data)
    wire.expect_connection_close(code, words)

    bystander.basic_nack(held.method.delivery_tag, requeue=True)
    wait_until("the bystander has requeued", lambda: ready_count(bystander, queue) == 1)


def test_damaged_conversations_harm_no_other_client(cluster, connect, queue):
    bystander = connect(cluster[2])
    inbox = Inbox(bystander, queue, auto_ack=True)
    target = unique("damaged")
    bystander.queue_declare(target, durable=True)
    table = {"text": "x", "list": [1, {"inner": None}], "flag": True}
    conversation = b"".join([
        method_frame(1, spec.Queue.Bind(0, target, "amq.match", "", arguments=table)),
        method_frame(1, spec.Confirm.Select()),
        method_frame(1, spec.Basic.Publish(exchange="amq.match", mandatory=True)),
        header_frame(1, 4, b"".join(spec.BasicProperties("a/b", headers=table).encode())),
        frame(BODY, 1, b"body"),
        method_frame(1, spec.Basic.Get(queue=target)),
        method_frame(1, spec.Basic.Consume(queue=target, consumer_tag="t")),
        method_frame(1, spec.Basic.Nack(1, multiple=True, requeue=False)),
        method_frame(1, spec.Basic.Cancel("t")),
        method_frame(0, spec.Connection.Close(200, "", 0, 0))])

    for position in range(len(conversation)):
        damaged = bytearray(conversation)
        damaged[position] ^= random.Random(position).randrange(1, 256)
        with Wire(cluster[2]) as wire:
            wire.open().send(damaged)
            wire.hang_up()

    assert publish(bystander, queue, 3) == inbox.wait_for(3)
