"""Finds the broken promises in a history that ends with every queue drained."""
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple, TypeVar

from faults.history import (Acked, Closed, Confirmed, Delivered, Event, History, Message, Nacked,
                            Opened, Published, Requeued, Returned, Seeking, Subscribed, Synced)
from faults.stream_checker import stream_violations

AnEvent = TypeVar("AnEvent", bound=Event)


class Violation(NamedTuple):
    kind: str
    details: str


@dataclass(slots=True)
class Hold:
    """One delivery, and for how long its consumer is known to have had the message."""
    delivery: Delivered
    queue: str
    not_before: float  # The queue handed it out between this time and the delivery's.
    until: float = -math.inf  # Infinite once its ack is known to have committed.
    acked: bool = False


def holds_in(history: History) -> list[Hold]:
    holds = []
    queue: dict[int, str] = {}
    last_asked: dict[int, float] = {}
    in_hand: dict[int, dict[Message, Hold]] = defaultdict(dict)
    for event in history.events:
        held = in_hand[event.client]
        match event:
            case Subscribed():
                queue[event.client], last_asked[event.client] = event.queue, event.time
            case Delivered():
                holds.append(Hold(event, queue[event.client], last_asked[event.client]))
                held[event.message] = holds[-1]
            case Acked() if event.message in held:
                held[event.message].acked = True
            case Requeued():
                held.pop(event.message, None)
            case Synced():
                last_asked[event.client] = event.asked
                for message, hold in list(held.items()):
                    hold.until = math.inf if hold.acked else event.asked
                    if hold.acked:
                        del held[message]
    return holds


class Checker:
    def __init__(self, history: History) -> None:
        self.history = history
        self.opened = {event.client: event for event in self.all(Opened)}
        self.published = {event.message: event for event in self.all(Published)}
        self.holds = holds_in(history)
        self.holds_of: dict[tuple[str, Message], list[Hold]] = defaultdict(list)
        for hold in self.holds:
            self.holds_of[hold.queue, hold.delivery.message].append(hold)

    def all(self, kind: type[AnEvent]) -> Iterator[AnEvent]:
        return (event for event in self.history.events if isinstance(event, kind))

    def who(self, event: Event) -> str:
        return f"client {event.client} on {self.opened[event.client].node} at {event.time:.3f}"

    def what(self, hold: Hold) -> str:
        return f"{hold.delivery.message} of {hold.queue} reached {self.who(hold.delivery)}"

    def losses(self) -> Iterator[Violation]:
        """What was confirmed or delivered may leave its queue only by an ack."""
        streams = {event.stream for event in self.all(Seeking)}
        for confirm in self.all(Confirmed):
            for queue in self.published[confirm.message].queues:
                if queue not in streams and (queue, confirm.message) not in self.holds_of:
                    yield Violation("lost", f"{confirm.message} was confirmed to "
                                            f"{self.who(confirm)}, and never came out of {queue}")
        for holds in self.holds_of.values():
            if not any(hold.acked for hold in holds):
                yield Violation("lost", f"{self.what(holds[-1])}, and went without an ack")

    def forgeries(self) -> Iterator[Violation]:
        for hold in self.holds:
            published = self.published.get(hold.delivery.message)
            if not published or hold.queue not in published.queues:
                yield Violation("never published", self.what(hold))
            elif hold.delivery.checksum != published.checksum:
                yield Violation("corrupt", self.what(hold))

    def duplicates(self) -> Iterator[Violation]:
        """Publishers never send a message again, so each repeat is the broker's."""
        for holds in self.holds_of.values():
            unmarked = [hold for hold in holds if not hold.delivery.redelivered]
            if len(unmarked) > 1:
                yield Violation("duplicate", ", and ".join(map(self.what, unmarked)))

    def double_holds(self) -> Iterator[Violation]:
        """A consumer that was cut off may read a stale delivery late, which proves nothing."""
        for holds in self.holds_of.values():
            for owner, other in permutations(holds, 2):
                if (owner.delivery.time < max(other.not_before, other.until)
                        and other.delivery.time < owner.until):
                    kind = "delivered after its ack" if owner.until == math.inf else "held twice"
                    yield Violation(kind, f"{self.what(owner)}, and {self.who(other.delivery)}")
                    break

    def reorderings(self) -> Iterator[Violation]:
        """Only where consumers take turns: what one gives back may rightly reach another late."""
        shared = {event.queue for event in self.all(Subscribed) if not event.exclusive}
        latest: dict[tuple[object, int], int] = {}
        for hold in self.holds:
            if hold.queue in shared:
                continue
            message = hold.delivery.message
            is_first = hold is self.holds_of[hold.queue, message][0]
            for receiver in [hold.delivery.client] + ([hold.queue] if is_first else []):
                before = latest.get((receiver, message.publisher), 0)
                latest[receiver, message.publisher] = message.number
                if message.number < before:
                    yield Violation("out of order", f"{self.what(hold)}, after number {before}")
                    break

    def unrouted(self) -> Iterator[Violation]:
        for event in self.all(Returned):
            yield Violation("declare not seen", f"{event.message} came back to {self.who(event)}")

    def is_excused(self, event: Event) -> bool:
        opened = self.opened[event.client]
        return any(outage.node == opened.node and outage.start <= event.time
                   and opened.time <= outage.end for outage in self.history.outages)

    def disturbances(self) -> Iterator[Violation]:
        for nack in self.all(Nacked):
            if not self.is_excused(nack):
                yield Violation("nacked", f"{nack.message} of {self.who(nack)}")
        for close in self.all(Closed):
            if not (close.told_to_move and self.is_excused(close)):
                yield Violation("closed", f"{self.who(close)}: {close.reason}")


def check(history: History) -> list[Violation]:
    checker = Checker(history)
    return [*checker.losses(), *checker.forgeries(), *checker.duplicates(),
            *checker.double_holds(), *checker.reorderings(), *checker.unrouted(),
            *checker.disturbances(), *(Violation(*found) for found in stream_violations(history))]
