"""tercetctl's commands for tenants, topology, clients and single messages."""
import json
import os
import pty

import pika
import pytest

from harness.clients import Inbox, get, get_all, publish, unique
from harness.cluster import HOST, free_ports, wait_until
from harness.ctl import BAD_LOGIN, NOT_FOUND, REFUSED, UNHEALTHY, USAGE, Ctl


@pytest.fixture
def ctl(cluster):
    return Ctl(cluster)


@pytest.fixture
def vhost(ctl):
    name = unique("shop/é")
    ctl("vhost", "add", name, "description=The shop")
    yield name
    ctl("vhost", "delete", name)
    assert name not in ctl("vhosts")


@pytest.fixture
def do(ctl, vhost):
    """Runs a command line in the test's vhost."""
    return lambda line, **options: ctl(*line.split(" "), "--vhost", vhost, **options)


def rows(table):
    return [line.split() for line in table.splitlines()[1:]]


def test_topology_is_made_listed_used_and_deleted(do, vhost):
    do("exchange declare events headers alternate-exchange=lost")
    do("exchange declare front topic durable=false")
    do("queue declare orders x-max-length=10")
    do("exchange bind front events order.#")
    do("bind events orders a/b x-match=all kind=7")
    do('bind events orders a/b x-match=all kind="7"')
    assert ["events", vhost, "headers", "true", '{"alternate-exchange":"lost"}'] in rows(
        do("exchanges"))
    assert [vhost, "front", "events", "exchange", "order.#", "-"] in rows(do("bindings"))
    assert "durable: false\n" in do("exchange show front")

    do("unbind events orders a/b x-match=all kind=7")
    do("unbind events orders a/b x-match=all kind=7", code=NOT_FOUND)
    do("publish order.new --exchange front payload=x kind=7", code=NOT_FOUND)
    do('publish order.new --exchange front payload=x kind="7"')
    assert {"arguments.x-max-length: 10", "messages: 1"} < set(do("queue show orders").split("\n"))
    do("queue delete orders --if-empty", code=REFUSED)
    do("exchange delete front --if-unused", code=REFUSED)
    do("queue purge orders")
    do("queue delete orders --if-empty")
    do("exchange unbind front events order.#")
    do("exchange delete front --if-unused")
    assert (rows(do("queues")), rows(do("bindings"))) == ([], [])


def test_queues_of_several_vhosts_are_listed_with_them(ctl, do, vhost, queue):
    do(f"queue declare {queue}")
    assert {row[1] for row in rows(ctl("queues")) if row[:1] == [queue]} == {"/", vhost}


def test_adding_a_vhost_again_changes_only_what_is_named(ctl, vhost):
    ctl("vhost", "add", vhost, "tags=eu,prod")
    assert "default_queue_type" not in next(
        each for each in ctl.json("definitions", "export")["vhosts"] if each["name"] == vhost)
    ctl("vhost", "add", vhost, "default_queue_type=quorum")
    ctl("vhost", "add", vhost)
    assert [vhost, "The", "shop", "eu,prod", "quorum"] in rows(ctl("vhosts"))


def test_policies_and_limits_are_set_and_cleared(do, vhost):
    do("policy set short ^tmp message-ttl=60000 overflow=reject-publish priority=3")
    do("operator-policy set cap .* max-length=5")
    do("vhost-limit set max-queues 1")
    do("queue declare tmp")
    assert json.loads(do("queue show tmp --json"))["effective_policy_definition"] == {
        "message-ttl": 60000, "overflow": "reject-publish", "max-length": 5}
    assert rows(do("policies"))[0][:5] == ["short", vhost, "^tmp", "all", "3"]
    assert rows(do("operator-policies"))[0][5] == '{"max-length":5}'
    assert rows(do("vhost-limits")) == [[vhost, '{"max-queues":1}']]
    for line in ("policy clear short", "operator-policy clear cap", "vhost-limit clear max-queues"):
        do(line)
    assert rows(do("policies")) + rows(do("operator-policies")) + rows(do("vhost-limits")) == []


def test_a_user_gets_rights_and_loses_them(ctl, cluster, do, vhost):
    name = unique("ann")
    ctl("user", "add", name, stdin="\ufeffpäss word\r\n".encode())
    assert "already" in ctl.fails(REFUSED, "user", "add", name, stdin=b"other\n")
    as_ann = Ctl(cluster, TERCET_USER=name, TERCET_PASSWORD="päss word")
    assert "Not management user" in as_ann.fails(REFUSED, "whoami")
    ctl("user", "tags", name, "management")
    do(f"permission set {name} ^ann .* ")
    do(f"topic-permission set {name} amq.topic ^mine .*")
    ctl("user-limit", "set", name, "max-channels", "9")
    assert ctl.table("users")[name]["TAGS"] == "management"
    assert [name, vhost, "^ann", ".*", "-"] in rows(do("permissions"))
    assert rows(do("topic-permissions")) == [[name, vhost, "amq.topic", "^mine", ".*"]]
    assert [name, '{"max-channels":9}'] in rows(ctl("user-limits"))

    as_ann("queue", "declare", "ann's", "--vhost", vhost)
    for line in ("queue declare other", "get ann's", "requeue ann's --to x", "status", "users"):
        as_ann("publish", "ann's", "payload=x", "--vhost", vhost)
        assert as_ann.run(*line.split(), "--vhost", vhost).returncode == REFUSED, line
    as_ann.fails(REFUSED, "backup", "-")

    do(f"topic-permission clear {name} amq.topic")
    do(f"permission clear {name}")
    ctl("user-limit", "clear", name, "max-channels")
    assert name not in do("permissions") + do("topic-permissions") + ctl("user-limits")
    ctl("user", "password", name, stdin=b"new")
    as_ann.fails(BAD_LOGIN, "whoami")
    assert "tags: management" in Ctl(cluster, TERCET_USER=name, TERCET_PASSWORD="new")("whoami")
    ctl("user", "delete", name)
    ctl.fails(NOT_FOUND, "user", "password", name, stdin=b"new")


def test_a_terminal_is_asked_twice_for_a_password_and_does_not_show_it(ctl, cluster):
    name = unique("bob")
    terminal, its_end = pty.openpty()
    with ctl.launch("user", "add", name, "tags=management", stdin=its_end, stderr=its_end,
                    start_new_session=True) as process:
        shown = b""
        for prompt in (b"Password: ", b"Again: "):
            while prompt not in shown:
                shown += os.read(terminal, 1024)
            os.write(terminal, b"hunter2\n")
    os.close(terminal)
    os.close(its_end)
    assert process.returncode == 0 and b"hunter2" not in shown
    Ctl(cluster, TERCET_USER=name, TERCET_PASSWORD="hunter2")("whoami")


@pytest.mark.parametrize("line, words", [
    ("queue declare q durabel=false", "Did you mean 'durable'?"),
    ("queue declare q durable=yes", "true or false"),
    ("queue declare q durable", "expected KEY=VALUE"),
    ("queue declare q x-max-length=many", "x-max-length"),
    ("queue delete ", "needs NAME"),
    ("vhost-limit set max-queues many", "whole number"),
    ("user add cy password=secret", "no setting 'password'"),
    ("user add cy", "empty"),
    ("policy set p ( max-length=1", "regular expression"),
    ("publish q priority=high", "whole number"),
    ("get q --count 0", "above 0"),
    ("health nonsense", "no health check"),
    ("api FETCH /api/vhosts", "expected GET"),
    ("definitions import -", "is empty"),
])
def test_a_mistake_is_explained(ctl, line, words):
    assert words in ctl.fails(USAGE, *line.split(" "))


def test_clients_are_listed_and_closed(ctl, cluster, connect, do, vhost):
    do("queue declare orders")
    channel = connect(cluster[1], virtual_host=vhost,
                      client_properties={"connection_name": "\x1b!"})
    channel.basic_qos(prefetch_count=7)
    inbox = Inbox(channel, "orders")
    [connection] = json.loads(do("connections --json"))
    assert rows(do("connections"))[0][3:] == [
        r"\x1b!", "guest", vhost, "n1", "running", "1", "false"]
    assert rows(do("channels"))[0][4:] == ["guest", vhost, "1", "7", "0", "0"]
    assert rows(do("consumers"))[0][:6] == ["orders", vhost, inbox.tag, "7", "true", "true"]
    assert "client_properties.product: Pika" in ctl("connection", "show", connection["name"])
    ctl("connection", "close", connection["name"])
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        wait_until("it is closed", inbox.bodies)


def test_a_message_is_published_and_shown_byte_for_byte(ctl, channel, queue):
    body = bytes(range(256)) * 4000 + b"!"
    ctl("publish", queue, "priority=3", "message_id=007", "attempt=2", stdin=body)
    ctl("publish", queue, "payload=two\n\x1b[2Jlines")
    ctl("publish", queue, "payload=", stdin=b"ignored")
    assert ctl.run("get", queue, "--raw").stdout == body
    _, properties, got = get(channel, queue, auto_ack=True)
    assert (got, properties.priority, properties.message_id, properties.headers,
            properties.delivery_mode) == (body, 3, "007", {"attempt": 2}, 2)
    assert ctl("get", queue).endswith("| two\n| \\x1b[2Jlines\n")
    assert [message["payload"] for message in ctl.json("get", queue, "--ack", "--count", "9")] == [
        "two\n\x1b[2Jlines", ""]
    assert "is empty" in ctl.fails(NOT_FOUND, "get", queue)

    bodies = publish(channel, queue, 3)
    assert ctl("get", queue, "--ack", "--raw", "--count", "2") == "12"
    assert get_all(channel, queue) == bodies[2:]


def test_definitions_go_to_a_private_file_and_back(ctl, do, tmp_path):
    do("queue declare orders x-max-length=10")
    do(f"definitions export {(file := tmp_path / 'shop.json')}")
    assert file.stat().st_mode & 0o777 == 0o600
    do("queue delete orders")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    do(f"definitions import {file}")
    assert "arguments.x-max-length: 10" in do("queue show orders")


def test_the_views_of_the_nodes(ctl, cluster):
    assert [row["RUNNING"] for row in ctl.table("nodes").values()] == ["true"] * 3
    assert "object_totals.queues: " in ctl("overview")
    assert "quorum_queue" in ctl.table("feature-flags")
    assert ctl.json("api", "get", "/api/whoami")["name"] == "guest"
    assert [row["STATUS"] for row in ctl.table("health", "alarms").values()] == ["ok"] * 3
    urls = f"{HOST}:{cluster[0].http_port},{HOST}:{free_ports(1)[0]}"
    assert [row["status"] for row in ctl.json("health", "--url", urls, code=UNHEALTHY)] == [
        "ok", "failed"]


def test_a_cluster_is_renamed(new_cluster):
    ctl = Ctl(new_cluster(1).start())
    ctl("cluster", "rename", "production")
    assert ctl("cluster", "name") == "name: production\n"
