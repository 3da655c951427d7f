"""The matrix. Unless a cell says otherwise, one producer on the leader's node sends persistent
messages of 100 bytes, 1,000 unconfirmed at a time, and one consumer on the next node acks each."""
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bench import features, interfaces
from bench.broker import Job
from bench.features import ROUTED, feature
from bench.load import Load
from bench.redis import through_a_list
from bench.tercet import Rig

KIB, MIB = 1 << 10, 1 << 20
WIDE = "--window 50000 --prefetch 50000"
FAR, SLOW_DISKS = Rig(delay_ms=1), Rig(sync_ms=5)
RETRY = {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1, "x-delayed-retry-max": 10}


@dataclass(frozen=True)
class Cell:
    name: str
    job: Job
    rig: Rig = Rig()  # RabbitMQ has three plain nodes, whatever this is.
    on_rabbitmq: bool = True
    is_long: bool = False  # On RabbitMQ.
    on_redis: Job | None = None
    # The cell before it in its series, and how many times more work each thing done is here.
    smaller: str = ""
    more_work: float = 1
    # The cell that it is, but for its rig.
    plain: str = ""


def label(size: int) -> str:
    return next((f"{size // unit}{name}" for unit, name in [(MIB, "MiB"), (KIB, "KiB")]
                 if size % unit == 0), str(size))


def series(name: str, sizes: Sequence[int], make: Callable[[int], Job], rivalled: int = 99,
           is_work: bool = False, **fields: Any) -> Iterator[Cell]:
    """RabbitMQ runs the first `rivalled`. With `is_work`, a larger size is more work a message."""
    for index, size in enumerate(sizes):
        cell = Cell(f"{name}-{label(size)}", make(size), on_rabbitmq=index < rivalled, **fields)
        if index:
            before = sizes[index - 1]
            cell = replace(cell, smaller=f"{name}-{label(before)}",
                           more_work=size / before if is_work else 1)
        yield cell


def loads(name: str, sizes: Sequence[int], options: str, **fields: Any) -> Iterator[Cell]:
    return series(name, sizes, lambda size: Load(options.format(size)), **fields)


def backlogs(name: str, options: str) -> Iterator[Cell]:
    return loads(f"{name}backlog", (100_000, 1_000_000), f"--backlog --count {{}} {options}",
                 rivalled=0)


def scripted(name: str, work: Callable[..., None], size: int, rivalled: int = 1,
             **options: Any) -> Iterator[Cell]:
    return series(name, (size, 10 * size), lambda each: feature(work, each, **options), rivalled)


def shapes() -> Iterator[Cell]:
    sizes = (16, 100, KIB, 10 * KIB, 64 * KIB, MIB, 16 * MIB)
    for size, cell in zip(sizes, loads("size", sizes, "--size {}", is_work=True)):
        yield replace(cell, on_redis=through_a_list(size, min(1000, 64 * MIB // size)))
    for cell in loads("queues", (10, 100, 1000, 10_000), "--queues {}"):
        yield replace(cell, is_long=cell.name == "queues-10000")
    yield from loads("clients", (10, 100, 1000),
                     "--producers {0} --consumers {0} --window 10 --prefetch 10")
    windows = (1, 10, 100, 10_000)
    for window, cell in zip(windows, loads("window", windows, "--window {}")):
        yield replace(cell, on_redis=through_a_list(100, window))
    yield from series("prefetch", (1, 10, 100), lambda prefetch: Load(
        f"--prefetch {prefetch} --backlog --count {min(1500 * prefetch, 30_000)}", drain_only=True))
    yield Cell("backlog", Load("--backlog --size 1KiB"))
    yield from backlogs("", "")


def messaging() -> Iterator[Cell]:
    yield from loads("fanout", (10, 100), "--routing fanout --queues {} --window 100", is_work=True)
    yield from loads("topic", (10, 100), "--routing topic --queues {}", rivalled=1)
    yield from loads("headers-routing", (10, 100), "--routing headers --queues {}", rivalled=1,
                     is_work=True)
    yield Cell("properties", Load("--properties"))
    yield from loads("headers", (10, 100), "--headers {}", is_work=True)
    yield Cell("transient", Load("--transient"))
    yield Cell("no-confirms", Load("--no-confirms"))
    yield Cell("no-ack", Load("--no-ack"))
    yield Cell("get", Load("--get --backlog --count 1500", drain_only=True))
    yield from loads("transaction", (1, 10, 100, 1000), "--transaction {}")
    # Quorum queues have two priorities, and refuse the argument.
    yield Cell("priorities", Load("--priorities 10"), on_rabbitmq=False)
    yield from backlogs("priorities-", "--priorities 256")
    yield Cell("message-ttl", Load("--ttl 1h"))
    yield Cell("queue-ttl", Load("x-message-ttl=3600000"))
    yield from backlogs("ttl-", "--ttl 1h")
    yield Cell("dead-letter", Load("--dead-letter"))
    yield from backlogs("dead-letter-", "--dead-letter")
    yield Cell("delay", Load("--delay 50ms"), on_rabbitmq=False)
    yield from backlogs("delay-", "--delay 50ms")
    yield Cell("single-active", Load("--consumers 2 x-single-active-consumer=true"))
    yield from loads("stream-publish", (100, KIB), "--stream --consumers 0 --size {}", is_work=True)
    yield from series("stream-replay", (100, KIB), lambda size: Load(
        f"--stream --backlog --ack-every 250 --size {size}", drain_only=True), is_work=True)
    yield from backlogs("stream-", "--stream")


def scripts() -> Iterator[Cell]:
    yield from scripted("max-length", features.limited, 20_000, argument="x-max-length",
                        per_message=1)
    yield from scripted("max-bytes", features.limited, 20_000, argument="x-max-length-bytes",
                        per_message=100)
    yield from scripted("delivery-limit", features.delivery_limit, 10_000)
    yield from scripted("requeues", features.requeues, 20_000, arguments={})
    yield from scripted("exchange-chain", features.exchange_chain, 20_000)
    yield from scripted("expiry-dead-letter", features.expiry_to_dead_letters, 10_000)
    yield from scripted("consumers", features.consumers, 1000)
    yield from scripted("consumer-priorities", features.consumers, 1000, ranked=True)
    for replies in ("exclusive", "per call", "direct"):
        yield Cell(f"rpc-{replies.replace(' ', '-')}", feature(features.rpc, 500, replies=replies))
    for name, kind, pattern, size in [
            ("direct", "direct", "shop.{}.paid", 1000), ("topic", "topic", "*.{}.#", 1000),
            ("hash", "x-consistent-hash", "1{}", 20)]:
        yield from scripted(f"{name}-bindings", features.bindings, size, count=ROUTED, kind=kind,
                            pattern=pattern)
    # Quorum queues lack these, or their time is mostly a wait that was asked for.
    yield from scripted("random-ttls", features.message_ttls, 50_000, 0)
    yield from scripted("random-delays", features.delays, 30_000, 0)
    yield from scripted("queue-expiry", features.queue_expiry, 30, 0)
    yield from scripted("ack-timeout", features.ack_timeout, 5000, 0)
    yield from scripted("retries", features.requeues, 30_000, 0, arguments=RETRY)
    yield from scripted("waiting-delays", features.waiting_delays, 100_000, 0)
    yield from scripted("waiting-retries", features.waiting_retries, 30_000, 0)
    yield from scripted("deduplication", features.deduplication, 30_000, 0)
    yield from scripted("global-prefetch", features.through, 30_000, 0, shared=True)


def access() -> Iterator[Cell]:
    sizes = (100, KIB, 64 * KIB)
    yield from loads("amqp10", sizes, "--amqp10 --size {}", is_work=True)
    yield from series("tls", sizes, lambda size: Load(f"--size {size}", tls=True), is_work=True)
    yield Cell("churn-connections", Load("--churn connections --producers 10"))
    yield Cell("churn-tls", Load("--churn connections --producers 10", tls=True))
    yield from loads("churn-queues", (1, 10), "--churn queues --producers {}")
    for request in interfaces.REQUESTS:
        yield Cell(f"http-{request}", interfaces.over_http(request))
    for errand in interfaces.ERRANDS:
        yield Cell(f"cli-{errand}", interfaces.from_a_shell(errand))
    for errand in ("backup", "restore", "requeue"):
        yield from series(f"cli-{errand}", (10_000, 100_000),
                          lambda count: interfaces.with_a_backlog(errand, count), rivalled=0)


def surroundings() -> Iterator[Cell]:
    yield Cell("wide", Load(WIDE), on_rabbitmq=False)
    yield from loads("encrypted-peers", (100, KIB, 64 * KIB), "--size {}", is_work=True,
                     rig=Rig(encrypted=True))
    for name, rig in [("network-1ms", FAR), ("syncs-5ms", SLOW_DISKS)]:
        yield Cell(f"{name}-wide", Load(WIDE), rig, on_rabbitmq=False, plain="wide")
        yield Cell(f"{name}-window-1", Load("--window 1"), rig, on_rabbitmq=False, plain="window-1")
    for nodes in (3, 5, 7):
        yield Cell(f"nodes-{nodes}", Load(
            f"--size 1KiB --queues {nodes} --producers {nodes} --consumers {nodes} --window 2000"),
            Rig(nodes), on_rabbitmq=False, plain="nodes-3" * (nodes > 3))
    yield Cell("no-replica", Load("", from_outside=True), Rig(7))


CELLS = [*shapes(), *messaging(), *scripts(), *access(), *surroundings()]
