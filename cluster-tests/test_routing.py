"""Which queues each type of exchange sends a message to."""
import pytest
from pika import BasicProperties
from pika.compat import long

from harness.clients import bound_queue, declare_exchange, get, get_all

KEYS = ["", "a", "a.", ".", "a.b", "a..b", "a.x.y.b", "ab", "a*"]


def test_direct_matches_the_whole_key(channel, remote):
    exchange = declare_exchange(channel, "direct")
    queues = [bound_queue(channel, exchange, key) for key in ("a", "a", "#", "")]
    for key in ("a", "A", "a.b", "#", ""):
        remote.basic_publish(exchange, key, f"<{key}>")
    assert [get_all(channel, queue) for queue in queues] == [[b"<a>"], [b"<a>"], [b"<#>"], [b"<>"]]


def test_fanout_gives_queues_of_every_node_their_own_copy(cluster, connect, remote):
    exchange = declare_exchange(remote, "fanout")
    queues = [bound_queue(connect(node), exchange, "ignored") for node in [*cluster] * 2]
    remote.basic_publish(exchange, "key", b"body")
    for queue in queues:
        method, _, body = get(remote, queue, auto_ack=True)
        assert (method.exchange, method.routing_key, body) == (exchange, "key", b"body")
        assert method.message_count == 0


@pytest.mark.parametrize("pattern, matches", [
    ("#", KEYS),
    ("#.#", KEYS),
    ("*.#", KEYS[1:]),
    ("*", ["a", "ab", "a*"]),
    ("", [""]),
    ("a.#", ["a", "a.", "a.b", "a..b", "a.x.y.b"]),
    ("#.a", ["a"]),
    ("a.*", ["a.", "a.b"]),
    ("*.*", ["a.", ".", "a.b"]),
    ("a.#.b", ["a.b", "a..b", "a.x.y.b"]),
    ("a.*.b", ["a..b"]),
    ("a*", ["a*"]),
])
def test_topic_patterns(channel, remote, pattern, matches):
    exchange = declare_exchange(channel, "topic")
    queue = bound_queue(channel, exchange, pattern)
    for key in KEYS:
        remote.basic_publish(exchange, key, key)
    assert [body.decode() for body in get_all(channel, queue)] == matches


HEADERS = {
    "none": None, "a": {"a": 1}, "a-as-text": {"a": "1"}, "other-a": {"a": 2}, "x": {"x-b": 2},
    "a+x": {"a": 1, "x-b": 2}, "a+c": {"a": 1, "c": "3"}, "c": {"c": "3"},
}


@pytest.mark.parametrize("binding, matches", [
    ({"a": 1, "x-b": 2}, "a a+x a+c"),
    ({"x-match": "all", "a": 1, "c": "3"}, "a+c"),
    ({"x-match": "any", "a": 1, "c": "3", "x-b": 2}, "a a+x a+c c"),
    ({"x-match": "all-with-x", "a": 1, "x-b": 2}, "a+x"),
    ({"x-match": "any-with-x", "a": 1, "x-b": 2}, "a x a+x a+c"),
    ({"x-match": "all"}, " ".join(HEADERS)),
    ({"x-match": "any"}, ""),
    ({"a": None}, "a a-as-text other-a a+x a+c"),
    ({"a": long(1)}, "a a+x a+c"),
], ids=str)
def test_header_bindings(channel, remote, binding, matches):
    exchange = declare_exchange(channel, "headers")
    queue = bound_queue(channel, exchange, arguments=binding)
    for name, headers in HEADERS.items():
        remote.basic_publish(exchange, "ignored", name, BasicProperties(headers=headers))
    assert b" ".join(get_all(channel, queue)).decode() == matches


def test_several_matching_bindings_give_one_copy_until_the_last_is_gone(channel, remote):
    exchange = declare_exchange(channel, "topic")
    queue = bound_queue(channel, exchange, "a.*")
    for pattern in ("a.*", "#"):
        channel.queue_bind(queue, exchange, pattern)
    for pattern in ("#", "a.*"):
        remote.basic_publish(exchange, "a.b", b"bound")
        channel.queue_unbind(queue, exchange, pattern)
    remote.basic_publish(exchange, "a.b", b"unbound")
    assert get_all(channel, queue) == [b"bound", b"bound"]


def test_arguments_tell_bindings_apart_in_any_order(channel, remote):
    exchange = declare_exchange(channel, "headers")
    queue = bound_queue(channel, exchange, arguments={"a": 1, "b": 2})
    channel.queue_bind(queue, exchange, "", {"c": 3})
    channel.queue_unbind(queue, exchange, "", {"b": 2, "a": 1})
    remote.basic_publish(exchange, "", b"unbound", BasicProperties(headers={"a": 1, "b": 2}))
    remote.basic_publish(exchange, "", b"bound", BasicProperties(headers={"c": 3}))
    assert get_all(channel, queue) == [b"bound"]
