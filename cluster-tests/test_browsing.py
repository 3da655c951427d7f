"""Looking at a queue's messages without taking them, and moving dead letters back."""
import base64

import pytest

from harness.backlog import Backlog
from harness.clients import (Inbox, dead_letter_pair, declare_exchange, declare_queue, get, get_all,
                             publish, queue_with, ready_count, send)
from harness.cluster import wait_until
from harness.ctl import NOT_FOUND, REFUSED, Ctl


def look(node, queue, query=""):
    return node.api("GET", f"/api/queues/%2F/{queue}/messages?{query}")


def fill_with_dead_letters(node, channel, count, size=16):
    """Returns what must come out of the queue they died in, and the queue they are in now."""
    dead = declare_queue(channel)
    backlog = Backlog(node, size, queue=f"from-{dead}")
    backlog.fill(node, count)
    policy = f"/api/policies/%2F/{dead}"
    node.api("PUT", policy, {"pattern": backlog.queue, "definition": {
        "max-length": 0, "dead-letter-exchange": "", "dead-letter-routing-key": dead}})
    wait_until("all have died", lambda: ready_count(channel, dead) == count)
    node.api("DELETE", policy)
    wait_until("the limit is lifted", lambda: (
        send(channel, backlog.queue, b"probe"), channel.queue_purge(
            backlog.queue).method.message_count)[1])
    return backlog, dead


def test_a_look_shows_every_message_in_order_and_changes_none(cluster, channel):
    queue = queue_with(channel, max_priority=9, delivery_limit=0)
    for body, priority in [(b"held", 9), (b"low", 1), (b"\xff\x00", 5), (b"last", 1)]:
        send(channel, queue, body, priority=priority, headers={"n": priority})
    held = get(channel, queue)
    for node in cluster:
        page = look(node, queue)
        assert page["next"] is None
        assert [(m["payload"], m["state"], m["properties"]["headers"]["n"])
                for m in page["messages"]] == [
            ("held", "unacked", 9), (base64.b64encode(b"\xff\x00").decode(), "ready", 5),
            ("low", "ready", 1), ("last", "ready", 1)]
    [cut] = look(cluster[1], queue, "count=1&truncate=2")["messages"]
    assert (cut["payload"], cut["payload_bytes"]) == ("he", 4)

    channel.basic_ack(held.method.delivery_tag)
    inbox = Inbox(channel, queue)
    assert inbox.wait_for(3) == [b"\xff\x00", b"low", b"last"]
    assert not any(delivery.method.redelivered for delivery in inbox.deliveries)


def test_a_look_goes_on_from_any_node_and_ends_though_the_queue_grows(cluster, channel, queue):
    bodies = publish(channel, queue, 5)
    seen, bookmark = [], ""
    for node in cluster:
        page = look(node, queue, f"count=2&from={bookmark}")
        seen += [message["payload"].encode() for message in page["messages"]]
        bookmark = page["next"]
        send(channel, queue, b"later")
    assert (seen, bookmark) == (bodies, None)


@pytest.mark.parametrize("query", ["count=-1", "count=1001", "truncate=x", "from=1", "encoding=x"])
def test_a_bad_look_is_refused(cluster, queue, query):
    answer = cluster[0].request("GET", f"/api/queues/%2F/{queue}/messages?{query}")
    assert answer.status == 400 and f"'{query.split('=')[0]}'" in answer.body["reason"]


def test_dead_letters_return_as_they_were_and_others_stay_in_place(cluster, channel):
    ctl = Ctl([cluster[1]])
    exchange = declare_exchange(channel, "topic")
    first, dead = dead_letter_pair(channel, message_deduplication=True)
    second, gone = (queue_with(channel, dead_letter_exchange="", dead_letter_routing_key=dead)
                    for _ in range(2))
    send(channel, dead, b"never died")
    for number, queue in enumerate([first, second, gone, first]):
        channel.queue_bind(queue, exchange, f"key.{number}")
        send(channel, f"key.{number}", b"%d" % number, exchange,
             headers={"x-deduplication-header": number})
        channel.basic_reject(get(channel, queue).method.delivery_tag, requeue=False)
        wait_until("it has arrived", lambda: ready_count(channel, dead) == number + 2)
    channel.queue_delete(gone)

    result = ctl.run("requeue", dead)

    assert (result.returncode, result.stdout) == (REFUSED, b"Moved 3 messages.\n")
    assert b"2 messages stayed" in result.stderr and b"no x-death header" in result.stderr
    for queue, number in [(first, 0), (first, 3), (second, 1)]:
        method, properties, body = get(channel, queue, auto_ack=True)
        assert (method.exchange, method.routing_key, body) == (
            exchange, f"key.{number}", b"%d" % number)
        assert properties.headers["x-death"][0]["count"] == 1
    assert [(m["payload"], m["redelivered"]) for m in look(cluster[0], dead)["messages"]] == [
        ("never died", False), ("2", False)]


def test_messages_move_to_a_named_queue_unless_it_would_drop_them(cluster, channel, queue):
    ctl = Ctl(cluster)
    bodies = publish(channel, queue, 5)
    dropping = queue_with(channel, max_length=1)
    full = queue_with(channel, max_length=1, overflow="reject-publish")
    assert b"would drop" in ctl.run("requeue", queue, "--to", dropping).stderr
    assert ctl.run("requeue", queue, "--to", "missing").returncode == NOT_FOUND
    assert ctl.json("requeue", queue, "--to", full, "--count", "3") == {"moved": 3, "kept": 0}
    assert (get_all(channel, full), get_all(channel, queue)) == (bodies[:3], bodies[3:])


def test_a_killed_requeue_loses_and_repeats_nothing(cluster, channel):
    ctl = Ctl([cluster[2]])
    backlog, dead = fill_with_dead_letters(cluster[1], channel, 21000)
    with ctl.launch("requeue", dead, "--count", "9000") as process:
        wait_until("it is under way", lambda: ready_count(channel, backlog.queue))
        process.kill()
    wait_until("the node has finished", lambda: ready_count(channel, backlog.queue) == 9000)
    assert ctl("requeue", dead) == "Moved 12000 messages.\n"
    backlog.drain_all(cluster[0])
    assert ready_count(channel, dead) == 0


def test_the_death_of_the_node_that_requeues_loses_nothing(new_cluster, connect):
    cluster = new_cluster(checkpoint_size="256KiB").start()
    channel = connect(cluster[0])
    backlog, dead = fill_with_dead_letters(cluster[0], channel, 3000, size=1024)
    with Ctl([cluster[2]]).launch("requeue", dead):
        wait_until("it is under way", lambda: ready_count(channel, backlog.queue))
        cluster[2].kill()
    cluster[2].start()
    ctl = Ctl(cluster)
    wait_until("all have moved", lambda: (
        ctl("requeue", dead), not look(cluster[0], dead)["messages"])[1])
    moved = ctl.json("get", backlog.queue, "--count", "9000")
    assert len({message["payload"] for message in moved}) == 3000
