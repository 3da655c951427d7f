"""The program as an operator meets it: starting, stopping, and refusing to start."""
import random
import signal
import socket
import subprocess

import pika
import pytest
from pika import spec

from harness.clients import declare_queue, get_all, publish
from harness.cluster import HOST, PATIENCE_S, TERCETD, clean_environment, is_free, wait_until
from harness.wire import PROTOCOL_HEADER, Wire, publish_frames


@pytest.fixture
def tercetd(tmp_path):
    def run(*arguments, **variables):
        return subprocess.run([TERCETD, *arguments], cwd=tmp_path, capture_output=True, text=True,
                              env=clean_environment() | variables, timeout=PATIENCE_S)
    return run


def refusal_to_start(node):
    node.launch()
    assert node.wait_exit() != 0
    assert "ready:" not in node.log()
    return node.log()


def test_with_no_arguments_it_is_a_working_node(new_cluster, connect):
    if not (is_free(5672) and is_free(15672)):
        pytest.skip("port 5672 or 15672 is taken")
    node = new_cluster(1)[0]
    node.settings, node.port = {}, 5672
    node.start()
    channel = connect(node)
    queue = declare_queue(channel)
    assert publish(channel, queue, 3) == get_all(channel, queue)
    assert (node.data_dir / "FORMAT").read_text() == "tercet 2\n"


def test_help_and_version_start_nothing(tercetd, tmp_path):
    usage, version = tercetd("--help"), tercetd("--version")
    assert usage.returncode == version.returncode == 0
    for text in ("--amqp-listen", "--config", "TERCET_", "Examples"):
        assert text in usage.stdout
    assert version.stdout.startswith("tercetd 0.")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments, variables, cause", [
    (["--nope"], {}, "--nope: unknown flag"),
    ([], {"TERCET_LINK_TIMEOUT": "soon"}, "TERCET_LINK_TIMEOUT: bad link-timeout 'soon'"),
    (["--config", "wrong.ini"], {}, "wrong.ini:2: unknown setting 'colour'"),
    (["--seeds", "127.0.0.1:1"], {}, "needs a secret"),
])
def test_a_wrong_setting_is_named(tercetd, tmp_path, arguments, variables, cause):
    (tmp_path / "wrong.ini").write_text("name = a\ncolour = red\n")
    result = tercetd(*arguments, **variables)
    assert result.returncode != 0
    assert cause in result.stderr
    assert not (tmp_path / "tercet-data").exists()


def test_a_settings_file_replaces_the_guest_user(new_cluster, connect):
    node = new_cluster(1, config="node.ini")[0]
    (node.folder / "node.ini").write_text('user = app\npassword = "s3 ;cr#et"\n')
    node.start()
    assert connect(node, credentials=pika.PlainCredentials("app", "s3 ;cr#et")).is_open
    with Wire(node) as wire:
        wire.log_in("\0guest\0guest")
        wire.expect_connection_close(403)
    assert "cr#et" not in node.log()


@pytest.mark.parametrize("setting", ["amqp_listen", "peer_listen"])
def test_a_port_in_use_is_named(new_cluster, setting):
    node = new_cluster()[0]
    port = node.settings[setting].split(":")[1]
    with socket.create_server((HOST, int(port))):
        log = refusal_to_start(node)
    assert "Address already in use" in log and port in log


def test_a_data_directory_serves_one_node_at_a_time(new_cluster, connect):
    owner, intruder = new_cluster(2, seeds="")
    owner.start()
    channel = connect(owner)
    queue = declare_queue(channel)
    bodies = publish(channel, queue, 3)

    intruder.settings["data_dir"] = str(owner.data_dir)
    assert "in use by another" in refusal_to_start(intruder)
    assert get_all(channel, queue) == bodies


def test_a_data_directory_of_an_unknown_format_is_left_alone(new_cluster, connect):
    node = new_cluster(1).start()[0]
    channel = connect(node)
    queue = declare_queue(channel)
    bodies = publish(channel, queue, 3)
    node.terminate()
    stamp = node.data_dir / "FORMAT"
    assert stamp.read_text() == "tercet 2\n"

    stamp.write_text("tercet 999\n")
    assert "format" in refusal_to_start(node)
    assert stamp.read_text() == "tercet 999\n"

    stamp.write_text("tercet 2\n")
    node.start()
    assert get_all(connect(node), queue) == bodies


def test_a_data_directory_that_cannot_be_made_is_named(new_cluster):
    node = new_cluster(1, data_dir="log/data")[0]
    log = refusal_to_start(node)
    assert "log/data" in log and "Not a directory" in log


def test_sigterm_tells_clients_why(new_cluster):
    node = new_cluster(1).start()[0]
    with Wire(node) as wire:
        wire.open()
        node.send_fault(signal.SIGTERM)
        wire.expect_connection_close(320)
        wire.send_method(0, spec.Connection.CloseOk())
    assert node.wait_exit() == 0


def test_a_peer_with_the_wrong_secret_never_gets_in(new_cluster):
    cluster = new_cluster()
    stranger = cluster[2]
    secret = stranger.settings["secret"]
    stranger.settings["secret"] = "not-the-same"
    for node in cluster:
        node.launch()
    wait_until("the mismatch is logged", lambda: any("secret" in node.log() for node in cluster))
    assert not any("ready:" in node.log() for node in cluster)

    stranger.kill()
    stranger.settings["secret"] = secret
    stranger.launch()
    for node in cluster:
        node.wait_ready()
    assert not any(secret in node.log() or "not-the-same" in node.log() for node in cluster)


def test_a_member_with_the_wrong_secret_makes_no_majority(new_cluster, connect):
    cluster = new_cluster(link_timeout="2s").start()
    queue = declare_queue(connect(cluster[0]))
    cluster[2].kill()
    cluster[2].settings["secret"] = "not-the-same"
    cluster[2].launch()
    wait_until("the mismatch is logged", lambda: any("secret" in node.log() for node in cluster))

    with Wire(cluster[0]) as wire:
        wire.open().call(1, spec.Confirm.Select())
        wire.send(publish_frames(1, queue, b"on two true members"))
        wire.expect(spec.Basic.Ack)
        cluster[1].kill()
        wire.send(publish_frames(1, queue, b"on one"))
        wire.expect_connection_close(320)
    assert "ready:" not in cluster[2].log()


def test_junk_on_the_peer_port_harms_nothing(cluster, channel, remote, queue):
    for node in cluster:
        port = int(node.settings["peer_listen"].split(":")[1])
        for junk in (b"", PROTOCOL_HEADER, b"\xff" * 64, bytes(64), random.randbytes(4096)):
            with socket.create_connection((HOST, port), PATIENCE_S) as peer:
                peer.sendall(junk)
    assert publish(remote, queue, 3) == get_all(channel, queue)
