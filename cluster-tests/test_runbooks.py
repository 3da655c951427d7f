"""Follows docs/operations.md: its settings, its commands, and the output that it promises."""
import functools
import re
import subprocess

import pika
import pytest

from harness.clients import channel_to, get_all, publish
from harness.cluster import (HOST, HTTP_DISTANCE, ROOT, Node, clean_environment, free_ports,
                             wait_until)
from harness.ctl import TERCETCTL, UNHEALTHY

INTRODUCTION, *_parts = re.split(r"^## (.*)\n", (ROOT / "docs/operations.md").read_text(), 0, re.M)
RUNBOOKS = dict(zip(_parts[::2], _parts[1::2]))
LOGIN = {"credentials": pika.PlainCredentials("admin", "a password")}
GROWING = "Grow from one node"


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)


class Site:
    """The page's machines, as nodes on loopback."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.nodes = {}
        self.ports_of = functools.cache(lambda machine: free_ports(2))

    def localize(self, text):
        def address(match):
            amqp, peer = self.ports_of(match[1])
            ports = {"5672": amqp, "15672": amqp + HTTP_DISTANCE, "25672": peer}
            return f"{HOST}:{ports[match[2]]}"
        return re.sub(r"10\.0\.0\.(\d+):(\d+)", address, text)

    def node(self, name):
        if name not in self.nodes:
            self.nodes[name] = Node(self.folder / name, 0, {})
            self.cluster.nodes.append(self.nodes[name])
        return self.nodes[name]

    def configure(self, block):
        heading, lines = block.split("\n", 1)
        for number in heading.removeprefix("# nN, for N in ").split():
            node = self.node(f"n{number}")
            for line in self.localize(lines.replace("N", number)).splitlines():
                key, value = line.split(" = ")
                node.settings[key] = value.strip('"')
            node.port = int(node.settings["amqp-listen"].split(":")[1])
            node.http_port = node.port + HTTP_DISTANCE

    def systemctl(self, node, words):
        assert words in (["start", "tercet"], ["start", "--no-block", "tercet"],
                         ["stop", "tercet"], ["restart", "tercet"])
        if words[0] != "start":
            node.terminate()
        if words[0] != "stop":
            (node.launch if "--no-block" in words else node.start)()

    def run(self, machine, command, promised):
        if command.startswith("systemctl "):
            return self.systemctl(self.node(machine), command.split()[1:])
        if machine:
            command = command.replace("/var/lib/tercet", str(self.node(machine).data_dir))
        [(_, exports)] = blocks(INTRODUCTION)
        environment = clean_environment()
        environment["PATH"] = f"{TERCETCTL.parent}:{environment['PATH']}"
        result = subprocess.run(["bash", "-c", self.localize(exports + command)], env=environment,
                                capture_output=True, text=True)
        assert result.returncode == (UNHEALTHY if command == "tercetctl recover" else 0), result
        assert promised in result.stdout

    def follow(self, text):
        for language, block in blocks(text):
            if language == "ini":
                self.configure(block)
                continue
            _, *parts = re.split(r"^(\w*)\$ (.*)\n", block, 0, re.M)
            for machine, command, promised in zip(parts[::3], parts[1::3], parts[2::3]):
                self.run(machine, command, promised)

    def ask(self, path):
        return self.node("n1").request("GET", path, login="admin:a password").body

    def fill(self):
        with channel_to(self.node("n1"), **LOGIN) as channel:
            channel.queue_declare("orders", durable=True)
            return publish(channel, "orders", 20)

    def drain(self, name):
        with channel_to(self.node(name), **LOGIN) as channel:
            return get_all(channel, "orders")


@pytest.fixture
def site(new_cluster, tmp_path):
    return Site(new_cluster(0), tmp_path)


def test_a_cluster_lives_through_every_runbook(site):
    left = [title for title in RUNBOOKS if title != GROWING]

    def follow(title, members):
        left.remove(title)
        site.follow(RUNBOOKS[title])
        assert [(member["name"], member["status"]) for member in site.ask("/api/members")] == [
            (name, "alive") for name in members.split()]

    def lose(*names):
        for name in names:
            site.node(name).kill()
        wait_until("they are dead", lambda: set(names) == {
            member["name"] for member in site.ask("/api/members") if member["status"] == "dead"})

    follow("Found a cluster", "n1 n2 n3")
    bodies = site.fill()
    follow("Add a node", "n1 n2 n3 n4")
    settings, _ = RUNBOOKS["Spread replicas over zones"].split("Restart each node")
    site.follow(settings)
    for name in site.nodes:
        site.follow(RUNBOOKS["Restart or upgrade"].replace("n1", name))
    left.remove("Restart or upgrade")
    follow("Spread replicas over zones", "n1 n2 n3 n4")
    wait_until("each shard is in every zone", lambda: all(
        {"n2", "n3"} < set(shard["replicas"]) for shard in site.ask("/api/shards")))
    follow("Remove a node", "n1 n2 n3")
    follow("A disk is wiped or damaged", "n1 n2 n3")
    follow("Change an address", "n1 n2 n3")
    assert site.ask("/api/members")[1]["amqp"] == site.localize("10.0.0.12:5672")
    lose("n3")
    follow("Replace a node", "n1 n2 n5")
    follow("Send clients to a queue's leader", "n1 n2 n5")
    lose("n2", "n5")
    follow("Recover from one survivor", "n1")
    assert site.drain("n1") == bodies
    assert not left


def test_a_lone_node_grows_to_three(site):
    site.configure("# nN, for N in 1\nname = nN\namqp-listen = 10.0.0.N:5672\n"
                   "user = admin\npassword = a password")
    site.node("n1").start()
    bodies = site.fill()
    site.follow(RUNBOOKS[GROWING])
    site.node("n1").kill()
    assert site.drain("n3") == bodies
