"""A real ext4 file system, on a drive that can stall, slow down, fill up and lose power."""
import errno
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from faults.system import ToolFailed, run
from harness.cluster import PATIENCE_S

SIZE_BYTES = 512 << 20
BLOCK_BYTES = 4096


class Disk:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "disk"
        self._device = folder / "device" / "drive"
        self.path.mkdir()
        self._device.parent.mkdir()
        # In a session of its own, so that after Ctrl-C it is still there to be unmounted.
        self._drive = subprocess.Popen(
            [sys.executable, "-m", "faults.drive", self._device.parent, str(SIZE_BYTES), self.path],
            cwd=Path(__file__).parents[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            start_new_session=True)
        try:
            self._await_answer()
            run("mkfs.ext4", "-q", "-b4096", "-m0", "-N4096",
                "-Enodiscard,assume_storage_prezeroed", self._device)
            self._mount()
        except BaseException:
            self.close()
            raise

    def _await_answer(self) -> None:
        assert self._drive.stdout
        if not self._drive.stdout.readline():
            raise ToolFailed(f"the FUSE drive ended with status {self._drive.wait()}")

    def _tell(self, *command: object) -> None:
        print(*command, file=self._drive.stdin, flush=True)
        self._await_answer()

    def _mount(self) -> None:
        run("mount", "-t", "ext4", "-o", "loop", self._device, self.path)

    @contextmanager
    def stalled(self) -> Iterator[None]:
        self._tell("stall")
        try:
            yield
        finally:
            self._tell("resume")

    @contextmanager
    def slowed(self, flush_ms: int) -> Iterator[None]:
        self._tell("slow", flush_ms)
        try:
            yield
        finally:
            self._tell("slow", 0)

    def power_off(self, seed: int, percent_kept: int) -> None:
        """Loses the page cache, and all but this share of the sectors in the drive's own cache."""
        self._tell("power_off", seed, percent_kept)

    def power_on(self) -> None:
        """No process may be using the disk."""
        run("umount", self.path)
        self._tell("power_on")
        self._mount()

    @contextmanager
    def full(self) -> Iterator[None]:
        filler = self.path / "filler"
        try:
            with filler.open("wb") as file:
                size, step = 0, SIZE_BYTES
                while step >= BLOCK_BYTES:
                    try:
                        os.posix_fallocate(file.fileno(), size, step)
                        size += step
                    except OSError as error:
                        if error.errno != errno.ENOSPC:
                            raise
                        step //= 2
            yield
        finally:
            filler.unlink()

    def close(self) -> None:
        self._drive.communicate(timeout=PATIENCE_S)
