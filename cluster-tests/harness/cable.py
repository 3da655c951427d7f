"""The path between two nodes, which a test can cut while every other path stays up."""
import socket
import threading
from contextlib import suppress

from harness.cluster import HOST, Node


class Cable:
    """Stands in each node's seeds for the other's address. Make it before they start."""

    def __init__(self, one: Node, other: Node) -> None:
        self._whole = threading.Event()
        self._whole.set()
        self._sockets: list[socket.socket] = []
        for caller, callee in [(one, other), (other, one)]:
            listener = socket.create_server((HOST, 0))
            self._sockets.append(listener)
            address = callee.settings["peer_listen"]
            caller.settings["seeds"] = caller.settings["seeds"].replace(
                address, f"{HOST}:{listener.getsockname()[1]}")
            port = int(address.rpartition(":")[2])
            threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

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
        self._whole.clear()

    def mend(self) -> None:
        self._whole.set()

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                near = listener.accept()[0]
                far = socket.socket()
                self._sockets += [near, far]
                far.connect_ex((HOST, port))
                for source, sink in [(near, far), (far, near)]:
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink), daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while self._whole.wait() and (data := source.recv(1 << 16)) and self._whole.wait():
                sink.sendall(data)
        self._whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
