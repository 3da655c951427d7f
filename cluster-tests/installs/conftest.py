"""Scratch machines on one network, which all see the package in /shared."""
import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from faults.network import Network
from harness.cluster import TERCETD
from installs.scratch import Scratch


@pytest.fixture
def package() -> Path:
    [only] = TERCETD.parent.glob("tercet_*.deb")
    return only


@pytest.fixture
def shared(tmp_path: Path, package: Path) -> Path:
    folder = tmp_path / "shared"
    folder.mkdir()
    shutil.copy(package, folder)
    return folder


@pytest.fixture
def boot(tmp_path: Path, shared: Path) -> Iterator[Callable[[str], Scratch]]:
    numbers = itertools.count(1)
    with closing(Network()) as network, ExitStack() as cleanup:
        def make(name: str) -> Scratch:
            machine = Scratch(tmp_path / name, network.add_host(f"10.0.0.{next(numbers)}"), shared)
            cleanup.callback(machine.close)
            machine.wait_booted()
            return machine
        yield make
