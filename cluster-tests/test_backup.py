"""tercetctl backup and restore."""
import struct
import subprocess
from decimal import Decimal

import pytest

from harness.backlog import Backlog
from harness.clients import (Inbox, bound_queue, dead_letter_pair, declare_exchange, get, get_all,
                             get_when_ready, publish, queue_with, ready_count, send)
from harness.cluster import wait_until
from harness.ctl import BAD_LOGIN, FAILED, REFUSED, UNREACHABLE, USAGE, Ctl
from harness.job import Job

HOUR_MS = 3600 * 1000
PROPERTIES = {
    "content_type": "text/plain", "correlation_id": "c", "reply_to": "r", "message_id": "m",
    "timestamp": 1700000000, "type": "t", "user_id": "guest", "app_id": "a",
    "expiration": str(HOUR_MS),
    "headers": {"nested": {"list": [1, "two", None]}, "price": Decimal("1.50"), "raw": b"\xff"}}


@pytest.fixture
def lone(new_cluster):
    return new_cluster(1).start()[0]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "the backup"


def start_afresh(node):
    node.kill()
    node.wipe()
    node.start()


def test_every_kind_of_message_comes_back(lone, connect, file):
    ctl, channel = Ctl([lone]), connect(lone)
    ranked = queue_with(channel, max_priority=5)
    for body, priority in [(b"low 1", 1), (b"high", 5), (b"low 2", 1), (b"", 0)]:
        send(channel, ranked, body, priority=priority, **PROPERTIES)
    unacked = get(channel, ranked)
    full = queue_with(channel, max_length=2, overflow="reject-publish")
    overflow = publish(channel, full, 2)
    get(channel, full)
    overflow += publish(channel, full, 1)
    retrying = queue_with(channel, delayed_retry_type="all", delayed_retry_min=HOUR_MS)
    send(channel, retrying, b"later")
    channel.basic_reject(get(channel, retrying).method.delivery_tag)
    unique = queue_with(channel, message_deduplication=True)
    send(channel, unique, b"once", headers={"x-deduplication-header": "a"})
    delaying = declare_exchange(
        channel, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    released = bound_queue(channel, delaying)
    expiring, expired = dead_letter_pair(channel)
    channel.queue_declare("private", exclusive=True)
    send(channel, "private", b"left out")
    send(channel, "", b"in an hour", delaying, headers={"x-delay": HOUR_MS})
    send(channel, "", b"soon", delaying, headers={"x-delay": 1000})
    send(channel, expiring, b"stale", expiration="1000")
    definitions = ctl.json("definitions", "export")

    saved = ctl.json("backup", file)
    assert file.stat().st_mode & 0o777 == 0o600
    assert saved["bytes"] == file.stat().st_size
    assert ctl.json("restore", file, "--dry-run") == saved
    start_afresh(lone)
    assert ctl.json("restore", file) == saved
    lone.kill()
    lone.start()

    channel = connect(lone)
    for kind in ("queues", "exchanges", "bindings"):
        assert ctl.json("definitions", "export")[kind] == definitions[kind]
    restored = [get(channel, ranked, auto_ack=True) for _ in range(4)]
    assert [(one.body, one.method.redelivered) for one in restored] == [
        (b"high", True), (b"low 1", False), (b"low 2", False), (b"", False)]
    assert restored[0].properties == unacked.properties
    assert get_all(channel, full) == overflow
    assert [(m["payload"], m["state"]) for m in ctl.json("get", retrying)] == [("later", "waiting")]
    send(channel, unique, b"twice", headers={"x-deduplication-header": "a"})
    assert get_all(channel, unique) == [b"once"]
    assert get_when_ready(channel, expired).body == b"stale"
    assert get_when_ready(channel, released).body == b"soon"
    ctl("backup", again := file.with_name("again"))
    assert b"in an hour" in again.read_bytes() and b"in an hour" not in get_all(channel, released)


def test_what_json_or_an_import_would_change_comes_back_as_it_was(lone, connect, file):
    ctl, channel = Ctl([lone]), connect(lone)
    odd = {"raw": b"\x00\xff", "price": Decimal("1.50")}
    arguments = {"a\0b": {}, "slip": {"x-max-lenght": 0}, "upper": {"X-Max-Length": 0}, "bound": {}}
    for name, its_own in arguments.items():
        channel.queue_declare(name, durable=True, arguments=its_own)
        send(channel, name, b"kept")
    channel.queue_bind("bound", "amq.headers", "", odd)
    ctl("vhost", "add", "/", "default_queue_type=stream")
    ctl("vhost-limit", "set", "max-queues", "1")
    definitions = ctl.json("definitions", "export")

    ctl("backup", file)
    start_afresh(lone)
    ctl("restore", file)
    channel = connect(lone)
    assert ctl.json("definitions", "export")["queues"] == definitions["queues"]
    assert [get_all(channel, name) for name in arguments] == [[b"kept"]] * len(arguments)
    send(channel, "", b"matches", "amq.headers", headers=odd)
    assert get_all(channel, "bound") == [b"matches"]

    lone.api("DELETE", "/api/queues/%2F/slip")
    edited = [{**queue, "arguments": {"x-queue-type": "classic", "x-max-length": 1}}
              for queue in definitions["queues"] if queue["name"] == "slip"]
    ctl("vhost-limit", "clear", "max-queues")
    lone.api("POST", "/api/definitions", {"queues": edited})
    assert lone.api("GET", "/api/queues/%2F/slip")["arguments"] == edited[0]["arguments"]


def test_users_come_back_even_if_that_ends_the_login_in_use(lone, file):
    ctl = Ctl([lone])
    ctl("vhost", "add", "shop")
    ctl("user", "add", "ann", "tags=administrator", stdin=b"old\n")
    ctl("queue", "declare", "orders", "--vhost", "shop")
    ctl("publish", "orders", "payload=kept", "--vhost", "shop")
    ctl("backup", file)
    start_afresh(lone)
    ctl("user", "add", "ann", "tags=administrator", stdin=b"new\n")
    as_ann = Ctl([lone], TERCET_USER="ann", TERCET_PASSWORD="new")
    as_ann("restore", file)
    as_ann.fails(BAD_LOGIN, "users")
    assert "ann" in Ctl([lone], TERCET_USER="ann", TERCET_PASSWORD="old")("whoami")
    assert ctl("get", "orders", "--raw", "--vhost", "shop") == "kept"


def test_a_bad_file_or_a_filled_queue_is_refused_before_anything_changes(lone, connect, file):
    ctl = Ctl([lone])
    backlog = Backlog(lone, message_size=4096)
    backlog.fill(lone, 2500)
    whole = ctl.run("backup", "-").stdout
    first_end = 16 + 5 + int.from_bytes(whole[17:21], "big") + 8
    start_afresh(lone)

    def flipped(at):
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at:][1:]

    for contents in [b"", b"{}", whole[:16], whole[:first_end], whole[:-1], whole + b"\n",
                     whole[:16] + whole[first_end:], *map(flipped, (3, 16, 17, 20, 9999, -20, -1))]:
        file.write_bytes(contents)
        assert str(file) in ctl.fails(REFUSED, "restore", file)
    assert "pipe" in ctl.fails(USAGE, "restore", "-", stdin=whole[:100])
    assert ctl.json("queues") == []

    file.write_bytes(whole)
    ctl("restore", file)
    assert "queue 'backlog' in vhost '/' holds messages" in ctl.fails(REFUSED, "restore", file)
    ctl("restore", file, "--append")
    assert ready_count(connect(lone), "backlog") == 5000
    backlog.drain(lone, 2500)


def test_the_route_takes_a_dead_letter_on_its_way_and_no_part_of_a_bad_body(cluster, channel):
    def parcel(queue, death=1, body_size=4, properties=b"\0\0"):
        message = struct.pack(">4xI", len(properties)) + properties + b"dead"
        sighting = struct.pack(">BBIQQII", 0x83, death, 0, 0, 0, body_size, len(message)) + message
        return (b"\0\1/" + bytes([len(queue)]) + queue.encode()
                + struct.pack(">II", 1, len(sighting)) + sighting)

    queue, dead = dead_letter_pair(channel)
    for bad in (b"\0", parcel(queue)[:-1], parcel(queue, death=9), parcel(queue, body_size=5),
                parcel(queue, properties=b"\x80\0"), parcel(queue, properties=b"\1\0\1x")):
        assert cluster[1].request("POST", "/api/restore", parcel(queue) + bad).status == 400
    assert cluster[1].request("POST", "/api/restore", parcel("missing")).status == 404
    assert cluster[1].request("GET", "/api/backup?from=1.9.1.").status == 400

    cluster[1].api("POST", "/api/restore", parcel(queue))
    assert get_when_ready(channel, dead).properties.headers["x-first-death-reason"] == "rejected"
    assert get_all(channel, queue) + get_all(channel, dead) == []


def test_a_backup_stops_if_a_policy_changes_under_it(lone):
    Backlog(lone, message_size=4096).fill(lone, 2500)
    with Ctl([lone]).launch("backup", "-") as process:
        process.stdout.read(1)
        Ctl([lone])("policy", "set", "p", ".*", "dead-letter-exchange=amq.fanout")
        process.stdout.read()
        assert b"a policy has changed" in process.stderr.read()
    assert process.returncode == REFUSED


def test_a_backup_that_fails_leaves_no_file_and_replaces_none(lone, tmp_path):
    ctl, folder = Ctl([lone]), tmp_path / "backups"
    assert "No such file" in ctl.fails(FAILED, "backup", folder / "new")
    folder.mkdir()
    (old := folder / "old").write_text("precious")
    assert "exists already" in ctl.fails(REFUSED, "backup", old)
    with open("/dev/full", "w") as full, ctl.launch("backup", "-", stdout=full) as process:
        assert b"No space left" in process.stderr.read()
    lone.freeze()
    with ctl.launch("backup", folder / "new") as process:
        wait_until("it has begun", lambda: len(list(folder.iterdir())) == 2)
        process.terminate()
    lone.kill()
    ctl.fails(UNREACHABLE, "backup", folder / "new")
    assert (list(folder.iterdir()), old.read_text()) == ([old], "precious")


def test_a_backup_disturbs_no_consumer(new_cluster, connect, file):
    cluster = new_cluster(4, checkpoint_size="256KiB").start()
    watcher = connect(cluster[1])
    watched = queue_with(watcher, single_active_consumer=True)
    bodies = publish(watcher, watched, 20)
    watcher.basic_qos(prefetch_count=5)
    inbox = Inbox(watcher, watched)
    with Job(cluster, home=cluster[0]) as job:
        job.add_clients(cluster, pairs=1)
        for node in cluster:
            job.wait_for_progress()
            assert Ctl([node]).json("backup", f"{file} of {node.name}")["messages"] >= 20
        job.finish()
    for count in (5, 10, 15):
        inbox.wait_for(count)
        watcher.basic_ack(count, multiple=True)
    assert inbox.wait_for(20) == bodies
    assert not any(delivery.method.redelivered for delivery in inbox.deliveries)


def test_a_backup_from_disk_outlives_the_node_that_it_reads_from(new_cluster, file):
    cluster = new_cluster(4, checkpoint_size="1MiB").start()
    cluster.wait_settled()
    backlogs = [Backlog(cluster[0], size, queue=f"of {size}") for size in (1000, 3 << 20)]
    backlogs[0].fill(cluster[0], 30000)
    backlogs[1].fill(cluster[0], 4)
    backlogs[0].drain(cluster[0], 700)
    cluster[0].kill()  # What it has then is on disk, and not in memory.
    cluster[0].start()
    cluster.wait_settled()
    holders = cluster[0].api("GET", "/api/queues/%2F/of%201000")["members"]
    [outsider] = [node for node in cluster if node.name not in holders]

    # It stops reading while its pipe is full.
    with Ctl([cluster[0], outsider]).launch("backup", "-", stderr=subprocess.DEVNULL) as process:
        start = process.stdout.read(1 << 20)
        cluster[0].kill()
        file.write_bytes(start + process.stdout.read())
    assert process.returncode == 0

    ctl = Ctl([outsider])
    for backlog in backlogs:
        ctl("queue", "delete", backlog.queue)
    ctl("restore", file)
    for backlog in backlogs:
        backlog.drain_all(outsider)
