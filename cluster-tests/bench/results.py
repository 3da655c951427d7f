"""The figures of a run, which it saves as JSON and a later run can reuse."""
import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.broker import Figure


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


@dataclass
class Side:
    """One broker's part, by the names of cells."""
    version: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@dataclass
class Results:
    machine: str = field(default_factory=describe_machine)
    tercet: Side = field(default_factory=Side)
    rabbitmq: Side = field(default_factory=Side)
    redis: Side = field(default_factory=Side)

    def ratio(self, name: str, other: Side) -> float | None:
        ours, theirs = self.tercet.figures.get(name), other.figures.get(name)
        return ours.rate / theirs.rate if ours and theirs else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")


def load(path: Path) -> Results:
    saved = json.loads(path.read_bytes())
    return Results(saved.pop("machine"), **{
        broker: Side(side["version"],
                     {name: Figure(**each) for name, each in side["figures"].items()},
                     side["failures"])
        for broker, side in saved.items()})
