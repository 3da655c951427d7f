"""Qpid Proton's Python client, a step at a time."""
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from proton import Data, Delivery, Described, Endpoint, Message, Timeout, ulong
from proton.reactor import Container

from harness.cluster import HOST, Node, wait_until


def section(code: int, value: Any) -> bytes:
    """Encodes a described value: a section of a message, or the body of a frame."""
    data = Data()
    data.put_object(Described(ulong(code), value))
    return bytes(data.encode())


def is_ended(endpoint: Any) -> bool:
    return bool(endpoint.state & Endpoint.REMOTE_CLOSED)


def condition_of(endpoint: Any) -> tuple[str, str]:
    return str(endpoint.remote_condition.name), endpoint.remote_condition.description


class Client:
    """One connection. It grants no credit and settles nothing unless it is told to."""

    def __init__(self, node: Node, container_id: str = "", url: str = "", **options: Any) -> None:
        self.inboxes: dict[Any, list[Any]] = defaultdict(list)
        self.detached: list[Any] = []
        self.transport_error = ""
        self._links = 0
        self.container = Container(self)
        self.container.container_id = container_id or self.container.container_id
        self.container.timeout = 0.01
        self.container.start()
        options = {"user": "guest", "password": "guest", "allowed_mechs": "PLAIN",
                   "allow_insecure_mechs": True, "reconnect": False, **options}
        self.connection = self.container.connect(url or f"{HOST}:{node.port}", **options)
        self.wait("the broker opens", lambda: (
            self.transport_error or not self.connection.state & Endpoint.REMOTE_UNINIT))

    def on_delivery(self, event: Any) -> None:
        delivery, link = event.delivery, event.link
        if link.is_receiver and delivery.readable and not delivery.partial:
            encoded = link.recv(delivery.pending)
            link.advance()
            message = Message()
            message.decode(encoded)
            self.inboxes[link.name].append(
                SimpleNamespace(message=message, delivery=delivery, encoded=encoded))

    def on_link_remote_detach(self, event: Any) -> None:
        self.detached.append(event.link.name)

    def on_transport_error(self, event: Any) -> None:
        self.transport_error = str(event.transport.condition)

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        def holds() -> object:
            for _ in range(10):
                if condition():
                    return True
                with suppress(Timeout):
                    self.container.process()
            return condition()
        wait_until(what, holds)

    def session(self) -> Any:
        session = self.connection.session()
        session.open()
        return session

    def link(self, kind: str, address: str | None, name: str = "", session: Any = None,
             prepare: Callable[[Any], object] = lambda _: None, **node: Any) -> Any:
        """`node` has attributes of the broker's terminus."""
        self._links += 1
        link = getattr(session or self.session(), kind)(name or f"link-{self._links}")
        terminus = link.target if kind == "sender" else link.source
        if address:
            terminus.address = address
        if capability := node.pop("capability", None):
            terminus.capabilities.put_symbol(capability)
        if filters := node.pop("filters", None):
            terminus.filter.put_dict(filters)
        for attribute, value in node.items():
            setattr(terminus, attribute, value)
        prepare(link)
        link.open()
        self.wait("the broker attaches", lambda: (
            not link.state & Endpoint.REMOTE_UNINIT or is_ended(self.connection)))
        return link

    def sender(self, address: str | None, **options: Any) -> Any:
        return self.link("sender", address, **options)

    def receiver(self, address: str | None, credit: int = 100, **options: Any) -> Any:
        link = self.link("receiver", address, **options)
        link.flow(credit)
        return link

    def start_sending(self, sender: Any, message: Any) -> Any:
        """Takes a message, its encoding, or a text for its body."""
        self.wait("there is credit", lambda: sender.credit)
        if isinstance(message, str):
            message = Message(message)
        delivery = sender.delivery(sender.delivery_tag())
        sender.stream(message if isinstance(message, bytes) else message.encode())
        sender.advance()
        return delivery

    def send(self, sender: Any, *messages: Any) -> Any:
        """Returns the last delivery, once all have their outcome."""
        deliveries = [self.start_sending(sender, message) for message in messages]
        self.wait("the broker settles", lambda: all(each.settled for each in deliveries))
        return deliveries[-1]

    def take(self, receiver: Any, count: int = 1) -> list[Any]:
        inbox = self.inboxes[receiver.name]
        self.wait(f"{count} messages arrive", lambda: len(inbox) >= count)
        taken, inbox[:] = inbox[:count], inbox[count:]
        return taken

    def drain(self, receiver: Any, credit: int = 100) -> list[Any]:
        receiver.drain(credit)
        self.wait("the link is drained", lambda: not receiver.draining())
        return self.take(receiver, len(self.inboxes[receiver.name]))

    def ending_of(self, endpoint: Any) -> tuple[str, str]:
        self.wait("the broker closes", lambda: is_ended(endpoint))
        return condition_of(endpoint)

    def end(self, endpoint: Any) -> None:
        endpoint.close()
        self.wait("the broker closes", lambda: is_ended(endpoint) or self.transport_error)

    def close(self) -> None:
        self.end(self.connection)
        self.container.stop()


def settle(taken: Any, outcome: Any = Delivery.ACCEPTED, **fields: Any) -> None:
    for name, value in fields.items():
        setattr(taken.delivery.local, name, value)
    taken.delivery.update(outcome)
    taken.delivery.settle()


def bodies(taken: list[Any]) -> list[Any]:
    return [each.message.body for each in taken]
