"""What an HTTP client can and cannot make a node hold, and requests that are not in order."""
import http.client
import json
import re
import resource
import socket
from contextlib import ExitStack, closing

import pytest

from harness.clients import ready_count, send
from harness.cluster import HOST, basic_login, wait_until

MIB = 2**20
GUEST = basic_login("guest:guest")
STRANGER = basic_login("guest:wrong")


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


def test_only_the_strings_of_a_message_may_be_long(cluster, channel, queue):
    def publish(payload, headers):
        return cluster[0].request("POST", "/api/exchanges/%2F/amq.default/publish", {
            "routing_key": queue, "payload": payload, "payload_encoding": "string",
            "properties": {"headers": headers}})
    assert publish('\\"{},' * 200_000, {}).body == {"routed": True}
    assert "outside its strings" in publish("\\", {"many": [{}] * 200_000}).body["reason"]
    assert ready_count(channel, queue) == 1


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


def get_request(queue, count, version):
    body = json.dumps({"count": count, "ackmode": "ack_requeue_false", "encoding": "auto"})
    return (f"POST /api/queues/%2F/{queue}/get HTTP/{version}\r\nAuthorization: {GUEST}\r\n"
            f"Connection: keep-alive\r\nContent-Length: {len(body)}\r\n\r\n{body}")


def exchange(node, request):
    """Sends bytes, and returns all that comes until the node hangs up."""
    with socket.create_connection((HOST, node.http_port), timeout=60) as client:
        client.sendall(request.encode())
        return client.makefile("rb").read()


def test_requests_in_a_row_are_answered_in_turn(cluster):
    head = f"/api/version HTTP/1.1\r\nAuthorization: {GUEST}\r\n"
    answers = exchange(cluster[0], f"HEAD {head}\r\nPUT {head}Content-Length: 0\r\n\r\n"
                                   f"GET {head}Connection: close\r\n\r\n")
    assert re.findall(rb"HTTP/1.1 (\d+)", answers) == [b"200", b"405", b"200"]
    assert answers.count(b'"4.') == 1


def test_a_long_answer_reaches_a_client_that_knows_no_chunks(cluster, channel, queue):
    send(channel, queue, b"x" * MIB)
    answer = exchange(cluster[0], get_request(queue, 1, "1.0"))
    assert json.loads(answer.partition(b"\r\n\r\n")[2])[0]["payload"] == "x" * MIB


def test_a_client_that_does_not_read_loses_no_message(cluster, channel, queue):
    count = 40
    for _ in range(count):
        send(channel, queue, bytes(MIB))
    with socket.create_connection((HOST, cluster[1].http_port)) as client:
        client.sendall(get_request(queue, count, "1.1").encode())
        assert client.recv(12) == b"HTTP/1.1 200"
        assert ready_count(channel, queue) < count
        assert 0 < cluster[1].api("GET", f"/api/queues/%2F/{queue}")["message_stats"]["get"] < count
    wait_until("they are all back", lambda: ready_count(channel, queue) == count)
    channel.queue_delete(queue)
