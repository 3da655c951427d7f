"""Starts three nodes of an installed RabbitMQ, with its default settings and data of their own."""
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bench.broker import Broker, Failure, background, write_certificates
from bench.interfaces import Api
from harness.cluster import HOST, HTTP_DISTANCE, free_ports, wait_until

NODES = 3
# Debian's scripts on the PATH switch to its own user and data, and these are the real ones.
DEBIAN_SCRIPTS = "/usr/lib/rabbitmq/bin"
ADMIN_COMMANDS = {
    "queues": "list queues",
    "declare": "declare queue name={queue}-new queue_type=quorum",
    "publish": "publish routing_key={queue} payload=hello",
    "get": "get queue={queue}",
    "export": "export /dev/null",
}


def find(prefix: Path | None) -> str | None:
    """A PATH that has its scripts and its Erlang, or None if it is not there."""
    folders = ([str(prefix.resolve() / each) for each in ("lib/rabbitmq/sbin", "sbin", "bin")]
               if prefix else [DEBIAN_SCRIPTS])
    path = os.pathsep.join([*folders, os.environ["PATH"]])
    searched = os.pathsep.join(folders) if prefix else path
    return path if shutil.which("rabbitmq-server", path=searched) else None


def node_name(index: int) -> str:
    return f"bench{index}@localhost"


def configure(folder: Path, index: int, port: int, tls_port: int) -> dict[str, str]:
    """Returns the node's own variables."""
    home = folder / f"n{index}"
    home.mkdir()
    settings = {
        "listeners.tcp.default": f"{HOST}:{port}",
        "listeners.ssl.default": f"{HOST}:{tls_port}",
        "ssl_options.certfile": folder / "cert.pem",
        "ssl_options.keyfile": folder / "key.pem",
        "ssl_options.verify": "verify_none",
        "ssl_options.fail_if_no_peer_cert": "false",
        "management.tcp.ip": HOST,
        "management.tcp.port": port + HTTP_DISTANCE,
        "cluster_formation.peer_discovery_backend": "classic_config",
        **{f"cluster_formation.classic_config.nodes.{peer + 1}": node_name(peer)
           for peer in range(NODES)}}
    (home / "rabbitmq.conf").write_text(
        "".join(f"{key} = {value}\n" for key, value in settings.items()))
    (home / "plugins").write_text("[rabbitmq_management,rabbitmq_consistent_hash_exchange].")
    return {f"RABBITMQ_{name}": str(value) for name, value in {
        "NODENAME": node_name(index), "DIST_PORT": free_ports(1)[0],
        "CONFIG_FILE": home / "rabbitmq.conf", "ENABLED_PLUGINS_FILE": home / "plugins",
        "ADVANCED_CONFIG_FILE": home / "advanced.config", "CONF_ENV_FILE": home / "env.conf",
        "MNESIA_BASE": home / "data", "LOG_BASE": home / "log",
        # Its script then turns into the node, and does not leave that behind when it is killed.
        "ALLOW_INPUT": 1, "SERVER_ADDITIONAL_ERL_ARGS": "-noinput"}.items()}


def is_whole(port: int, log: Path) -> bool:
    if "BOOT FAILED" in (text := log.read_text(errors="replace")):
        raise Failure(f"RabbitMQ did not start:\n{text[-2000:]}")
    with suppress(ConnectionError, Failure), Api(port) as api:
        listeners = api.ask("GET", "/api/overview").get("listeners", [])
        return [each["protocol"] for each in listeners].count("amqp/ssl") == NODES
    return False


@contextmanager
def running(folder: Path, path: str) -> Iterator[Broker]:
    write_certificates(folder)
    (folder / ".erlang.cookie").touch(0o600)
    (folder / ".erlang.cookie").write_text(secrets.token_hex(16))
    environment = {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8"}
    ports, tls_ports, log = list(free_ports(NODES)), list(free_ports(NODES)), folder / "log"
    http_ports = [port + HTTP_DISTANCE for port in ports]
    with ExitStack() as stack:
        stack.enter_context(background(["epmd"], log, env=environment))
        pids = [stack.enter_context(background(
            ["rabbitmq-server"], log, cwd=folder,
            env=environment | configure(folder, index, ports[index], tls_ports[index])))
            for index in range(NODES)]
        for port in http_ports:
            wait_until("RabbitMQ has started", lambda: is_whole(port, log), pause_s=0.5)
        with Api(http_ports[0]) as api:
            version = api.ask("GET", "/api/overview")["rabbitmq_version"]
            (folder / "rabbitmqadmin").write_bytes(api.fetch("GET", "/cli/rabbitmqadmin"))
        admin = [sys.executable, str(folder / "rabbitmqadmin"), f"--host={HOST}",
                 f"--port={http_ports[0]}"]
        commands = {errand: admin + line.split() for errand, line in ADMIN_COMMANDS.items()}
        commands["status"] = ["rabbitmqctl", "--node", node_name(0), "cluster_status"]
        yield Broker(folder, pids, ports, tls_ports, http_ports, commands, environment,
                     version=version)
