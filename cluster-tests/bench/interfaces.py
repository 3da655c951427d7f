"""Workloads for the HTTP API and the command line: one request or command after another."""
import http.client
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bench.broker import Broker, Failure, Job, Timing
from bench.load import Load
from harness.clients import unique
from harness.cluster import HOST, PATIENCE_S, basic_login
from harness.ctl import TERCETCTL

QUEUES = "/api/queues/%2F"
QUORUM = {"durable": True, "arguments": {"x-queue-type": "quorum"}}
BYSTANDERS = 20  # Queues for a list to show.


class Api(http.client.HTTPConnection):
    def __init__(self, port: int) -> None:
        super().__init__(HOST, port, timeout=PATIENCE_S)

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fetch(self, method: str, path: str, body: Any = None) -> bytes:
        self.request(method, path, body and json.dumps(body).encode(), {
            "Authorization": basic_login("guest:guest"), "Content-Type": "application/json"})
        response = self.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise Failure(f"{method} {path}: {response.status} {answer!r}")
        return answer

    def ask(self, method: str, path: str, body: Any = None) -> Any:
        return json.loads(self.fetch(method, path, body))


def repeat(action: Callable[[], object], seconds: float) -> Timing:
    began, count = time.time(), 0
    while not count or time.time() < began + seconds:
        action()
        count += 1
    return Timing(count, began, time.time() - began)


def publish(api: Api, queue: str) -> None:
    if not api.ask("POST", "/api/exchanges/%2F/amq.default/publish", {
            "routing_key": queue, "properties": {"delivery_mode": 2}, "payload": "x" * 100,
            "payload_encoding": "string"})["routed"]:
        raise Failure("the message reached no queue")


def get(api: Api, queue: str) -> None:
    if not api.ask("POST", f"{QUEUES}/{queue}/get",
                   {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}):
        raise Failure("the queue gave no message")


def publish_and_get(api: Api, queue: str) -> None:
    publish(api, queue)
    get(api, queue)


def declare_and_delete(api: Api, queue: str) -> None:
    api.fetch("PUT", f"{QUEUES}/{queue}-new", QUORUM)
    api.fetch("DELETE", f"{QUEUES}/{queue}-new")


REQUESTS: dict[str, Callable[[Api, str], object]] = {
    "overview": lambda api, _: api.fetch("GET", "/api/overview"),
    "queues": lambda api, _: api.fetch("GET", "/api/queues"),
    "queue": lambda api, queue: api.fetch("GET", f"{QUEUES}/{queue}"),
    "declare": declare_and_delete,
    "publish": publish,
    "publish-get": publish_and_get,
}
ERRANDS = ("status", "queues", "declare", "publish", "get", "export")


@contextmanager
def tidy(broker: Broker) -> Iterator[Api]:
    """Deletes every queue afterwards."""
    try:
        with Api(broker.http_ports[0]) as api:
            yield api
    finally:
        with Api(broker.http_ports[0]) as api:
            for queue in api.ask("GET", f"{QUEUES}?columns=name"):
                api.fetch("DELETE", f"{QUEUES}/{queue['name']}")


@contextmanager
def furnished(broker: Broker) -> Iterator[tuple[Api, str]]:
    """Gives the name of a queue that has a message, among some others."""
    with tidy(broker) as api:
        for _ in range(BYSTANDERS):
            queue = unique("bench")
            api.fetch("PUT", f"{QUEUES}/{queue}", {
                "durable": True, "arguments": {"x-queue-type": "quorum", "x-delivery-limit": -1}})
        publish(api, queue)
        yield api, queue


def over_http(request: str) -> Job:
    def job(broker: Broker, seconds: float) -> Timing:
        with furnished(broker) as (api, queue):
            return repeat(lambda: REQUESTS[request](api, queue), seconds / 2)
    return job


def command(broker: Broker, *line: object) -> None:
    result = subprocess.run([str(word) for word in line], env=broker.environment, text=True,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if result.returncode:
        raise Failure(result.stderr.strip())


def from_a_shell(errand: str) -> Job:
    def job(broker: Broker, seconds: float) -> Timing:
        with furnished(broker) as (_, queue):
            line = [word.replace("{queue}", queue) for word in broker.commands[errand]]
            return repeat(lambda: command(broker, *line), seconds / 2)
    return job


def with_a_backlog(errand: str, count: int) -> Job:
    """Times tercetctl's backup, restore or requeue of that many messages of 1 KiB."""
    def job(broker: Broker, seconds: float) -> Timing:
        file = broker.folder / unique("backup")
        with tidy(broker) as api:
            fill = Load(f"--count {count} --size 1KiB --consumers 0 --keep")
            queue = fill.run(broker, seconds)["name"] + ".0"
            line: tuple[object, ...] = (errand, file)
            if errand == "restore":
                command(broker, TERCETCTL, "backup", file)
                api.fetch("DELETE", f"{QUEUES}/{queue}")
            if errand == "requeue":
                api.fetch("PUT", f"{QUEUES}/target", QUORUM)
                line = (errand, queue, "--to", "target")
            timing = repeat(lambda: command(broker, TERCETCTL, *line), 0)
        file.unlink(missing_ok=True)
        return Timing(count, timing.began, timing.seconds)
    return job
