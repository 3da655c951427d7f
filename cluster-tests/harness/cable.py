"""The path between two nodes, which a test can cut or slow, leaving the others alone."""
import socket
import threading
import time
from contextlib import suppress

from harness.cluster import HOST, Cluster, Node

CHUNK_BYTES = 1 << 16


class _Path:
    def __init__(self) -> None:
        self.seconds_per_byte = 0.0
        self.whole = threading.Event()
        self.whole.set()


class Cable:
    """Takes all calls to either node, and knows the other's by its hello. Make it before they
    start."""

    def __init__(self, cluster: Cluster, one: Node, other: Node) -> None:
        self._between, self._elsewhere = _Path(), _Path()
        self._sockets: list[socket.socket] = []
        for caller, callee in [(one, other), (other, one)]:
            listener = socket.create_server((HOST, 0))
            self._sockets.append(listener)
            address = callee.settings["peer_listen"]
            stand_in = f"{HOST}:{listener.getsockname()[1]}"
            callee.settings["peer_advertise"] = stand_in
            for node in cluster:
                node.settings["seeds"] = node.settings["seeds"].replace(address, stand_in)
            port = int(address.rpartition(":")[2])
            threading.Thread(
                target=self._accept, args=(listener, port, caller), daemon=True).start()

    def __enter__(self) -> "Cable":
        return self

    def __exit__(self, *_: object) -> None:
        self.mend()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def cut(self) -> None:
        """Nothing gets through, and neither end is told."""
        self._between.whole.clear()

    def slow_to(self, bytes_per_second: int) -> None:
        """For each connection, in each direction."""
        self._between.seconds_per_byte = 1 / bytes_per_second

    def mend(self) -> None:
        self._between.seconds_per_byte = 0
        self._between.whole.set()

    def _accept(self, listener: socket.socket, port: int, caller: Node) -> None:
        name = bytes([0x0A, len(caller.name)]) + caller.name.encode()
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.socket()
                self._sockets += [near, far]
                far.connect_ex((HOST, port))
                try:
                    hello = near.recv(CHUNK_BYTES, socket.MSG_PEEK)
                except ConnectionError:
                    continue
                path = self._between if name in hello else self._elsewhere
                for source, sink in [(near, far), (far, near)]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_carry, args=(source, sink, path), daemon=True).start()


def _carry(source: socket.socket, sink: socket.socket, path: _Path) -> None:
    with suppress(OSError):
        while path.whole.wait() and (data := source.recv(CHUNK_BYTES)) and path.whole.wait():
            sink.sendall(data)
            time.sleep(len(data) * path.seconds_per_byte)
    path.whole.wait()
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
