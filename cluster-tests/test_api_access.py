"""Every route that the node lists, tried by those who may not use it."""
import http.client
import json
import re
from urllib.parse import quote

import pytest

from conftest import dispose
from harness.clients import Inbox, channel_to, get_all, publish
from harness.cluster import HOST, PATIENCE_S, Cluster, basic_login
from harness.tenants import Tenant

# The name of a user and a vhost, and of a queue and an exchange in it.
SECRET = "top-secret"
TAGS = {"": [], "impersonator": [], "management": ["management"],
        "policymaker": ["management", "policymaker"], "monitoring": ["management", "monitoring"]}
# /metrics is so from loopback only.
PUBLIC = re.compile(r"GET /(|web/.*|metrics|api/health/(live|ready))$")
# Good for any route, so that a refusal cannot be for the body's sake.
BODY = {"type": "direct", "durable": True, "routing_key": SECRET, "payload": "forged",
        "payload_encoding": "string", "properties": {}, "count": 1, "ackmode": "ack_requeue_false",
        "encoding": "auto", "pattern": ".*", "definition": {"max-length": 0}, "value": 0}


class Site:
    def __init__(self, node, channel):
        self.node, self.channel = node, channel
        self.routes = node.api("GET", "/api/routes")
        self.guarded = [route for route in self.routes if not PUBLIC.match(name_of(route))]
        self.connection = next(connection["name"] for connection in node.api(
            "GET", "/api/connections") if connection["vhost"] == SECRET)

    def call(self, route, user=None):
        path = route["path"].replace("{vhost}", SECRET)
        path = re.sub(r"(connections|channels)/\*", lambda kind: kind[1] + "/" + quote(
            self.connection + (" (1)" if kind[1] == "channels" else "")), path)
        login = user and basic_login(f"{user.name}:{user.password}")
        connection = http.client.HTTPConnection(HOST, self.node.http_port, timeout=PATIENCE_S)
        connection.request(
            route["method"], path.replace("*", SECRET),
            json.dumps(BODY) if route["method"] in ("PUT", "POST") else None,
            {"Authorization": login} if login else {})
        with connection.getresponse() as response:
            answer = response.status, response.read().decode(errors="replace")
        connection.close()
        return answer

    def let_in(self, routes, user=None, refusals=(401,)):
        assert routes
        return [(name_of(route), *answer) for route in routes
                if (answer := self.call(route, user))[0] not in refusals]

    def open_to(self, tag):
        return [route for route in self.routes if route["tag"] in TAGS[tag]]


def name_of(route):
    return f"{route['method']} {route['path']}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("access"), 1)
    try:
        node = cluster.start()[0]
        node.api("PUT", f"/api/vhosts/{SECRET}")
        owner = Tenant(node, vhost=SECRET, name=SECRET)
        for path in (f"vhost-limits/{SECRET}", f"user-limits/{SECRET}"):
            node.api("PUT", f"/api/{path}/max-connections", {"value": 99})
        node.api("PUT", f"/api/policies/{SECRET}/{SECRET}",
                 {"pattern": ".*", "definition": {"max-length": 99}})
        with channel_to(node, **owner.options) as channel:
            channel.exchange_declare(SECRET, durable=True)
            for queue in (SECRET, "consumed"):
                channel.queue_declare(queue, durable=True)
            channel.queue_bind(SECRET, SECRET, SECRET)
            channel.exchange_bind(SECRET, SECRET, SECRET)
            Inbox(channel, "consumed")
            yield Site(node, channel)
    finally:
        dispose(cluster)


@pytest.fixture(autouse=True)
def nothing_changes(site):
    publish(site.channel, SECRET, 1)
    before = site.node.api("GET", f"/api/definitions/{SECRET}")
    yield
    assert site.node.api("GET", f"/api/definitions/{SECRET}") == before
    assert get_all(site.channel, SECRET) == [b"1"]


def test_without_a_login_only_the_page_the_probes_and_the_metrics_answer(site):
    public = [route for route in site.routes if route not in site.guarded]
    impostor = Tenant(site.node, "administrator")
    impostor.password = ""
    assert site.let_in(site.guarded) == site.let_in(site.guarded, impostor) == []
    assert not [name_of(route) for route in public if SECRET in site.call(route)[1]]


@pytest.mark.parametrize("tag", TAGS)
def test_a_route_takes_its_tag(site, tag):
    closed = [route for route in site.guarded if route not in site.open_to(tag)]
    assert site.let_in(closed, Tenant(site.node, tag, SECRET)) == []


def test_only_administrators_change_the_cluster_or_see_the_users(site):
    for route in site.open_to("policymaker") + site.open_to("monitoring"):
        assert not re.search("/users|permissions|definitions", route["path"]), route
        assert route["method"] == "GET" or re.search("{vhost}|/connections/", route["path"]), route


def test_a_user_of_another_vhost_learns_nothing_of_this_one(site):
    stranger, routes = Tenant(site.node, "policymaker"), site.open_to("policymaker")
    assert site.let_in([route for route in routes if "{vhost}" in route["path"]], stranger) == []
    # A health check repeats the port or the protocol that it is asked about.
    assert not [(name, text) for name, _, text in site.let_in(routes, stranger, (401, 404))
                if SECRET in text and "/health/checks/" not in name]


def test_a_monitor_changes_nothing_and_reads_no_message(site):
    routes = [route for route in site.open_to("monitoring") if touches_contents(route)]
    assert site.let_in(routes, Tenant(site.node, "monitoring")) == []


def touches_contents(route):
    return "{vhost}" in route["path"] and (
        route["method"] != "GET" or "/messages" in route["path"])


@pytest.mark.parametrize("tag", ["management", "administrator"])
def test_queues_exchanges_and_messages_take_rights_whatever_the_tag(site, tag):
    powerless = Tenant(site.node, tag, SECRET)
    powerless.permit()
    routes = [route for route in site.open_to("management") if touches_contents(route)]
    assert site.let_in(routes, powerless) == []
