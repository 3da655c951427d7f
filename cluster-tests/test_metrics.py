"""What Prometheus reads, and the alert rules."""
import re
from contextlib import closing
from http.client import HTTPConnection
from urllib.error import HTTPError

import pytest

from faults.network import Namespace
from harness.clients import Inbox, get, publish, ready_count, send
from harness.cluster import HOST, ROOT, basic_login, is_free, wait_until
from harness.metrics import fetch, promtool, scrape, total

RULES = ROOT / "deploy/prometheus/alerts.yml"
DETAILED = "/metrics/detailed?family=queue_coarse_metrics&family=queue_consumer_count"


def reaches(value, nodes, name, *path, **labels):
    """A leader that is unsure of itself for a moment leaves its queues out."""
    wait_until(f"{name} is {value}", lambda: total(nodes, name, *path, **labels) == value)


def test_sums_over_the_nodes_count_each_thing_once(new_cluster, connect):
    cluster = new_cluster().start()
    cluster.wait_settled()
    owner, publisher, consumer = map(connect, cluster)
    for name in ["a", "b", "a", "gone"]:
        owner.queue_declare(name, durable=True)
        owner.queue_bind(name, "amq.fanout")
    owner.queue_delete("gone")
    for size in [1, 100, 101, 1, 1]:
        send(publisher, "", bytes(size), "amq.fanout")
    send(publisher, "nowhere", b"x")
    consumer.basic_ack(get(consumer, "a").method.delivery_tag)
    consumer.basic_reject(get(consumer, "a").method.delivery_tag)
    get(consumer, "a", auto_ack=True)
    Inbox(consumer, "b").wait_for(5)
    assert consumer.basic_get("b")[0] is None

    messages = {"received": 6, "received_confirm": 6, "confirmed": 6, "routed": 10,
                "unroutable_dropped": 1, "unroutable_returned": 0, "delivered": 8,
                "delivered_consume_manual_ack": 5, "delivered_consume_auto_ack": 0,
                "delivered_get_manual_ack": 2, "delivered_get_auto_ack": 1, "get_empty": 1,
                "redelivered": 1, "acknowledged": 1}
    wanted = {f"global_messages_{name}_total": value for name, value in messages.items()} | {
        "identity_info": 3, "queues": 2, "queue_messages_ready": 3, "queue_messages_unacked": 5,
        "queue_messages": 8, "queue_consumers": 1, "connections": 3, "channels": 3, "consumers": 1,
        "global_publishers": 1, "global_consumers": 1, "queues_declared_total": 4,
        "queues_created_total": 3, "queues_deleted_total": 1, "connections_opened_total": 3,
        "message_size_bytes_count": 6, "message_size_bytes_sum": 205}
    for name, value in wanted.items():
        reaches(value, cluster, f"rabbitmq_{name}")
    reaches(5, cluster, "rabbitmq_message_size_bytes_bucket", le="100")
    reaches(3, cluster, "rabbitmq_queue_messages_ready", "/metrics/per-object", queue="a")
    reaches(1, cluster, "rabbitmq_detailed_queue_consumers", DETAILED, queue="b")
    reaches(total([cluster[0]], "tercet_groups"), cluster, "tercet_groups_led")
    assert total(cluster, "tercet_commit_duration_seconds_count") >= 6
    assert total(cluster, "tercet_log_sync_duration_seconds_sum") > 0

    text = fetch(cluster[0])
    promtool("check", "metrics", text=text)
    used = set(re.findall(r"\b(?:tercet|rabbitmq)_\w+", RULES.read_text()))
    assert used <= {sample.name for sample in scrape(cluster[0])}


def test_a_failover_a_lagging_replica_and_its_repair_show(new_cluster, connect):
    cluster = new_cluster().start()
    cluster.wait_settled()
    lost, survivors = cluster[0], cluster.without(cluster[0])
    connect(lost).queue_declare("jobs", durable=True)
    elections = total(survivors, "tercet_elections_won_total")

    lost.kill()
    channel = connect(survivors[0])
    publish(channel, "jobs", 10)
    reaches(2, survivors, "tercet_member_status", member=lost.name, status="dead")
    reaches(10, survivors, "rabbitmq_queue_messages_ready")
    assert total(survivors, "tercet_elections_won_total") > elections
    wait_until("its lag shows", lambda: total(
        survivors, "tercet_replica_lag_entries", member=lost.name) >= 10)

    lost.wipe()
    lost.start()
    cluster.wait_settled()
    assert total([lost], "tercet_snapshots_installed_total") > 0
    reaches(0, cluster, "tercet_replica_lag_bytes")
    assert ready_count(channel, "jobs") == 10

    for node in survivors:
        node.kill()
    reaches(0, [lost], "tercet_node_serving")
    reaches(total([lost], "tercet_groups"), [lost], "tercet_groups_leaderless")


def test_any_name_is_a_label_and_only_monitors_see_it(new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    names = {'a"} 1\\n': 'a"} 1\\n', "tab\there": "tab\\x09here", "ü{,=}": "ü{,=}"}
    for name in [*names, *(f"many-{number:0200}" for number in range(200))]:
        channel.queue_declare(name, durable=True)
    node.api("PUT", "/api/vhosts/two%0Alines")
    node.api("PUT", "/api/permissions/two%0Alines/guest",
             {"configure": ".*", "write": ".*", "read": ".*"})
    connect(node, virtual_host="two\nlines").queue_declare("other", durable=True)

    def listed(query):
        return [(sample.labels["vhost"], sample.labels["queue"])
                for sample in scrape(node, DETAILED + query) if sample.name.endswith("_ready")]
    wait_until("each queue is listed", lambda: len(listed("")) == 204)
    assert listed("&vhost=%2F&queue=%5E(?!many)") == [("/", label) for label in names.values()]
    assert listed("&vhost=none&vhost=two%0Alines") == [("two\nlines", "other")]
    assert "queue" not in fetch(node, "/metrics/detailed")
    assert node.request("GET", DETAILED + "&queue=(").status == 400
    for path in ["/metrics/per-object", DETAILED]:
        promtool("check", "metrics", text=fetch(node, path))

    node.api("PUT", "/api/cluster-name", {"name": 'the "shop"'})
    assert total([node], "rabbitmq_identity_info", rabbitmq_cluster='the "shop"') == 1

    node.api("PUT", "/api/users/watcher", {"password": "secret", "tags": "monitoring"})
    node.api("PUT", "/api/users/worker", {"password": "secret", "tags": "management"})
    assert "many-" in fetch(node, DETAILED, "watcher:secret")
    assert "many-" not in fetch(node, "/metrics", login="")
    for path in ["/metrics/per-object", DETAILED]:
        for login in ["", "worker:secret"]:
            with pytest.raises(HTTPError, match="401"):
                fetch(node, path, login)


def test_from_another_address_even_the_totals_take_a_monitor(machines, new_cluster):
    def status(login):
        with closing(HTTPConnection(HOST, node.http_port, source_address=(outside, 0))) as client:
            client.request("GET", "/metrics", headers={
                "Authorization": basic_login(login)} if login else {})
            return client.getresponse().status

    outside = "192.0.2.1"
    with closing(Namespace()) as namespace, namespace.entered():
        namespace.run("ip link set lo up")
        namespace.run(f"ip address add {outside} dev lo")
        node = new_cluster(1).start()[0]
        for tag in ["management", "monitoring"]:
            node.api("PUT", f"/api/users/{tag}", {"password": "secret", "tags": tag})
        logins = [None, "guest:guest", "management:secret", "monitoring:secret"]
        assert [status(login) for login in logins] == [401, 401, 401, 200]


def test_a_node_that_has_yet_to_join_can_be_scraped(new_cluster):
    node = new_cluster()[0]
    node.launch()
    wait_until("it listens", lambda: not is_free(node.http_port))
    promtool("check", "metrics", text=fetch(node))
    assert total([node], "tercet_node_serving") == 0


def test_the_alert_rules_are_valid_and_fire_when_they_should():
    promtool("check", "rules", RULES)
    promtool("test", "rules", RULES.with_name("alerts_test.yml"))
