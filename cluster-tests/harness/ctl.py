"""Runs tercetctl against the nodes of a test."""
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness.cluster import HOST, PATIENCE_S, TERCETD, Node, clean_environment

TERCETCTL = TERCETD.with_name("tercetctl")
FAILED, USAGE, UNREACHABLE, REFUSED, NOT_FOUND, UNHEALTHY, TIMED_OUT, BAD_LOGIN = range(1, 9)


class Ctl:
    def __init__(self, nodes: Iterable[Node], **environment: str) -> None:
        self.environment = clean_environment() | {
            "TERCET_URL": ",".join(f"http://{HOST}:{node.http_port}" for node in nodes),
            **environment}

    def launch(self, *arguments: str | Path, **options: Any) -> "subprocess.Popen[bytes]":
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([TERCETCTL, *arguments], env=self.environment, **pipes | options)

    def run(self, *arguments: str | Path, stdin: bytes = b"",
            ) -> "subprocess.CompletedProcess[bytes]":
        return subprocess.run([TERCETCTL, *arguments], env=self.environment, input=stdin,
                              capture_output=True, timeout=2 * PATIENCE_S)

    def __call__(self, *arguments: str | Path, stdin: bytes = b"", code: int = 0) -> str:
        """Expects that exit code, and returns stdout."""
        result = self.run(*arguments, stdin=stdin)
        assert result.returncode == code, result
        return result.stdout.decode()

    def fails(self, code: int, *arguments: str | Path, stdin: bytes = b"") -> str:
        """Expects that exit code and no output, and returns the complaint."""
        result = self.run(*arguments, stdin=stdin)
        assert (result.returncode, result.stdout) == (code, b""), result
        return result.stderr.decode()

    def json(self, *arguments: str | Path, code: int = 0) -> Any:
        return json.loads(self("--json", *arguments, code=code))

    def table(self, *arguments: str) -> dict[str, dict[str, str]]:
        """The rows by their first cell. No cell may hold a space."""
        headings, *rows = (line.split() for line in self(*arguments).splitlines())
        return {row[0]: dict(zip(headings, row, strict=True)) for row in rows}
