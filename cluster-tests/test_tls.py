"""TLS for clients: AMQP and HTTP, client certificates, renewal, mistakes and bounds."""
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pika
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from pika import spec

from harness.certificates import LOOPBACK, Secured, dial, issue
from harness.clients import Inbox, declare_queue, get, publish
from harness.cluster import HOST, PATIENCE_S, TERCETD, Cluster, basic_login, wait_until
from harness.ctl import UNREACHABLE, USAGE, Ctl
from harness.wire import Wire, publish_frames

EXTERNAL = {"credentials": pika.credentials.ExternalCredentials()}
KEPT = "the old certificate stays in service: "
MAX_HANDSHAKES = 256


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("tls"), 1)
    secured = Secured(cluster[0])
    secured.node.settings["tls_client_ca"] = str(secured.ca_file)
    cluster.start()
    yield secured
    cluster.close()


@pytest.fixture
def unstarted(new_cluster):
    return Secured(new_cluster(1)[0])


def served_name(tls, port=0):
    with tls.shake_hands(port) as connection:
        return connection.getpeercert()["subject"][0][0][1]


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass
    return True


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def add_user(node, name):
    path = urllib.request.quote(name, safe="")
    node.api("PUT", f"/api/users/{path}", {"password_hash": "", "tags": ""})
    node.api("PUT", f"/api/permissions/%2F/{path}",
             dict.fromkeys(("configure", "write", "read"), ".*"))


def assert_logs_in_as(tls, client, user):
    """The broker takes a user-id only if it is the connection's user."""
    with tls.connect(client, **EXTERNAL) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        queue = declare_queue(channel)
        channel.basic_publish("", queue, b"", pika.BasicProperties(user_id=user))
        assert get(channel, queue).properties.user_id == user


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_bodies_of_every_size_reach_a_client_that_reads_late(tls, version):
    context = tls.context()
    context.maximum_version = version
    bodies = [os.urandom(size) for size in (0, 1, 16383, 16384, 16385, 262144, 12 << 20, 7)]
    with Wire(tls.node, tls.shake_hands(context=context)) as wire:
        wire.open()
        queue = wire.call(1, spec.Queue.Declare(exclusive=True)).queue
        wire.call(1, spec.Basic.Consume(queue=queue, no_ack=True))
        wire.send(b"".join(publish_frames(1, queue, body) for body in bodies))
        for body in bodies:
            wire.expect(spec.Basic.Deliver)
            assert wire.read_body() == body


def test_what_comes_with_the_goodbye_is_still_carried_out(tls):
    with tls.connect() as connection:
        channel = connection.channel()
        queue = declare_queue(channel)
        with Wire(tls.node, tls.shake_hands()) as wire:
            wire.open().send(publish_frames(1, queue, b"last words"))
            wire.socket.unwrap()
        assert Inbox(channel, queue).wait_for(1) == [b"last words"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("version, ciphers, alert", [
    (ssl.TLSVersion.TLSv1_1, "ALL:@SECLEVEL=0", "PROTOCOL_VERSION"),
    (ssl.TLSVersion.TLSv1_2, "ECDHE-ECDSA-AES128-SHA256", "HANDSHAKE_FAILURE")])
def test_old_versions_and_ciphers_are_refused(tls, version, ciphers, alert):
    context = tls.context()
    context.minimum_version = context.maximum_version = version
    context.set_ciphers(ciphers)
    for port in (tls.port, tls.https_port):
        with pytest.raises(ssl.SSLError, match=f"ALERT_{alert}"):
            tls.shake_hands(port, context)


def test_tercetctl_checks_who_serves_the_api(tls):
    ctl, url = Ctl([]), f"https://{HOST}:{tls.https_port}"
    trust = ("--ca-file", tls.ca_file)
    assert tls.node.name in ctl("--url", url, *trust, "members")
    assert tls.node.name in Ctl([], TERCET_CA_FILE=str(tls.ca_file))("--url", url, "members")
    assert "unknown authority" in ctl.fails(UNREACHABLE, "--url", url, "members")
    assert "for another host" in ctl.fails(
        UNREACHABLE, "--url", url.replace(HOST, "localhost"), *trust, "members")
    assert "No such file" in ctl.fails(USAGE, "--url", url, "--ca-file", "none.pem", "members")


def test_one_https_connection_carries_large_bodies_both_ways(tls):
    api = http.client.HTTPSConnection(HOST, tls.https_port, context=tls.context())

    def ask(method, path, **fields):
        api.request(method, path, json.dumps(fields), {
            "Authorization": basic_login("guest:guest"),
            "Content-Type": "application/json"})
        answer = api.getresponse()
        text = answer.read()
        assert answer.status < 300, text
        return json.loads(text or "null")
    ask("PUT", "/api/queues/%2F/large", durable=True)
    for size in (1, 45_000, 50_000, 60_000, 2 << 20):
        payload = os.urandom(size).hex()
        ask("POST", "/api/exchanges/%2F/amq.default/publish", routing_key="large", properties={},
            payload=payload, payload_encoding="string")
        [message] = ask("POST", "/api/queues/%2F/large/get", count=1, encoding="auto",
                        ackmode="ack_requeue_false")
        assert message["payload"] == payload
    api.close()


def test_plain_text_to_a_tls_port_is_told_so(tls):
    with Wire(tls.node, dial(tls.port)) as wire:
        wire.send(b"AMQP\x00\x00\x09\x01")
        assert "amqps://" in wire.expect(spec.Connection.Close).reply_text
    tls.node.wait_for_log("it sent plain text to a TLS port")
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{HOST}:{tls.https_port}/api/overview")
    assert refusal.value.code == 400 and refusal.value.read().endswith(b'use https://"}')


def test_tls_to_a_plain_port_is_logged(tls):
    with pytest.raises(ssl.SSLError):
        tls.shake_hands(tls.node.port)
    tls.node.wait_for_log("TLS is at amqps-listen")
    assert "does not speak TLS" in Ctl([]).fails(
        UNREACHABLE, "--url", f"https://{HOST}:{tls.node.http_port}", "members")
    tls.node.wait_for_log("TLS is at https-listen")


def test_a_certificate_logs_in_the_user_that_it_names(tls):
    name = "CN=billing,O=Zürich\\, AG"
    add_user(tls.node, name)
    assert_logs_in_as(tls, issue(name, tls.authority), name)
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="ACCESS_REFUSED"):
        tls.connect(issue("CN=nobody", tls.authority), **EXTERNAL)
    for reason, client in [("unable to get local issuer", issue(name, issue("CN=impostor"))),
                           ("certificate has expired", issue(name, tls.authority, days=-1))]:
        with pytest.raises((ssl.SSLError, pika.exceptions.AMQPConnectionError)):
            tls.connect(client, **EXTERNAL)
        tls.node.wait_for_log(reason)


def test_external_without_a_certificate_is_refused(tls):
    with Wire(tls.node, tls.shake_hands()) as wire:
        wire.send(b"AMQP\x00\x00\x09\x01")
        assert b"EXTERNAL" not in wire.expect(spec.Connection.Start).mechanisms
        wire.send_method(0, spec.Connection.StartOk({}, "EXTERNAL", "guest"))
        assert "needs a client certificate" in wire.expect(spec.Connection.Close).reply_text


@pytest.mark.parametrize("part, user", [
    ("Common_Name", "app"), ("dns", "app.example"), ("email", "app@mail.example"),
    ("uri", "spiffe://example/app")])
def test_other_parts_of_a_certificate_can_name_the_user(unstarted, part, user):
    tls = unstarted
    tls.node.settings |= {"tls_client_ca": str(tls.ca_file), "tls_login_from": part}
    tls.node.start()
    add_user(tls.node, user)
    assert_logs_in_as(tls, issue(
        "CN=app,O=shop", tls.authority, x509.RFC822Name("app@mail.example"),
        x509.DNSName("app.example"), x509.UniformResourceIdentifier("spiffe://example/app")), user)
    for subject in ("CN=app\\00x", "CN=app,CN=app", "O=app"):
        with pytest.raises(pika.exceptions.AMQPConnectionError):
            tls.connect(issue(subject, tls.authority), **EXTERNAL)


def test_certificates_can_be_required_and_revoked(unstarted):
    tls = unstarted
    tls.node.settings |= {"tls_client_ca": str(tls.ca_file), "tls_require_client_cert": "true"}
    tls.node.start()
    kept, revoked = issue("CN=kept", tls.authority), issue("CN=revoked", tls.authority)
    tls.connect(revoked).close()
    tls.ca_file.write_bytes(tls.authority.pem + tls.authority.revocation_of(revoked))
    tls.node.process.send_signal(signal.SIGHUP)
    wait_until("the files are reread", lambda: tls.node.log().count("serving TLS") > 1)
    for reason, client in [("did not return a certificate", None),
                           ("certificate revoked", revoked)]:
        with pytest.raises((ssl.SSLError, pika.exceptions.AMQPConnectionError)):
            tls.connect(client)
        tls.node.wait_for_log(reason)
    tls.connect(kept).close()
    assert served_name(tls, tls.https_port) == "first"


def test_a_new_certificate_is_taken_up_and_a_bad_one_is_not(unstarted):
    tls = unstarted
    tls.node.start()
    second, expired = (issue("CN=second", tls.authority, LOOPBACK, days=days) for days in (30, -1))
    with tls.connect() as connection:
        for cert, key, complaint in [
                (second.pem, tls.key_file.read_bytes(), "it is not the key of"),
                (second.pem, second.key_pem()[:100], "whole private key"),
                (second.pem + tls.authority.pem[:300], second.key_pem(), "whole certificates"),
                (expired.pem, expired.key_pem(), "not valid now")]:
            # In this order, the files are no valid pair between the two writes either.
            tls.cert_file.write_bytes(cert)
            tls.key_file.write_bytes(key)
            tls.node.process.send_signal(signal.SIGHUP)
            tls.node.wait_for_log(complaint)
            assert served_name(tls) == served_name(tls, tls.https_port) == "first"
        assert KEPT in tls.node.log()

        tls.install(second)
        tls.node.wait_for_log("serving TLS with the certificate of CN=second")
        assert served_name(tls) == served_name(tls, tls.https_port) == "second"
        declare_queue(connection.channel())


def test_files_are_read_as_people_save_them(unstarted):
    tls = unstarted
    middle = issue("CN=middle", tls.authority, is_authority=True)
    leaf = issue("CN=leaf", middle, LOOPBACK, key=rsa.generate_private_key(65537, 2048))
    for path, text in [(tls.cert_file, leaf.pem + b"\n# chain\n" + middle.pem),
                       (tls.key_file, leaf.key_pem(b"hunter2")),
                       (tls.node.folder / "password", b" hunter2\n")]:
        path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    tls.node.settings["tls_key_password_file"] = "password"
    tls.node.start()
    assert served_name(tls) == "leaf"
    assert "hunter2" not in tls.node.log()


def test_wrong_files_stop_the_node_with_the_cause(tmp_path):
    good, weak = issue("CN=good"), issue("CN=weak", key=rsa.generate_private_key(65537, 1024))
    for name, content in {
            "cert": good.pem, "key": good.key_pem(), "locked": good.key_pem(b"hunter2"),
            "der": good.certificate.public_bytes(Encoding.DER), "weak": weak.pem,
            "rsa": weak.key_pem(), "empty": b""}.items():
        (tmp_path / name).write_bytes(content)
    for flags, complaint in [
            ("--tls-cert=none", "tls-cert none: No such file"),
            ("--tls-cert=der", "tls-cert der: expected whole certificates in PEM"),
            ("--tls-cert=key --tls-key=cert", "tls-cert key: expected whole certificates"),
            ("--tls-cert=weak --tls-key=rsa", "tls-cert weak: ee key too small"),
            ("--tls-key=none", "tls-key none: No such file"),
            ("--tls-key=cert", "tls-key cert: expected a whole private key"),
            ("--tls-key=rsa", "tls-key rsa: it is not the key of"),
            ("--tls-key=locked", "set tls-key-password"),
            ("--tls-key=locked --tls-key-password=wrong", "does not decrypt it"),
            ("--tls-client-ca=empty", "tls-client-ca empty: expected whole certificates"),
            ("--tls-key=", "need both tls-cert and tls-key"),
            ("--tls-require-client-cert=true", "needs tls-client-ca"),
            ("--tls-login-from=serial", "expected one of distinguished-name|"),
            ("--peer-listen=0.0.0.0:1", "peer-listen: a cluster needs a secret"),
            ("--secret-file=empty", "the file is empty"),
            ("--secret-file=hunter2", "No such file"),
            ("--secret-file=key", "contains a line break"),
            ("--password=hunter2 --password-file=cert", "are both set")]:
        result = subprocess.run(
            [TERCETD, f"--amqps-listen={HOST}:1", "--tls-cert=cert", "--tls-key=key",
             *flags.split()],
            cwd=tmp_path, env={}, capture_output=True, text=True, timeout=PATIENCE_S)
        assert result.returncode and complaint in result.stderr, flags
        assert "hunter2" not in result.stderr


def test_stalled_handshakes_hold_up_neither_messages_nor_newcomers_and_time_out(unstarted):
    tls, hello = unstarted, unstarted.client_hello()
    tls.node.start()
    with ExitStack() as cleanup:
        channel = cleanup.enter_context(tls.connect()).channel()
        silent = [cleanup.enter_context(dial(port)) for port in (tls.port, tls.https_port)]
        stalled = [cleanup.enter_context(dial(tls.port)) for _ in range(MAX_HANDSHAKES + 20)]
        for each in stalled:
            each.sendall(hello)
        queue = declare_queue(channel)
        assert publish(channel, queue, 10) == Inbox(channel, queue).wait_for(10)
        assert served_name(tls) == served_name(tls, tls.https_port) == "first"
        tls.node.wait_for_log("stalled in its handshake")
        assert all(map(is_closed, stalled + silent))
        tls.node.wait_for_log("took more than 10 s")


def test_tls_clients_count_towards_the_limit_and_are_closed_at_a_stop(unstarted):
    tls = unstarted
    tls.node.settings["max_connections"] = "1"
    tls.node.start()
    with Wire(tls.node, tls.shake_hands()) as wire, dial(tls.port), dial(tls.https_port) as midway:
        wire.open()
        midway.sendall(tls.client_hello())
        with pytest.raises(pika.exceptions.AMQPConnectionError, match="connection limit"):
            tls.connect()
        tls.node.terminate()
        assert wire.expect(spec.Connection.Close).reply_code == 320


def test_a_drained_node_closes_and_refuses_tls_clients(new_cluster):
    cluster = new_cluster()
    tls = Secured(cluster[0])
    cluster.start().wait_settled()
    with Wire(tls.node, tls.shake_hands()) as wire:
        wire.open()
        Ctl(cluster)("member", "drain", tls.node.name)
        assert wire.expect(spec.Connection.Close).reply_code == 320
    with pytest.raises(ConnectionRefusedError):
        dial(tls.port)
    Ctl(cluster)("member", "resume", tls.node.name)
    wait_until("it listens again", lambda: is_listening(tls.port))
    tls.connect().close()
