"""Hosts on a bridge, each in a network namespace.

The namespaces have no names, and nothing is added to this machine's own. So the kernel removes
everything when the test's process and its nodes have gone, however they end.
"""
import ctypes
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from faults.system import run

CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _coming_back() -> Iterator[None]:
    with open(OWN_NAMESPACE, "rb") as home:
        try:
            yield
        finally:
            _checked(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self) -> None:
        with _coming_back():
            _checked(_libc.unshare(CLONE_NEWNET))
            self._handle = open(OWN_NAMESPACE, "rb")
        self.path = f"/proc/{os.getpid()}/fd/{self._handle.fileno()}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile stay in the namespace."""
        with _coming_back():
            _checked(_libc.setns(self._handle.fileno(), CLONE_NEWNET))
            yield

    def run(self, command: str, script: str = "") -> None:
        with self.entered():
            run(*command.split(), script=script)

    def close(self) -> None:
        self._handle.close()


class Host(Namespace):
    def __init__(self, address: str) -> None:
        super().__init__()
        self.address = address
        self._tables = itertools.count()

    @contextmanager
    def filtering(self, senders: list["Host"], verdict: str) -> Iterator[None]:
        """Applies the end of an nftables rule, such as "drop", to what comes from the senders."""
        table = f"ip fault{next(self._tables)}"
        rules = "".join(f"ip saddr {sender.address} {verdict}\n" for sender in senders)
        self.run("nft -f -", f"table {table} {{\n chain input {{\n"
                             f"type filter hook input priority 0\n {rules} }}\n }}\n")
        try:
            yield
        finally:
            self.run(f"nft delete table {table}")

    @contextmanager
    def throttled(self, megabits: int, delay_ms: int) -> Iterator[None]:
        """What the host sends waits in a queue for up to the delay, and is dropped beyond it."""
        self.run(f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 4k "
                 f"latency {delay_ms}ms")
        try:
            yield
        finally:
            self.run("tc qdisc delete dev eth0 root")


class Network:
    def __init__(self) -> None:
        self._switch = Namespace()
        self._switch.run("ip link add name switch up type bridge")
        self._hosts: list[Host] = []

    def add_host(self, address: str = "") -> Host:
        number = len(self._hosts) + 1
        host = Host(address or f"10.0.{number // 250}.{number % 250 + 1}")
        self._hosts.append(host)
        self._switch.run(f"ip link add name port{number} up master switch type veth "
                         f"peer name eth0 netns {host.path}")
        host.run("ip -batch -", f"address add {host.address}/16 dev eth0\n"
                                "link set eth0 up\nlink set lo up\n")
        return host

    def close(self) -> None:
        for namespace in (*self._hosts, self._switch):
            namespace.close()
