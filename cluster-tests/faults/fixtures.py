"""Fixtures for tests that use a rig."""
from collections.abc import Iterator
from pathlib import Path

import pytest

from faults.rig import Rig, what_is_missing


@pytest.fixture(scope="session")
def machines() -> None:
    if missing := what_is_missing():
        pytest.skip(missing)


@pytest.fixture
def rig(machines: None, tmp_path: Path) -> Iterator[Rig]:
    """Three busy nodes. After the test they must recover, and their history must be right."""
    print(f"the logs are in {tmp_path}")
    with Rig(tmp_path) as running:
        yield running
        running.recover()
        violations = running.finish()
        assert not violations, "\n".join(map(str, violations[:20]))
