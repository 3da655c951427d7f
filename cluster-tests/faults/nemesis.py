"""The faults. Each lasts for a `with` block, and first tells the rig whose clients may suffer."""
import random
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from faults.machine import Machine
from faults.rig import Rig

Victims = list[Machine]
RESET_S = 0.15  # Long enough for a heartbeat to meet the rule.
CLOCK_JUMPS_S = (-365 * 86400, -3600, -10, 10, 3600, 365 * 86400)


@contextmanager
def _filtered(ones: Victims, others: Victims, verdict: str, both_ways: bool) -> Iterator[None]:
    with ExitStack() as rules:
        for receivers, senders in [(ones, others), (others, ones)][:1 + both_ways]:
            for node in receivers:
                hosts = [sender.host for sender in senders if sender is not node]
                rules.enter_context(node.host.filtering(hosts, verdict))
        yield


# The network

@contextmanager
def partition(rig: Rig, victims: Victims) -> Iterator[None]:
    """Each victim is on its own."""
    rig.excuse(victims)
    with _filtered(victims, rig.nodes, "drop", both_ways=True):
        yield


@contextmanager
def deafness(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    with _filtered(victims, rig.nodes, "drop", both_ways=False):
        yield


@contextmanager
def muteness(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    with _filtered(rig.nodes, victims, "drop", both_ways=False):
        yield


@contextmanager
def partial_partition(rig: Rig, victims: Victims) -> Iterator[None]:
    """Between the first victim and the node before it. Both still reach all the others."""
    neighbour = rig.nodes[rig.nodes.index(victims[0]) - 1]
    with _filtered(victims[:1], [neighbour], "drop", both_ways=True):
        yield


@contextmanager
def broken_connections(rig: Rig, victims: Victims) -> Iterator[None]:
    with _filtered(victims, rig.nodes, "meta l4proto tcp reject with tcp reset", both_ways=False):
        time.sleep(RESET_S)
    yield


@contextmanager
def bad_network(rig: Rig, victims: Victims) -> Iterator[None]:
    """Lost packets, and a thin pipe with a long queue."""
    rig.excuse(victims)
    with ExitStack() as faults:
        faults.enter_context(
            _filtered(victims, rig.nodes, "numgen random mod 100 < 10 drop", both_ways=True))
        for node in victims:
            faults.enter_context(node.host.throttled(megabits=2, delay_ms=500))
        yield


# Processes

@contextmanager
def pause(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    for node in victims:
        node.freeze()
    yield
    for node in victims:
        node.thaw()


@contextmanager
def crash(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    for node in victims:
        node.send_fault(signal.SIGKILL)
    for node in victims:
        node.wait_exit()
    yield
    for node in victims:
        rig.launch(node)


@contextmanager
def restart(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    for node in victims:
        node.terminate()
    yield
    for node in victims:
        rig.launch(node)


@contextmanager
def clock_jump(rig: Rig, victims: Victims) -> Iterator[None]:
    for node in victims:
        node.set_clock(random.choice(CLOCK_JUMPS_S))
    yield
    for node in victims:
        node.set_clock(0)


# Disks

@contextmanager
def power_loss(rig: Rig, victims: Victims) -> Iterator[None]:
    """It strikes in the middle of a sync. The network goes too, so no peer hears a socket close."""
    rig.excuse(victims)
    with ExitStack() as stalls:
        for node in victims:
            stalls.enter_context(node.disk.stalled())
        with partition(rig, victims):
            for node in victims:
                node.send_fault(signal.SIGKILL)
                node.disk.power_off(random.getrandbits(32), random.choice([0, 50, 95]))
            stalls.close()
            for node in victims:
                node.wait_exit()
                node.disk.power_on()
            yield
    for node in victims:
        rig.launch(node)


@contextmanager
def stalled_disk(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(victims)
    with ExitStack() as stalls:
        for node in victims:
            stalls.enter_context(node.disk.stalled())
        yield


@contextmanager
def slow_disk(rig: Rig, victims: Victims) -> Iterator[None]:
    with ExitStack() as delays:
        for node in victims:
            delays.enter_context(node.disk.slowed(flush_ms=20))
        yield


@contextmanager
def full_disk(rig: Rig, victims: Victims) -> Iterator[None]:
    rig.excuse(rig.nodes)  # One full disk blocks the publishers of all nodes.
    with ExitStack() as fillers:
        for node in victims:
            fillers.enter_context(node.disk.full())
        yield
