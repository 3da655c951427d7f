"""AMQP 0-8, with the real client amqplib, and 0-9, on a bare socket."""
import struct
from decimal import Decimal

import pytest
from amqplib import client_0_8 as amqp
from pika import spec

from harness.clients import declare_queue, get, send, unique
from harness.cluster import HOST, PATIENCE_S, wait_until
from harness.streams import append, declare_stream


@pytest.fixture
def old_connect():
    connections = []

    def connect(node, **options):
        connections.append(amqp.Connection(f"{HOST}:{node.port}", **options))
        connections[-1].transport.sock.settimeout(PATIENCE_S)
        return connections[-1]
    yield connect
    for connection in connections:
        connection.close()


def test_amqplib_does_the_main_job_beside_pika(cluster, old_connect, channel):
    connection = old_connect(cluster[1])
    assert (connection.version_major, connection.version_minor) == (8, 0)
    assert connection.server_properties["product"] == "Tercet"
    old, name = connection.channel(), unique("old")
    assert old.access_request("/data", active=True, write=True, read=True) > 0
    old.exchange_declare(name, "topic", durable=True, auto_delete=False)
    old.queue_declare(name, durable=True, auto_delete=False, arguments={"x-max-length": 9})
    old.queue_bind(name, name, "a.*")
    old.tx_select()
    large = bytes(range(256)) * 2000
    old.basic_publish(amqp.Message(large, application_headers={"n": 7}), name, "a.b")
    old.tx_commit()
    taken = get(channel, name, auto_ack=True)
    assert (taken.body, taken.properties.headers) == (large, {"n": 7})

    got = []
    old.basic_qos(0, 1, False)
    tag = old.basic_consume(name, callback=got.append)
    send(channel, "a.c", b"back", name, message_id="m")
    old.wait()
    assert (got[0].body, got[0].message_id) == (b"back", "m")
    old.basic_ack(got[0].delivery_tag)
    old.tx_commit()
    old.basic_cancel(tag)
    old.close()
    assert channel.basic_get(name)[0] is None
    wait_until("the API names the protocol", lambda: "AMQP 0-8" in [
        each["protocol"] for each in cluster[1].api("GET", "/api/connections")])


def test_headers_arrive_in_the_types_that_it_knows(cluster, old_connect, channel, queue):
    send(channel, queue, b"", headers={
        "flag": True, "wide": -(1 << 40), "small": -3, "void": None, "raw": b"ab",
        "price": Decimal("1.5"), "nested": {"list": [1, "two", {"off": False}]}})
    message = old_connect(cluster[1]).channel().basic_get(queue)
    assert message.application_headers == {
        "flag": 1, "wide": "-1099511627776", "small": -3, "raw": "ab", "price": Decimal("1.5"),
        "nested": {"list": {"0": 1, "1": "two", "2": {"off": 0}}}}


def test_it_reads_our_own_headers_too(cluster, old_connect, channel):
    old, got = old_connect(cluster[1]).channel(), []
    stream = declare_stream(channel)
    source = declare_queue(
        channel, **{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": stream})
    append(channel, stream, range(3))
    old.basic_qos(0, 1, False)
    old.basic_consume(stream, callback=got.append)
    send(channel, source, b"", expiration="0")
    old.wait()
    assert got[0].application_headers["x-stream-offset"] == 3
    assert got[0].application_headers["x-death"]["0"]["count"] == 1


def test_errors_reach_it(cluster, old_connect):
    with pytest.raises(amqp.AMQPConnectionException) as refusal:
        amqp.Connection(f"{HOST}:{cluster[0].port}", virtual_host="nowhere")
    assert refusal.value.amqp_reply_code == 530
    connection = old_connect(cluster[0])
    with pytest.raises(amqp.AMQPChannelException) as refusal:
        connection.channel().basic_get("missing")
    assert refusal.value.amqp_reply_code == 404
    connection.channel().close()


@pytest.mark.parametrize("insist", [False, True])
def test_it_is_redirected_to_its_queue_unless_it_insists(cluster, old_connect, queue, insist):
    leader = cluster[0].api("GET", f"/api/queues/%2F/{queue}")["node"]
    asked = next(node for node in cluster if node.name != leader)
    connection = old_connect(asked, client_properties={"x-queue": queue}, insist=insist)
    assert connection.server_properties["node"] == (asked.name if insist else leader)
    assert set(connection.known_hosts.split(",")) == {f"{HOST}:{node.port}" for node in cluster}


def open_as_0_9(wire, properties):
    wire.send(b"AMQP\x01\x01\x00\x09")
    start = wire.expect(spec.Connection.Start)
    assert (start.version_major, start.version_minor) == (0, 9)
    assert type(start.server_properties["capabilities"]["basic.nack"]) is int
    wire.send_method(0, spec.Connection.StartOk(properties, "PLAIN", "\0guest\0guest"))
    wire.expect(spec.Connection.Tune)
    wire.send_method(0, spec.Connection.TuneOk(0, 0, 0))
    wire.send_method(0, spec.Connection.Open())


def test_0_9_has_its_own_redirect(cluster, wire, queue):
    open_as_0_9(wire, {"x-queue": queue})
    host = f"{HOST}:{cluster[0].port}".encode()
    assert wire.read_frame()[2].startswith(struct.pack(">HHB", 10, 42, len(host)) + host)
    wire.call(0, spec.Connection.Close(200, "", 0, 0))


@pytest.mark.parametrize("properties, flag", [({}, b"I\0\0\0\1"), ({"capabilities": {}}, b"t\1")])
def test_a_newer_client_with_the_header_of_0_9_keeps_its_types(
        wire, channel, queue, properties, flag):
    send(channel, queue, b"", headers={"flag": True})
    open_as_0_9(wire, properties)
    wire.expect(spec.Connection.OpenOk)
    wire.call(1, spec.Channel.Open())
    wire.call(1, spec.Basic.Get(queue=queue))
    assert b"flag" + flag in wire.read_frame()[2]
