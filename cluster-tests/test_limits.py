"""Limits on a queue's length and bytes, and what overflows."""
import pytest
from pika.exceptions import NackError

from harness.clients import (Inbox, bound_queue, dead_letter_pair, declare_exchange, get, get_all,
                             publish, queue_with, ready_count, send)
from harness.stage import under_every_upset


def accepts(channel, key, body, exchange=""):
    try:
        send(channel, key, body, exchange)
    except NackError:
        return False
    return True


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 5}], ids=str)
@pytest.mark.parametrize("overflow, accepted, kept, lost", [
    ("drop-head", 4, [b"cc", b"dd"], [b"aa", b"bb"]),
    ("reject-publish", 2, [b"aa", b"bb"], []),
    ("reject-publish-dlx", 2, [b"aa", b"bb"], [b"cc", b"dd"]),
])
def test_limits_are_exact(channel, remote, limit, overflow, accepted, kept, lost):
    queue, dead = dead_letter_pair(channel, overflow=overflow, **limit)
    answers = [accepts(remote, queue, body) for body in (b"aa", b"bb", b"cc", b"dd")]
    assert answers == [True] * accepted + [False] * (4 - accepted)
    assert get_all(remote, queue) == kept
    letters = Inbox(remote, dead)
    assert letters.wait_for(len(lost)) == lost
    assert all(letter.properties.headers["x-first-death-reason"] == "maxlen"
               for letter in letters.deliveries)


def test_one_large_message_pushes_out_several(channel, remote):
    queue = queue_with(channel, max_length_bytes=5)
    publish(remote, queue, 5)
    send(remote, queue, b"big")
    assert get_all(remote, queue) == [b"4", b"5", b"big"]


def test_unacked_and_purged_messages_take_no_room(channel, remote):
    queue = queue_with(channel, max_length=1, max_length_bytes=1, overflow="reject-publish")
    assert [accepts(remote, queue, b"1") for _ in range(2)] == [True, False]
    get(channel, queue)
    assert [accepts(remote, queue, b"2") for _ in range(2)] == [True, False]
    channel.queue_purge(queue)
    assert [accepts(remote, queue, b"3") for _ in range(2)] == [True, False]


def test_a_queue_of_length_zero_still_feeds_a_waiting_consumer(channel, remote):
    queue = queue_with(channel, max_length=0)
    send(remote, queue, b"dropped")
    inbox = Inbox(remote, queue)
    send(remote, queue, b"taken")
    assert inbox.wait_for(1) == [b"taken"]


def test_one_full_queue_nacks_a_message_that_the_others_keep(channel, remote):
    exchange = declare_exchange(channel, "fanout")
    channel.queue_bind(queue_with(channel, max_length=1, overflow="reject-publish"), exchange)
    roomy = bound_queue(remote, exchange)
    assert [accepts(remote, "", body, exchange) for body in (b"1", b"2")] == [True, False]
    assert get_all(remote, roomy) == [b"1", b"2"]


@under_every_upset
def test_a_new_leader_knows_how_full_a_queue_is(stage, upset):
    by_length = queue_with(stage.declaring, max_length=3)
    by_bytes = queue_with(stage.declaring, max_length_bytes=4, overflow="reject-publish")
    for queue in (by_length, by_bytes):
        publish(stage.channel, queue, 3)
    upset(stage)
    assert [accepts(stage.other, by_bytes, body) for body in (b"xx", b"4", b"5")] == [
        False, True, False]
    assert ready_count(stage.channel, by_bytes) == 4
    send(stage.other, by_length, b"4")
    assert get_all(stage.channel, by_length) == [b"2", b"3", b"4"]
