"""Ways to damage a file, at or from one of its bytes."""
import os
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

Damage = Callable[[Path, int], None]


def flip_bit(path: Path, offset: int) -> None:
    with path.open("r+b", buffering=0) as file:
        if byte := os.pread(file.fileno(), 1, offset):
            os.pwrite(file.fileno(), bytes([byte[0] ^ 0x10]), offset)
            os.fsync(file.fileno())


def truncate(path: Path, offset: int) -> None:
    os.truncate(path, offset)


def remove(path: Path, offset: int) -> None:
    path.unlink()


def at_random(data_dir: Path) -> str:
    """Damages one file, and says how. A running node may delete the chosen one first."""
    while True:
        folder = data_dir / random.choice([".", "log", "log", "db", "pages"])
        with suppress(FileNotFoundError, IndexError):
            path = random.choice([path for path in folder.iterdir() if not path.is_dir()])
            # A segment that was never recycled is mostly zeros, which nobody needs.
            if used := len(path.read_bytes().rstrip(b"\0")):
                damage = random.choice([flip_bit, flip_bit, truncate, remove])
                damage(path, offset := random.randrange(used))
                return f"{damage.__name__} {path.relative_to(data_dir)} at {offset} of {used}"
