"""The limits of docs/limits.md, and clients that would take all of a node's memory or files."""
import resource
import struct
from contextlib import ExitStack, suppress

import pytest
from pika import spec

from harness.backlog import Backlog
from harness.clients import Inbox, declare_exchange, declare_queue, get_all, publish, ready_count
from harness.cluster import wait_until
from harness.wire import (BODY, METHOD, PROTOCOL_HEADER, Wire, body_frames, frame, header_frame,
                          method_frame, publish_frames)

MIB = 1 << 20
MAX_MEMORY = 256 * MIB
LARGE = bytes(8 * MIB)
HALF = bytes(len(LARGE) // 2)
CHANNELS = range(2, 2048)


@pytest.fixture(scope="module", autouse=True)
def silent_wire(shared_cluster):
    """Opened first, so that its time runs out while the other tests run."""
    with Wire(shared_cluster[0]) as wire:
        wire.greet()
        yield wire


@pytest.fixture
def node(new_cluster, monkeypatch):
    """A lone node with little memory."""
    # AddressSanitizer would keep more freed memory than the node may have.
    monkeypatch.setenv("ASAN_OPTIONS", "quarantine_size_mb=1")
    return new_cluster(1, max_memory=MAX_MEMORY, max_message_size=len(LARGE)).start()[0]


@pytest.fixture
def dial():
    """Connects a socket to a node, for the rest of the test."""
    with ExitStack() as cleanup:
        yield lambda node: cleanup.enter_context(Wire(node))


def on_each_channel(wire, method, channels=CHANNELS):
    wire.send(b"".join(method_frame(number, method) for number in channels))


def open_channels(wire):
    on_each_channel(wire, spec.Channel.Open())
    for _ in CHANNELS:
        wire.expect(spec.Channel.OpenOk)
    return wire


def message_start(channel, queue, size):
    return (method_frame(channel, spec.Basic.Publish(routing_key=queue))
            + header_frame(channel, size))


def begin_messages(wire, count):
    """Begins a large message on each of some new channels, and returns those."""
    channels = CHANNELS[:count]
    for number in channels:
        wire.call(number, spec.Channel.Open())
        wire.send(message_start(number, "nowhere", len(LARGE)))
    wire.call(1, spec.Basic.Qos())
    return channels


def assert_others_are_served(channel):
    queue = declare_queue(channel)
    assert publish(channel, queue, 3) == Inbox(channel, queue).wait_for(3)


def assert_within_max_memory(node):
    assert node.peak_memory_bytes() < MAX_MEMORY


def nested_table(depth):
    table = b""
    for _ in range(depth - 1):
        table = b"\x01kF" + struct.pack(">I", len(table)) + table
    return struct.pack(">I", len(table)) + table


def nested_declare(depth):
    return frame(METHOD, 1, struct.pack(">IH", spec.Queue.Declare.INDEX, 0) + b"\x00\x14"
                 + nested_table(depth))


def nested_publish(depth):
    return (method_frame(1, spec.Basic.Publish())
            + header_frame(1, 0, b"\x20\x00" + nested_table(depth)))


@pytest.mark.parametrize("nested", [nested_declare, nested_publish])
def test_tables_nest_64_deep(wire, nested):
    wire.open().send(nested(64))
    wire.call(1, spec.Basic.Qos())
    wire.send(nested(65))
    wire.expect_connection_close(501, "field table is nested more than 64 deep")


@pytest.mark.parametrize("size", [128 * MIB + 1, 2**64 - 1])
def test_a_message_over_the_limit_is_refused_before_its_body(new_cluster, dial, size):
    wire = dial(new_cluster(1).start()[0]).open()
    wire.send(message_start(1, "nowhere", size))
    assert f"larger than configured max size {128 * MIB}" in wire.expect(
        spec.Channel.Close).reply_text


def test_a_transaction_has_a_limit(wire, channel, queue):
    wire.open().call(1, spec.Tx.Select())
    for _ in range(256 * MIB // len(LARGE)):
        wire.send(publish_frames(1, queue, LARGE))
    assert "larger than 256 MiB" in wire.expect(spec.Channel.Close).reply_text
    assert ready_count(channel, queue) == 0


def test_connections_have_a_limit(new_cluster, dial):
    node = new_cluster(1, max_connections=2).start()[0]
    first, _, third = dial(node).open(), dial(node).open(), dial(node)
    third.tune()
    third.send_method(0, spec.Connection.Open())
    third.expect_connection_close(530, "connection refused: node connection limit (2) is reached")
    first.call(0, spec.Connection.Close(200, "", 0, 0))
    dial(node).open()


def test_consumers_have_a_limit(new_cluster, connect, dial):
    node = new_cluster(1).start()[0]
    consume = spec.Basic.Consume(queue=declare_queue(connect(node)), nowait=True)
    wire = open_channels(dial(node).open())
    channels = CHANNELS[:2000]
    wire.send(b"".join(method_frame(number, consume) for number in channels) * 100)
    on_each_channel(wire, spec.Basic.Qos(), channels)
    for _ in channels:
        wire.expect(spec.Basic.QosOk)
    wire.send_method(1, consume)
    wire.expect_connection_close(530, "reached maximum (200000) of consumers")


def test_a_consumer_that_never_acks_stops_at_a_million(new_cluster, connect, dial):
    limit, excess = 1_000_000, 10_000
    node = new_cluster(1).start()[0]
    channel, wire = connect(node), dial(node).open()
    queue = declare_queue(channel)
    wire.send(publish_frames(1, queue, b"") * (limit + excess))
    wire.call(1, spec.Basic.Consume(queue=queue, consumer_tag="t"))
    delivery = method_frame(1, spec.Basic.Deliver("t", 1, False, "", queue)) + header_frame(1, 0)
    wire.input.read(len(delivery) * limit)
    assert_others_are_served(channel)
    assert ready_count(channel, queue) > 0

    wire.send_method(1, spec.Basic.Ack(limit, multiple=True))
    while wire.expect(spec.Basic.Deliver).delivery_tag < limit + excess:
        pass


def test_half_sent_messages_on_every_channel_are_refused(node, connect, dial):
    wire = open_channels(dial(node).open())
    for number in CHANNELS:
        wire.send(message_start(number, "nowhere", len(LARGE)))
        wire.send(body_frames(number, bytes(200_000)))
    close = wire.expect(spec.Channel.Close)
    assert close.reply_code == 311 and "64 MiB of unfinished messages" in close.reply_text
    assert_others_are_served(connect(node))
    assert_within_max_memory(node)


def test_a_publisher_that_never_reads_its_returns_is_held_back(node, connect, dial):
    wire = dial(node).open()
    wire.call(1, spec.Confirm.Select())
    unroutable = (method_frame(1, spec.Basic.Publish(routing_key="nowhere", mandatory=True))
                  + header_frame(1, 1000) + body_frames(1, bytes(1000))) * 1000
    wire.socket.settimeout(0.5)
    with pytest.raises(TimeoutError):
        for _ in range(MAX_MEMORY // len(unroutable)):
            wire.send(unroutable)
    assert_others_are_served(connect(node))
    assert_within_max_memory(node)


def test_gets_on_many_channels_wait_for_their_reader(node, connect, dial):
    channel, count = connect(node), MAX_MEMORY // MIB
    backlog = Backlog(node, MIB)
    backlog.fill(node, count)
    wire = open_channels(dial(node).open())
    on_each_channel(wire, spec.Basic.Get(queue=backlog.queue), CHANNELS[:count])
    wait_until("all are taken", lambda: ready_count(channel, backlog.queue) == 0)
    for _ in range(count):
        wire.expect(spec.Basic.GetOk)
    assert_within_max_memory(node)


def test_consumers_that_never_read_make_room_for_one_that_does(node, connect, dial):
    channel = connect(node)
    exchange = declare_exchange(channel, "fanout")
    queues = [declare_queue(channel) for _ in range(2 * MAX_MEMORY // len(LARGE))]
    deaf = [dial(node).open() for _ in queues]
    for queue, wire in zip(queues, deaf):
        channel.queue_bind(queue, exchange)
        wire.call(1, spec.Basic.Consume(queue=queue))
    channel.basic_publish(exchange, "", LARGE)
    assert_others_are_served(channel)
    node.wait_for_log("this connection has stopped reading")
    for wire in deaf:
        wire.disconnect()
    assert Inbox(channel, queues[0]).wait_for(1) == [LARGE]
    assert_within_max_memory(node)


def test_the_memory_alarm_blocks_only_new_publishes_and_clears(node, connect, dial):
    consumer = connect(node)
    queue = declare_queue(consumer)
    bodies = publish(consumer, queue, 2)
    publisher = consumer.connection.channel()
    notices = []
    consumer.connection.add_on_connection_blocked_callback(
        lambda _, blocked: notices.append(blocked.method.reason))
    consumer.connection.add_on_connection_unblocked_callback(lambda *_: notices.append("unblocked"))
    midway = dial(node).open()
    midway.call(2, spec.Channel.Open())
    midway.call(1, spec.Confirm.Select())
    midway.send(message_start(1, queue, 6) + frame(BODY, 1, b"mid"))
    midway.call(2, spec.Basic.Qos())

    hoarders = [dial(node).open() for _ in range(9)]
    for wire, channels in [(wire, begin_messages(wire, 7)) for wire in hoarders]:
        wire.send(b"".join(body_frames(number, HALF) for number in channels))

    def hears(notice):
        consumer.connection.process_data_events()
        return notice in notices

    def is_blocked():
        for wire in hoarders:
            wire.send(frame(BODY, CHANNELS[0], b"not stalled yet"))
        publisher.basic_publish("", "nowhere", b"")
        return hears("low on memory")

    wait_until("it is blocked", is_blocked)
    publisher.basic_publish("", queue, b"held up")
    assert get_all(consumer, queue) == bodies
    midway.send(publish_frames(2, "nowhere", bytes(MIB)) + frame(BODY, 1, b"way"))
    midway.expect(spec.Basic.Ack)
    assert not hears("unblocked")

    wait_until("it is unblocked", lambda: hears("unblocked"))
    assert "left a message or a transaction unfinished" in node.log()
    assert Inbox(consumer, queue).wait_for(2) == [b"midway", b"held up"]


def test_those_that_hold_the_most_go_when_buffers_alone_exceed_max_memory(node, connect, dial):
    modest = connect(node)
    hoarders = [dial(node).open() for _ in range(8)]
    for wire, channels in [(wire, begin_messages(wire, 15)) for wire in hoarders]:
        with suppress(ConnectionError):
            wire.send(b"".join(body_frames(number, HALF) for number in channels))
    node.wait_for_log("this connection holds the most")
    for wire in hoarders:
        wire.disconnect()
    assert_others_are_served(modest)


def is_greeted(wire):
    with suppress(ConnectionError):
        wire.send(PROTOCOL_HEADER)
        return bool(wire.input.peek(1))
    return False


def test_clients_cannot_take_the_files_that_the_node_needs(new_cluster, connect, dial):
    files = 400
    cluster = new_cluster(checkpoint_size="256KiB").start()
    node = cluster[0]
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (files, files))
    channel = connect(node)
    backlog = Backlog(node, 10_000)
    crowd = [dial(node) for _ in range(files)]
    assert not is_greeted(crowd[-1])

    # It takes in a peer, and writes segments and checkpoints, as the only majority needs it to.
    cluster[1].kill()
    cluster[1].start()
    cluster[2].kill()
    backlog.fill(cluster[1], 2000)
    backlog.drain_all(cluster[1])
    assert_others_are_served(channel)
    assert "Too many open files" not in node.log()

    for wire in crowd:
        wire.disconnect()
    wait_until("clients are let in again", lambda: is_greeted(dial(node)))


def test_a_handshake_has_ten_seconds(silent_wire):
    silent_wire.expect_connection_close(320, "the handshake took more than 10 s")
