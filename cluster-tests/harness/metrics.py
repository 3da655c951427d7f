"""Scrapes a node as Prometheus does."""
import math
import re
import subprocess
import urllib.request
from collections.abc import Iterable
from typing import NamedTuple

from harness.cluster import HOST, PATIENCE_S, Node, basic_login

LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def fetch(node: Node, path: str = "/metrics", login: str = "guest:guest") -> str:
    header = {"Authorization": basic_login(login)}
    request = urllib.request.Request(f"http://{HOST}:{node.http_port}{path}",
                                     headers=header if login else {})
    with urllib.request.urlopen(request, timeout=PATIENCE_S) as response:
        assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        return str(response.read().decode())


def unescape(value: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], value)


def scrape(node: Node, path: str = "/metrics") -> list[Sample]:
    lines = [line.rpartition(" ") for line in fetch(node, path).split("\n")[:-1] if line[0] != "#"]
    return [Sample(series.partition("{")[0],
                   {key: unescape(text) for key, text in LABEL.findall(series)}, float(value))
            for series, _, value in lines]


def total(nodes: Iterable[Node], name: str, path: str = "/metrics", **labels: str) -> float:
    """NaN, which equals nothing, if no node has the series."""
    values = [sample.value for node in nodes for sample in scrape(node, path)
              if sample.name == name and labels.items() <= sample.labels.items()]
    return sum(values) if values else math.nan


def promtool(*arguments: object, text: str = "") -> None:
    result = subprocess.run(["promtool", *map(str, arguments)], input=text, text=True,
                            capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
