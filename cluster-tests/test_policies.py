"""Policies and operator policies, applied to live queues and exchanges."""
import pytest
from pika.exceptions import NackError

from harness.backlog import NUMBER_SIZE
from harness.clients import (
    Inbox, bound_queue, dead_letter_pair, declare_exchange, declare_queue, exists, get, get_all,
    get_when_ready, publish, queue_with, ready_count, send, unique)
from harness.cluster import wait_until
from harness.crowd import publish_crowd
from harness.stage import under_every_upset


def set_policy(node, target, name=None, kind="policies", vhost="%2F", fields=None, **keys):
    """For the one queue or exchange `target`. Returns the policy's path."""
    path = f"/api/{kind}/{vhost}/{name or target}"
    definition = {key.replace("_", "-"): value for key, value in keys.items()}
    node.api("PUT", path, {"pattern": f"^{target}$", "definition": definition, **(fields or {})})
    return path


def policy_of(node, queue, vhost="%2F"):
    return node.api("GET", f"/api/queues/{vhost}/{queue}").get("policy")


def test_a_policy_is_made_replaced_listed_and_deleted(cluster):
    name = unique("policy")
    path, body = f"/api/policies/%2F/{name}", {"pattern": name, "definition": {"max-length": 1}}
    assert cluster[0].request("PUT", path, body).status == 201
    assert cluster[1].request("PUT", path, body | {"priority": -3}).status == 204
    stored = body | {"vhost": "/", "name": name, "apply-to": "all", "priority": -3}
    assert cluster[2].api("GET", path) == stored
    assert stored in cluster[2].api("GET", "/api/policies")
    assert name not in [each["name"] for each in cluster[2].api("GET", "/api/operator-policies")]
    assert cluster[0].request("DELETE", path).status == 204
    assert cluster[1].request("GET", path).status == 404
    assert cluster[1].request("DELETE", path).status == 404


@pytest.mark.parametrize("kind, fields, words", [
    ("policies", {"pattern": "("}, "invalid regular expression"),
    ("policies", {"pattern": None}, "'pattern' must be given"),
    ("policies", {"priority": "1"}, "'priority' must be an integer"),
    ("policies", {"apply-to": "topics"}, "'apply-to' must be one of"),
    ("policies", {"definition": {}}, "no policy provided"),
    ("policies", {"definition": {"max-lenght": 1}}, "'max-lenght' is not a recognised"),
    ("policies", {"definition": {"message-ttl": "5"}}, "'message-ttl' must be an integer"),
    ("policies", {"definition": {"expires": 0}}, "'expires' must be an integer from 1"),
    ("policies", {"definition": {"overflow": "spill"}}, "'overflow' must be one of"),
    ("policies", {"definition": {"dead-letter-exchange": 5}}, "must be a string"),
    ("policies", {"definition": {"delayed-retry-type": "all"}}, "needs 'delayed-retry-min'"),
    ("policies", {"definition": {"federation-upstream-set": "all"}}, "there is no federation"),
    ("operator-policies", {"definition": {"dead-letter-exchange": "x"}}, "not allowed in an op"),
])
def test_a_bad_policy_is_refused_with_the_cause(cluster, kind, fields, words):
    path = f"/api/{kind}/%2F/{unique('bad')}"
    answer = cluster[0].request(
        "PUT", path, {"pattern": "^$", "definition": {"max-length": 1}} | fields)
    assert answer.status == 400 and words in answer.body["reason"]
    assert cluster[0].request("GET", path).status == 404


def test_a_lower_limit_has_trimmed_the_queue_once_it_is_answered(cluster, channel, remote, queue):
    publish_crowd(cluster[0], "", queue, 50_000, size=NUMBER_SIZE)
    last = publish(channel, queue, 3)
    path = set_policy(cluster[2], queue, max_length=3)
    assert get_all(remote, queue) == last
    cluster[2].api("DELETE", path)
    assert publish(remote, queue, 5) == get_all(remote, queue)


def test_a_publish_anywhere_sees_each_change(cluster, remote, queue):
    for limit in range(1, 11):
        set_policy(cluster[limit % 3], queue, max_length=limit, overflow="reject-publish")
        publish(remote, queue, 1)
        with pytest.raises(NackError):
            publish(remote, queue, 1)


def test_a_new_queue_starts_with_its_policy(cluster, remote):
    name = unique("later")
    set_policy(cluster[0], name, max_length=1)
    remote.queue_declare(name, durable=True)
    publish(remote, name, 2)
    assert get_all(remote, name) == [b"2"]


def test_the_lowest_of_argument_policy_and_operator_policy_counts(cluster, channel):
    queue = queue_with(channel, max_length=4)
    for policy, operator, kept in (9, 8, 4), (3, 8, 3), (3, 2, 2):
        set_policy(cluster[0], queue, max_length=policy, message_ttl=10**9)
        set_policy(cluster[0], queue, "cap-" + queue, "operator-policies", max_length=operator)
        publish(channel, queue, 6)
        assert len(get_all(channel, queue)) == kept
    listed = cluster[1].api("GET", f"/api/queues/%2F/{queue}")
    assert (listed["policy"], listed["operator_policy"]) == (queue, "cap-" + queue)
    assert listed["effective_policy_definition"] == {"max-length": 2, "message-ttl": 10**9}
    assert listed["arguments"] == {"x-max-length": 4}


def test_only_the_oldest_policy_of_the_highest_priority_applies(cluster, queue):
    for name in "mza":
        set_policy(cluster[0], queue, name + queue, max_length=1)
    assert policy_of(cluster[1], queue) == "m" + queue
    set_policy(cluster[0], queue, "z" + queue, fields={"priority": 1}, max_length=1)
    assert policy_of(cluster[1], queue) == "z" + queue


@pytest.mark.parametrize("queue_type, apply_to, keys, applies", [
    (None, "exchanges", {}, False),
    (None, "classic_queues", {}, True),
    (None, "quorum_queues", {}, False),
    ("quorum", "quorum_queues", {}, True),
    (None, "queues", {"delivery_limit": 1, "ha_mode": "all"}, True),
    ("classic", "queues", {"delivery_limit": 1}, False),
    ("classic", "all", {"ha_mode": "exactly", "ha_params": 2}, True),
    ("quorum", "all", {"ha_mode": "all"}, False),
    (None, "all", {"max_age": "1h"}, False),
])
def test_a_policy_applies_by_queue_type(cluster, channel, queue_type, apply_to, keys, applies):
    queue = queue_with(channel, queue_type=queue_type) if queue_type else declare_queue(channel)
    set_policy(cluster[0], queue, fields={"apply-to": apply_to}, max_length=1, **keys)
    publish(channel, queue, 2)
    assert ready_count(channel, queue) == (1 if applies else 2)


@pytest.mark.parametrize("queue_type, kept", [("classic", b"2"), ("quorum", b"1")])
def test_overflow_goes_by_the_argument_but_for_quorum_queues(cluster, connect, queue_type, kept):
    channel = connect(cluster[0], confirms=False)
    queue = queue_with(channel, queue_type=queue_type, overflow="drop-head")
    set_policy(cluster[0], queue, max_length=1, overflow="reject-publish")
    publish(channel, queue, 2)
    assert get_all(channel, queue) == [kept]


def test_ttl_and_dead_lettering_start_with_the_next_message(cluster, channel, queue):
    dead = declare_queue(channel)
    send(channel, queue, b"old")
    set_policy(cluster[1], queue, message_ttl=0, dead_letter_exchange="",
               dead_letter_routing_key=dead)
    send(channel, queue, b"new")
    assert get_when_ready(channel, dead).body == b"new"
    assert get_all(channel, queue) == [b"old"]


def test_the_dead_letter_argument_wins(cluster, channel):
    queue, dead = dead_letter_pair(channel)
    publish(channel, queue, 2)
    set_policy(cluster[0], queue, max_length=1, dead_letter_exchange="amq.fanout")
    assert get_when_ready(channel, dead).body == b"1"


def test_a_delivery_limit_reaches_a_running_consumer(cluster, channel, queue):
    dead = declare_queue(channel)
    inbox = Inbox(channel, queue)
    set_policy(cluster[1], queue, delivery_limit=1, dead_letter_exchange="",
               dead_letter_routing_key=dead)
    publish(channel, queue, 1)
    for tag in 1, 2:
        inbox.wait_for(tag)
        channel.basic_reject(tag, requeue=True)
    assert get_when_ready(channel, dead).properties.headers["x-first-death-reason"] == (
        "delivery_limit")
    assert inbox.deliveries[1].properties.headers["x-delivery-count"] == 1


def test_a_consumer_timeout_reaches_what_is_already_held(cluster, channel, queue):
    inbox = Inbox(channel, queue)
    publish(channel, queue, 1)
    inbox.wait_for(1)
    set_policy(cluster[1], queue, consumer_timeout=1)
    inbox.wait_for_cancel()
    assert get(channel, queue).method.redelivered


def test_an_unused_queue_expires(cluster, queue):
    set_policy(cluster[0], queue, expires=1)
    wait_until("the queue goes",
               lambda: cluster[0].request("GET", f"/api/queues/%2F/{queue}").status == 404)


def test_an_alternate_exchange_comes_and_goes(cluster, channel, remote):
    exchange, alternate = declare_exchange(channel, "direct"), declare_exchange(channel, "fanout")
    lost = bound_queue(channel, alternate)
    path = set_policy(cluster[2], exchange, alternate_exchange=alternate)
    send(remote, "key", b"caught", exchange)
    assert cluster[1].api("GET", f"/api/exchanges/%2F/{exchange}")["policy"] == exchange
    cluster[2].api("DELETE", path)
    send(remote, "key", b"dropped", exchange)
    assert get_all(channel, lost) == [b"caught"]


def test_a_policy_places_new_queues(new_cluster, connect):
    cluster = new_cluster().start()
    cluster.wait_settled()
    channel = connect(cluster[0])
    set_policy(cluster[0], ".", "spread", queue_leader_locator="balanced")
    set_policy(cluster[0], "alone", target_group_size=1)
    for name in "a", "b", "c", "alone":
        channel.queue_declare(name, durable=True)
    assert len(cluster[0].api("GET", "/api/queues/%2F/alone")["members"]) == 1
    wait_until("each node leads one", lambda: 3 == len(
        {cluster[0].api("GET", f"/api/queues/%2F/{name}")["node"] for name in "abc"}))


def test_a_pattern_that_backtracks_without_end_matches_nothing(cluster, channel):
    queue = "a" * 200 + unique("!")
    channel.queue_declare(queue, durable=True)
    path = set_policy(cluster[0], "(a+)+", unique("slow"), expires=1)
    assert policy_of(cluster[1], queue) is None and exists(channel, queue)
    cluster[0].api("DELETE", path)


def test_a_vhost_gives_new_queues_its_default_type_and_its_own_policies(cluster, connect, queue):
    vhost = unique("vhost")
    cluster[0].api("PUT", f"/api/vhosts/{vhost}", {"default_queue_type": "quorum"})
    set_policy(cluster[0], ".*", "all", vhost=vhost, fields={"apply-to": "quorum_queues"},
               max_length=1)
    channel = connect(cluster[1], virtual_host=vhost)
    for _ in range(2):
        channel.queue_declare("kept", durable=True)
        channel.queue_declare("transient")
    listed = {each["name"]: (each["type"], each.get("policy"))
              for each in cluster[2].api("GET", f"/api/queues/{vhost}")}
    assert listed == {"kept": ("quorum", "all"), "transient": ("classic", None)}
    assert policy_of(cluster[0], queue) is None
    cluster[0].api("DELETE", f"/api/vhosts/{vhost}")


@under_every_upset
def test_policies_hold_and_change_under(stage, upset):
    queue = declare_queue(stage.declaring)
    set_policy(stage.cluster[1], queue, max_length=3)
    upset(stage)
    publish(stage.channel, queue, 5)
    assert ready_count(stage.other, queue) == 3
    set_policy(stage.cluster[2], queue, max_length=1)
    assert get_all(stage.other, queue) == [b"5"]
