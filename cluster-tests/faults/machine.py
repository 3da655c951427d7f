"""A node with a network namespace, a disk and a wall clock of its own."""
import sysconfig
from pathlib import Path
from typing import Any

from faults.disk import Disk
from faults.network import Host
from harness.cluster import TERCETD, Answer, Node

FAKETIME = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "faketime/libfaketimeMT.so.1")


def can_set_clocks() -> bool:
    """AddressSanitizer has to be the first library that is loaded."""
    return FAKETIME.exists() and b"libasan.so" not in TERCETD.read_bytes()


class Machine(Node):
    """Its clients and its API are on its own loopback, so reach them from within `host`."""

    def __init__(self, folder: Path, port: int, settings: dict[str, str], host: Host) -> None:
        super().__init__(folder, port, settings)
        self.host = host
        self.disk = Disk(folder)
        self.data_dir = self.disk.path / "data"
        self.settings["data_dir"] = str(self.data_dir)
        self.set_clock(0)
        if can_set_clocks():
            self.environment |= {
                "LD_PRELOAD": str(FAKETIME), "FAKETIME_TIMESTAMP_FILE": str(folder / "clock"),
                "FAKETIME_CACHE_DURATION": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}

    def set_clock(self, ahead_s: int) -> None:
        """Takes effect within a second or two."""
        draft = self.folder / "clock.new"
        draft.write_text(f"{ahead_s:+d}\n")
        draft.replace(self.folder / "clock")

    def launch(self) -> None:
        with self.host.entered():
            super().launch()

    def request(self, *arguments: Any, **options: Any) -> Answer:
        with self.host.entered():
            return super().request(*arguments, **options)

    def wait_exit(self) -> int:
        pid = self.process.pid
        status = super().wait_exit()
        # libfaketime removes these only at a clean exit.
        for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
            Path("/dev/shm", name).unlink(missing_ok=True)
        return status

    def close(self) -> list[str]:
        try:
            return super().close()
        finally:
            self.disk.close()
