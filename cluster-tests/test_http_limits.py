"""What an HTTP client can and cannot make a node hold, and requests that are not in order."""
import base64
import http.client
import json
import resource
import socket
from contextlib import ExitStack, closing

import pytest

from harness.cluster import HOST

GUEST = "Basic " + base64.b64encode(b"guest:guest").decode()
STRANGER = "Basic " + base64.b64encode(b"guest:wrong").decode()


def call(node):
    return closing(http.client.HTTPConnection(HOST, node.http_port, timeout=60))


def ask(connection, method, path, body=None, login=GUEST, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path, body, {"Authorization": login, **headers})
    response = connection.getresponse()
    return response.status, json.loads(response.read() or "null")


@pytest.mark.parametrize("path, login, status", [
    ("/api/rebalance", STRANGER, 401), ("/api/rebalance", GUEST, 413), ("/nowhere", GUEST, 404)])
def test_a_large_body_is_refused_before_it_has_come(cluster, path, login, status):
    with call(cluster[0]) as connection:
        answer = ask(connection, "POST", path, bytes(200_000), login, Content_Length=10**10)
    assert answer[0] == status and answer[1]["reason"]


def test_a_body_in_chunks_is_held_to_the_same_limit(cluster):
    with call(cluster[0]) as connection:
        status, body = ask(connection, "POST", "/api/rebalance", iter([bytes(10_000)] * 100))
    assert (status, body["reason"]) == (413, "this route takes a body of at most 65536 bytes")


@pytest.mark.parametrize("body, reason", [
    (b'{\n"a": }', "line 2"), (b"[]", "an array"), (b'{"a": 1, "a": 2}', "duplicate"),
    (b'{"a": "\xff"}', "line 1")])
def test_a_bad_body_is_explained(cluster, body, reason):
    with call(cluster[0]) as connection:
        status, answer = ask(connection, "POST", "/api/members", body)
        assert status == 400 and reason in answer["reason"]
        assert ask(connection, "GET", "/api/members")[0] == 200


def test_a_page_of_another_site_changes_nothing(cluster):
    with call(cluster[0]) as connection:
        assert ask(connection, "POST", "/api/members", "{}", Origin="http://other.example",
                   Content_Type="text/plain")[0] == 415
        assert ask(connection, "POST", "/api/members", "{}", Sec_Fetch_Site="cross-site",
                   Content_Type="application/json")[0] == 403


def test_idle_callers_use_up_neither_the_descriptors_nor_the_api(new_cluster, connect):
    files = 400
    node = new_cluster(1).start()[0]
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (files, files))
    with ExitStack() as crowd:
        for _ in range(files):
            idle = crowd.enter_context(socket.create_connection((HOST, node.http_port)))
            idle.sendall(b"GET /api/mem")
        assert node.request("GET", "/api/members").status == 200
        connect(node).queue_declare("served")
    assert "Too many open files" not in node.log()
