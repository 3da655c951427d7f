"""deploy/local-cluster."""
import json
import os
import shutil
import signal
import socket
import subprocess
from types import SimpleNamespace

import pika
import pytest

from harness.clients import channel_to, declare_queue, get_all, publish
from harness.cluster import (CRASH_REPORT, HOST, PATIENCE_S, ROOT, TERCETD, clean_environment,
                             free_ports, is_free, wait_until)

SCRIPT = ROOT / "deploy/local-cluster"


class Script:
    def __init__(self, folder):
        self.folder = folder
        self.ports = free_ports(8)
        self.environment = clean_environment() | {
            "CLUSTER_DIR": str(folder), "TERCETD": str(TERCETD), "TERCET_PASSWORD": "passed on",
            "AMQP_BASE": str(self.ports[0]), "PEER_BASE": str(self.ports[4])}

    def run(self, *arguments):
        return subprocess.run(
            [SCRIPT, *arguments], env=self.environment, text=True, capture_output=True)

    def __call__(self, *arguments, succeeds=True):
        result = self.run(*arguments)
        assert (result.returncode == 0) == succeeds, result.stderr
        return result.stdout if succeeds else result.stderr

    def connect(self, node):
        return channel_to(SimpleNamespace(port=self.ports[node]),
                          credentials=pika.PlainCredentials("guest", "passed on"))

    def is_stopped(self):
        return all(map(is_free, self.ports))


@pytest.fixture
def script(tmp_path):
    script = Script(tmp_path / "with space")
    yield script
    script("down")
    for log in script.folder.glob("*/log"):
        assert not CRASH_REPORT.search(log.read_text()), log.read_text()
    for data in script.folder.glob("*/data"):
        shutil.rmtree(data)


def test_a_cluster_keeps_its_data_through_a_kill_and_a_down(script):
    script("up")
    with script.connect(0) as channel:
        queue = declare_queue(channel)
        bodies = publish(channel, queue, 3)
    assert (script.folder / "0/tercet.ini").stat().st_mode & 0o077 == 0

    os.kill(int(script("pid", "0")), signal.SIGKILL)
    wait_until("n0 is gone", lambda: script.run("pid", "0").returncode != 0)
    script("start", "0")
    assert "already running" in script("start", "0", succeeds=False)

    os.kill(int(script("pid", "1")), signal.SIGSTOP)
    script("down")
    assert script.is_stopped()

    script("up")
    with script.connect(2) as channel:
        assert get_all(channel, queue) == bodies


def test_a_cluster_grows_and_shrinks_and_a_wiped_node_returns(script):
    def members():
        script("ctl", "status", "--wait")
        return [member["name"] for member in json.loads(script("ctl", "members", "--json"))]

    assert "there is no cluster" in script("start", "1", succeeds=False)
    script("up", "1")
    with script.connect(0) as channel:
        queue = declare_queue(channel)
        bodies = publish(channel, queue, 3)
    script("up", "4")
    assert sorted(members()) == ["n0", "n1", "n2", "n3"]
    script("ctl", "member", "remove", "n0")
    script("down")

    shutil.rmtree(script.folder / "2/data")
    assert [line.split()[0] for line in script("up").splitlines()] == ["n1", "n2", "n3"]
    assert sorted(members()) == ["n1", "n2", "n3"]
    with script.connect(2) as channel:
        assert get_all(channel, queue) == bodies


def test_a_node_that_cannot_start_fails_the_whole_up(script):
    with socket.create_server((HOST, script.ports[1])):
        complaint = script("up", succeeds=False)
    assert "n1" in complaint and "Address already in use" in complaint
    assert script.is_stopped()


def test_down_spares_a_process_that_took_over_a_nodes_id(script):
    script("up", "1")
    record = script.folder / "0/process"
    identity = record.read_text().split(maxsplit=1)[1]
    script("down")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        record.write_text(f"{other.pid} {identity}")
        script("down")
    assert other.returncode == 0


# A shell hands an ignored SIGINT to whatever it starts in the background.
@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN])
def test_the_foreground_mode_says_where_to_connect_and_stops_on_ctrl_c(script, inherited):
    with subprocess.Popen(
            [SCRIPT, "run"], env=script.environment, stdout=subprocess.PIPE, text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, inherited)) as foreground:
        try:
            for node in range(3):
                assert f"amqp://{HOST}:{script.ports[node]}" in foreground.stdout.readline()
                with script.connect(node) as channel:
                    assert channel.is_open
            foreground.send_signal(signal.SIGINT)
            assert foreground.wait(PATIENCE_S) == 0
        finally:
            foreground.terminate()
    assert script.is_stopped()
