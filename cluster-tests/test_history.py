"""Each check of a history can fail, and passes what a correct broker may do."""
import math

import pytest

from faults.checker import check
from faults.history import (Acked, Closed, Confirmed, Delivered, History, Message, Nacked, Opened,
                            Outage, Published, Replayed, Requeued, Returned, Seeking, Subscribed,
                            Synced)

P, A, B = CLIENTS = range(3)  # A publisher and two consumers, on nodes n0, n1 and n2.
ONE, TWO = Message(P, 1), Message(P, 2)
CHECKSUM = 7


def sent(message, queues=("q",)):
    return [(Published, P, message, queues, CHECKSUM)]


def confirmed(message, queues=("q",)):
    return sent(message, queues) + [(Confirmed, P, message)]


def subscribes(*clients, queue="q", exclusive=False):
    return [(Subscribed, client, queue, exclusive) for client in clients]


def gets(client, message, again=False, checksum=CHECKSUM):
    return [(Delivered, client, message, checksum, again)]


def takes(client, message, **how):
    return gets(client, message, **how) + [(Acked, client, message)]


def reads(client, *messages, start=0, checksum=CHECKSUM):
    return [(Seeking, client, "q", start)] + [
        (Replayed, client, offset, message, checksum)
        for offset, message in enumerate(messages, start)]


def syncs(client):
    return [(Synced, client)]


def closed(client, told_to_move=True):
    return [(Closed, client, "a reason", told_to_move)]


def kinds_found(steps, outages=()):
    """The clients open at time 0, and each step takes a second."""
    events = [Opened(0, client, f"n{client}") for client in CLIENTS]
    for time, (kind, client, *details) in enumerate(steps, 1):
        events.append(kind(time, client, *([time - 0.5] if kind is Synced else details)))
    return {violation.kind for violation in check(History(events, list(outages)))}


SHARED = confirmed(ONE) + subscribes(A, B)
IN_TURN = confirmed(ONE) + confirmed(TWO) + subscribes(A, exclusive=True)
BOTH = confirmed(ONE) + confirmed(TWO)
BROKEN = {
    "missing from a stream": ("lost", BOTH + reads(A, ONE)),
    "twice in a stream": ("duplicate", BOTH + reads(A, ONE, TWO, TWO)),
    "swapped in a stream": ("out of order", BOTH + reads(A, TWO, ONE)),
    "changed in a stream": ("corrupt", BOTH + reads(A, ONE, TWO, checksum=0)),
    "made up by a stream": ("never published", reads(A, ONE)),
    "another at the same offset": ("rewritten", BOTH + reads(A, ONE, TWO) + reads(B, TWO)),
    "passed over for one reader": (
        "wrong offset", BOTH + reads(A, ONE, TWO) + reads(B) + [(Replayed, B, 1, TWO, CHECKSUM)]),
    "never delivered": ("lost", SHARED),
    "missing from one of its queues": (
        "lost", confirmed(ONE, ("q", "r")) + subscribes(A) + takes(A, ONE)),
    "gone with a consumer that did not ack": ("lost", SHARED + gets(A, ONE)),
    "gone after a requeue": ("lost", SHARED + gets(A, ONE) + [(Requeued, A, ONE)]),
    "another body": ("corrupt", SHARED + takes(A, ONE, checksum=CHECKSUM + 1)),
    "made up": ("never published", subscribes(A) + takes(A, ONE)),
    "in the wrong queue": ("never published", sent(ONE, ("r",)) + subscribes(A) + takes(A, ONE)),
    "twice as new": ("duplicate", SHARED + gets(A, ONE) + takes(B, ONE)),
    "back after a committed ack": (
        "delivered after its ack",
        SHARED + takes(A, ONE) + syncs(A) + syncs(B) + gets(B, ONE, again=True)),
    "two acks that count": (
        "delivered after its ack",
        SHARED + takes(A, ONE) + takes(B, ONE, again=True) + syncs(A) + syncs(B)),
    "with two consumers that both go on": (
        "held twice", SHARED + gets(A, ONE) + gets(B, ONE, again=True) + syncs(A) + syncs(B)
        + [(Acked, B, ONE)]),
    "given to another while its holder goes on": (
        "held twice", SHARED + gets(A, ONE) + syncs(B) + takes(B, ONE, again=True) + syncs(A)),
    "swapped": ("out of order", IN_TURN + takes(A, TWO) + takes(A, ONE)),
    "skipped for one consumer": (
        "out of order", IN_TURN + takes(A, TWO) + subscribes(B, exclusive=True) + takes(B, ONE)),
    "swapped when they come back": (
        "out of order", IN_TURN + gets(A, ONE) + gets(A, TWO) + subscribes(B, exclusive=True)
        + takes(B, TWO, again=True) + takes(B, ONE, again=True)),
    "unroutable": ("declare not seen", sent(ONE) + [(Returned, P, ONE)]),
    "nacked for no reason": ("nacked", sent(ONE) + [(Nacked, P, ONE)]),
    "closed for no reason": ("closed", closed(A)),
}
CORRECT = {
    "replayed": BOTH + reads(A, ONE, TWO) + reads(B, TWO, start=1),
    "delivered once": SHARED + takes(A, ONE) + syncs(A),
    "unconfirmed and missing": sent(ONE),
    "unconfirmed and delivered": sent(ONE) + subscribes(A) + takes(A, ONE),
    "requeued": SHARED + gets(A, ONE) + syncs(A) + [(Requeued, A, ONE)] + syncs(B)
    + takes(B, ONE, again=True) + syncs(A) + syncs(B),
    "back after an ack that may not have committed":
        SHARED + takes(A, ONE) + syncs(B) + takes(B, ONE, again=True) + syncs(B),
    "read late by a consumer that was cut off":
        SHARED + takes(B, ONE, again=True) + syncs(B) + takes(A, ONE),
    "back in order for the next consumer":
        IN_TURN + gets(A, ONE) + gets(A, TWO) + subscribes(B, exclusive=True)
        + takes(B, ONE, again=True) + takes(B, TWO, again=True),
    "overtaken among competing consumers": SHARED + confirmed(TWO) + takes(A, TWO) + takes(A, ONE),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_promise_is_found(name):
    kind, steps = BROKEN[name]
    assert kinds_found(steps) == {kind}


@pytest.mark.parametrize("name", CORRECT)
def test_what_is_allowed_passes(name):
    assert kinds_found(CORRECT[name]) == set()


@pytest.mark.parametrize("outage, steps, kinds", [
    (Outage("n1", 0.5, math.inf), closed(A), set()),
    (Outage("n0", 0.5, 0.6), sent(ONE) + [(Nacked, P, ONE)], set()),
    (Outage("n2", 0.5, math.inf), closed(A), {"closed"}),
    (Outage("n1", 5, math.inf), closed(A), {"closed"}),
    (Outage("n1", -2, -1), closed(A), {"closed"}),
    (Outage("n1", 0.5, math.inf), closed(A, told_to_move=False), {"closed"})])
def test_an_outage_excuses_only_its_own_node_and_time(outage, steps, kinds):
    assert kinds_found(steps, [outage]) == kinds
