"""A drive with a volatile write cache: a process that serves one file through FUSE.

    python3 -m faults.drive FOLDER BYTES FILE_SYSTEM

A loop device turns FOLDER/drive into a block device, and its cache flushes into fsync. Commands
are methods of Drive, one a line, and each is answered with a line. At the end of its input the
process unmounts FILE_SYSTEM and itself, so nothing is left even of a test that was killed.
"""
import os
import random
import stat
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import fusepy

SECTOR_BYTES = 512
BLOCK_BYTES = 4096
FLUSH_PATIENCE_S = 0.2


class Drive:
    def __init__(self, folder: Path, size: int) -> None:
        self.size = size
        self._image = tempfile.TemporaryFile(dir=folder)
        self._image.truncate(size)
        self._durable: dict[int, bytes] = {}  # For each block that was written since a flush.
        self._changed = threading.Condition()
        self._stalled = self._stall_at_flush = self._powerless = False
        self._flush_s = 0.0

    def read(self, size: int, offset: int) -> bytes:
        with self._changed:
            self._changed.wait_for(lambda: not self._stalled)
            return os.pread(self._image.fileno(), size, offset)

    def write(self, data: bytes, offset: int) -> int:
        with self._changed:
            self._changed.wait_for(lambda: not self._stalled)
            for block in range(offset - offset % BLOCK_BYTES, offset + len(data), BLOCK_BYTES):
                if block not in self._durable:
                    self._durable[block] = os.pread(self._image.fileno(), BLOCK_BYTES, block)
            return os.pwrite(self._image.fileno(), data, offset)

    def flush(self) -> None:
        if self._flush_s:
            time.sleep(self._flush_s)
        with self._changed:
            if self._stall_at_flush:
                self._stalled = True
                self._changed.notify_all()
            self._changed.wait_for(lambda: not self._stalled)
            if not self._powerless:
                self._durable.clear()

    # Commands

    def slow(self, flush_ms: int) -> None:
        self._flush_s = flush_ms / 1000

    def stall(self) -> None:
        """At the next flush if one comes soon, as the cache holds the most then."""
        with self._changed:
            self._stall_at_flush = True
            self._changed.wait_for(lambda: self._stalled, FLUSH_PATIENCE_S)
            self._stalled = True

    def resume(self) -> None:
        with self._changed:
            self._stalled = self._stall_at_flush = False
            self._changed.notify_all()

    def power_off(self, seed: int, percent_kept: int) -> None:
        """Keeps some of the cached sectors. The drive seems to work on, so that its file system
        can be unmounted, but power_on undoes all that."""
        chance = random.Random(seed)
        with self._changed:
            self._powerless = True
            for block, old in self._durable.items():
                new = os.pread(self._image.fileno(), BLOCK_BYTES, block)
                self._durable[block] = b"".join(
                    (new if chance.randrange(100) < percent_kept else old)[at:at + SECTOR_BYTES]
                    for at in range(0, BLOCK_BYTES, SECTOR_BYTES))

    def power_on(self) -> None:
        with self._changed:
            for block, durable in self._durable.items():
                os.pwrite(self._image.fileno(), durable, block)
            self._durable.clear()
            self._powerless = False


class DriveFile(fusepy.Operations):  # type: ignore[misc]
    use_ns = True

    def __init__(self, drive: Drive) -> None:
        self.drive = drive

    def init(self, path: str) -> None:
        print("mounted", flush=True)

    def getattr(self, path: str, handle: Any = None) -> dict[str, int]:
        if path == "/":
            return {"st_mode": stat.S_IFDIR | 0o700, "st_nlink": 2}
        return {"st_mode": stat.S_IFREG | 0o600, "st_nlink": 1, "st_size": self.drive.size}

    def read(self, path: str, size: int, offset: int, handle: Any) -> bytes:
        return self.drive.read(size, offset)

    def write(self, path: str, data: bytes, offset: int, handle: Any) -> int:
        return self.drive.write(data, offset)

    def fsync(self, path: str, data_only: int, handle: Any) -> None:
        self.drive.flush()


def obey(drive: Drive, mounts: list[str]) -> None:
    try:
        for line in sys.stdin:
            command, *numbers = line.split()
            getattr(drive, command)(*map(int, numbers))
            print("done", flush=True)
    finally:
        drive.resume()
        for mount in mounts:
            subprocess.run(["umount", "--lazy", "--quiet", mount], check=False)


def main() -> None:
    folder, size, file_system = sys.argv[1:]
    drive = Drive(Path(folder).parent, int(size))
    threading.Thread(target=obey, args=(drive, [file_system, folder]), daemon=True).start()
    fusepy.FUSE(DriveFile(drive), folder, foreground=True, nothreads=True, big_writes=True,
                direct_io=True, fsname="tercet-test-drive")


if __name__ == "__main__":
    main()
