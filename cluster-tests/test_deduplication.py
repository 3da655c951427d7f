"""Queues that drop a message they have already had."""
import time

import pytest
from pika.exceptions import NackError

from harness.clients import bound_queue, declare_exchange, get_all, queue_with, send
from harness.cluster import wait_until
from harness.crowd import publish_crowd, take_crowd
from harness.stage import under_every_upset

HEADER = "x-deduplication-header"


def send_each(channel, key, names, exchange=""):
    for name in names:
        send(channel, key, name.encode(), exchange, headers={HEADER: name})


def test_a_repeat_from_any_node_is_confirmed_and_dropped(cluster, connect, channel):
    queue = queue_with(channel, message_deduplication=True)
    for node in cluster:
        send_each(connect(node), queue, "ab")
    assert get_all(channel, queue) == [b"a", b"b"]
    send_each(channel, queue, "ac")
    assert get_all(channel, queue) == [b"c"]


def test_it_takes_both_the_argument_and_the_header(channel, remote):
    exchange = declare_exchange(channel, "fanout")
    plain, careful = bound_queue(channel, exchange), queue_with(channel, message_deduplication=True)
    channel.queue_bind(careful, exchange)
    send_each(remote, "", "aa", exchange)
    for _ in range(2):
        send(remote, "", b"-", exchange)
    assert get_all(remote, plain) == b"a a - -".split()
    assert get_all(remote, careful) == b"a - -".split()


def test_the_oldest_is_forgotten_beyond_the_cache_size(channel, remote):
    queue = queue_with(channel, message_deduplication=True, cache_size=2)
    send_each(remote, queue, "abacba")
    assert get_all(remote, queue) == b"a b c a".split()


def test_a_header_is_forgotten_after_the_cache_ttl(channel, remote):
    queue = queue_with(channel, message_deduplication=True, cache_ttl=200)
    start = time.monotonic()
    send_each(remote, queue, "a")
    assert get_all(remote, queue) == [b"a"]
    wait_until("it is let in", lambda: send_each(remote, queue, "a") or get_all(remote, queue))
    assert time.monotonic() - start > 0.19


def test_a_nacked_message_can_be_sent_again(channel, remote):
    queue = queue_with(channel, message_deduplication=True, max_length=1, overflow="reject-publish")
    send_each(remote, queue, "aa")
    with pytest.raises(NackError):
        send_each(remote, queue, "b")
    assert get_all(remote, queue) == [b"a"]
    send_each(remote, queue, "b")
    assert get_all(remote, queue) == [b"b"]


@under_every_upset
def test_a_publisher_that_lost_its_node_can_resend(stage, upset):
    queue = queue_with(stage.declaring, message_deduplication=True, cache_size=2500)
    publish_crowd(stage.home, "", queue, 4000, properties=lambda n: {"headers": {HEADER: n}})
    assert take_crowd(stage.cluster[1], queue, 4000) == list(range(4000))
    upset(stage)
    # Newest first, so that what is let in pushes out only what has been tried.
    publish_crowd(
        stage.cluster[2], "", queue, 4000, properties=lambda n: {"headers": {HEADER: 3999 - n}})
    assert take_crowd(stage.cluster[1], queue, 1500) == list(range(2500, 4000))
