"""Passwords, and the administrator that the settings give."""
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pika import spec

from faults.network import Network
from harness.clients import unique
from harness.cluster import wait_until
from harness.tenants import login_as, rabbit_hash
from harness.wire import Wire


def logs_in(node, user, password):
    """Over both protocols, which must agree. The user needs a tag."""
    verdicts = []

    def has_decided():
        with Wire(node) as wire:
            wire.log_in(f"\0{user}\0{password}")
            code = getattr(wire.read_method(), "reply_code", 200)
        verdicts[:] = code, node.request("GET", "/api/whoami", login=f"{user}:{password}").status
        return {320, 503}.isdisjoint(verdicts)
    wait_until("the password has been checked", has_decided)
    assert verdicts in ([200, 200], [403, 401])
    return verdicts[0] == 200


def put_user(node, name=None, **fields):
    name = name or unique("user")
    node.api("PUT", f"/api/users/{name}", {"tags": "management", **fields})
    return name


def restart(node, **settings):
    node.terminate()
    node.settings = {key: value for key, value in (node.settings | settings).items() if value}
    node.start()


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "md5"])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_hash_from_rabbitmq_works(cluster, algorithm, is_named):
    user = put_user(cluster[0], password_hash=rabbit_hash("pä:ss", algorithm),
                    hashing_algorithm=f"rabbit_password_hashing_{algorithm}" if is_named else None)
    assert logs_in(cluster[1], user, "pä:ss") and not logs_in(cluster[1], user, "pa:ss")


def test_a_new_password_gets_a_slow_salted_hash_that_can_be_copied(cluster):
    first, second = (cluster[0].api("GET", f"/api/users/{put_user(cluster[0], password='same')}")
                     for _ in range(2))
    assert "pbkdf2" in first["hashing_algorithm"]
    assert first["password_hash"] != second["password_hash"]
    copy = put_user(cluster[0], **first | {"name": None})
    assert logs_in(cluster[2], copy, "same")


def test_a_password_that_has_been_right_stops_working_when_it_changes(cluster):
    user = put_user(cluster[0], password="old-secret")
    assert logs_in(cluster[1], user, "old-secret")
    put_user(cluster[0], user, password="new-secret")
    assert not logs_in(cluster[1], user, "old-secret") and logs_in(cluster[1], user, "new-secret")
    stored = cluster[0].api("GET", f"/api/users/{user}")["password_hash"]
    put_user(cluster[0], user, password_hash="")
    assert not logs_in(cluster[1], user, "new-secret") and not logs_in(cluster[1], user, "")
    assert not [text for node in cluster for text in ("-secret", stored) if text in node.log()]


def test_an_unknown_user_is_refused_in_the_same_words_as_a_wrong_password(cluster):
    answers = set()
    for user in (put_user(cluster[0], password="right"), unique("nobody")):
        with Wire(cluster[0]) as wire:
            wire.log_in(f"\0{user}\0wrong")
            answers.add((wire.expect_connection_close(403).reply_text,
                         str(cluster[0].request("GET", "/api/whoami", login=f"{user}:wrong"))))
    assert len(answers) == 1


def test_a_flood_of_wrong_logins_keeps_nobody_out(new_cluster):
    node = new_cluster(1).start()[0]
    victim, fresh = put_user(node, password="known"), put_user(node, password="unused")
    assert logs_in(node, victim, "known")
    stop, codes = threading.Event(), set()

    def flood(number):
        for count in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            with Wire(node) as wire:
                wire.log_in(f"\0{victim if number % 4 else unique('nobody')}\0{number}-{count}")
                codes.add(wire.expect(spec.Connection.Close).reply_code)
    with ThreadPoolExecutor(48) as pool:
        floods = [pool.submit(flood, number) for number in range(48)]
        try:
            wait_until("some are refused and some turned away", lambda: codes == {403, 320})
            assert logs_in(node, victim, "known") and logs_in(node, fresh, "unused")
            assert not [done.result() for done in floods if done.done()]
        finally:
            stop.set()
            node.terminate()


def test_the_settings_make_an_administrator_once(new_cluster, connect):
    node = new_cluster(1, user="root", password="first").start()[0]
    connect(node, **login_as("root", "first")).queue_declare("q")
    users = node.request("GET", "/api/users", login="root:first").body
    assert [user["name"] for user in users] == ["root"]

    node.request("PUT", "/api/users/root", {"password": "by hand", "tags": "administrator"},
                 "root:first")
    restart(node)
    assert logs_in(node, "root", "by hand") and not logs_in(node, "root", "first")

    restart(node, password="second")
    assert logs_in(node, "root", "second")

    restart(node, password=None)
    assert logs_in(node, "root", "second") and not logs_in(node, "root", "guest")
    restart(node, user=None)
    assert not logs_in(node, "guest", "guest")

    assert node.request("DELETE", "/api/users/root", login="root:second").status == 204
    restart(node, user="root", password="third")
    assert not logs_in(node, "root", "third")

    restart(node, user="rescue")
    assert node.request("GET", "/api/users", login="rescue:third").status == 200


def test_guest_logs_in_from_loopback_only(machines, new_cluster, monkeypatch):
    with closing(Network()) as network, (host := network.add_host()).entered():
        node = new_cluster(1)[0]
        node.settings |= {"amqp_listen": f"0.0.0.0:{node.port}",
                          "http_listen": f"0.0.0.0:{node.http_port}"}
        node.start()
        user = put_user(node, password_hash=rabbit_hash("p"))
        assert logs_in(node, "guest", "guest")
        for module in ("cluster", "wire"):
            monkeypatch.setattr(f"harness.{module}.HOST", host.address)
        assert logs_in(node, user, "p") and not logs_in(node, "guest", "guest")


def test_guest_stays_deleted(new_cluster):
    node = new_cluster(1).start()[0]
    node.api("DELETE", "/api/users/guest")
    node.kill()
    node.start()
    assert not logs_in(node, "guest", "guest")


def test_nodes_whose_settings_differ_agree_on_the_users(new_cluster):
    cluster = new_cluster(user="app", password="one")
    cluster[1].settings["password"] = "two"
    cluster[2].settings |= {"user": "other", "password": "three"}
    cluster.start()
    assert logs_in(cluster[2], "other", "three") and logs_in(cluster[0], "other", "three")
    loser = 1 if logs_in(cluster[0], "app", "one") else 0
    cluster[loser].wait_for_log("the password setting has no effect")
    restart(cluster[loser])
    newcomer = cluster.add(user="guest", password="guest")
    newcomer.start()
    assert not logs_in(newcomer, "guest", "guest")
    for node in (cluster[loser], newcomer):
        assert logs_in(node, "app", cluster[1 - loser].settings["password"])


def test_a_new_administrator_can_log_in_without_a_majority(new_cluster):
    cluster = new_cluster().start()
    cluster.kill()
    node = cluster[0]
    node.settings |= {"user": "rescue", "password": "let me in"}
    node.launch()

    def status(password):
        try:
            return node.request("GET", "/api/recovery", login=f"rescue:{password}").status
        except ConnectionError:
            return None
    wait_until("it answers", lambda: status("wrong") == 401)
    assert status("let me in") not in (401, 503)
