"""Queues and exchanges that end by themselves: exclusive, auto-delete, non-durable and expiring."""
import re

import pytest
from pika import spec
from pika.exceptions import ChannelClosedByBroker

from harness.clients import (Inbox, bound_queue, declare_exchange, declare_queue, exists, get,
                             get_all, publish, queue_with, ready_count, refused, send, unique)
from harness.cluster import wait_until
from harness.stage import under_every_upset, under_leader_changes
from harness.wire import Wire

LOCKED = "cannot obtain exclusive access to locked queue"


def declare(channel, **flags):
    return channel.queue_declare(unique("queue"), **flags).method.queue


def test_a_server_named_queue_can_be_redeclared_only_passively(cluster, connect, remote):
    names = {connect(node).queue_declare("").method.queue for node in cluster}
    assert len(names) == 3
    for name in names:
        assert re.fullmatch(r"amq\.gen-[\w-]{22}", name)
        assert publish(remote, name, 1) == get_all(remote, name)
        assert ready_count(remote, name) == 0
    with refused(remote, 403, f"queue name '{name}' contains reserved prefix"):
        remote.queue_declare(name)


@pytest.mark.parametrize("use", [
    lambda c, q: c.queue_declare(q, exclusive=True),
    lambda c, q: c.queue_declare(q, passive=True),
    lambda c, q: c.queue_bind(q, "amq.direct"),
    lambda c, q: c.queue_unbind(q, "amq.direct"),
    lambda c, q: c.queue_purge(q),
    lambda c, q: c.queue_delete(q),
    lambda c, q: c.basic_get(q),
    Inbox,
], ids=["declare", "passive", "bind", "unbind", "purge", "delete", "get", "consume"])
def test_other_connections_can_only_publish_to_an_exclusive_queue(channel, remote, use):
    queue = declare(channel, exclusive=True)
    bodies = publish(remote, queue, 2)
    with refused(remote, 405, f"{LOCKED} '{queue}'"):
        use(remote, queue)
    assert get_all(channel.connection.channel(), queue) == bodies


@pytest.mark.parametrize("exclusive", [False, True])
def test_even_the_owner_cannot_flip_the_exclusive_flag(channel, exclusive):
    queue = declare(channel, exclusive=exclusive)
    with refused(channel, 405, LOCKED):
        channel.queue_declare(queue, exclusive=not exclusive)


def test_an_exclusive_queue_outlives_its_channel_but_not_its_connection(wire, remote):
    queue = wire.open().call(1, spec.Queue.Declare(exclusive=True)).queue
    wire.close_channel()
    assert exists(remote, queue)
    wire.call(0, spec.Connection.Close(200, "", 0, 0))
    assert not exists(remote, queue)


def test_a_close_that_cannot_drop_its_exclusive_queue_is_still_answered(new_cluster):
    cluster = new_cluster(link_timeout="2s").start()
    with Wire(cluster[0]) as wire:
        wire.open().call(1, spec.Queue.Declare(exclusive=True))
        for node in cluster[1:]:
            node.kill()
        wire.send_method(0, spec.Connection.Close(200, "", 0, 0))
        wire.expect_connection_close(320, "this node has lost touch")


def test_a_disconnect_frees_the_name_of_an_exclusive_queue(wire, remote):
    queue = wire.open().call(1, spec.Queue.Declare(queue=unique("q"), exclusive=True)).queue
    publish(remote, queue, 1)
    wire.disconnect()
    wait_until("the queue is gone", lambda: not exists(remote, queue))
    assert remote.queue_declare(queue, exclusive=True).method.message_count == 0


@pytest.mark.parametrize("returns, link_timeout", [(False, "2s"), (True, "1h")])
def test_a_dead_nodes_clients_lose_their_queues(new_cluster, connect, returns, link_timeout):
    cluster = new_cluster(link_timeout=link_timeout).start()
    doomed, survivor = connect(cluster[0]), connect(cluster[1])
    exclusive, kept = declare(doomed, exclusive=True), declare(survivor, exclusive=True)
    auto_delete = declare(survivor, auto_delete=True)
    Inbox(doomed, auto_delete)
    cluster[0].kill()
    if returns:
        cluster[0].start()
    for queue in (exclusive, auto_delete):
        wait_until("the queue is gone", lambda: not exists(survivor, queue))
    assert exists(survivor, kept)


def test_an_exclusive_queue_outlives_a_leader_on_another_node(new_cluster, connect):
    cluster = new_cluster(place_queues_remotely="true").start()
    owners = [connect(node) for node in cluster[1:]]
    queues = [declare(owner, exclusive=True) for owner in owners]
    for queue in queues:
        publish(owners[0], queue, 2)
    cluster[0].kill()
    assert [get_all(*pair) for pair in zip(owners, queues)] == [[b"1", b"2"]] * 2
    with refused(owners[0], 405, LOCKED):
        owners[0].basic_get(queues[1])


@pytest.mark.parametrize("leave", [
    lambda inbox: inbox.channel.basic_cancel(inbox.tag), lambda inbox: inbox.channel.close(),
], ids=["cancel", "close"])
def test_an_auto_delete_queue_goes_with_its_last_consumer(cluster, connect, channel, leave):
    queue = declare(channel, auto_delete=True)
    assert publish(channel, queue, 1) == get_all(channel, queue)
    first, last = (Inbox(connect(node), queue) for node in cluster[1:])
    leave(first)
    assert exists(channel, queue)
    leave(last)
    assert not exists(channel, queue)


@under_leader_changes
def test_a_new_leader_knows_an_auto_delete_queues_consumers(stage, upset):
    queue = declare(stage.declaring, auto_delete=True)
    first, last = Inbox(stage.channel, queue), Inbox(stage.other, queue)
    upset(stage)
    stage.channel.basic_cancel(first.tag)
    assert exists(stage.channel, queue)
    stage.other.basic_cancel(last.tag)
    assert not exists(stage.channel, queue)


@pytest.mark.parametrize("remove_last", [
    lambda c, queue, exchange: c.queue_unbind(queue, exchange, ""),
    lambda c, queue, exchange: c.queue_delete(queue),
], ids=["unbind", "delete"])
def test_auto_delete_exchanges_go_with_their_last_binding(channel, remote, remove_last):
    outer, inner = (declare_exchange(channel, "fanout", auto_delete=True) for _ in range(2))
    channel.exchange_bind(inner, outer)
    first, last = bound_queue(channel, inner), bound_queue(channel, inner)
    remote.queue_unbind(first, inner, "")
    assert exists(channel, inner, "exchange") and exists(channel, outer, "exchange")
    remove_last(remote, last, inner)
    assert not exists(channel, inner, "exchange") and not exists(channel, outer, "exchange")


def test_what_is_not_durable_survives_all_but_a_restart_of_every_node(stage, connect):
    exchange = unique("transient")
    stage.declaring.exchange_declare(exchange, "fanout")
    transient, durable = declare(stage.declaring), declare_queue(stage.declaring)
    for queue in (transient, durable):
        stage.declaring.queue_bind(queue, exchange)
    send(stage.channel, "", b"before", exchange)
    for node in stage.cluster:
        node.kill()
        node.start()
    channel = connect(stage.home)
    send(channel, "", b"after", exchange)
    assert get_all(channel, transient) == [b"before", b"after"]
    exclusive = declare(channel, exclusive=True, durable=True)

    stage.restart()

    assert not exists(stage.channel, transient) and not exists(stage.other, exclusive)
    assert not exists(stage.channel, exchange, "exchange")
    stage.channel.exchange_declare(exchange, "fanout")
    send(stage.channel, "", b"no longer bound", exchange)
    assert get_all(stage.other, durable) == [b"before", b"after"]


def wait_for_expiry(channel, queue):
    """Asks in a way that does not count as using the queue."""
    def is_gone():
        probe = channel.connection.channel()
        try:
            probe.queue_purge(queue)
        except ChannelClosedByBroker as closed:
            return closed.reply_code == 404
        probe.close()
        return False
    wait_until("the queue expires", is_gone)


def test_a_queue_expires_only_once_it_has_no_consumer(cluster, channel, remote):
    used = declare_queue(channel)
    inbox = Inbox(remote, used)
    # A policy, as with an argument the queue could expire before the consumer has come.
    cluster[0].api("PUT", f"/api/policies/%2F/{used}",
                   {"pattern": used, "definition": {"expires": 100}})
    wait_for_expiry(remote, queue_with(channel, expires=200))
    assert publish(channel, used, 1) == inbox.wait_for(1)
    remote.basic_cancel(inbox.tag)
    wait_for_expiry(remote, used)


@under_every_upset
def test_a_new_leader_expires_queues(stage, upset):
    lasting = queue_with(stage.declaring, expires=2**40)
    publish(stage.channel, lasting, 1)
    brief = queue_with(stage.declaring, expires=1500)
    upset(stage)
    wait_for_expiry(stage.channel, brief)
    assert get(stage.other, lasting).body == b"1"
