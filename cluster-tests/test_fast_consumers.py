"""A fast consumer is given messages in advance, and no client may be able to tell."""
import pytest
from pika import spec

from harness.backlog import NUMBER_SIZE, Backlog
from harness.clients import Inbox, get_all, ready_count, unique
from harness.cluster import wait_until

PREFETCH, TOTAL, ACKED = 50, 12_000, 10_000


def next_number(wire):
    deliver = wire.expect(spec.Basic.Deliver)
    return int.from_bytes(wire.read_body()[:NUMBER_SIZE], "big"), deliver.redelivered


@pytest.fixture
def stalled(cluster, wire):
    """A queue whose consumer, on `wire`, has acked at full speed and now holds its prefetch."""
    backlog = Backlog(cluster[0], NUMBER_SIZE, unique("fast"))
    backlog.fill(cluster[0], TOTAL)
    wire.open().call(1, spec.Basic.Qos(prefetch_count=PREFETCH))
    wire.call(1, spec.Basic.Consume(queue=backlog.queue))
    for number in range(ACKED + PREFETCH):
        assert next_number(wire) == (number, False)
        if number < ACKED:
            wire.send_method(1, spec.Basic.Ack(number + 1))
    return backlog.queue


def test_the_rest_goes_to_others_unmarked_when_it_stalls(stalled, wire, remote):
    left = TOTAL - ACKED - PREFETCH
    # Answered behind the last acks, and so behind the credit that they earn.
    wire.call(1, spec.Queue.Declare(queue=stalled, passive=True))
    wait_until("the excess is back", lambda: ready_count(remote, stalled) == left)
    method, _, body = remote.basic_get(stalled)
    assert (int.from_bytes(body, "big"), method.redelivered) == (ACKED + PREFETCH, False)
    # A delivery beyond the prefetch would come before this answer.
    wire.call(1, spec.Queue.Declare(queue=stalled, passive=True))


def test_a_message_that_it_requeues_comes_next(stalled, wire):
    wire.send_method(1, spec.Basic.Reject(ACKED + 1))
    assert next_number(wire) == (ACKED, True)


def test_a_purge_takes_what_it_was_given_in_advance(stalled, wire, remote):
    wire.call(1, spec.Queue.Purge(queue=stalled))
    wire.close_channel()
    held = [int.from_bytes(body, "big") for body in get_all(remote, stalled)]
    assert held == list(range(ACKED, ACKED + PREFETCH))


def test_a_consumer_that_joins_gets_the_rest_in_order(remote, stalled):
    bodies = Inbox(remote, stalled).wait_for(TOTAL - ACKED - PREFETCH)
    assert [int.from_bytes(body, "big") for body in bodies] == list(range(ACKED + PREFETCH, TOTAL))
