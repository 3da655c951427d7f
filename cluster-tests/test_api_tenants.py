"""The routes of vhosts, users, permissions and limits."""
import pytest

from harness.clients import declare_queue, get, publish, unique
from harness.cluster import wait_until
from harness.tenants import ALL, Tenant, rabbit_hash

EVERYTHING = {"configure": ALL, "write": ALL, "read": ALL}


@pytest.fixture
def tenant(cluster):
    return Tenant(cluster[0], "management")


def statuses(node, *requests):
    return [node.request(*request).status for request in requests]


def test_a_vhost_is_made_changed_protected_and_deleted(cluster):
    name, node = unique("ü/v"), cluster[0]
    path = "/api/vhosts/" + name.replace("ü/", "%C3%BC%2F")
    assert statuses(node, ("GET", path), ("PUT", path, {"default_queue_type": "quorum"}),
                    ("POST", path + "/deletion/protection"),
                    ("PUT", path, {"description": "d", "tags": "a b , c"}),
                    ("DELETE", path)) == [404, 201, 204, 204, 412]
    metadata = {"description": "d", "tags": ["a b", "c"], "default_queue_type": "quorum",
                "protected_from_deletion": True}
    assert cluster[1].api("GET", path).items() >= {
        "name": name, "metadata": metadata, **metadata}.items()
    assert node.api("GET", path + "/permissions") == [
        {"user": "guest", "vhost": name, **EVERYTHING}]
    assert statuses(node, ("DELETE", path + "/deletion/protection"), ("DELETE", path),
                    ("DELETE", path)) == [204, 204, 404]


def test_a_vhost_counts_the_messages_of_every_node(cluster, connect, tenant):
    for node in cluster:
        channel = connect(node, **tenant.options)
        publish(channel, queue := declare_queue(channel), 3)
    get(channel, queue)

    def figures():
        [vhost] = tenant.request("GET", "/api/vhosts").body
        return (vhost["messages"], vhost["messages_ready"], vhost["messages_unacknowledged"],
                vhost["message_stats"]["publish"])
    wait_until("all are counted", lambda: figures() == (9, 8, 1, 9))


def test_users_are_made_listed_and_deleted(cluster, tenant):
    node, names, stored = cluster[0], [unique("user") for _ in range(3)], rabbit_hash("p")
    body = {"password_hash": stored, "tags": ["monitoring", "own"]}
    assert statuses(node, *[("PUT", f"/api/users/{name}", body) for name in names + names[:1]]) == [
        201, 201, 201, 204]
    assert node.api("GET", f"/api/users/{names[0]}") == {
        "name": names[0], "hashing_algorithm": "rabbit_password_hashing_sha256", "limits": {},
        **body}
    assert node.request("GET", "/api/whoami", login=f"{names[0]}:p").body == {
        "name": names[0], "tags": body["tags"], "is_internal_user": True}
    idle = {user["name"] for user in node.api("GET", "/api/users/without-permissions")}
    assert idle >= set(names) and tenant.name not in idle
    assert statuses(node, *[("DELETE", f"/api/users/{names[0]}")] * 2,
                    ("POST", "/api/users/bulk-delete", {"users": names + names})) == [204, 404, 204]
    left = {user["name"] for user in cluster[1].api("GET", "/api/users")}
    assert tenant.name in left and left.isdisjoint(names)


@pytest.mark.parametrize("kind, body", [
    ("permissions", {"configure": "", "write": "^w", "read": "^r"}),
    ("topic-permissions", {"exchange": "amq.topic", "write": "^w", "read": "^r"})])
def test_a_permission_is_set_listed_and_cleared(cluster, tenant, kind, body):
    node, user = cluster[0], Tenant(cluster[0]).name
    path, want = f"/api/{kind}/{tenant.vhost}/{user}", {"user": user, "vhost": tenant.vhost, **body}
    assert statuses(node, ("GET", path), *[("PUT", path, body)] * 2) == [404, 201, 204]
    assert node.api("GET", path) == (want if kind == "permissions" else [want])
    for place, field in [("", None), (f"/users/{user}", "user"),
                         (f"/vhosts/{tenant.vhost}", "vhost")]:
        listed = cluster[1].api("GET", f"/api{place}/{kind}")
        assert want in listed and all(item.get(field) == want.get(field) for item in listed)
    assert statuses(node, ("DELETE", path), ("DELETE", path)) == [204, 404]


def test_topic_permissions_are_cleared_for_one_exchange_or_for_all(cluster, tenant):
    path = f"/api/topic-permissions/{tenant.vhost}/{tenant.name}"
    for exchange in "abc":
        tenant.permit_topics(exchange, "", "")
    cluster[0].api("DELETE", path + "/b")
    assert [item["exchange"] for item in cluster[0].api("GET", path)] == ["a", "c"]
    assert statuses(cluster[0], ("DELETE", path), ("GET", path)) == [204, 404]


@pytest.mark.parametrize("owner, limit", [("vhost", "max-queues"), ("user", "max-channels")])
def test_limits_are_set_listed_and_cleared(cluster, tenant, owner, limit):
    node, name = cluster[0], tenant.name if owner == "user" else tenant.vhost
    path = f"/api/{owner}-limits/{name}"
    assert statuses(node, ("PUT", f"{path}/{limit}", {"value": 5}),
                    ("PUT", f"{path}/max-connections", {"value": -1})) == [204, 204]
    want = [{owner: name, "value": {limit: 5, "max-connections": -1}}]
    assert node.api("GET", path) == tenant.request("GET", f"/api/{owner}-limits").body == want
    assert statuses(node, *[("DELETE", f"{path}/{which}")
                            for which in (limit, limit, "max-connections")]) == [204] * 3
    assert node.api("GET", path) == []


@pytest.mark.parametrize("path, body, words", [
    ("users/new", {"password": "p"}, "tags is missing"),
    ("users/new", {"tags": [1]}, "tags must be"),
    ("users/new", {"tags": "", "password": 7}, "password must be a string"),
    ("users/new", {"tags": "", "password": "p" * 5000}, "at most 4096 bytes"),
    ("users/new", {"tags": "", "password": "p", "password_hash": "AAAA"}, "not both"),
    ("users/new", {"tags": "", "password_hash": "secret"}, "password_hash is not the base64"),
    ("users/new", {"tags": "", "password_hash": "A", "hashing_algorithm": "x"}, "algorithm 'x'"),
    ("users/" + "n" * 256, {"tags": ""}, "name must be from 1 to 255 bytes"),
    ("users/a%00b", {"tags": ""}, "with no NUL"),
    ("vhosts/%FF", {}, "not UTF-8"),
    ("vhosts/new", {"default_queue_type": "x"}, "default_queue_type must be"),
    ("permissions/%2F/guest", {"write": "", "read": ""}, "configure is missing"),
    ("permissions/%2F/guest", EVERYTHING | {"read": "("}, "missing closing parenthesis"),
    ("permissions/%2F/nobody", EVERYTHING, "no user 'nobody'"),
    ("permissions/nowhere/guest", EVERYTHING, "no vhost 'nowhere'"),
    ("vhost-limits/%2F/max-channels", {"value": 1}, "a vhost has no limit 'max-channels'"),
    ("user-limits/guest/max-channels", {"value": "1"}, "must be a whole number"),
    ("user-limits/nobody/max-channels", {"value": 1}, "no user 'nobody'"),
], ids=lambda value: value[:24] if isinstance(value, str) else "")
def test_bad_input_is_refused_with_its_cause(cluster, path, body, words):
    status, answer = cluster[0].request("PUT", f"/api/{path}", body)
    assert status == 400 and words in answer["reason"] and "secret" not in answer["reason"]
