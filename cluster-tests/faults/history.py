"""What clients did and saw. All times come from one monotonic clock.

An event that a client causes is timed before it is sent, and one that it sees after it has been
read. So a slow client makes the checks more lenient, and never wrong.
"""
from dataclasses import dataclass
from typing import NamedTuple


class Message(NamedTuple):
    publisher: int
    number: int

    def __str__(self) -> str:
        return f"message {self.publisher}.{self.number}"


@dataclass(slots=True)
class Event:
    time: float
    client: int  # One connection, with one channel.


@dataclass(slots=True)
class Opened(Event):
    node: str


@dataclass(slots=True)
class Published(Event):
    """It is mandatory, and each of its queues and bindings was declared before."""
    message: Message
    queues: tuple[str, ...]
    checksum: int


@dataclass(slots=True)
class Confirmed(Event):
    message: Message


@dataclass(slots=True)
class Nacked(Event):
    message: Message


@dataclass(slots=True)
class Returned(Event):
    message: Message


@dataclass(slots=True)
class Subscribed(Event):
    queue: str
    exclusive: bool


@dataclass(slots=True)
class Delivered(Event):
    message: Message
    checksum: int
    redelivered: bool


@dataclass(slots=True)
class Acked(Event):
    message: Message


@dataclass(slots=True)
class Requeued(Event):
    message: Message


@dataclass(slots=True)
class Synced(Event):
    """The queue has answered a question. So the client's earlier acks have committed, it still
    had its other messages when it asked, and it had those that come later
    then or afterwards."""
    asked: float


@dataclass(slots=True)
class Seeking(Event):
    """To an offset that the stream is known to have reached."""
    stream: str
    offset: int


@dataclass(slots=True)
class Replayed(Event):
    offset: int
    message: Message
    checksum: int


@dataclass(slots=True)
class Closed(Event):
    """Not by the client's own wish."""
    reason: str
    told_to_move: bool  # By 320 or a broken socket, which is all that a fault may cause.


@dataclass(slots=True)
class Outage:
    """A time in which a node was down, or may have had no majority."""
    node: str
    start: float
    end: float


@dataclass
class History:
    events: list[Event]  # Those of one client are in order.
    outages: list[Outage]
