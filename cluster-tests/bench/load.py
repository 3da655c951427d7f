"""Workloads that `tercetctl perf` runs. It checks every message, and a fault fails the cell."""
import json
import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bench.broker import Broker, Failure, Timing
from harness.cluster import HOST, clean_environment
from harness.ctl import TERCETCTL

PATIENCE = "60s"


@dataclass(frozen=True)
class Load:
    options: str
    drain_only: bool = False  # Whether to time only the draining of a backlog.
    tls: bool = False
    from_outside: bool = False

    def urls(self, broker: Broker, nodes: Iterable[int]) -> str:
        scheme, ports = ("amqps", broker.tls_ports) if self.tls else ("amqp", broker.ports)
        return ",".join(f"{scheme}://{HOST}:{ports[node]}" for node in nodes)

    def run(self, broker: Broker, seconds: float) -> Any:
        line = [str(TERCETCTL), "perf", "--json", "--timeout", PATIENCE, *self.options.split(),
                "--url", self.urls(broker, range(len(broker.ports))),
                "--ca-file", str(broker.folder / "ca.pem")]
        if "--count" not in self.options:
            line += ["--time", str(seconds)]
        if self.from_outside:
            line += ["--publish-url", self.urls(broker, broker.outsiders[:1]),
                     "--consume-url", self.urls(broker, broker.outsiders[1:])]
        # The client picks the key exchange, whose cost varies twentyfold with a machine's settings.
        environment = clean_environment() | {"OPENSSL_CONF": os.devnull}
        result = subprocess.run(line, capture_output=True, text=True, env=environment)
        if result.returncode:
            raise Failure(result.stderr.rpartition("tercetctl: ")[2].strip())
        return json.loads(result.stdout)

    def __call__(self, broker: Broker, seconds: float) -> Timing:
        report = self.run(broker, seconds)
        began, taken = report["started_at"], report["seconds"]
        if self.drain_only:
            draining = report["delivered"] / report["delivery_rate"]
            return Timing(report["delivered"], began + taken - draining, draining)
        return Timing(report["sent"] - report["refused"], began, taken,
                      report["confirm_ms"] and report["confirm_ms"]["p50"])
