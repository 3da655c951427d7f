"""What work takes, for the soaks and benchmarks: time, and a node's memory, CPU and disk."""
import os
import resource
import time
from collections.abc import Callable
from pathlib import Path

from harness.cluster import Node

KB, MB, GB = 10**3, 10**6, 10**9


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def resident_bytes(node: Node) -> int:
    pages = Path(f"/proc/{node.process.pid}/statm").read_text().split()[1]
    return int(pages) * resource.getpagesize()


def cpu_seconds(node: Node) -> float:
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def disk_bytes(node: Node) -> int:
    total = 0
    for path in node.data_dir.rglob("*"):
        try:
            total += path.stat().st_blocks * 512
        except FileNotFoundError:
            pass  # The node has just deleted it.
    return total
