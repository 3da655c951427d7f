"""rabbitmqadmin, as Debian's rabbitmq-server has it."""
import json
import os
import subprocess
import sys
from pathlib import Path

import pika
import pytest

from harness.clients import Inbox, unique
from harness.cluster import HOST

PROGRAM = Path(os.environ["TOOLS_ROOT"]) / "usr/bin/rabbitmqadmin"


@pytest.fixture
def admin(cluster):
    def run(*arguments, succeeds=True):
        done = subprocess.run(
            [sys.executable, PROGRAM, "--host", HOST, "--port", str(cluster[2].http_port),
             *arguments], capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout if succeeds else done.stdout + done.stderr
    return run


def rows(admin, *arguments):
    return [line.split("\t") for line in admin("--format", "tsv", *arguments).splitlines()[1:]]


@pytest.mark.parametrize("kind", [
    "connections", "channels", "consumers", "exchanges", "queues", "bindings", "users", "vhosts",
    "permissions", "nodes", "parameters", "policies", "operator_policies", "vhost_limits"])
def test_everything_is_listed(admin, cluster, channel, queue, kind):
    Inbox(channel, queue)
    listed = json.loads(admin("--format", "raw_json", "list", kind))
    table = admin("list", kind)
    if kind not in ["parameters", "policies", "operator_policies", "vhost_limits"]:
        assert listed and table.count("\n") == len(listed) + 4


def test_the_overview(admin):
    assert rows(admin, "show", "overview", "rabbitmq_version")[0][0].startswith("4.")


def test_a_message_goes_through_what_it_declares(admin):
    admin("declare", "exchange", "name=orders", "type=topic")
    admin("declare", "queue", "name=billing", 'arguments={"x-max-length": 10}')
    admin("declare", "binding", "source=orders", "destination=billing", "routing_key=order.#")
    assert "inequivalent" in admin("declare", "queue", "name=billing", "durable=false",
                                   succeeds=False)
    for payload in ["one", "two", "three"]:
        assert admin("publish", "exchange=orders", "routing_key=order.new", f"payload={payload}",
                     'properties={"delivery_mode": 2}') == "Message published\n"
    assert "NOT routed" in admin("publish", "routing_key=nowhere", "payload=lost")
    assert ["billing", "3"] in rows(admin, "list", "queues", "name", "messages")

    assert "one" in admin("get", "queue=billing")
    got = admin("--format", "raw_json", "get", "queue=billing", "count=2",
                "ackmode=ack_requeue_false")
    assert [each["payload"] for each in json.loads(got)] == ["one", "two"]
    admin("purge", "queue", "name=billing")
    assert ["billing", "0"] in rows(admin, "list", "queues", "name", "messages")

    [key] = [row[1] for row in rows(admin, "list", "bindings", "source", "properties_key")
             if row[0] == "orders"]
    admin("delete", "binding", "source=orders", "destination_type=queue", "destination=billing",
          f"properties_key={key}")
    admin("delete", "queue", "name=billing")
    admin("delete", "exchange", "name=orders")
    assert "Not found" in admin("delete", "queue", "name=billing", succeeds=False)


def test_a_tenant_is_set_up_exported_and_imported(admin, cluster, connect, tmp_path):
    admin("declare", "vhost", "name=shop")
    admin("declare", "user", "name=clerk", "password=secret", "tags=management")
    admin("declare", "permission", "vhost=shop", "user=clerk",
          "configure=.*", "write=.*", "read=.*")
    admin("-V", "shop", "declare", "policy", "name=short", "pattern=.*",
          'definition={"max-length": 5}')
    admin("-V", "shop", "declare", "vhost_limit", "vhost=shop", "name=max-queues", "value=10")
    admin("-V", "shop", "-u", "clerk", "-p", "secret", "declare", "queue", "name=carts")
    admin("export", tmp_path / "all.json")
    admin("delete", "vhost", "name=shop")
    admin("delete", "user", "name=clerk")
    admin("import", tmp_path / "all.json")
    assert rows(admin, "-V", "shop", "list", "queues", "name", "policy") == [["carts", "short"]]
    assert rows(admin, "list", "parameters", "vhost", "component") == [["shop", "vhost-limits"]]
    connect(cluster[0], virtual_host="shop", credentials=pika.PlainCredentials("clerk", "secret"))


def test_a_connection_is_closed(admin, cluster, connect):
    label = unique("app")
    channel = connect(cluster[0], client_properties={"connection_name": label})
    [name] = [row[0] for row in rows(admin, "list", "connections", "name", "user_provided_name")
              if row[1] == label]
    admin("close", "connection", f"name={name}")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        channel.queue_declare("")
