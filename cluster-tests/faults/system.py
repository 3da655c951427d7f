"""Running the system's tools."""
import subprocess


class ToolFailed(Exception):
    pass


def run(*command: object, script: str = "") -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=script, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ToolFailed(f"{' '.join(words)}: {done.stderr.strip()}")
