"""Faults that change who holds the data, and that the cluster must complete or repair by itself.

Like those of faults.nemesis they last for a `with` block, but they take only one victim.
"""
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from faults import damage, nemesis
from faults.machine import Machine
from faults.nemesis import Victims
from faults.rig import SCRUB_INTERVAL_S, Rig
from harness.cluster import wait_until


def _put_to_work(rig: Rig, node: Machine) -> None:
    rig.excuse([node])
    rig.workload.attach(node)


@contextmanager
def join(rig: Rig, victims: Victims) -> Iterator[None]:
    """A new node finds the cluster through its seeds."""
    rig.launch(node := rig.new_machine())
    node.wait_for_log("joined cluster")
    _put_to_work(rig, node)
    yield


@contextmanager
def addition(rig: Rig, victims: Victims) -> Iterator[None]:
    """The victim is asked to add a new node, which has no seeds."""
    node = rig.new_machine()
    node.start()
    victims[0].api("POST", "/api/members", {"address": node.settings["peer_listen"]})
    node.wait_for_log("joined cluster")
    _put_to_work(rig, node)
    yield


@contextmanager
def removal(rig: Rig, victims: Victims) -> Iterator[None]:
    [node] = victims
    rig.excuse(victims)
    witness = rig.without(node)[0]
    witness.api("DELETE", f"/api/members/{node.name}")
    yield
    wait_until(f"{node.name} is off the list", lambda: node.name not in witness.members())
    rig.workload.detach(node)
    rig.discard(node)


@contextmanager
def drain(rig: Rig, victims: Victims) -> Iterator[None]:
    [node] = victims
    rig.excuse(victims)
    node.api("PUT", f"/api/members/{node.name}/drain")
    wait_until(f"{node.name} may stop", lambda: node.members()[node.name]["safe_to_stop"])
    yield
    node.api("DELETE", f"/api/members/{node.name}/drain")


@contextmanager
def wipe(rig: Rig, victims: Victims) -> Iterator[None]:
    [node] = victims
    with nemesis.crash(rig, victims):
        node.wipe()
    yield


def _give_the_scrub_time(node: Machine) -> None:
    """Nothing tells whether it will find anything: much of a data directory is spare."""
    enough = time.monotonic() + 3 * SCRUB_INTERVAL_S
    wait_until("the scrub has run", lambda: "damaged" in node.log() or time.monotonic() > enough)


@contextmanager
def corruption(rig: Rig, victims: Victims) -> Iterator[None]:
    [node] = victims
    with random.choice([nemesis.crash, nemesis.restart])(rig, victims):
        print(f"{node.name}: {damage.at_random(node.data_dir)}")
    yield
    _give_the_scrub_time(node)


@contextmanager
def live_corruption(rig: Rig, victims: Victims) -> Iterator[None]:
    [node] = victims
    rig.excuse(victims)
    print(f"{node.name}: {damage.at_random(node.data_dir)}")
    yield
    # Some files are read only at start-up, and their damage must not wait for a later fault.
    with nemesis.crash(rig, victims):
        pass
    _give_the_scrub_time(node)
