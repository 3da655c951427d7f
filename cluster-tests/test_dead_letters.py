"""Dead-lettering and its headers."""
from datetime import datetime

import pytest

from harness.clients import (Inbox, bound_queue, dead_letter_pair, declare_exchange, declare_queue,
                             exists, get, get_all, get_when_ready, publish, queue_with, ready_count,
                             send, unique)
from harness.cluster import wait_until
from harness.stage import under_every_upset


def discard_next(channel, queue):
    channel.basic_reject(get_when_ready(channel, queue).method.delivery_tag, requeue=False)


def deaths(delivery):
    return [(death["queue"], death["reason"], death["count"])
            for death in delivery.properties.headers["x-death"]]


@pytest.mark.parametrize("reason, arguments, kill", [
    ("rejected", {}, discard_next),
    ("expired", {"message_ttl": 1}, lambda c, q: None),
    ("maxlen", {"max_length": 0}, lambda c, q: None),
    ("delivery_limit", {"delivery_limit": 0},
     lambda c, q: c.basic_nack(get(c, q).method.delivery_tag)),
])
def test_a_dead_letter_says_where_and_why_it_died(channel, remote, reason, arguments, kill):
    entrance, dlx = declare_exchange(channel, "fanout"), declare_exchange(channel, "direct")
    queue = queue_with(channel, dead_letter_exchange=dlx, **arguments)
    channel.queue_bind(queue, entrance)
    dead = bound_queue(remote, dlx, "key")
    send(remote, "key", b"body", entrance, headers={"mine": 1}, expiration="600000", type="kept")
    kill(remote, queue)

    method, properties, body = get_when_ready(remote, dead)
    assert (method.exchange, method.routing_key, method.redelivered) == (dlx, "key", False)
    assert (body, properties.type, properties.expiration) == (b"body", "kept", None)
    assert isinstance(properties.headers["x-death"][0].pop("time"), datetime)
    where = {"exchange": entrance, "queue": queue, "reason": reason}
    assert properties.headers == {
        "mine": 1,
        "x-death": [{"count": 1, "routing-keys": ["key"], "original-expiration": "600000"} | where],
        **{f"x-{end}-death-{name}": where[name] for end in ("first", "last") for name in where}}


def test_a_retry_loop_counts_its_rounds(channel, remote):
    work = unique("work")
    wait = queue_with(remote, message_ttl=1, dead_letter_exchange="", dead_letter_routing_key=work)
    channel.queue_declare(
        work, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait})
    publish(channel, work, 1)
    for _ in range(3):
        discard_next(remote, work)
    letter = get_when_ready(remote, work)
    assert deaths(letter) == [(wait, "expired", 3), (work, "rejected", 3)]
    headers = letter.properties.headers
    assert (headers["x-first-death-queue"], headers["x-last-death-queue"]) == (work, wait)


def test_a_republished_history_is_continued(channel, remote):
    queue, dead = dead_letter_pair(channel, max_length=0)
    publish(remote, queue, 1)
    send(remote, queue, b"again", headers=get_when_ready(remote, dead).properties.headers)
    assert deaths(get_when_ready(remote, dead)) == [(queue, "maxlen", 2)]


@pytest.mark.parametrize("new_key, reached", [
    ({}, ["key", "cc", "bcc"]), ({"dead_letter_routing_key": "new"}, ["new"])])
def test_copies_route_a_dead_letter_unless_it_gets_a_new_key(channel, remote, new_key, reached):
    entrance, dlx = declare_exchange(channel, "fanout"), declare_exchange(channel, "direct")
    channel.queue_bind(
        queue_with(channel, dead_letter_exchange=dlx, max_length=0, **new_key), entrance)
    queues = {key: bound_queue(remote, dlx, key) for key in ("key", "cc", "bcc", "new")}
    send(remote, "key", b"", entrance, headers={"CC": ["cc"], "BCC": ["bcc"]})
    for key in reached:
        headers = get_when_ready(remote, queues[key]).properties.headers
        assert headers["x-death"][0]["routing-keys"] == ["key", "cc"]
        assert headers["CC"] == ["cc"] and "BCC" not in headers
    assert not any(ready_count(remote, queue) for queue in queues.values())


def test_a_cycle_with_no_reject_ends_after_one_round(channel, remote):
    there, back = declare_exchange(channel, "fanout"), declare_exchange(channel, "fanout")
    first = queue_with(channel, message_ttl=1, dead_letter_exchange=there)
    channel.queue_bind(first, back)
    remote.queue_bind(queue_with(remote, message_ttl=1, dead_letter_exchange=back), there)
    witness = Inbox(remote, bound_queue(remote, back))
    for count, body in enumerate([b"1", b"2", b"3"], 1):
        send(channel, first, body)
        witness.wait_for(count)
    assert witness.bodies() == [b"1", b"2", b"3"]


def test_a_letter_with_nowhere_to_go_holds_up_no_other(channel, remote):
    lost = queue_with(channel, max_length=0, dead_letter_exchange=unique("missing"))
    queue, dead = dead_letter_pair(channel, max_length=0)
    publish(remote, lost, 3)
    assert publish(remote, queue, 3) == Inbox(remote, dead).wait_for(3)


def test_purged_and_deleted_messages_are_not_dead_letters(channel, remote):
    queue, dead = dead_letter_pair(channel)
    publish(remote, queue, 2)
    remote.queue_purge(queue)
    publish(remote, queue, 2)
    remote.queue_delete(queue)
    send(remote, queue_with(channel, max_length=0, dead_letter_exchange="",
                            dead_letter_routing_key=dead), b"marker")
    assert get_when_ready(remote, dead).body == b"marker"


@pytest.mark.parametrize("flags, end", [
    ({"auto_delete": True}, lambda c, q: c.close()),
    ({"exclusive": True}, lambda c, q: c.connection.close()),
    ({}, lambda c, q: c.queue_delete(q)),
], ids=["auto-delete", "exclusive", "delete"])
def test_rejected_messages_outlive_their_queue(channel, remote, flags, end):
    queue, dead = unique("brief"), declare_queue(channel)
    remote.queue_declare(queue, **flags, arguments={
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
    publish(channel, queue, 4)
    remote.basic_qos(prefetch_count=3)
    Inbox(remote, queue).wait_for(3)
    remote.basic_nack(2, multiple=True, requeue=False)
    end(remote, queue)
    assert not exists(channel, queue)
    letters = Inbox(channel, dead)
    assert letters.wait_for(2) == [b"1", b"2"]
    assert deaths(letters.deliveries[0]) == [(queue, "rejected", 1)]


@under_every_upset
def test_letters_wait_unseen_for_room_in_a_full_queue(stage, upset):
    full = queue_with(stage.declaring, max_length=2, overflow="reject-publish")
    source = queue_with(
        stage.declaring, max_length=0, dead_letter_exchange="", dead_letter_routing_key=full)
    bodies = publish(stage.channel, source, 10)
    wait_until("the target is full", lambda: ready_count(stage.other, full) >= 2)
    upset(stage)
    assert ready_count(stage.other, full) == 2
    assert Inbox(stage.other, full).wait_for(10) == bodies
    assert get_all(stage.other, source) == []
