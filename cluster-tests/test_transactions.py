"""tx.select, commit and rollback."""
import time

import pytest
from pika import spec

from harness.clients import (Inbox, bound_queue, dead_letter_pair, declare_exchange, declare_queue,
                             get, get_all, get_when_ready, publish, queue_with, ready_count,
                             refused)
from harness.crowd import count_at, crowd_frames, take_crowd
from harness.stage import under_leader_changes
from harness.wire import Wire, header_frame


def transactional(channel):
    tx = channel.connection.channel()
    tx.tx_select()
    return tx


@pytest.fixture
def tx(remote):
    return transactional(remote)


def test_publishes_appear_at_the_commit_on_every_node(cluster, connect, channel, tx):
    queues = [declare_queue(connect(node)) for node in cluster]
    for queue in queues:
        publish(tx, queue, 2)
        assert ready_count(tx, queue) == 0
    tx.tx_commit()
    assert [get_all(channel, queue) for queue in queues] == [[b"1", b"2"]] * 3


def test_a_rollback_drops_publishes_and_leaves_deliveries_unacked(channel, tx, queue):
    publish(channel, queue, 2)
    Inbox(tx, queue).wait_for(2)
    tx.basic_ack(2, multiple=True)
    publish(tx, queue, 3)
    tx.tx_rollback()
    assert ready_count(tx, queue) == 0
    tx.basic_ack(1)
    tx.tx_commit()
    tx.close()
    assert get_all(channel, queue) == [b"2"]


def test_a_close_undoes_what_is_not_committed(channel, tx, queue):
    publish(channel, queue, 1)
    tx.basic_ack(get(tx, queue).method.delivery_tag)
    publish(tx, queue, 3)
    tx.close()
    assert get_all(channel, queue) == [b"1"]


def test_acks_and_rejects_free_a_global_prefetch_at_the_commit(channel, tx):
    queue, dead = dead_letter_pair(channel)
    publish(channel, queue, 6)
    tx.basic_qos(prefetch_count=3, global_qos=True)
    inbox = Inbox(tx, queue)
    inbox.wait_for(3)
    tx.basic_reject(1, requeue=False)
    tx.basic_reject(2, requeue=True)
    tx.basic_ack(3)
    assert (ready_count(tx, queue), ready_count(tx, dead)) == (3, 0)
    tx.tx_commit()
    assert inbox.wait_for(6) == b"1 2 3 2 4 5".split()
    assert get_when_ready(channel, dead).body == b"1"


def test_a_delivery_cannot_be_acked_twice_in_a_transaction(channel, tx, queue):
    publish(channel, queue, 1)
    tx.basic_ack(get(tx, queue).method.delivery_tag)
    with refused(tx, 406, "unknown delivery tag 1"):
        tx.basic_ack(1)


def test_a_mandatory_message_is_returned_at_the_commit(wire):
    wire.open().call(1, spec.Tx.Select())
    wire.send_method(1, spec.Basic.Publish(routing_key="nowhere", mandatory=True))
    wire.send(header_frame(1, 0))
    wire.call(1, spec.Basic.Qos())
    wire.send_method(1, spec.Tx.Commit())
    assert wire.expect(spec.Basic.Return).reply_code == 312
    wire.expect(spec.Tx.CommitOk)


def test_a_full_queue_fails_the_commit(channel, tx):
    publish(tx, queue_with(channel, max_length=1, overflow="reject-publish"), 2)
    with refused(tx, 406, "partial tx completion"):
        tx.tx_commit()


def test_transactions_and_confirms_exclude_each_other(channel, tx):
    with refused(channel, 406, "cannot switch from confirm to tx mode"):
        channel.tx_select()
    with refused(tx, 406, "cannot switch from tx to confirm mode"):
        tx.confirm_delivery()


@pytest.mark.parametrize("end", ["tx_commit", "tx_rollback"])
def test_only_a_transaction_can_be_ended(remote, end):
    with refused(remote, 406, "channel is not transactional"):
        getattr(remote, end)()


@under_leader_changes
def test_an_open_transaction_outlives_the_leader(stage, upset):
    source, target = declare_queue(stage.declaring), declare_queue(stage.declaring)
    publish(stage.channel, source, 2)
    tx = transactional(stage.other)
    tx.basic_ack(get(tx, source).method.delivery_tag)
    bodies = publish(tx, target, 3)
    upset(stage)
    tx.tx_commit()
    tx.close()
    assert (get_all(stage.channel, source), get_all(stage.channel, target)) == ([b"2"], bodies)


def start_large_commit(wire, queue, count):
    wire.open().call(1, spec.Tx.Select())
    wire.send(crowd_frames("", queue, count, size=2048))
    wire.call(1, spec.Basic.Qos())
    wire.send_method(1, spec.Tx.Commit())


def test_a_commit_completes_once_when_the_leader_dies_under_it(stage):
    queue = declare_queue(stage.declaring)
    with Wire(stage.cluster[1]) as wire:
        start_large_commit(wire, queue, 4000)
        stage.failover()
        wire.expect(spec.Tx.CommitOk)
    assert take_crowd(stage.cluster[2], queue, 4000) == list(range(4000))


def test_a_crash_leaves_all_of_a_commit_or_none(stage):
    queue = declare_queue(stage.declaring)
    # No moment is known to be the middle, so this tries several.
    for seconds in (0.005, 0.02, 0.05, 0.1):
        with Wire(stage.cluster[1]) as wire:
            start_large_commit(wire, queue, 4000)
            time.sleep(seconds)
            stage.cluster.kill()
        stage.cluster.start()
        count = count_at(stage.cluster[1], queue)
        assert count in (0, 4000)
        if count:
            assert take_crowd(stage.cluster[2], queue, count) == list(range(count))


def test_a_message_is_routed_when_it_is_published(channel, remote):
    exchange = declare_exchange(channel, "fanout")
    kept, deleted = bound_queue(channel, exchange), bound_queue(channel, exchange)
    tx = transactional(remote)
    tx.basic_publish(exchange, "", b"routed")
    tx.exchange_delete(exchange)
    tx.queue_delete(deleted)
    tx.tx_commit()
    assert get_all(channel, kept) == [b"routed"]
