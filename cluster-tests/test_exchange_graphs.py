"""Routing beyond one exchange and one key: exchange bindings, alternates, copies and hashing."""
import pytest
from pika.exceptions import UnroutableError

from harness.clients import (Inbox, bound_queue, declare_exchange, declare_queue, get, get_all,
                             ready_count, refused, send, unique)
from harness.stage import under_every_upset


def with_alternate(channel, alternate):
    return declare_exchange(channel, "direct", arguments={"alternate-exchange": alternate})


def test_each_exchange_on_the_way_filters(channel, remote):
    outer, inner = declare_exchange(channel, "topic"), declare_exchange(channel, "topic")
    channel.exchange_bind(inner, outer, "a.*")
    queue = bound_queue(channel, inner, "*.b")
    for key in ("a.a", "b.b", "a.b"):
        send(remote, key, key.encode(), outer)
    method, _, body = get(remote, queue)
    assert (method.exchange, body) == (outer, b"a.b")
    channel.exchange_unbind(inner, outer, "a.*")
    send(remote, "a.b", b"unbound", outer)
    assert get_all(remote, queue) == []


def test_a_loop_of_exchanges_gives_one_copy(channel, remote, queue):
    pair = [declare_exchange(channel, "fanout") for _ in range(2)]
    for source, destination in (pair, pair[::-1]):
        channel.exchange_bind(destination, source)
        channel.queue_bind(queue, source)
    send(remote, "", b"once", pair[0])
    assert get_all(remote, queue) == [b"once"]


def test_an_internal_exchange_is_reached_only_through_another(channel, remote):
    outer = declare_exchange(channel, "fanout")
    internal = declare_exchange(channel, "fanout", internal=True)
    channel.exchange_bind(internal, outer)
    queue = bound_queue(channel, internal)
    send(remote, "", b"through", outer)
    with refused(remote, 403, f"cannot publish to internal exchange '{internal}'"):
        send(remote, "", b"straight", internal)
    assert get_all(channel, queue) == [b"through"]


def test_alternates_take_only_what_is_unroutable(channel, remote):
    last = declare_exchange(channel, "fanout")
    first = with_alternate(channel, with_alternate(channel, last))
    matched, rest = bound_queue(channel, first, "known"), bound_queue(channel, last)
    for key in ("known", "unknown"):
        remote.basic_publish(first, key, key.encode(), mandatory=True)
    method, _, body = get(remote, rest)
    assert (method.exchange, body, method.message_count) == (first, b"unknown", 0)
    assert get_all(remote, matched) == [b"known"]


def test_a_missing_or_circular_alternate_returns_the_message(channel, remote):
    name = unique("alternate")
    exchange = with_alternate(channel, name)
    with pytest.raises(UnroutableError):
        remote.basic_publish(exchange, "", b"", mandatory=True)
    channel.exchange_declare(name, "direct", arguments={"alternate-exchange": exchange})
    with pytest.raises(UnroutableError):
        remote.basic_publish(exchange, "", b"", mandatory=True)


def test_an_alternate_cannot_be_changed(channel, remote):
    exchange = with_alternate(channel, "one")
    with refused(remote, 406, "inequivalent arg 'alternate-exchange'"):
        remote.exchange_declare(exchange, durable=True, arguments={"alternate-exchange": "two"})


def test_cc_and_bcc_give_one_copy_each_and_bcc_is_hidden(cluster, connect, remote):
    to, cc, bcc = queues = [declare_queue(connect(node)) for node in cluster]
    send(remote, to, b"", headers={"CC": [cc, to], "BCC": [bcc, cc]})
    for queue in queues:
        method, properties, _ = get(remote, queue)
        assert (method.routing_key, method.message_count) == (to, 0)
        assert properties.headers == {"CC": [cc, to]}


@pytest.mark.parametrize("header", ["CC", "BCC"])
def test_copies_must_be_an_array(remote, queue, header):
    with refused(remote, 406, f'invalid message: {{unacceptable_type_in_header,"{header}"'):
        send(remote, queue, b"", headers={header: queue})


def spread(channel, exchange, queues):
    """The keys that each queue gets, out of 300."""
    with channel.connection.channel() as unconfirmed:
        for key in range(300):
            send(unconfirmed, str(key), b"%d" % key, exchange)
        inboxes = [(ready_count(unconfirmed, queue), Inbox(unconfirmed, queue, auto_ack=True))
                   for queue in queues]
        shares = [set(inbox.wait_for(count)) for count, inbox in inboxes]
    assert sum(map(len, shares)) == len(set().union(*shares)) == 300
    return shares


def test_a_hash_follows_weights_and_moves_keys_only_to_a_new_queue(channel, remote):
    exchange = declare_exchange(channel, "x-consistent-hash")
    queues = [bound_queue(channel, exchange, weight) for weight in ("1", "4")]
    light, heavy = before = spread(channel, exchange, queues)
    assert 0 < len(light) < len(heavy) / 2
    assert spread(remote, exchange, queues) == before
    *after, moved = spread(remote, exchange, queues + [added := bound_queue(remote, exchange, "2")])
    assert moved and after == [light - moved, heavy - moved]
    remote.queue_delete(added)
    assert spread(channel, exchange, queues) == before


@pytest.mark.parametrize("arguments, carry", [
    ({"hash-header": "h"}, lambda value: {"headers": {"h": value}}),
    ({"hash-property": "message_id"}, lambda value: {"message_id": value}),
    ({"hash-property": "correlation_id"}, lambda value: {"correlation_id": value}),
    ({"hash-property": "timestamp"}, lambda value: {"timestamp": int(value)}),
])
def test_a_hash_can_use_something_else_than_the_key(channel, remote, arguments, carry):
    exchange = declare_exchange(channel, "x-consistent-hash", arguments=arguments)
    queues = [bound_queue(channel, exchange, "1") for _ in range(2)]
    for value in map(str, range(30)):
        for key in ("a", "b"):
            send(remote, key, value.encode(), exchange, **carry(value))
    left, right = (set(get_all(remote, queue)) for queue in queues)
    assert left and right and left.isdisjoint(right)


@pytest.mark.parametrize("weight", ["", "0", "many"])
def test_a_hash_binding_needs_a_weight(channel, remote, queue, weight):
    exchange = declare_exchange(channel, "x-consistent-hash")
    with refused(remote, 406, "The binding key must be an integer"):
        remote.queue_bind(queue, exchange, weight)


@under_every_upset
def test_a_graph_routes_the_same_after_an_upset(stage, upset):
    hashing = declare_exchange(stage.declaring, "x-consistent-hash", internal=True)
    middle = declare_exchange(stage.declaring, "fanout")
    stage.declaring.exchange_bind(hashing, middle)
    entrance = with_alternate(stage.declaring, middle)
    queues = [bound_queue(stage.declaring, hashing, weight) for weight in "123"]
    before = spread(stage.channel, entrance, queues)
    upset(stage)
    assert spread(stage.other, entrance, queues) == before
