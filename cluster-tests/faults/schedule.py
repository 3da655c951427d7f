"""Chooses faults at random, but never more than the promises allow."""
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from faults import nemesis, operations
from faults.machine import Machine
from faults.rig import LINK_TIMEOUT_S, Rig

Fault = Callable[[Rig, list[Machine]], AbstractContextManager[None]]

NETWORK: list[Fault] = [
    nemesis.partition, nemesis.deafness, nemesis.muteness, nemesis.partial_partition,
    nemesis.broken_connections, nemesis.bad_network]
MACHINE: list[Fault] = [
    nemesis.pause, nemesis.crash, nemesis.restart, nemesis.clock_jump, nemesis.power_loss,
    nemesis.stalled_disk, nemesis.slow_disk, nemesis.full_disk]
GROWING: list[Fault] = [operations.join, operations.addition]
OPERATIONS: list[Fault] = [
    *GROWING, operations.removal, operations.drain, operations.wipe, operations.corruption,
    operations.live_corruption]
FAULTS = NETWORK + MACHINE + OPERATIONS
BARRED_AT_SIZE: dict[int, list[Fault]] = {3: [operations.removal], 5: GROWING}
NAMES = [fault.__name__ for fault in FAULTS]
# Around an election, the closing of clients, and the requeueing of what they held.
LONGEST_S = (0.3, 1.5, 1.5, 1.5 * LINK_TIMEOUT_S, 3 * LINK_TIMEOUT_S)


class Blow(NamedTuple):
    fault: Fault
    victims: list[Machine]
    seconds: float

    def __str__(self) -> str:
        names = " ".join(node.name for node in self.victims)
        return f"{self.fault.__name__} of {names} for {self.seconds:.1f} s"


def draw(chance: random.Random, rig: Rig, names: list[str]) -> list[Blow]:
    """One fault, and at times a second that strikes while the first lasts."""
    def blow(faults: list[Fault]) -> Blow:
        size = len(rig.nodes)
        fault = chance.choice(faults)
        count = 1 if fault in OPERATIONS else chance.choice([1, 1, 1, 1, size // 2 + 1, size])
        return Blow(fault, chance.sample(rig.nodes, count),
                    chance.uniform(0, chance.choice(LONGEST_S)))

    barred = BARRED_AT_SIZE.get(len(rig.nodes), [])
    allowed = [fault for fault in FAULTS if fault.__name__ in names and fault not in barred]
    first = blow(allowed)
    others = [fault for fault in allowed
              if fault in (MACHINE if first.fault in NETWORK else NETWORK)]
    return [first, blow(others)] if others and chance.random() < 0.3 else [first]
