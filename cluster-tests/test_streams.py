"""Streams on a healthy cluster. test_stream_failover.py has them under faults."""
from datetime import datetime, timedelta, timezone

import pika
import pytest

from harness.clients import (assert_reply, declare_queue, get, queue_with, ready_count, refused,
                             send, unique)
from harness.cluster import wait_until
from harness.streams import Reader, append, body_at, declare_stream
from harness.tenants import new_vhost

STREAM = {"x-queue-type": "stream"}


@pytest.fixture
def stream(channel):
    name = declare_stream(channel)
    append(channel, name, range(5))
    return name


@pytest.mark.parametrize("start, first", [
    ({}, 5), ({"offset": "next"}, 5), ({"offset": "first"}, 0), ({"offset": "last"}, 4),
    ({"offset": 2}, 2), ({"offset": -1}, 0),
    ({"offset": 1 << 40}, 5), ({"offset": "1h"}, 0), ({"offset": "1Y"}, 0),
    ({"offset": datetime(2000, 1, 1)}, 0), ({"offset": datetime(2200, 1, 1)}, 5)])
def test_a_reader_starts_where_it_asks_and_follows_the_end(channel, remote, stream, start, first):
    reader = Reader(remote, stream, **start)
    append(channel, stream, range(5, 8))
    assert reader.read(8 - first) == list(range(first, 8))


def test_a_timestamp_finds_the_first_message_since(channel, remote, stream):
    def now():
        return datetime.now(timezone.utc)
    moment = now().replace(microsecond=0) + timedelta(seconds=2)
    wait_until("the moment has passed", lambda: now() > moment + timedelta(seconds=0.5))
    append(channel, stream, range(5, 1200))
    assert Reader(remote, stream, offset=moment).read(1) == [5]


def test_readers_are_independent_and_take_nothing_away(channel, remote, stream):
    slow, fast = Reader(channel, stream, 2, offset=0), Reader(remote, stream, 1, offset=0)
    assert fast.read(5) == [0, 1, 2, 3, 4]
    declared = channel.queue_declare(stream, passive=True).method
    assert (declared.message_count, declared.consumer_count) == (5, 2)
    assert slow.offsets(2) == [0, 1]

    channel.basic_nack(slow.deliveries[0].method.delivery_tag, requeue=True)
    channel.basic_reject(slow.deliveries[1].method.delivery_tag, requeue=False)
    assert slow.offsets(4) == [0, 1, 2, 3]
    channel.queue_delete(stream)
    fast.wait_for_cancel()


def test_properties_arrive_as_sent_and_expiry_and_priority_mean_nothing(channel):
    stream = declare_stream(channel)
    send(channel, stream, body_at(0), expiration="0", message_id="m",
         headers={"a": 1, "x-stream-offset": 77})
    send(channel, stream, body_at(1), priority=9, content_type="text/plain", app_id="app")
    reader = Reader(channel, stream, offset="first")
    assert reader.read(2) == [0, 1]
    assert [each.properties for each in reader.deliveries] == [
        pika.BasicProperties(delivery_mode=2, expiration="0", message_id="m",
                             headers={"a": 1, "x-stream-offset": 0}),
        pika.BasicProperties(delivery_mode=2, priority=9, content_type="text/plain", app_id="app",
                             headers={"x-stream-offset": 1})]


@pytest.mark.parametrize("wanted, offsets", [
    ({"filter": "red"}, [0, 4]), ({"filter": ["red", "blue"]}, [0, 3, 4]),
    ({"filter": "red", "match_unfiltered": True}, [0, 2, 4])])
def test_a_filter_passes_exactly_the_values_that_it_names(channel, wanted, offsets):
    stream = declare_stream(channel)
    for offset, value in enumerate(["red", "green", None, "blue", "red"]):
        send(channel, stream, body_at(offset), headers=value and {"x-stream-filter-value": value})
    assert Reader(channel, stream, 1, offset=0, **wanted).read(len(offsets)) == offsets


def test_a_name_resumes_at_its_first_message_that_was_not_acked(cluster, connect, stream):
    first = Reader(connect(cluster[0]), stream, offset="first", consumer="billing")
    first.offsets(5)
    for index in (0, 1, 3):
        first.ack(index)
    first.channel.close()

    second = Reader(connect(cluster[1]), stream, offset="first", consumer="billing")
    assert second.offsets(3) == [2, 3, 4]
    second.ack(0)
    second.channel.basic_nack(second.deliveries[1].method.delivery_tag, requeue=True)
    second.ack(2)
    second.channel.close()
    assert Reader(connect(cluster[2]), stream, consumer="billing").read(2) == [3, 4]
    assert Reader(connect(cluster[2]), stream, offset=1, consumer="audit").read(1) == [1]


def test_a_second_reader_of_a_name_stands_by(channel, remote, stream):
    active = Reader(channel, stream, offset="first", consumer="billing")
    standby = Reader(remote, stream, offset="first", consumer="billing")
    active.read(3)
    assert ready_count(remote, stream) == 5 and not standby.bodies()
    channel.basic_cancel(active.tag)
    assert standby.read(2) == [3, 4]


def test_the_oldest_go_beyond_a_size_but_never_the_newest(channel):
    stream = declare_stream(channel, max_length_bytes=11_000)
    append(channel, stream, range(1500), size=1000)
    assert Reader(channel, stream, offset=3).read(10) == list(range(1490, 1500))
    append(channel, stream, range(1500, 1501), size=20_000)
    assert ready_count(channel, stream) == 1


def test_a_size_limit_also_bounds_empty_messages(channel):
    stream = declare_stream(channel, max_length_bytes=200)
    for _ in range(20):
        send(channel, stream, b"")
    assert 0 < ready_count(channel, stream) < 10


def test_old_messages_go_and_offsets_carry_on_without_a_gap(channel):
    stream = declare_stream(channel, max_age="1s")
    append(channel, stream, range(600))
    wait_until("all have expired", lambda: ready_count(channel, stream) == 0)
    reader = Reader(channel, stream, offset="first")
    append(channel, stream, range(600, 601))
    assert reader.read(1) == [600]


@pytest.mark.parametrize("definition, left", [({"max-age": "1s"}, 0), ({"max-length-bytes": 1}, 1)])
def test_a_policy_trims_what_is_already_there(cluster, channel, definition, left):
    stream = declare_stream(channel, max_age="1h", max_length_bytes=10**9)
    append(channel, stream, range(700))
    path = f"/api/policies/%2F/{stream}"
    policy = {"pattern": stream, "apply-to": "streams", "definition": definition}
    cluster[1].api("PUT", path, policy)
    wait_until("it is trimmed", lambda: ready_count(channel, stream) == left)
    cluster[1].api("DELETE", path)
    answer = cluster[1].request("PUT", path, policy | {"definition": {"max-age": "1 day"}})
    assert answer.status == 400 and "such as 7D" in answer.body["reason"]


def test_dead_letters_can_go_to_a_stream(channel, stream):
    source = queue_with(channel, dead_letter_exchange="", dead_letter_routing_key=stream)
    send(channel, source, body_at(5))
    channel.basic_reject(get(channel, source).method.delivery_tag, requeue=False)
    reader = Reader(channel, stream, offset=5)
    assert reader.read(1) == [5]
    assert reader.deliveries[0].properties.headers["x-death"][0]["queue"] == source


@pytest.mark.parametrize("options, arguments, words", [
    ({"durable": False}, {}, "invalid property 'non-durable'"),
    ({"exclusive": True}, {}, "invalid property 'exclusive-owner'"),
    ({"auto_delete": True}, {}, "invalid property 'auto-delete'"),
    *(({}, {name: value}, f"invalid arg '{name}'") for name, value in [
        ("x-message-ttl", 5), ("x-max-length", 5), ("x-max-priority", 2), ("x-expires", 5),
        ("x-dead-letter-exchange", ""), ("x-max-age", "5"), ("x-max-age", "0s"),
        ("x-max-age", "9" * 30 + "Y"), ("x-stream-filter-size-bytes", 1)])])
def test_what_a_stream_cannot_be_is_refused(channel, options, arguments, words):
    with refused(channel, 406, words):
        channel.queue_declare(
            unique("stream"), arguments=STREAM | arguments, **{"durable": True} | options)


def test_a_stream_and_a_queue_are_not_equivalent(cluster, connect, channel, stream):
    channel.queue_declare(stream, durable=True, arguments=STREAM)
    for name, arguments, differing in [
            (stream, {}, "x-queue-type"), (declare_queue(channel), STREAM, "x-queue-type"),
            (stream, STREAM | {"x-max-age": "1h"}, "x-max-age")]:
        other = connect(cluster[0])
        with refused(other, 406, f"inequivalent arg '{differing}'"):
            other.queue_declare(name, durable=True, arguments=arguments)


@pytest.mark.parametrize("arguments, words", [
    ({"prefetch": 0}, "consumer prefetch count is not set"),
    *(({name: value}, f"invalid arg 'x-stream-{name}'") for name, value in [
        ("offset", "soon"), ("offset", True), ("filter", 3), ("filter", []),
        ("filter", ["a"] * 257), ("consumer", "")])])
def test_a_bad_request_to_read_is_refused(channel, stream, arguments, words):
    with refused(channel, 406, words):
        Reader(channel, stream, **arguments)


@pytest.mark.parametrize("what", [
    "basic.get", "queue.purge", "automatic acknowledgement", "global qos"])
def test_what_would_take_messages_away_is_not_implemented(channel, stream, what):
    channel.basic_qos(prefetch_count=1, global_qos=what == "global qos")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as closed:
        if what == "basic.get":
            channel.basic_get(stream)
        elif what == "queue.purge":
            channel.queue_purge(stream)
        else:
            channel.basic_consume(stream, print, auto_ack=what != "global qos")
    assert_reply(closed.value, 540, f"{what} not supported by stream")


def test_the_api_shows_a_stream_and_takes_nothing_out(cluster, stream):
    path = f"/api/queues/%2F/{stream}"
    wait_until("the count is known", lambda: cluster[1].api("GET", path)["messages"] == 5)
    assert cluster[1].api("GET", path)["type"] == "stream"
    shown = cluster[1].api("GET", f"{path}/messages?count=9")["messages"]
    assert [each["payload"].encode() for each in shown] == [body_at(n) for n in range(5)]
    for method, tail, body in [
            ("POST", "get", {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}),
            ("POST", "requeue", {}), ("DELETE", "contents", None)]:
        answer = cluster[1].request(method, f"{path}/{tail}", body)
        assert answer.status == 400 and "stream" in answer.body["reason"], answer


def test_a_vhost_can_make_streams_by_default_and_definitions_keep_them(cluster, connect):
    vhost = new_vhost(cluster[0])
    cluster[0].api("PUT", f"/api/vhosts/{vhost}", {"default_queue_type": "stream"})
    channel = connect(cluster[0], virtual_host=vhost)
    for _ in range(2):
        channel.queue_declare("log", durable=True, arguments={"x-max-age": "7D"})
    channel.queue_declare("passing", auto_delete=True)
    with refused(channel, 406, "invalid arg 'x-message-ttl'"):
        channel.queue_declare("short", durable=True, arguments={"x-message-ttl": 1})

    copy = new_vhost(cluster[0])
    cluster[0].api("POST", f"/api/definitions/{copy}",
                   cluster[0].api("GET", f"/api/definitions/{vhost}"))
    assert cluster[0].api("GET", f"/api/queues/{vhost}/passing")["type"] == "classic"
    assert cluster[0].api("GET", f"/api/queues/{copy}/log")["type"] == "stream"
