"""The x-delayed-message exchange."""
import time

import pytest
from pika import BasicProperties
from pika.exceptions import UnroutableError

from harness.clients import (Inbox, bound_queue, declare_exchange, get_all, get_when_ready,
                             queue_with, refused, send)
from harness.stage import under_every_upset

HOUR_MS = 3_600_000


def delayed_exchange(channel, kind="fanout"):
    return declare_exchange(channel, "x-delayed-message", arguments={"x-delayed-type": kind})


def delay(channel, exchange, body, delay_ms, key=""):
    send(channel, key, body, exchange, headers={"x-delay": delay_ms})


@pytest.mark.parametrize("delay_ms", [200, "200"])
def test_a_message_arrives_after_its_delay_with_the_header_negated(channel, remote, delay_ms):
    exchange = delayed_exchange(channel, "topic")
    queue, unmatched = bound_queue(remote, exchange, "a.*"), bound_queue(remote, exchange, "b.*")
    start = time.monotonic()
    delay(remote, exchange, b"due", delay_ms, "a.b")
    method, properties, body = get_when_ready(remote, queue)
    assert time.monotonic() - start > 0.19
    assert (method.exchange, method.routing_key, body) == (exchange, "a.b", b"due")
    assert properties.headers == {"x-delay": -200}
    assert get_all(remote, unmatched) == []


def test_a_short_delay_overtakes_longer_ones(channel, remote):
    exchange = delayed_exchange(channel)
    inbox = Inbox(remote, bound_queue(remote, exchange))
    for body, delay_ms in [(b"beyond 32 bits", 2**32 + 1), (b"hour", HOUR_MS), (b"short", 50)]:
        delay(channel, exchange, body, delay_ms)
    assert inbox.wait_for(1) == [b"short"]


@pytest.mark.parametrize("headers", [None, {"x-delay": 0}, {"x-delay": -5}, {"x-delay": "soon"}])
def test_without_a_positive_delay_a_message_is_routed_at_once(channel, remote, headers):
    exchange = delayed_exchange(channel)
    queue = bound_queue(channel, exchange)
    send(remote, "", b"now", exchange, headers=headers)
    assert get_all(remote, queue) == [b"now"]


def test_the_bindings_at_the_end_of_the_delay_count(channel, remote, queue):
    exchange = delayed_exchange(channel)
    unbound = bound_queue(channel, exchange)
    delay(remote, exchange, b"due", 1500)
    channel.queue_unbind(unbound, exchange, "")
    channel.queue_bind(queue, exchange)
    assert get_when_ready(remote, queue).body == b"due"
    assert get_all(remote, unbound) == []


def test_a_mandatory_message_is_returned_only_if_nothing_is_bound(channel, remote):
    exchange = delayed_exchange(channel, "direct")
    queue = bound_queue(channel, exchange, "bound")
    properties = BasicProperties(headers={"x-delay": 20})
    with pytest.raises(UnroutableError):
        remote.basic_publish(exchange, "other", b"returned", properties, mandatory=True)
    remote.basic_publish(exchange, "bound", b"kept", properties, mandatory=True)
    assert get_when_ready(remote, queue).body == b"kept"


def test_an_expiration_starts_when_the_delay_ends(channel, remote):
    exchange = delayed_exchange(channel)
    inbox = Inbox(remote, bound_queue(channel, exchange))
    send(channel, "", b"due", exchange, headers={"x-delay": 200}, expiration="10")
    assert inbox.wait_for(1) == [b"due"]
    assert inbox.deliveries[0].properties.expiration == "10"


def test_waiting_messages_go_with_their_exchange(channel, remote, queue):
    exchange = delayed_exchange(channel)
    delay(remote, exchange, b"old", 500)
    channel.exchange_delete(exchange)
    channel.exchange_declare(exchange, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind(queue, exchange)
    delay(remote, exchange, b"new", 500)
    assert get_when_ready(remote, queue).body == b"new"


@pytest.mark.parametrize("arguments", [{}, {"x-delayed-type": "x-delayed-message"}])
def test_the_exchange_needs_a_type_to_route_by(remote, arguments):
    with refused(remote, 406, "invalid arg 'x-delayed-type'"):
        declare_exchange(remote, "x-delayed-message", arguments=arguments)


@under_every_upset
def test_a_new_leader_releases_only_what_is_due(stage, upset):
    exchange = delayed_exchange(stage.declaring)
    queue = bound_queue(stage.other, exchange)
    delay(stage.channel, exchange, b"hour", HOUR_MS)
    delay(stage.channel, exchange, b"before", 1000)
    upset(stage)
    delay(stage.channel, exchange, b"after", 1000)
    assert Inbox(stage.other, queue).wait_for(2) == [b"before", b"after"]


def test_a_dead_letter_is_delayed_by_a_delayed_exchange(channel, remote):
    exchange = delayed_exchange(channel)
    target = bound_queue(channel, exchange)
    source = queue_with(channel, dead_letter_exchange=exchange, message_ttl=0)
    for body, delay_ms in [(b"hour", HOUR_MS), (b"short", 50)]:
        send(remote, source, body, headers={"x-delay": delay_ms})
    assert get_when_ready(remote, target).body == b"short"
    assert get_all(remote, target) == []
