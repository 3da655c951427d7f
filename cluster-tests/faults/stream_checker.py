"""Finds the broken promises of streams, in a history that ends with each one read whole."""
from collections.abc import Iterator

from faults.history import Confirmed, History, Message, Published, Replayed, Seeking


def stream_violations(history: History) -> Iterator[tuple[str, str]]:
    published = {e.message: e for e in history.events if isinstance(e, Published)}
    logs: dict[str, dict[int, Message]] = {}
    reading: dict[int, tuple[str, int]] = {}  # By client: the stream, and the offset that is due.
    for event in history.events:
        if isinstance(event, Seeking):
            logs.setdefault(event.stream, {})
            reading[event.client] = event.stream, event.offset
        elif isinstance(event, Replayed):
            stream, due = reading[event.client]
            reading[event.client] = stream, event.offset + 1
            what = f"client {event.client} read {event.message} at {event.offset} of {stream}"
            source = published.get(event.message)
            if event.offset != due:
                yield "wrong offset", f"{what}, when {due} was due"
            if not source or stream not in source.queues:
                yield "never published", what
            elif event.checksum != source.checksum:
                yield "corrupt", what
            if (earlier := logs[stream].setdefault(event.offset, event.message)) != event.message:
                yield "rewritten", f"{what}, where {earlier} had been"
    confirmed = [published[e.message] for e in history.events if isinstance(e, Confirmed)]
    for stream, log in logs.items():
        yield from log_violations(stream, [log[offset] for offset in sorted(log)], confirmed)


def log_violations(stream: str, log: list[Message],
                   confirmed: list[Published]) -> Iterator[tuple[str, str]]:
    seen: set[Message] = set()
    latest: dict[int, int] = {}
    for message in log:
        if message in seen:
            yield "duplicate", f"{message} is in {stream} twice"
        elif message.number < latest.get(message.publisher, 0):
            yield "out of order", f"{message} of {stream} follows {latest[message.publisher]}"
        seen.add(message)
        latest[message.publisher] = message.number
    for event in confirmed:
        if stream in event.queues and event.message not in seen:
            yield "lost", f"{event.message} was confirmed, and is not in {stream}"
