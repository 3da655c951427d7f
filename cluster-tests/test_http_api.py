"""RabbitMQ's HTTP routes. What is done on one node is looked at through another."""
import base64
from urllib.parse import quote

import pika
import pytest

from harness.clients import (Inbox, bound_queue, declare_exchange, declare_queue, dead_letter_pair,
                             get, get_all, get_when_ready, publish, queue_with, send, unique)
from harness.cluster import wait_until

TAKE = {"count": 10, "ackmode": "ack_requeue_false", "encoding": "auto"}
NOT_FOUND = (404, {"error": "Object Not Found", "reason": "Not Found"})


def message(key, payload="", encoding="string", **properties):
    return {"routing_key": key, "payload": payload, "payload_encoding": encoding,
            "properties": properties}


def pick(item, *fields):
    return tuple(item[field] for field in fields)


@pytest.fixture
def node(cluster):
    """Neither the node of `channel` nor that of `remote`."""
    return cluster[2]


@pytest.fixture
def vhost(node):
    name = unique("vhost")
    node.api("PUT", f"/api/vhosts/{name}")
    yield name
    node.api("DELETE", f"/api/vhosts/{name}")


def connection_called(node, label):
    found = [each for each in node.api("GET", "/api/connections")
             if each.get("user_provided_name") == label]
    return found[0] if found else None


def test_a_queue_is_declared_purged_and_deleted(node, channel):
    name = unique("a/b é?")
    path = f"/api/queues/%2F/{quote(name, safe='')}"
    body = {"durable": "true", "arguments": {"x-max-length": 5, "x-queue-type": "quorum"}}
    assert [node.request("PUT", path, body).status for _ in range(2)] == [201, 204]
    channel.queue_declare(name, durable=True, arguments=body["arguments"])
    publish(channel, name, 3)
    get(channel, name)
    assert pick(node.api("GET", path), "name", "type", "arguments", "messages", "messages_ready",
                "messages_unacknowledged", "message_bytes_ready", "state") == (
        name, "quorum", body["arguments"], 3, 2, 1, 2, "running")

    status, refusal = node.request("PUT", path, {**body, "durable": False})
    assert status == 400 and refusal["reason"].startswith("inequivalent arg 'durable'")
    assert node.request("DELETE", path + "?if-empty=true").status == 400
    assert node.request("DELETE", path + "/contents").status == 204
    assert node.api("GET", path)["messages_ready"] == 0
    assert node.request("DELETE", path).status == 204
    assert node.request("DELETE", path) == node.request("GET", path) == NOT_FOUND


@pytest.mark.parametrize("method, path, body, status, words", [
    ("PUT", "queues/%2F/amq.mine", {}, 401, "reserved prefix"),
    ("PUT", "queues/%2F/q", {"arguments": {"x-max-length": -1}}, 400, "x-max-length"),
    ("PUT", "queues/%2F/q", {"arguments": 5}, 400, "'arguments' must be an object"),
    ("PUT", "queues/%2F/q", {"arguments": {"n" * 256: 1}}, 400, "more than 255 bytes"),
    ("PUT", "queues/%2F/q", {"durable": "yes"}, 400, "'durable' must be true or false"),
    ("PUT", "queues/%2F/" + "q" * 256, {}, 400, "at most 255 bytes"),
    ("PUT", "queues/%2F/%FF", {}, 400, "UTF-8"),
    ("PUT", "queues/%2F//", {}, 400, "needs a name"),
    ("PUT", "queues/nowhere/q", {}, 404, "no vhost"),
    ("PUT", "exchanges/%2F/e", {"type": "foo"}, 400, "exchange type 'foo'"),
    ("DELETE", "exchanges/%2F/amq.direct", None, 401, "amq.direct"),
    ("POST", "bindings/%2F/e/nope/e/amq.topic", {}, 404, "no exchange 'nope'"),
    ("POST", "exchanges/%2F/nope/publish", message("k"), 404, "no exchange 'nope'"),
    ("POST", "exchanges/%2F/amq.direct/publish", {"routing_key": ""}, 400, "'payload'"),
    ("POST", "exchanges/%2F/amq.direct/publish", message("", "a-=", "base64"), 400, "not base64"),
    ("POST", "exchanges/%2F/amq.direct/publish", message("", "abc", "base64"), 400, "not base64"),
    ("POST", "exchanges/%2F/amq.direct/publish", message("", priority=256), 400, "'priority'"),
    ("POST", "exchanges/%2F/amq.direct/publish", message("", user_id="other"), 400, "user_id"),
    ("GET", "queues?page=0", None, 400, "page counts from 1"),
    ("GET", "queues?page=1&page_size=501", None, 400, "1 to 500"),
    ("GET", "queues?page=999999", None, 400, "out of range"),
    ("GET", "queues?page=1&name=(&use_regex=true", None, 400, "parenthesis"),
    ("PUT", "queues/%2F/%0A", {}, 400, "needs a name"),
    ("PUT", "policies/%2F/%FF", {"pattern": "x", "definition": {"expires": 1}}, 400, "not UTF-8"),
    ("POST", "overview", {}, 405, "method"),
], ids=lambda value: str(value)[:30])
def test_a_refusal_names_its_cause(node, method, path, body, status, words):
    answer = node.request(method, f"/api/{path}", body)
    assert answer.status == status and words in answer.body["reason"], answer


def test_an_exchange_and_its_bindings(node, channel, queue):
    name = unique("exchange")
    path = f"/api/exchanges/%2F/{name}"
    assert [node.request("PUT", path, {"type": "topic"}).status for _ in range(2)] == [201, 204]
    pair = f"/api/bindings/%2F/e/{name}/q/{queue}"
    nested = {"f": 1.5, "l": [1, "a", None], "t": {"b": True}}
    for body in [{}, {"routing_key": "a b/#~"}, {"routing_key": "k", "arguments": nested}]:
        assert node.request("POST", pair, body).status == 201
    assert node.request("POST", f"/api/bindings/%2F/e/{name}/e/amq.fanout", {}).status == 201
    send(channel, "k", b"bound", name)
    assert get_all(channel, queue) == [b"bound"]
    assert pick(node.api("GET", path)["message_stats"], "publish_in", "publish_out") == (1, 1)

    bindings = node.api("GET", pair)
    assert [each["properties_key"][:11] for each in bindings[:2]] == ["~", "a+b%2F%23%7"]
    assert bindings[2]["arguments"] == nested
    to_queue = node.api("GET", f"/api/queues/%2F/{queue}/bindings")
    assert pick(to_queue[0], "source", "routing_key") == ("", queue) and to_queue[1:] == bindings
    outgoing = node.api("GET", path + "/bindings/source")
    assert outgoing[1:] == bindings
    assert outgoing[0] in node.api("GET", "/api/exchanges/%2F/amq.fanout/bindings/destination")
    everything = node.api("GET", "/api/bindings")
    assert all(each in everything for each in outgoing + to_queue)

    assert node.request("DELETE", path + "?if-unused=true").status == 400
    for binding in bindings:
        one = f"{pair}/{quote(binding['properties_key'], safe='')}"
        assert node.api("GET", one) == binding
        assert node.request("DELETE", one).status == 204
        assert node.request("DELETE", one) == NOT_FOUND
    assert node.request("DELETE", path).status == 204
    assert node.request("GET", path) == NOT_FOUND


def test_a_published_message_has_its_properties_and_is_confirmed(node, channel):
    queue = queue_with(channel, max_length=1, overflow="reject-publish")
    path = "/api/exchanges/%2F/amq.default/publish"
    properties = {"delivery_mode": 2, "priority": 0, "timestamp": 7, "content_type": "text/plain",
                  "user_id": "guest", "headers": {"n": 1, "t": {"l": ["é"]}}}
    assert node.api("POST", path, message(queue, "a\0é", **properties)) == {"routed": True}
    assert node.api("POST", path, message(unique("nowhere"))) == {"routed": False}
    assert node.request("POST", path, message(queue)).status == 400
    delivery = get(channel, queue)
    assert delivery.body == "a\0é".encode()
    assert {name: getattr(delivery.properties, name) for name in properties} == properties


def test_a_large_message_goes_there_and_back(node, queue):
    payload = base64.b64encode(bytes(range(256)) * 20_000).decode()
    node.api("POST", "/api/exchanges/%2F//publish", message(queue, payload, "base64"))
    [got] = node.api("POST", f"/api/queues/%2F/{queue}/get", TAKE)
    assert pick(got, "payload_encoding", "payload_bytes") == ("base64", 256 * 20_000)
    assert got["payload"] == payload


def test_each_mode_of_getting(node, channel):
    queue, dead = dead_letter_pair(channel)
    for body in [b"first", b"\xff\0", b"third"]:
        send(channel, queue, body, message_id="id")

    def take(**wishes):
        return node.api("POST", f"/api/queues/%2F/{queue}/get", {**TAKE, **wishes})
    looked = take(ackmode="ack_requeue_true")
    assert [pick(each, "payload", "redelivered", "message_count") for each in looked] == [
        ("first", False, 2), ("/wA=", False, 1), ("third", False, 0)]
    assert looked[0]["properties"] == {"delivery_mode": 2, "message_id": "id"}
    [cut] = take(count="1", truncate=2, encoding="base64")
    assert pick(cut, "payload", "payload_bytes", "redelivered") == ("Zmk=", 5, True)
    take(count=1, ackmode="reject_requeue_false")
    assert get_when_ready(channel, dead).body == b"\xff\0"
    assert get_all(channel, queue) == [b"third"]
    assert take() == []
    assert node.request("POST", f"/api/queues/%2F/{queue}/get", {"count": 1}).status == 400


@pytest.mark.parametrize("count, size", [(1200, 10), (40, 200_000)])
def test_one_get_takes_many_in_order(node, channel, queue, count, size):
    bodies = [str(number).rjust(size, "x") for number in range(count)]
    channel = channel.connection.channel()
    channel.tx_select()
    for body in bodies:
        channel.basic_publish("", queue, body)
    channel.tx_commit()
    path = f"/api/queues/%2F/{queue}/get"
    taken = node.api("POST", path, {**TAKE, "count": count - 3})
    taken += node.api("POST", path, TAKE)
    assert [pick(each, "payload", "message_count", "redelivered") for each in taken] == [
        (body, count - 1 - number, False) for number, body in enumerate(bodies)]
    assert get_all(channel, queue) == []


@pytest.mark.parametrize("path, answer", [
    ("deprecated-features", []), ("deprecated-features/used", []), ("extensions", []),
    ("auth", {"oauth_enabled": False})])
def test_what_tools_ask_before_they_start(node, path, answer):
    assert node.api("GET", f"/api/{path}") == answer


def test_counts_are_live_and_summed_over_the_nodes(node, vhost, cluster, connect):
    here, there = (connect(each, virtual_host=vhost) for each in cluster.nodes[:2])
    queue = declare_queue(here)
    before = node.api("GET", "/api/overview")
    publish(here, queue, 3)
    publish(there, queue, 2)
    get(here, queue, auto_ack=True)
    there.basic_nack(get(there, queue).method.delivery_tag)
    Inbox(there, queue).wait_for(4)
    there.basic_ack(multiple=True)
    assert get_all(there, queue) == []
    send(here, "nowhere", b"")

    counts = {"publish": 5, "get": 1, "get_no_ack": 1, "get_empty": 1, "deliver": 4,
              "deliver_get": 6, "redeliver": 1, "ack": 4}
    stats = node.api("GET", f"/api/queues/{vhost}/{queue}")["message_stats"]
    assert {name: stats[name] for name in counts} == counts
    after = node.api("GET", "/api/overview")
    counts.update(publish=6, confirm=6, drop_unroutable=1)
    assert {name: after["message_stats"][name] - before["message_stats"][name]
            for name in counts} == counts
    assert after["rabbitmq_version"].startswith("4.")

    def has_a_rate():
        publish(here, queue, 1)
        listed = node.api("GET", f"/api/queues/{vhost}?columns=message_stats.publish_details.rate")
        return listed[0]["message_stats"]["publish_details"]["rate"] > 0
    wait_until("the queue shows a rate", has_a_rate)


def test_a_manager_sees_only_their_own(node, vhost, cluster, connect, channel, queue):
    user = unique("user")
    node.api("PUT", f"/api/users/{user}", {"password": "secret", "tags": "management"})
    node.api("PUT", f"/api/permissions/{vhost}/{user}",
             {"configure": "^mine", "write": ".*", "read": "^mine"})
    own = connect(cluster[0], virtual_host=vhost, credentials=pika.PlainCredentials(user, "secret"))
    others = connect(cluster[1], virtual_host=vhost)
    others.queue_declare("theirs")
    publish(others, "theirs", 2)
    publish(channel, queue, 5)

    def ask(method, path, body=None):
        return node.request(method, f"/api/{path}", body, login=f"{user}:secret")
    overview = ask("GET", "overview").body
    assert pick(overview["object_totals"], "queues", "connections", "channels") == (1, 1, 1)
    assert (overview["queue_totals"]["messages"], overview["message_stats"]["publish"]) == (2, 2)
    for kind in ["queues", "exchanges", "bindings"]:
        assert {each["vhost"] for each in ask("GET", kind).body} == {vhost}
    for kind in ["connections", "channels"]:
        assert [each["user"] for each in ask("GET", kind).body] == [user]
    [foreign] = [each["name"] for each in node.api("GET", f"/api/vhosts/{vhost}/connections")
                 if each["user"] != user]
    for method in ["GET", "DELETE"]:
        assert ask(method, f"connections/{quote(foreign)}") == NOT_FOUND
    assert ask("DELETE", "connections/username/guest").status == 401
    assert ask("PUT", f"queues/{vhost}/mine", {}).status == 201
    assert ask("POST", f"queues/{vhost}/theirs/get", TAKE).status == 401
    assert ask("DELETE", f"queues/{vhost}/theirs/contents").status == 401
    assert get_all(others, "theirs") == [b"1", b"2"]

    node.api("DELETE", f"/api/connections/username/{user}")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        own.queue_declare("mine")


def test_a_connection_is_shown_and_closed_through_another_node(node, cluster, connect, queue):
    label = unique("app")
    channel = connect(cluster[1], client_properties={"connection_name": label}, heartbeat=50)
    channel.basic_qos(prefetch_count=2)
    publish(channel, queue, 3)
    inbox = Inbox(channel, queue, arguments={"x-priority": 1})
    inbox.wait_for(2)

    listed = connection_called(node, label)
    assert pick(listed, "node", "user", "vhost", "port", "channels", "timeout", "state") == (
        cluster[1].name, "guest", "/", cluster[1].port, 1, 50, "running")
    assert listed["recv_oct"] > 0 and listed["send_oct"] > 0
    path = f"/api/connections/{quote(listed['name'])}"
    assert node.api("GET", path)["client_properties"] == listed["client_properties"]
    [shown] = node.api("GET", path + "/channels")
    assert pick(shown, "name", "confirm", "prefetch_count", "consumer_count",
                "messages_unacknowledged") == (f"{listed['name']} (1)", True, 2, 1, 2)
    [consumer] = node.api("GET", f"/api/channels/{quote(shown['name'])}")["consumer_details"]
    assert pick(consumer, "consumer_tag", "queue", "arguments", "ack_required") == (
        inbox.tag, {"name": queue, "vhost": "/"}, {"x-priority": 1}, True)
    assert node.api("GET", f"/api/queues/%2F/{queue}")["consumer_details"] == [consumer]
    assert consumer in node.api("GET", "/api/consumers/%2F")

    assert node.request("DELETE", path).status == 204
    assert node.request("DELETE", path) == node.request("GET", path + "/channels") == NOT_FOUND
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="Closed via management"):
        channel.queue_declare(queue, passive=True)


def test_the_single_active_consumer_is_told_from_those_that_wait(node, channel, remote):
    queue = queue_with(channel, single_active_consumer=True)
    first, second = Inbox(remote, queue), Inbox(channel, queue)
    consumers = node.api("GET", f"/api/queues/%2F/{queue}")["consumer_details"]
    assert {pick(each, "consumer_tag", "active", "activity_status") for each in consumers} == {
        (first.tag, True, "single_active"), (second.tag, False, "waiting")}


def test_more_channels_than_one_answer_holds(node, vhost, cluster, connect):
    connection = connect(cluster[0], virtual_host=vhost).connection
    numbers = [1] + [connection.channel().channel_number for _ in range(600)]
    listed = node.api("GET", f"/api/vhosts/{vhost}/channels?sort=number&columns=number")
    assert listed == [{"number": number} for number in numbers]


def test_a_long_list_is_paged_filtered_and_sorted(node, vhost, cluster, connect):
    names = [f"Queue-{number * 7919 % 2500}" for number in range(2500)]
    node.api("POST", f"/api/definitions/{vhost}", {
        "queues": [{"name": name, "durable": True} for name in names],
        "bindings": [{"source": "amq.direct", "destination": name, "destination_type": "queue",
                      "routing_key": name} for name in names]})
    channel = connect(cluster[1], virtual_host=vhost)
    publish(channel, "Queue-77", 2)
    publish(channel, "Queue-2001", 3)
    names.sort()

    def page(query):
        answer = node.api("GET", f"/api/queues/{vhost}?{query}")
        return [each["name"] for each in answer.pop("items")], answer
    assert [each["name"] for each in node.api("GET", f"/api/queues/{vhost}")] == names
    assert page("page=4&page_size=300") == (names[900:1200], {
        "page": 4, "page_size": 300, "page_count": 9, "item_count": 300, "filtered_count": 2500,
        "total_count": 2500})
    assert page("page=9&page_size=300&sort=name&sort_reverse=true")[0] == names[99::-1]
    assert page("page=1&name=EUE-249")[0] == [name for name in names if "Queue-249" in name]
    assert page("page=1&name=%5Equeue-7%2B%24&use_regex=true")[0] == [
        "Queue-7", "Queue-77", "Queue-777"]
    assert page("page=1&name=nothing")[1]["filtered_count"] == 0
    for field in ["messages", "message_stats.publish"]:
        assert page(f"page=1&page_size=2&sort={field}&sort_reverse=true")[0] == [
            "Queue-2001", "Queue-77"]
    publish(connect(cluster[0], virtual_host=vhost), "Queue-77", 2)
    assert page("page=1&page_size=2&sort=message_stats.publish&sort_reverse=true")[0] == [
        "Queue-77", "Queue-2001"]

    def is_first_by_rate():
        publish(channel, "Queue-1234", 20)
        return page("page=1&name=12&page_size=1&sort_reverse=true&"
                    "sort=message_stats.publish_details.rate")[0] == ["Queue-1234"]
    wait_until("the busy queue comes first", is_first_by_rate)
    assert node.api("GET", f"/api/queues/{vhost}/Queue-77?columns=name,message_stats.publish") == {
        "name": "Queue-77", "message_stats": {"publish": 4}}
    bindings = node.api("GET", f"/api/exchanges/{vhost}/amq.direct/bindings/source")
    assert [each["destination"] for each in bindings] == names


def test_a_policy_shows_on_its_queue(node, vhost, cluster, connect):
    channel = connect(cluster[0], virtual_host=vhost)
    queue = bound_queue(channel, declare_exchange(channel, "fanout"))
    node.api("PUT", f"/api/policies/{vhost}/short",
             {"pattern": "", "definition": {"max-length": 3}})
    assert pick(node.api("GET", f"/api/queues/{vhost}")[0], "name", "policy",
                "effective_policy_definition") == (queue, "short", {"max-length": 3})


def test_nodes_and_health_checks_as_members_go(new_cluster):
    cluster = new_cluster().start()
    node = cluster[0]

    def check(name):
        return node.request("GET", f"/api/health/checks/{name}").status
    for name in ["alarms", "local-alarms", "virtual-hosts", "node-is-quorum-critical",
                 "is-in-service", "ready-to-serve-clients", "below-node-connection-limit",
                 "metadata-store/initialized", "certificate-expiration/1/years",
                 f"port-listener/{node.port}", "protocol-listener/amqp,http"]:
        wait_until(f"{name} passes", lambda: check(name) == 200)
    assert check("port-listener/1") == check("protocol-listener/mqtt") == 503
    node.api("PUT", "/api/cluster-name", {"name": "production"})
    assert cluster[1].api("GET", "/api/overview")["cluster_name"] == "production"
    assert node.api("GET", "/api/nodes/n1")["os_pid"] == str(cluster[1].process.pid)

    cluster[2].kill()
    wait_until("the node is shown as down", lambda: [
        each["running"] for each in node.api("GET", "/api/nodes")] == [True, True, False])
    assert check("node-is-quorum-critical") == 503
    assert node.api("GET", "/api/aliveness-test/%2F") == {"status": "ok"}

    cluster[1].kill()
    wait_until("the node is not ready",
               lambda: node.request("GET", "/api/health/ready", login="").status == 503)
    assert node.request("GET", "/api/health/live", login="").status == 200
    assert node.request("GET", "/api/aliveness-test/%2F").status == 503


def test_an_alarm_fails_the_checks(new_cluster):
    node = new_cluster(1, min_free_disk="1000000GiB").start()[0]
    for name in ["alarms", "local-alarms"]:
        status, body = node.request("GET", f"/api/health/checks/{name}")
        assert (status, body["alarms"]) == (503, [{"node": node.name, "resource": "disk"}])
