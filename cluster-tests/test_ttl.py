"""Messages that expire."""
import time

import pytest

from harness.clients import (Inbox, dead_letter_pair, get, get_all, get_when_ready, publish,
                             queue_with, ready_count, send)
from harness.cluster import wait_until
from harness.stage import under_every_upset

HOUR_MS = 3_600_000


@pytest.mark.parametrize("queue_ttl, expiration", [
    (200, None), (200, str(HOUR_MS)), (HOUR_MS, "200")])
def test_the_shorter_ttl_counts_and_never_ends_early(channel, remote, queue_ttl, expiration):
    queue = queue_with(channel, message_ttl=queue_ttl)
    start = time.monotonic()
    send(remote, queue, b"brief", expiration=expiration)
    wait_until("it expires", lambda: ready_count(remote, queue) == 0)
    assert time.monotonic() - start > 0.19


def test_a_message_expires_behind_one_that_does_not(channel, remote, queue):
    for body, expiration in [(b"1", None), (b"x", "50"), (b"2", str(HOUR_MS)), (b"y", "1")]:
        send(channel, queue, body, expiration=expiration)
    wait_until("two expire", lambda: ready_count(remote, queue) == 2)
    assert get_all(remote, queue) == [b"1", b"2"]


@pytest.mark.parametrize("ttl", [2**32 + 1, 2**48])
def test_a_ttl_beyond_32_bits_does_not_wrap(channel, remote, ttl):
    queue = queue_with(channel, message_ttl=ttl)
    send(remote, queue, b"lasting", expiration=str(ttl))
    send(remote, queue, b"brief", expiration="20")
    wait_until("one expires", lambda: ready_count(remote, queue) < 2)
    assert get_all(remote, queue) == [b"lasting"]


def test_a_ttl_of_zero_reaches_only_a_consumer_that_is_ready(channel, remote, queue):
    send(channel, queue, b"nobody", expiration="0")
    assert get_all(channel, queue) == []
    remote.basic_qos(prefetch_count=1)
    inbox = Inbox(remote, queue)
    for body in (b"ready", b"busy"):
        send(channel, queue, body, expiration="0")
    assert inbox.wait_for(1) == [b"ready"]
    assert ready_count(remote, queue) == 0


def test_a_held_message_expires_only_once_it_is_requeued(channel, remote):
    queue, dead = dead_letter_pair(channel, message_ttl=100)
    remote.basic_qos(prefetch_count=2)
    inbox = Inbox(remote, queue)
    publish(channel, queue, 3)
    inbox.wait_for(2)
    assert get_when_ready(channel, dead).body == b"3"
    remote.basic_ack(1)
    remote.basic_nack(2, requeue=True)
    assert get_when_ready(channel, dead).body == b"2"
    assert inbox.bodies() == [b"1", b"2"]


@under_every_upset
def test_a_new_leader_keeps_each_deadline(stage, upset):
    queue = queue_with(stage.declaring, message_ttl=HOUR_MS)
    for body, expiration in [(b"lasting", None), (b"soon", "300"), (b"later", "2500")]:
        send(stage.channel, queue, body, expiration=expiration)
    upset(stage)
    wait_until("two expire", lambda: ready_count(stage.other, queue) <= 1)
    assert get(stage.other, queue).body == b"lasting"
