"""Breaks a cluster at random while clients use it, and checks all that they saw. Needs root."""
import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from faults import nemesis, schedule
from faults.rig import Rig, what_is_missing
from harness.cluster import ROOT

CHECK_EVERY_S = 60
VIOLATIONS_SHOWN = 20


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--seconds", type=float, default=1800, help="to go on for")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6),
                        help="picks the faults and their victims; the timing still varies")
    parser.add_argument("--faults", nargs="+", choices=schedule.NAMES, default=schedule.NAMES,
                        metavar="FAULT", help="to choose from")
    parser.add_argument("--dir", type=Path, default=ROOT / "build", help="for disks and logs")
    options = parser.parse_args()
    if not options.seconds > 0:
        parser.error("--seconds must be more than 0")
    if not options.dir.is_dir():
        parser.error(f"{options.dir} is not a folder")
    return options


def listing(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


class Soak:
    def __init__(self, rig: Rig, options: argparse.Namespace) -> None:
        self.rig, self.names = rig, options.faults
        self.chance = random.Random(options.seed)
        self.faults: Counter[str] = Counter()
        self.events: Counter[str] = Counter()

    def strike(self) -> None:
        blows = schedule.draw(self.chance, self.rig, self.names)
        # The first time is that of the nodes' logs, and the second that of the history.
        print(time.strftime("%H:%M:%S", time.gmtime()), f"{time.monotonic():.3f}",
              ", and then ".join(map(str, blows)), flush=True)
        with ExitStack() as faults:
            for blow in blows:
                if blow is not blows[0]:
                    self.rig.excuse(self.rig.nodes)
                faults.enter_context(blow.fault(self.rig, blow.victims))
                self.faults[blow.fault.__name__] += 1
                time.sleep(blow.seconds)
                # Waiting would prolong a thin pipe, through which no pace is promised.
                if not any(each.fault is nemesis.bad_network for each in blows):
                    self.rig.wait_for_progress()
        self.rig.recover()

    def check(self) -> None:
        violations = self.rig.finish()
        self.events.update(type(event).__name__.lower() for event in self.rig.history.events)
        if violations:
            path = self.rig.folder / "history"
            with path.open("w") as file:
                print(*self.rig.history.outages, *self.rig.history.events, sep="\n", file=file)
            for violation in violations[:VIOLATIONS_SHOWN]:
                print(f"{violation.kind}: {violation.details}")
            sys.exit(f"FAILED: {listing(Counter(kind for kind, _ in violations))}; see {path}")

    def run(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while True:
            next_check = min(end, time.monotonic() + CHECK_EVERY_S)
            while time.monotonic() < next_check:
                self.strike()
            self.check()
            if next_check == end:
                return
            print(f"so far: {listing(self.events)}", flush=True)
            self.rig.begin_again()


def main() -> None:
    options = parse_options()
    if missing := what_is_missing():
        sys.exit(f"cannot run here: {missing}")
    folder = Path(tempfile.mkdtemp(prefix="faults-", dir=options.dir.resolve()))
    print(f"seed {options.seed}; the logs are in {folder}", flush=True)
    with Rig(folder) as rig:
        soak = Soak(rig, options)
        soak.run(options.seconds)
    print(f"injected: {listing(soak.faults)}\nchecked: {listing(soak.events)}\npassed")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("interrupted")
