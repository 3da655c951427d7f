"""The queue, exchange and binding modules of Ansible's community.rabbitmq."""
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from harness.clients import exists, get_all, send
from harness.cluster import HOST

ROOT = Path(os.environ["TOOLS_ROOT"])
PACKAGES = ROOT / "usr/lib/python3/dist-packages"
TOPOLOGY = [
    ("exchange", {"name": "events", "type": "topic", "arguments": {"alternate-exchange": "rest"}}),
    ("exchange", {"name": "copies", "type": "fanout"}),
    ("queue", {"name": "audit/all", "message_ttl": 600_000, "max_length": 100, "max_priority": 5,
               "dead_letter_exchange": "copies"}),
    ("queue", {"name": "plain", "arguments": {"x-queue-type": "quorum"}}),
    ("binding", {"name": "events", "destination": "audit/all", "type": "queue",
                 "routing_key": "user.#"}),
    ("binding", {"name": "events", "destination": "copies", "type": "exchange"}),
    ("binding", {"name": "copies", "destination": "plain", "type": "queue", "routing_key": ""}),
]


def play(node, folder, tasks, state):
    """Returns how many of the tasks changed something."""
    login = {"login_host": HOST, "login_port": str(node.http_port), "state": state}
    book = folder / "book.json"
    book.write_text(json.dumps([{
        "hosts": "localhost", "connection": "local", "gather_facts": False,
        "tasks": [{f"community.rabbitmq.rabbitmq_{kind}": {**login, **options}}
                  for kind, options in tasks]}]))
    done = subprocess.run(
        [sys.executable, ROOT / "usr/bin/ansible-playbook", book],
        stdin=subprocess.DEVNULL, capture_output=True, text=True,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C.UTF-8",
             "PYTHONPATH": str(PACKAGES), "ANSIBLE_PIPELINING": "true",
             "ANSIBLE_REMOTE_TMP": str(folder / "remote")})
    assert done.returncode == 0, done.stdout + done.stderr
    return int(re.findall(r"changed=(\d+)", done.stdout)[0])


def test_a_topology_is_made_left_alone_and_removed(cluster, channel, tmp_path):
    assert play(cluster[1], tmp_path, TOPOLOGY, "present") == len(TOPOLOGY)
    assert play(cluster[2], tmp_path, TOPOLOGY, "present") == 0
    send(channel, "user.new", b"hello", "events")
    assert get_all(channel, "audit/all") == get_all(channel, "plain") == [b"hello"]

    assert play(cluster[1], tmp_path, TOPOLOGY[::-1], "absent") == len(TOPOLOGY)
    assert not exists(channel, "plain") and not exists(channel, "events", "exchange")
