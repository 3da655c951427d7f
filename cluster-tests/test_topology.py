"""Declaring, binding, purging and deleting."""
import itertools
from contextlib import ExitStack

import pytest
from pika import spec

from harness.clients import (Inbox, bound_queue, declare_exchange, declare_queue, get, get_all,
                             publish, ready_count, refused, unique)
from harness.wire import Wire, header_frame, method_frame, publish_frames


def test_a_declare_counts_ready_messages_and_consumers(channel, remote, queue):
    publish(channel, queue, 5)
    channel.basic_qos(prefetch_count=2)
    Inbox(channel, queue).wait_for(2)
    for options in ({"durable": True}, {"passive": True, "auto_delete": True}):
        ok = remote.queue_declare(queue, **options).method
        assert (ok.queue, ok.message_count, ok.consumer_count) == (queue, 3, 1)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_either_queue_type_makes_a_working_queue(channel, remote, kind):
    queue = declare_queue(channel, **{"x-queue-type": kind})
    assert publish(channel, queue, 2) == get_all(remote, queue)


@pytest.mark.parametrize("options, name", [
    ({"durable": False}, "durable"), ({"durable": True, "auto_delete": True}, "auto_delete")])
def test_a_queue_cannot_be_redeclared_differently(remote, queue, options, name):
    with refused(remote, 406, f"inequivalent arg '{name}' for queue '{queue}' in vhost '/'"):
        remote.queue_declare(queue, **options)


def test_unknown_arguments_are_not_compared(channel, remote):
    queue = declare_queue(channel, colour="red")
    ok = remote.queue_declare(queue, durable=True, arguments={"colour": "blue"})
    assert ok.method.queue == queue


def test_an_unknown_queue_type_is_refused(channel):
    with refused(channel, 406, "invalid arg 'x-queue-type' for queue"):
        declare_queue(channel, **{"x-queue-type": "foo"})


def test_line_breaks_are_stripped_from_a_queue_name(wire):
    name = unique("queue")
    ok = wire.open().call(1, spec.Queue.Declare(queue=f"a\n{name}\r", durable=True))
    assert ok.queue == f"a{name}"


def test_a_name_may_be_255_bytes_of_utf8(channel, remote):
    name = unique("é/ü %s").ljust(253, "x")
    channel.queue_declare(name, durable=True)
    assert publish(remote, name, 1) == get_all(channel, name)


def test_an_empty_name_means_the_last_declared_queue(channel, queue):
    channel.queue_bind("", "amq.direct", "")
    for body in (b"1", b"2"):
        channel.basic_publish("amq.direct", queue, body)
    assert get(channel, "").body == b"1"
    assert channel.queue_purge("").method.message_count == 1
    channel.queue_delete("")
    with refused(channel, 404, "no queue"):
        channel.queue_declare(queue, passive=True)


NO_QUEUE = 404, "no queue 'missing' in vhost '/'"
NO_EXCHANGE = 404, "no exchange 'missing' in vhost '/'"
DEFAULT_EXCHANGE = 403, "operation not permitted on the default exchange"

REFUSALS = {
    "passive declare of no queue": (lambda c, q: c.queue_declare("missing", True), *NO_QUEUE),
    "purge of no queue": (lambda c, q: c.queue_purge("missing"), *NO_QUEUE),
    "get from no queue": (lambda c, q: c.basic_get("missing"), *NO_QUEUE),
    "consume from no queue": (lambda c, q: Inbox(c, "missing"), *NO_QUEUE),
    "bind of no queue": (lambda c, q: c.queue_bind("missing", "amq.direct"), *NO_QUEUE),
    "passive declare of ''": (lambda c, q: c.queue_declare("", True), 404, "no queue ''"),
    "'' before any declare": (lambda c, q: c.queue_purge(""), 404, "no previously declared queue"),
    "reserved queue name": (
        lambda c, q: c.queue_declare("amq.foo", durable=True),
        403, "queue name 'amq.foo' contains reserved prefix"),
    "passive declare of no exchange": (
        lambda c, q: c.exchange_declare("missing", passive=True), *NO_EXCHANGE),
    "bind to no exchange": (lambda c, q: c.queue_bind(q, "missing"), *NO_EXCHANGE),
    "publish to no exchange": (lambda c, q: c.basic_publish("missing", "", b""), *NO_EXCHANGE),
    "reserved exchange name": (
        lambda c, q: c.exchange_declare("amq.foo", durable=True),
        403, "exchange name 'amq.foo' contains reserved prefix"),
    "unknown exchange type": (
        lambda c, q: declare_exchange(c, "foo"), 406, "invalid exchange type 'foo'"),
    "delete of a system exchange": (
        lambda c, q: c.exchange_delete("amq.direct"), 403, "deletion of system exchange"),
    "declare of the default exchange": (lambda c, q: c.exchange_declare(""), *DEFAULT_EXCHANGE),
    "delete of the default exchange": (lambda c, q: c.exchange_delete(""), *DEFAULT_EXCHANGE),
    "bind to the default exchange": (lambda c, q: c.queue_bind(q, ""), *DEFAULT_EXCHANGE),
    "unbind from the default exchange": (lambda c, q: c.queue_unbind(q, ""), *DEFAULT_EXCHANGE),
    "unknown x-match": (
        lambda c, q: c.queue_bind(q, "amq.headers", arguments={"x-match": "foo"}),
        406, "Invalid x-match field value"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_closes_the_channel_with_its_reason(remote, queue, name):
    operation, code, words = REFUSALS[name]
    with refused(remote, code, words):
        operation(remote, queue)


def test_removing_what_is_missing_succeeds(channel, queue):
    assert channel.queue_delete("missing").method.message_count == 0
    channel.exchange_delete("missing")
    for unbound in ((queue, "amq.direct"), ("missing", "amq.direct"), (queue, "missing")):
        channel.queue_unbind(*unbound)
    assert channel.is_open


def test_purge_takes_only_ready_messages(channel, remote, queue):
    publish(channel, queue, 5)
    held = get(channel, queue)
    assert remote.queue_purge(queue).method.message_count == 4
    channel.basic_reject(held.method.delivery_tag, requeue=True)
    assert get_all(channel, queue) == [b"1"]


def test_delete_counts_ready_messages_and_a_late_ack_is_harmless(channel, remote, queue):
    publish(channel, queue, 3)
    held = get(channel, queue)
    assert remote.queue_delete(queue).method.message_count == 2
    channel.basic_ack(held.method.delivery_tag)
    with refused(channel, 404, "no queue"):
        channel.basic_get(queue)


def test_a_redeclared_queue_inherits_neither_messages_nor_bindings(channel, remote):
    exchange = declare_exchange(channel, "fanout")
    queue = bound_queue(channel, exchange)
    publish(channel, queue, 2)
    held = get(channel, queue)
    remote.queue_delete(queue)
    remote.queue_declare(queue, durable=True)

    channel.basic_reject(held.method.delivery_tag, requeue=True)
    channel.basic_publish(exchange, "", b"unbound")
    channel.basic_publish("", queue, b"new")
    assert get_all(channel, queue) == [b"new"]


def test_delete_if_empty_overlooks_unacked_messages(channel, remote, queue):
    publish(channel, queue, 1)
    with refused(remote, 406, f"queue '{queue}' in vhost '/' not empty"):
        remote.queue_delete(queue, if_empty=True)
    get(channel, queue)
    assert channel.queue_delete(queue, if_empty=True).method.message_count == 0


def test_delete_if_unused_waits_for_the_last_consumer(channel, remote, queue):
    inbox = Inbox(channel, queue)
    with refused(remote, 406, f"queue '{queue}' in vhost '/' in use"):
        remote.queue_delete(queue, if_unused=True)
    channel.basic_cancel(inbox.tag)
    assert channel.queue_delete(queue, if_unused=True).method.message_count == 0


@pytest.mark.parametrize("kind, durable, name", [
    ("fanout", True, "type"), ("direct", False, "durable")])
def test_an_exchange_cannot_be_redeclared_differently(channel, remote, kind, durable, name):
    exchange = declare_exchange(channel, "direct")
    remote.exchange_declare(exchange, "direct", durable=True, arguments={"not": "compared"})
    remote.exchange_declare(exchange, kind, durable=durable, passive=True)
    with refused(remote, 406, f"inequivalent arg '{name}' for exchange '{exchange}' in vhost '/'"):
        remote.exchange_declare(exchange, kind, durable=durable)


@pytest.mark.parametrize("name, kind", [
    ("amq.direct", "direct"), ("amq.fanout", "fanout"), ("amq.topic", "topic"),
    ("amq.headers", "headers"), ("amq.match", "headers")])
def test_the_standard_exchanges_exist(channel, name, kind):
    assert channel.exchange_declare(name, kind, durable=True).method.NAME == "Exchange.DeclareOk"


def test_deleting_an_exchange_takes_its_bindings(channel, remote):
    exchange = declare_exchange(channel, "fanout")
    queue = bound_queue(channel, exchange)
    with refused(remote, 406, f"exchange '{exchange}' in vhost '/' in use"):
        remote.exchange_delete(exchange, if_unused=True)
    channel.exchange_delete(exchange)
    channel.exchange_declare(exchange, "fanout", durable=True)
    channel.basic_publish(exchange, "", b"unbound")
    assert ready_count(channel, queue) == 0


def test_a_change_answered_on_one_node_is_seen_at_once_on_another(cluster, connect):
    channels = [connect(node) for node in cluster]
    for admin, publisher in list(itertools.permutations(channels, 2)) * 5:
        exchange = declare_exchange(admin, "direct")
        publisher.basic_publish(exchange, "key", b"no 404")
        queue = declare_queue(admin)
        publisher.basic_publish("", queue, b"declared", mandatory=True)
        admin.queue_bind(queue, exchange, "key")
        publisher.basic_publish(exchange, "key", b"bound", mandatory=True)
        admin.queue_unbind(queue, exchange, "key")
        publisher.basic_publish(exchange, "key", b"unbound")
        assert get_all(admin, queue) == [b"declared", b"bound"]


def test_a_node_that_was_frozen_does_not_route_by_old_bindings(new_cluster, connect):
    cluster = new_cluster(link_timeout="30s").start()
    admin = connect(cluster[0])
    exchange = declare_exchange(admin, "fanout")
    with Wire(cluster[2]) as publisher:
        publisher.open().call(1, spec.Confirm.Select())
        cluster[2].freeze()
        queue = bound_queue(admin, exchange)
        publisher.send(method_frame(1, spec.Basic.Publish(exchange=exchange)) + header_frame(1, 0))
        cluster[2].thaw()
        publisher.expect(spec.Basic.Ack)
    assert ready_count(admin, queue) == 1


def test_nodes_that_race_to_declare_a_queue_get_the_same_one(cluster, channel):
    queue = unique("queue")
    with ExitStack() as cleanup:
        wires = [cleanup.enter_context(Wire(node)).open() for node in cluster]
        for wire in wires:
            wire.call(1, spec.Confirm.Select())
        for wire in wires:
            wire.send(method_frame(1, spec.Queue.Declare(queue=queue, durable=True))
                      + publish_frames(1, queue, b"body"))
        for wire in wires:
            wire.expect(spec.Queue.DeclareOk)
            wire.expect(spec.Basic.Ack)
    assert ready_count(channel, queue) == 3
