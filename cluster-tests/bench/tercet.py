"""Starts Tercet, with its default settings, in each of the surroundings that cells ask for."""
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.broker import Broker, background, write_certificates
from harness.cluster import HOST, TERCETD, Cluster, free_ports
from harness.ctl import TERCETCTL, Ctl

RELAY = TERCETD.with_name("bench-relay")
SLOW_SYNCS = TERCETD.with_name("bench-slow-syncs.so")
# The benchmark's network namespace has it. Peers take it for a real network, and so encrypt.
OUTER_HOST = "10.0.0.1"
COMMANDS = {
    "status": "status",
    "queues": "queues",
    "declare": "queue declare {queue}-new",
    "publish": "publish {queue} payload=hello",
    "get": "get {queue}",
    "export": "definitions export",
}


@dataclass(frozen=True)
class Rig:
    nodes: int = 3
    encrypted: bool = False
    delay_ms: int = 0  # Between any two nodes, each way.
    sync_ms: int = 0


def without_replicas(cluster: Cluster) -> list[int]:
    holders = {name for shard in cluster[0].api("GET", "/api/shards")
               if shard["home"] == cluster[0].name for name in shard["replicas"]}
    return [index for index, node in enumerate(cluster) if node.name not in holders]


@contextmanager
def running(folder: Path, rig: Rig) -> Iterator[Broker]:
    write_certificates(folder)
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(
            folder, rig.nodes,
            tls_cert=str(folder / "cert.pem"), tls_key=str(folder / "key.pem"))))
        tls_ports, seeds = list(free_ports(rig.nodes)), []
        for node, tls_port in zip(cluster, tls_ports):
            node.settings["amqps_listen"] = f"{HOST}:{tls_port}"
            address = node.settings["peer_listen"]
            if rig.encrypted:
                address = node.settings["peer_listen"] = address.replace(HOST, OUTER_HOST)
            if rig.delay_ms:
                port = free_ports(1)[0]
                stack.enter_context(background(
                    [RELAY, rig.delay_ms * 1000, port, address.split(":")[1]], folder / "relays"))
                address = node.settings["peer_advertise"] = f"{HOST}:{port}"
            if rig.sync_ms:
                node.environment = {"LD_PRELOAD": str(SLOW_SYNCS),
                                    "SLOW_SYNC_US": str(rig.sync_ms * 1000)}
            seeds.append(address)
        for node in cluster:
            node.settings["seeds"] = ",".join(seeds)
        cluster.start().wait_settled()
        yield Broker(
            folder, [node.process.pid for node in cluster], [node.port for node in cluster],
            tls_ports, [node.http_port for node in cluster],
            {errand: [str(TERCETCTL), *line.split()] for errand, line in COMMANDS.items()},
            Ctl(cluster).environment, without_replicas(cluster)[:2] or (1, 2),
            cluster[0].api("GET", "/api/overview")["product_version"])
